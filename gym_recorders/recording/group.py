"""The recorders of one stack that share a path, taking turns at one recording."""

import copy
import functools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from gym_recorders.envs.boundaries import NOBODY
from gym_recorders.envs.specs.describing import describe_env, render_fps
from gym_recorders.format.record import CommitRecord
from gym_recorders.recording.capture import Capture
from gym_recorders.recording.info_capture import InfoCapture
from gym_recorders.recording.step_writer import StepWriter
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.stores.store import Store
from gym_recorders.writing.entries import Entry, Flattener
from gym_recorders.writing.guard import GuardedWriter
from gym_recorders.writing.options import Options
from gym_recorders.writing.part import PartWriter
from gym_recorders.writing.part_folder import PartFolder
from gym_recorders.writing.planning import ValueType

_SLOW_SECONDS = 0.5


class _Reset(NamedTuple):
    """A reset that is under way, with what the recorders have taken from it so far."""

    mask: Array
    seeds: list[int | None] | None
    states: list[dict[Keys, Any]]
    infos: Flattener | None


class RecorderGroup(GuardedWriter):
    """The recorders of one stack that share a path. Their hooks are this group's methods.

    Each call passes inwards through the `before_` hooks, reaches the env, and comes back out
    through the `after_` hooks. A recorder is known by its depth: 0 is the innermost.
    """

    def __init__(self, store: Store) -> None:
        self.location = store.location
        self._part_folder = PartFolder(store, None)
        self._captures: list[Capture] = []
        self._given: dict[str, Any] = {}
        self._options = Options.check({})
        self._record = CommitRecord(self._options.codec)
        # The recorded envs, or None for all.
        self._envs: Array | None = None
        self._recording: StepWriter | None = None
        self._infos: InfoCapture | None = None
        # What `annotate` was given for the next step. Any thread may add to a deque at any moment.
        self._annotations: deque[tuple[str, list[Entry]]] = deque()
        self._has_extras = False
        self._reset = _Reset(NOBODY, None, [], None)
        # The hook that ran last and its recorder's depth, or None between calls.
        self._last_hook: tuple[str, int] | None = None
        # Whether the env may have moved on from what is published.
        self._env_is_ahead = False
        self._patience = _SLOW_SECONDS
        super().__init__()

    def join(self, capture: Capture, given: dict[str, Any]) -> int:
        """Adds a recorder around the others, and returns its depth."""
        self._check_open()
        if self._recording:
            raise ValueError(
                f"The recording to {self.location} has begun. Add all recorders before reset()"
            )
        captures, given = [*self._captures, capture], self._merge(capture, given)
        options = Options.check({k: v for k, v in given.items() if k != "env_indices"})
        envs = given.get("env_indices")
        inner = captures[0].adapter
        schema: dict[str, Any] = {}
        for other in captures:
            schema |= other.schema  # of images, the newest: the others have been checked
        record = CommitRecord(
            options.codec,
            schema.get("observation_space"),
            schema.get("action_space"),
            env_spec=describe_env(inner, [kind for other in captures for kind in other.transforms]),
            render_fps=render_fps(inner),
            autoreset_mode=inner.mode.value,
            metadata=options.metadata,
            env_indices=list(range(inner.num_envs)) if envs is None else envs,
        )
        folder = self._part_folder
        if options.part not in (None, folder.name):
            folder = PartFolder(folder.store, options.part)
        folder.join(record, schema, self._part_folder)
        self._part_folder, self._captures, self._given = folder, captures, given
        self._options, self._record = options, record
        records_all_envs = envs is None or len(envs) == inner.num_envs
        self._envs = None if records_all_envs else np.array(envs)
        return len(captures) - 1

    def _merge(self, capture: Capture, given: dict[str, Any]) -> dict[str, Any]:
        for other in self._captures:
            if twice := set(other.names) & set(capture.names):
                raise ValueError(
                    f"Two recorders would both write {name_of(max(twice))} to {self.location}"
                )
            theirs = (other.adapter.num_envs, other.adapter.mode)
            ours = (capture.adapter.num_envs, capture.adapter.mode)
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

    def hooks(self, depth: int) -> list[Callable[..., Any]]:
        """Returns a recorder's hooks before and after a reset, and before and after a step."""
        hooks: list[Any] = [
            self._before_reset,
            self._after_reset,
            self._before_step,
            self._after_step,
        ]
        guards = [self._begin, self._carry_on] * 2
        return [
            functools.partial(guard, hook, depth) for guard, hook in zip(guards, hooks, strict=True)
        ]

    def _enter(self, hook: str, depth: int) -> None:
        if depth < len(self._captures) - 1:
            self._follow((hook, depth + 1), (hook, depth))
            return
        self._last_hook = None
        if recording := self._recording:
            recording.part.get_ready()
            if self._env_is_ahead:
                recording.interrupt()
                recording.boundaries.lose_track()
                self._env_is_ahead = False
        self._last_hook = (hook, depth)

    def _leave(self, before: str, hook: str, depth: int) -> None:
        self._follow((hook, depth - 1) if depth else (before, 0), (hook, depth))

    def _follow(self, expected: tuple[str, int], now: tuple[str, int]) -> None:
        if self._last_hook != expected:
            self._last_hook = None
            self._env_is_ahead |= now[0].startswith("after")
            raise RuntimeError(
                f"The step counts of the recorders of {self.location} disagree: a wrapper between "
                "them skips, repeats or resets steps, an inner one was called directly, or one "
                "call began during another. Put them side by side, or give them different paths"
            )
        self._last_hook = now

    def _before_reset(self, depth: int, seed: Any, options: dict[str, Any] | None) -> None:
        self._enter("before_reset", depth)
        if depth == 0:
            adapter = self._captures[0].adapter
            self._reset = _Reset(adapter.reset_mask(options), adapter.seeds(seed), [], None)
            if self._recording:
                self._recording.interrupt(self._reset.mask)
            elif capturing := [capture for capture in self._captures if capture.infos]:
                self._infos = InfoCapture(capturing[0])
            self._env_is_ahead = True

    def _after_reset(self, depth: int, observations: Any, infos: Any) -> None:
        self._leave("before_reset", "after_reset", depth)
        capture, is_outermost = self._captures[depth], depth == len(self._captures) - 1
        # The part is laid out from all recorders' values, so the inner ones' have to wait.
        keep: Callable[[Any], Any] = (lambda value: value) if is_outermost else _snapshot
        capture.adapter.resetting = self._reset.mask
        try:
            self._reset.states.append(keep(capture.states(observations, infos, self._envs)))
        finally:
            capture.adapter.resetting = None
        if self._infos and self._infos.capture is capture:
            self._reset = self._reset._replace(infos=keep(self._infos.flatten(infos)))
        if not is_outermost:
            return
        states, self._reset = self._reset.states, self._reset._replace(states=[])
        recording = self._recording or self._new_recording(states)
        merged = {keys: batch for of_capture in states for keys, batch in of_capture.items()}
        recording.write_reset(merged, self._reset.infos, self._reset.mask)
        recording.part.start()
        self._recording = recording
        recording.finish_reset(self._reset.mask, self._reset.seeds, infos)
        self._env_is_ahead, self._last_hook = False, None

    def _new_recording(self, states: list[dict[Keys, Any]]) -> StepWriter:
        declared: dict[Keys, ValueType] = {}
        for capture, of_capture in zip(self._captures, states, strict=True):
            declared |= capture.types(of_capture)
        part = PartWriter(self._part_folder, self._record, declared, self._options)
        return StepWriter(part, self._captures[0].adapter, self._envs, self._infos)

    def _before_step(self, depth: int, actions: Any) -> None:
        self._enter("before_step", depth)
        recording, entered = self._recording, self._last_hook
        self._last_hook = None  # so that a step that this one interrupts notices, if it is refused
        if recording is None:
            raise ResetNeeded("Cannot call step() before reset()")
        recording.boundaries.check_ready()
        self._last_hook = entered
        capture = self._captures[depth]
        recording.write_actions(capture, actions)
        capture.adapter.quirks.before_step()
        if depth == 0:
            if self._has_extras:  # even with none now, as a failed step may have left some
                latest = dict(self._annotations.popleft() for _ in range(len(self._annotations)))
                recording.write_extras([entry for entries in latest.values() for entry in entries])
            self._env_is_ahead = True

    def _after_step(
        self,
        depth: int,
        observations: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        infos: Any,
    ) -> None:
        self._leave("before_step", "after_step", depth)
        recording = self._recording
        assert recording
        if depth == 0:
            recording.write_outcome(rewards, terminated, truncated, infos)
        recording.write_states(self._captures[depth], observations, infos)
        if depth == len(self._captures) - 1:
            recording.finish_step()
            self._env_is_ahead, self._last_hook = False, None
            if recording.part.seconds_waited > self._patience:
                self._patience = math.inf
                self._captures[0].adapter.warn_once(
                    f"The recorder is slowing the env: the buffer for {self.location} is full, so "
                    "step() waits for compression and the disk. Nothing is dropped. To go faster, "
                    "record less (keys=, env_indices=, downscale=), or use a faster disk"
                )

    def annotate(self, values: dict[str, Any]) -> None:
        self._check_open()
        adapter = self._captures[0].adapter
        flat = Flattener("extras", [values] if adapter.is_single else values, adapter.num_envs)
        if flat.problems:
            causes = [f"{name_of(keys[1:])} ({cause})" for keys, cause in flat.problems.items()]
            raise ValueError(f"Cannot annotate with {', '.join(causes)}")
        self._has_extras = True
        self._annotations.extend(
            [
                (name, [copy.deepcopy(e) for e in flat.entries if e.keys[1] == name])
                for name in values
            ]
        )

    def flush(self) -> None:
        self._check_open()
        if self._recording:
            self._recording.part.commit(folding=True)

    def _has_started(self) -> bool:
        return self._recording is not None

    def _finish(self) -> None:
        recording = self._recording
        if recording is None:
            self._part_folder.release()
            return
        recording.part.close(recording.interrupt)
        if self._infos and recording.part.cursor.rows:
            self._infos.warn_of_unseen_keys(recording.part.masked)


def _snapshot(values: Any) -> Any:
    """Copies staged values, as a wrapper further out may change them in place."""
    if isinstance(values, dict):
        return {
            keys: to_numpy(batch).copy() if hasattr(batch, "detach") else copy.deepcopy(batch)
            for keys, batch in values.items()
        }
    return copy.deepcopy(values)
