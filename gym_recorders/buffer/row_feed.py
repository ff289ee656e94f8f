"""The way into a ring from `ReplayBuffer.add`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.buffer.ring import Leaves, Ring, Transitions
from gym_recorders.spaces.arrays import same_entries
from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of, pick

# An episode may begin where the last one ended by chance, but not so many in a row.
_SUSPECT_ENDINGS = 8
_BOOL, _FLOAT = np.dtype(bool), np.dtype(np.float64)


class _Leaf(NamedTuple):
    """What one leaf of the argument `owner` must be."""

    keys: Keys
    owner: str
    cast: Caster
    dtype: np.dtype[Any]
    shape: Shape


def _fitted(leaves: list[_Leaf], value: Any) -> Leaves:
    found = {}
    for keys, owner, cast, dtype, shape in leaves:
        found[keys] = cast(pick(value, keys[1:], owner) if len(keys) > 1 else value, dtype, shape)
    return found


class RowFeed:
    """Takes one step of all envs at a time. An env that is not where it was left has been reset."""

    def __init__(self, ring: Ring, types: dict[Keys, Any], envs: int) -> None:
        self.envs, self._ring = envs, ring
        self._seen, self._following, self._actions = (
            [
                _Leaf(keys, owner, Caster(name_of((owner, *keys[1:]))), dtype, (envs, *shape))
                for keys, (dtype, shape) in types.items()
                if keys[0] == owner.removeprefix("next_")
            ]
            for owner in ("observations", "next_observations", "actions")
        )
        self._casters = tuple(map(Caster, ("rewards", "terminated", "truncated")))
        self._last = range(-envs, 0)
        # The last `following` of each leaf, as bytes and as an array over them.
        self._led_to: dict[Keys, tuple[bytearray, Array]] = {}
        # None once an ending has shown that the caller's resets are right.
        self._suspect_endings: int | None = 0

    def checked(
        self,
        seen: Any,
        actions: Any,
        rewards: Array,
        terminated: Any,
        truncated: Any,
        following: Any,
    ) -> Transitions:
        shape, (to_rewards, to_terminated, to_truncated) = (self.envs,), self._casters
        return Transitions(
            _fitted(self._seen, seen),
            _fitted(self._actions, actions),
            to_rewards(rewards, rewards.dtype if rewards.dtype.kind == "f" else _FLOAT, shape),
            to_terminated(terminated, _BOOL, shape),
            to_truncated(truncated, _BOOL, shape),
            _fitted(self._following, following),
        )

    def add(self, new: Transitions, write: Callable[[Transitions], None] | None) -> None:
        was_reset = self._differing(new.seen)
        if self._suspect_endings is not None and self._last.start >= self._ring.start:
            self._refuse_reset_steps(new, was_reset)
        if write:
            write(new)
        if was_reset is not None:
            self._ring.cut_where(self._last, was_reset)
        self._last = self._ring.append(new, self._last, range(self.envs))
        for keys, values in new.following.items():
            if keys not in self._led_to:
                data = bytearray(values.nbytes)
                self._led_to[keys] = data, np.ndarray(values.shape, values.dtype, data)
            self._led_to[keys][1][...] = values

    def _differing(self, seen: Leaves) -> Array | None:
        """Compares bytes, which is fast, and exact for NaN. None means that no env differs."""
        differs = None
        for keys, (data, _) in self._led_to.items():
            if not data.startswith((now := np.ascontiguousarray(seen[keys])).data):
                changes = np.frombuffer(now, np.uint8) != np.frombuffer(data, np.uint8)
                own = np.logical_or.reduce(changes.reshape(self.envs, -1), axis=1)
                differs = own if differs is None else differs | own
        return differs

    def _refuse_reset_steps(self, new: Transitions, was_reset: Array | None) -> None:
        ring, slots = self._ring, self._ring.slots(self._last)
        ended = (ring.terminated[slots] | ring.truncated[slots]).nonzero()[0]
        if not ended.size or self._suspect_endings is None:
            return
        stays = [same_entries(x[ended], new.following[k][ended]) for k, x in new.seen.items()]
        is_sound = np.logical_and.reduce(stays) | (new.rewards[ended] != 0)
        if is_sound.any() or (was_reset is not None and was_reset[ended].any()):
            self._suspect_endings = None
            return
        self._suspect_endings += len(ended)
        if self._suspect_endings >= _SUSPECT_ENDINGS:
            raise ValueError(
                "After each ending, the next step begins at the ending's next_observations. So "
                "either that step only resets the env, or next_observations is not the final "
                "observation. Fill the buffer with RecordDataset(envs, buffer), which handles both"
            )
