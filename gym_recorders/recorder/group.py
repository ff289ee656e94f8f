"""The recorders of one stack that share a path, taking turns at one recording."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from gym_recorders.envs.adapter import NOBODY, Seeds
from gym_recorders.format.edits import DELETED
from gym_recorders.reader.steps import as_indices, refuse_repeats
from gym_recorders.recorder.annotations import Annotations
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.setup import Setup
from gym_recorders.recorder.step_writer import StepWriter
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.stores.store import Store
from gym_recorders.writer.entries import Entry, Flattener
from gym_recorders.writer.guard import GuardedWriter
from gym_recorders.writer.labels import check_labels
from gym_recorders.writer.part_folder import PartFolder

_SLOW_SECONDS = 0.5


@dataclasses.dataclass
class _Reset:
    """A reset that is under way, with what the recorders have taken from it so far."""

    mask: Array
    seeds: Seeds
    # The envs whose states are needed, or None for all.
    envs: Array | None = None
    states: dict[Keys, Any] = dataclasses.field(default_factory=dict)
    infos: Flattener | None = None
    innermost_infos: Any = None


class RecorderGroup(GuardedWriter):
    """The recorders of one stack that share a path. Their hooks are this group's methods.

    Each call passes inwards through the `before` hooks, reaches the env, and comes back out
    through the `after` hooks. A recorder is known by its depth: 0 is the innermost.
    """

    def __init__(self, store: Store, capture: Capture, given: dict[str, Any]) -> None:
        self.location = store.location
        self._setup = Setup([capture], given, PartFolder(store, None))
        self._outermost = 0
        self._writer: StepWriter | None = None
        self._annotations = Annotations(capture.adapter)
        self._reset = _Reset(NOBODY, None)
        # The hook that ran last and its recorder's depth, or None between calls.
        self._last_hook: tuple[str, int] | None = None
        # Whether the env may have moved on from what is published.
        self._env_is_ahead = False
        self._patience = _SLOW_SECONDS
        super().__init__()

    def join(self, capture: Capture, given: dict[str, Any]) -> None:
        """Adds a recorder around the others."""
        self._check_open()
        if self._writer:
            raise ValueError(
                f"The recording to {self.location} has begun. Add all recorders before reset()"
            )
        self._setup = self._setup.joined_by(capture, given)
        self._outermost += 1

    def outermost_hooks(self) -> list[Callable[..., Any]]:
        """Returns the newest recorder's hooks: before and after a reset, and likewise a step."""
        return [
            functools.partial(self._begin, self._before_reset, self._outermost),
            functools.partial(self._carry_on, self._after_reset, self._outermost),
            functools.partial(self._begin, self._before_step, self._outermost),
            functools.partial(self._carry_on, self._after_step, self._outermost),
        ]

    def _enter(self, hook: str, depth: int) -> None:
        if depth < self._outermost:
            self._follow((hook, depth + 1), (hook, depth))
            return
        self._last_hook = None  # so that a call that this one interrupts notices, even if it fails
        if writer := self._writer:
            writer.get_ready()
            if self._env_is_ahead:
                writer.interrupt()
                writer.boundaries.lose_track()
                self._env_is_ahead = False
        if hook == "before_step":
            if writer is None:
                raise ResetNeeded("Cannot call step() before reset()")
            writer.boundaries.check_ready()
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
            adapter = self._setup.adapter
            self._reset = _Reset(adapter.reset_mask(options), adapter.seeds(seed), self._setup.envs)
            if self._writer:
                self._annotations.warn_if_waiting(self._reset.mask)
                self._writer.interrupt(self._reset.mask)
            elif self._setup.chooses:
                self._writer = self._setup.chosen_writer()
            self._env_is_ahead = True

    def _after_reset(self, depth: int, observations: Any, infos: Any) -> None:
        self._leave("before_reset", "after_reset", depth)
        reset, writer = self._reset, self._writer
        if depth == 0:
            reset.innermost_infos = infos
            if writer:
                reset.envs = writer.begin_episodes(reset.mask, reset.seeds, infos)
        if reset.envs is None or reset.envs.size:
            self._take_first_states(depth, observations, infos)
        self._setup.captures[depth].adapter.after_call(infos)
        if depth < self._outermost:
            return
        self._reset = _Reset(NOBODY, None)
        if writer is None:  # its part is laid out from the first states
            writer = self._setup.row_writer()
            writer.begin_episodes(reset.mask, reset.seeds, reset.innermost_infos)
        writer.finish_reset(reset.states, reset.infos)
        self._writer, self._env_is_ahead, self._last_hook = writer, False, None

    def _take_first_states(self, depth: int, observations: Any, infos: Any) -> None:
        reset, capture, of_infos = self._reset, self._setup.captures[depth], self._setup.infos
        # The values of all recorders are written together, so the inner ones' have to wait.
        is_inner = depth < self._outermost
        capture.adapter.resetting = reset.mask
        try:
            states = capture.states(observations, infos, reset.envs)
        finally:
            capture.adapter.resetting = None
        reset.states |= _snapshot(states) if is_inner else states
        if of_infos and of_infos.capture is capture:
            flat = of_infos.flatten(infos)
            reset.infos = _snapshot(flat) if is_inner else flat

    def _before_step(self, depth: int, actions: Any) -> None:
        self._enter("before_step", depth)
        writer, capture = self._writer, self._setup.captures[depth]
        assert writer
        writer.write_actions(capture, actions)
        capture.adapter.quirks.before_step()
        if depth == 0:
            # Even with no values now, as a failed step may have left some in the row.
            if self._annotations.were_given and capture.adapter.batch_size:
                knows_idle = writer.boundaries.gap and capture.adapter.present is None
                only_resetting = writer.boundaries.ended if knows_idle else NOBODY
                writer.write_extras(self._annotations.take(only_resetting))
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
        writer = self._writer
        assert writer
        if depth == 0:
            writer.write_outcome(rewards, terminated, truncated, infos)
        capture = self._setup.captures[depth]
        writer.write_states(capture, observations, infos)
        capture.adapter.after_call(infos)
        if depth == self._outermost:
            writer.finish_step()
            self._env_is_ahead, self._last_hook = False, None
            if writer.seconds_waited > self._patience:
                self._patience = math.inf
                self._setup.adapter.warn_once(
                    f"The recorder is slowing the env: the buffer for {self.location} is full, so "
                    "step() waits for compression and the disk. Nothing is dropped. To go faster, "
                    "record less (keys=, env_indices=, downscale=), or use a faster disk"
                )

    def annotate(self, values: dict[str, Any]) -> None:
        self._check_open()
        self._annotations.add(values)

    def label(self, values: dict[str, Any], where: Any) -> None:
        adapter = self._setup.adapter
        self._edit(check_labels(values, None if adapter.is_single else adapter.batch_size), where)

    def discard(self, where: Any) -> None:
        self._edit([Entry(DELETED, np.ones(self._setup.adapter.batch_size, bool), None)], where)

    def _edit(self, entries: list[Entry], where: Any) -> None:
        if where is not None:
            mask = np.zeros(self._setup.adapter.batch_size, bool)
            indices = as_indices(np.atleast_1d(to_numpy(where)), len(mask), "envs")
            refuse_repeats(indices, "envs")
            mask[indices] = True
            entries = [entry.only(mask) for entry in entries]
        self._check_open()
        with self._lock:
            self._check_open()
            if self._writer is None:
                raise ResetNeeded(
                    "There is no episode to label or discard before the first reset()"
                )
            self._writer.edit(entries)

    def flush(self) -> None:
        self._check_open()
        if writer := self._writer:
            try:
                with self._lock:
                    writer.settle()
            finally:
                writer.flush()

    def _has_started(self) -> bool:
        return self._writer is not None and self._writer.is_on_disk

    def _finish(self) -> None:
        writer = self._writer
        if writer is None or not writer.is_on_disk:
            self._setup.give_up(was_reset=writer is not None)
            return
        writer.close()
        self._annotations.warn_if_waiting()
        if self._setup.infos and writer.has_steps:
            self._setup.infos.warn_of_unseen_keys(writer.masked)


def _snapshot(values: Any) -> Any:
    """Copies staged values, as a wrapper further out may change them in place."""
    if isinstance(values, dict):
        return {
            keys: to_numpy(batch).copy() if hasattr(batch, "detach") else copy.deepcopy(batch)
            for keys, batch in values.items()
        }
    return copy.deepcopy(values)
