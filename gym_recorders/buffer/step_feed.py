"""The way into a ring from a recorder."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gym_recorders.buffer.ring import NO_STEP, Leaves, Ring, Transitions
from gym_recorders.envs.adapter import NOBODY
from gym_recorders.recorder.destination import Destination
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.block import ColumnKey, Columns, Step


class StepFeed:
    """A recorder's `Destination`. It passes each call on to the buffer's dataset, if it has one."""

    def __init__(
        self, ring: Ring, envs: int, part: Destination | None, check_open: Callable[[], None]
    ) -> None:
        self.thread, self.has_steps = part.thread if part else None, False
        self._ring, self._part, self._check_open = ring, part, check_open
        self._envs, self._last = np.arange(envs), np.full(envs, NO_STEP)
        # Each env's latest observation and action. In a pool, they come in different calls.
        self._held: Leaves = {}

    def _hold(self, columns: Columns, envs: Array | None) -> None:
        for (keys, _), (values, _) in columns.items():
            if keys[0] in ("observations", "actions"):
                if keys not in self._held:
                    self._held[keys] = np.zeros((len(self._envs), *values.shape[1:]), values.dtype)
                self._held[keys][slice(None) if envs is None else envs] = values

    def _of(self, envs: Array, leaves: list[Keys]) -> Leaves:
        return {keys: self._held[keys].take(envs, 0) for keys in leaves}

    def begin(self, step: Step) -> None:
        if self._part:
            self._part.begin(step)
        self._hold(step.states, step.seen)

    def add(self, step: Step) -> None:
        if self._part:
            self._part.add(step)
        self._hold(step.actions, step.acting)
        envs, rewards = self._stepping(step)
        seen = self._of(envs, [*self._ring.observations]) if envs.size else {}
        self._hold(step.states, step.seen)
        if envs.size:
            terminated, truncated, missing = np.zeros((3, len(envs)), bool)
            ended, following = envs.searchsorted(step.ended), self._of(envs, [*seen])
            terminated[ended], truncated[ended] = step.flags
            if step.finals is not None:
                missing[ended] = _put_finals(step.finals, ended, seen, following)
            actions = self._of(envs, [*self._ring.actions])
            new = Transitions(seen, actions, rewards, terminated, truncated, following, missing)
            self._append(new, envs)

    def _stepping(self, step: Step) -> tuple[Array, Array]:
        """Returns the envs that have made a real step, and their rewards."""
        if step.rewards is None or not step.rewards.size:
            return NOBODY, np.zeros(0)
        if step.stepping is not None:
            return step.stepping, step.rewards
        if step.idle.size:
            return np.delete(self._envs, step.idle), np.delete(step.rewards, step.idle)
        return self._envs, step.rewards

    def _append(self, new: Transitions, envs: Array) -> None:
        with self._ring.lock:
            if new.missing is not None and (is_lost := new.missing & ~new.terminated).any():
                # A step that leads nowhere is left out, so the one before it ends the episode.
                self._ring.cut(self._last[envs[is_lost]])
                new, envs = _only(new, ~is_lost), envs[~is_lost]
            self._last[envs] = self._ring.append(new, self._last[envs], envs.tolist())
        self.has_steps = True

    def cut(self, mask: Array | None = None) -> None:
        if self._part:
            self._part.cut(mask)
        with self._ring.lock:
            self._ring.cut(self._last if mask is None else self._last[mask])

    def last_states(self, envs: Array, key: ColumnKey | None = None) -> Columns:
        if self._part:
            return self._part.last_states(envs, key)
        found = self._of(envs, [key[0]] if key else [*self._ring.observations])
        return {(keys, None): Values(values) for keys, values in found.items()}

    def get_ready(self) -> None:
        self._check_open()
        if self._part:
            self._part.get_ready()

    def pass_over(self) -> None:
        if self._part:
            self._part.pass_over()

    def edit(self, field: Keys, envs: Array, values: Array) -> None:
        if self._part:
            self._part.edit(field, envs, values)

    def settle(self) -> None:
        if self._part:
            self._part.settle()

    def close(self) -> None:
        with self._ring.lock:
            self._ring.cut(self._last)
        if self._part:
            self._part.close()


def _put_finals(finals: Columns, ended: Array, seen: Leaves, following: Leaves) -> Array:
    """Undoes resets in the same step. Returns where the last observation stands in for a final."""
    missing = np.zeros(len(ended), bool)
    for keys, values in following.items():
        values[ended] = seen[keys][ended]
        if final := finals.get((keys, None)):
            values[ended[final.mask()]] = final.values[final.mask()]
        missing |= ~final.mask() if final else True
    return missing


def _only(new: Transitions, keep: Array) -> Transitions:
    return Transitions._make(
        {keys: x[keep] for keys, x in field.items()} if isinstance(field, dict) else field[keep]  # type: ignore[index]
        for field in new
    )
