"""The recorders of one stack that share a path, taking turns at one recording."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from gym_recorders.envs.adapter import NOBODY, Seeds
from gym_recorders.format.edits import DELETED
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.destination import Target
from gym_recorders.recorder.recorder import Recorder
from gym_recorders.recorder.settings import Settings
from gym_recorders.spaces.arrays import Values, as_indices, refuse_repeats
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.writer.block import Columns
from gym_recorders.writer.guard import GuardedWriter
from gym_recorders.writer.labels import LabelKinds, check_labels

_SLOW_SECONDS = 0.5


class RecorderGroup(GuardedWriter):
    """The recorders of one stack that share a path. Their hooks are this group's methods.

    Each call passes inwards through the `before` hooks, reaches the env, and comes back out
    through the `after` hooks. A recorder is known by its depth: 0 is the innermost.
    """

    def __init__(self, target: Target, capture: Capture, given: dict[str, Any]) -> None:
        self.location = target.location
        self._settings = Settings([capture], given, target)
        self._fills_a_buffer = target.feed is not None
        self._outermost = 0
        self._recorder = Recorder(self._settings)
        # The envs and the seeds of the reset that is under way.
        self._resetting = NOBODY
        self._seeds: Seeds = None
        # The hook that ran last and its recorder's depth, or None between calls.
        self._last_hook: tuple[str, int] | None = None
        # Whether the env may have moved on from what is published.
        self._env_is_ahead = False
        self._patience = _SLOW_SECONDS
        self._label_kinds = LabelKinds()
        super().__init__()

    def join(self, capture: Capture, given: dict[str, Any]) -> None:
        """Adds a recorder around the others."""
        self.check_open()
        if self._recorder.has_reset or self._recorder.destination:
            raise ValueError(
                f"The recording to {self.location} has begun. Add all recorders before reset()"
            )
        self._settings = self._settings.joined_by(capture, given)
        self._recorder = Recorder(self._settings)
        self._outermost += 1

    def outermost_hooks(self) -> list[Callable[..., Any]]:
        """Returns the newest recorder's hooks: as `Hooks` lists them, up to the one for closing."""
        return [
            functools.partial(self._run_or_raise, self._before_reset, self._outermost),
            functools.partial(self._run_if_open, self._after_reset, self._outermost),
            functools.partial(self._run_or_raise, self._before_step, self._outermost),
            functools.partial(self._run_if_open, self._after_step, self._outermost),
            functools.partial(self._run_if_open, self._after_failed_step, self._outermost),
        ]

    def _enter(self, hook: str, depth: int) -> None:
        if depth < self._outermost:
            self._follow((hook, depth + 1), (hook, depth))
        else:
            self._start_call(hook)

    def _start_call(self, hook: str) -> None:
        """Raises earlier errors, and cuts the episodes of a call that has failed midway."""
        self._last_hook = None  # so that a call that this one interrupts notices, even if it fails
        recorder = self._recorder
        recorder.get_ready()
        if self._env_is_ahead:
            recorder.cut()
            recorder.boundaries.lose_track()
            self._env_is_ahead = False
        if hook == "before_step":
            recorder.begin_step()
        self._last_hook = (hook, self._outermost)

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
            adapter = self._settings.adapter
            self._resetting, self._seeds = adapter.reset_mask(options), adapter.seeds(seed, options)
            if self._recorder.has_reset:
                self._recorder.annotations.warn_if_waiting(self._resetting)
            else:
                self._settings.finalize()
            has_options = set(options or ()) - {"reset_mask"}
            self._recorder.take_random_states(
                self._resetting.nonzero()[0], are_enough=seed is None and not has_options
            )
            self._env_is_ahead = True
            self._recorder.cut(self._resetting)

    def _after_reset(self, depth: int, observations: Any, infos: Any) -> None:
        self._leave("before_reset", "after_reset", depth)
        recorder, capture = self._recorder, self._settings.captures[depth]
        if depth == 0:
            recorder.take_reset(self._resetting, infos)
        recorder.take_states(capture, observations, infos)
        capture.adapter.after_call(infos)
        if depth == self._outermost:
            recorder.finish_reset(self._seeds)
            self._env_is_ahead, self._last_hook = False, None

    def _before_step(self, depth: int, actions: Any) -> None:
        self._enter("before_step", depth)
        capture = self._settings.captures[depth]
        self._recorder.take_actions(capture, actions)
        capture.adapter.quirks.before_step()
        if depth == 0:
            self._recorder.take_extras()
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
        recorder, capture = self._recorder, self._settings.captures[depth]
        if depth == 0:
            recorder.take_outcome(rewards, terminated, truncated, infos)
        recorder.take_states(capture, observations, infos)
        capture.adapter.after_call(infos)
        if depth == self._outermost:
            recorder.finish_step()
            self._env_is_ahead, self._last_hook = False, None
            thread = recorder.destination.thread if recorder.destination else None
            if thread and thread.seconds_waited > self._patience:
                self._patience = math.inf
                self._settings.adapter.warn_once(
                    f"The recorder is slowing the env: the buffer for {self.location} is full, so "
                    "step() waits for compression and the disk. Nothing is dropped. To go faster, "
                    "record less (keys=, env_indices=, downscale=), or use a faster disk"
                )

    def _after_failed_step(self, depth: int, error: Exception) -> None:
        if depth == 0 and self._last_hook == ("before_step", 0):
            self._recorder.label_failure(error)

    def annotate(self, values: dict[str, Any]) -> None:
        self.check_open()
        self._recorder.annotations.add(values)

    def label(self, values: dict[str, Any], where: Any) -> None:
        adapter = self._settings.adapter
        labels = check_labels(values, None if adapter.is_single else adapter.batch_size)
        self._edit(self._label_kinds.fit(labels), where)

    def discard(self, where: Any) -> None:
        if self._fills_a_buffer:
            raise ValueError("A replay buffer cannot discard steps, as they may have been sampled")
        everyone = Values(np.ones(self._settings.adapter.batch_size, bool))
        self._edit({(DELETED, None): everyone}, where)

    def _edit(self, fields: Columns, where: Any) -> None:
        if where is not None:
            mask = np.zeros(self._settings.adapter.batch_size, bool)
            where = where if isinstance(where, np.ndarray) else to_numpy(where)
            indices = as_indices(np.atleast_1d(where), len(mask), "envs")
            refuse_repeats(indices, "envs")
            mask[indices] = True
            fields = {key: values.only(mask) for key, values in fields.items()}
        self.check_open()
        with self._lock:
            self.check_open()
            if not self._recorder.has_reset:
                raise ResetNeeded(
                    "There is no episode to label or discard before the first reset()"
                )
            self._recorder.edit(fields)

    def flush(self) -> None:
        self.check_open()
        if destination := self._recorder.destination:
            try:
                with self._lock:
                    destination.settle()
            finally:
                if destination.thread:
                    destination.thread.commit(folding=True)

    def _has_started(self) -> bool:
        return self._recorder.destination is not None

    def _finish(self) -> None:
        self._recorder.close()
