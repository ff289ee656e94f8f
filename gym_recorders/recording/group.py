"""The recorders of one stack that share a path, taking turns at one recording."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from gym_recorders.envs.specs.describing import describe_env, render_fps
from gym_recorders.format.record import PartRecord
from gym_recorders.recording.capture import Tap
from gym_recorders.recording.info_capture import InfoCapture
from gym_recorders.recording.step_writer import Recording
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Keys, name_of
from gym_recorders.stores.store import Store
from gym_recorders.writing.entries import Entry, Flattener
from gym_recorders.writing.fork_guard import Owned
from gym_recorders.writing.options import Options
from gym_recorders.writing.part import PartWriter
from gym_recorders.writing.part_folder import Claim
from gym_recorders.writing.planning import ValueType

_SLOW_SECONDS = 0.5


class RecorderStack(Owned):
    """Each call passes through the recorders inwards, reaches the env, and comes back out.

    A recorder is known by its depth: 0 is the innermost.
    """

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.location = store.location
        self._claim = Claim(store, None)
        self._taps: list[Tap] = []
        self._given: dict[str, Any] = {}
        self._recording: Recording | None = None
        self._infos: InfoCapture | None = None
        # None until the first call of `annotate`.
        self._annotations: dict[str, list[Entry]] | None = None
        # The call under way, and the depth it has reached: d on the way in, -d - 1 on the way out.
        self._turn: tuple[str, int] | None = None
        # Whether the env may have moved on from what is published.
        self._env_is_ahead = False
        self._patience = _SLOW_SECONDS

    def join(self, tap: Tap, given: dict[str, Any]) -> int:
        """Adds a recorder around the others, and returns its depth."""
        self._check_open()
        if self._recording:
            raise ValueError(
                f"The recording to {self.location} has begun. Add all recorders before reset()"
            )
        taps, given = [*self._taps, tap], self._merge(tap, given)
        options = Options.check({k: v for k, v in given.items() if k != "env_indices"})
        envs = given.get("env_indices")
        inner = taps[0].view
        schema: dict[str, Any] = {}
        for other in taps:
            schema |= other.schema  # of images, the newest: the others have been checked
        record = PartRecord(
            options.codec,
            schema.get("observation_space"),
            schema.get("action_space"),
            env_spec=describe_env(inner, [kind for other in taps for kind in other.transforms]),
            render_fps=render_fps(inner),
            autoreset_mode=inner.mode.value,
            metadata=options.metadata,
            env_indices=list(range(inner.num_envs)) if envs is None else envs,
        )
        claim = self._claim
        if options.part not in (None, claim.name):
            claim = Claim(claim.store, options.part)
        # Otherwise the part waits for the first reset, so that a refused stack leaves no trace.
        if not claim.check(schema, own=self._claim) or options.part or claim.held:
            claim.write(record)
        if claim is not self._claim:
            self._claim.release()
        self._claim, self._taps, self._given = claim, taps, given
        self._options, self._record = options, record
        self._envs = None if envs is None or len(envs) == inner.num_envs else np.array(envs)
        return len(taps) - 1

    def _merge(self, tap: Tap, given: dict[str, Any]) -> dict[str, Any]:
        for other in self._taps:
            if twice := set(other.names) & set(tap.names):
                raise ValueError(
                    f"Two recorders would both write {name_of(max(twice))} to {self.location}"
                )
            theirs, ours = ((t.view.num_envs, t.view.mode) for t in (other, tap))
            if theirs != ours:
                raise ValueError(
                    f"The recorders of {self.location} disagree on num_envs or autoreset_mode: "
                    f"{theirs} and {ours}"
                )
        for name in given.keys() & self._given.keys():
            if given[name] != self._given[name]:
                secret = name == "storage_options"
                values = "" if secret else f": {self._given[name]!r} and {given[name]!r}"
                raise ValueError(f"The recorders of {self.location} conflict in {name}{values}")
        return self._given | given

    def _enter(self, call: str, depth: int) -> None:
        self._check_open()
        if depth < len(self._taps) - 1:
            self._pass(call, depth + 1, depth)
            return
        if recording := self._recording:
            recording.part.raise_error()
            if self._env_is_ahead:
                recording.interrupt()
                recording.boundaries.lose_track()
                self._env_is_ahead = False
        self._turn = (call, depth)

    def _pass(self, call: str, last: int, now: int) -> None:
        if self._turn != (call, last):
            self._turn = None
            raise RuntimeError(
                f"The step counts of the recorders of {self.location} disagree: a wrapper between "
                "them skips, repeats or resets steps, or an inner one was called directly. "
                "Put them next to each other, or give them different paths"
            )
        self._turn = (call, now)

    def before_reset(self, depth: int, seed: Any, options: dict[str, Any] | None) -> None:
        self._enter("reset", depth)
        if depth == 0:
            view = self._taps[0].view
            self._mask, self._seeds = view.reset_mask(options), view.seeds(seed)
            self._states: list[dict[Keys, Any]] = []
            self._entries: list[Entry] = []
            if self._recording:
                self._recording.interrupt(self._mask)
            elif capturing := [tap for tap in self._taps if tap.infos]:
                self._infos = InfoCapture(capturing[0], self._envs)
            self._env_is_ahead = True

    def after_reset(self, depth: int, observations: Any, infos: Any) -> None:
        self._pass("reset", -depth, -depth - 1)
        tap, is_outermost = self._taps[depth], depth == len(self._taps) - 1
        # The part is laid out from all recorders' values, so the inner ones' have to wait.
        keep: Callable[[Any], Any] = (lambda value: value) if is_outermost else _snapshot
        tap.view.resetting = self._mask
        try:
            self._states.append(keep(tap.states(observations, infos, self._envs)))
        finally:
            tap.view.resetting = None
        if self._infos and self._infos.tap is tap:
            self._entries = keep(self._infos.row(infos))
        if not is_outermost:
            return
        states, self._states = self._states, []
        recording = self._recording or self._new_recording(states)
        merged = {keys: batch for of_tap in states for keys, batch in of_tap.items()}
        recording.write_reset(merged, self._entries, self._mask)
        recording.part.start()
        self._recording = recording
        recording.finish_reset(self._mask, self._seeds, infos)
        self._env_is_ahead, self._turn = False, None

    def _new_recording(self, states: list[dict[Keys, Any]]) -> Recording:
        declared: dict[Keys, ValueType] = {}
        for tap, of_tap in zip(self._taps, states, strict=True):
            declared |= tap.types(of_tap)
        part = PartWriter(self._claim, self._record, declared, self._options, self.close)
        return Recording(part, self._taps[0].view, self._envs, self._infos)

    def before_step(self, depth: int, actions: Any) -> None:
        self._enter("step", depth)
        recording = self._recording
        if recording is None:
            raise ResetNeeded("Cannot call step() before reset()")
        recording.boundaries.check_ready()
        tap = self._taps[depth]
        recording.write_actions(tap, actions)
        tap.view.quirks.before_step()
        if depth == 0:
            if self._annotations is not None:
                annotations, self._annotations = self._annotations, {}
                recording.write_extras(
                    [entry for entries in annotations.values() for entry in entries]
                )
            self._env_is_ahead = True

    def after_step(
        self,
        depth: int,
        observations: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        infos: Any,
    ) -> None:
        self._pass("step", -depth, -depth - 1)
        recording = self._recording
        assert recording
        if depth == 0:
            recording.write_outcome(rewards, terminated, truncated, infos)
        recording.write_states(self._taps[depth], observations, infos)
        if depth == len(self._taps) - 1:
            recording.finish_step()
            self._env_is_ahead, self._turn = False, None
            if recording.part.seconds_waited > self._patience:
                self._patience = math.inf
                self._taps[0].view.warn_once(
                    f"The recorder is slowing the env: the buffer for {self.location} is full, so "
                    "step() waits for compression and the disk. Nothing is dropped. To go faster, "
                    "record less (keys=, env_indices=, downscale=), or use a faster disk"
                )

    def annotate(self, values: dict[str, Any]) -> None:
        self._check_open()
        view = self._taps[0].view
        flat = Flattener(view.infos(values) if view.is_single else values, view.num_envs)
        if flat.problems:
            causes = [f"{name_of(keys)} ({cause})" for keys, cause in flat.problems.items()]
            raise ValueError(f"Cannot annotate with {', '.join(causes)}")
        self._annotations = self._annotations or {}
        for name in values:
            self._annotations[name] = [copy.deepcopy(e) for e in flat.entries if e.keys[0] == name]

    def flush(self) -> None:
        self._check_open()
        if self._recording:
            self._recording.part.flush()

    def close(self) -> None:
        if self._is_forked:
            return
        was_closed, self._closed = self._closed, True
        if self._recording is None:
            self._claim.release()
            return
        part = self._recording.part
        try:
            if not was_closed and part.is_sound:
                self._recording.interrupt()
        finally:
            part.close()
        if self._infos and part.progress.rows and not was_closed:
            self._infos.warn_of_unseen_keys()


def _snapshot(values: Any) -> Any:
    """Copies staged values, as a wrapper further out may change them in place."""
    if isinstance(values, dict):
        return {
            keys: to_numpy(batch).copy() if hasattr(batch, "detach") else copy.deepcopy(batch)
            for keys, batch in values.items()
        }
    return copy.deepcopy(values)
