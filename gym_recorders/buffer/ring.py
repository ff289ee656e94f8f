"""The newest transitions of all envs, in the order of their coming.

A transition's *id* counts all that came before it, and its *slot* is that modulo the capacity.
Each one says how far ahead its env's next one lies, so envs may come in any order.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.buffer.frames import Frames
from gym_recorders.spaces.leaves import Array, Keys, Shape

NO_STEP = -1
_ZERO = np.array(0, np.uint32)  # NumPy assigns this faster than Python's
_LARGE_BYTES = 4096
# How often in one round of the ring the frames let go of what is not needed.
_SWEEPS = 32

Leaves = dict[Keys, Array]


class Transitions(NamedTuple):
    """Checked values, with an entry for each transition.

    Attributes:
        missing: Where `following` only stands in for a final observation. None means nowhere.
    """

    seen: Leaves
    actions: Leaves
    rewards: Array
    terminated: Array
    truncated: Array
    following: Leaves
    missing: Array | None = None


class RawPairs:
    """A small leaf, which is fastest as it is."""

    def __init__(self, dtype: np.dtype[Any], shape: Shape, capacity: int) -> None:
        self.seen, self.following = (np.zeros((capacity, *shape), dtype) for _ in range(2))

    def nbytes(self, count: int) -> int:
        return 2 * self.seen[:count].nbytes

    def take(self, slots: Array, later: Array) -> tuple[Array, Array]:
        return self.seen.take(slots, 0), self.following.take(later, 0)


class Ring:
    """Holds the ids from `start` to `stop`. Those who use it from outside hold `lock`.

    Args:
        types: The dtype and shape of each leaf of the "observations" and "actions".
    """

    def __init__(self, types: Mapping[Keys, tuple[np.dtype[Any], Shape]], capacity: int) -> None:
        self.capacity, self.start, self.stop = capacity, 0, 0
        self.lock = threading.RLock()
        self.actions: Leaves = {}
        self._small: dict[Keys, RawPairs] = {}
        self._large: dict[Keys, Frames] = {}
        for keys, (dtype, shape) in types.items():
            if keys[0] == "actions":
                self.actions[keys] = np.zeros((capacity, *shape), dtype)
            elif dtype.itemsize * math.prod(shape) < _LARGE_BYTES:
                self._small[keys] = RawPairs(dtype, shape, capacity)
            else:
                self._large[keys] = Frames(dtype, shape, capacity)
        self.observations: dict[Keys, RawPairs | Frames] = {**self._small, **self._large}
        self.rewards = np.zeros(capacity, np.float32)
        self.terminated, self.truncated, self.missing = np.zeros((3, capacity), bool)
        self._ahead = np.zeros(capacity, np.uint32)
        self._next_sweep, self._had_missing = capacity, False

    @property
    def nbytes(self) -> int:
        count, flags = (
            min(self.stop, self.capacity),
            (self.terminated, self.truncated, self.missing),
        )
        columns = (*self.actions.values(), self.rewards, self._ahead, *flags)
        leaves = sum(leaf.nbytes(count) for leaf in self.observations.values())
        return leaves + sum(column[:count].nbytes for column in columns)

    def slots(self, ids: range) -> slice | Array:
        first = ids.start % self.capacity
        if first + len(ids) <= self.capacity:
            return slice(first, first + len(ids))
        return np.arange(ids.start, ids.stop) % self.capacity

    def append(self, new: Transitions, previous: range | Array, lanes: Sequence[int]) -> range:
        """Returns their ids. One that is interrupted adds nothing.

        Args:
            new: At most `capacity` transitions.
            previous: For each, the id of its env's last one, or `NO_STEP`. Unless that has ended
                an episode, it must have led to this one's observation.
            lanes: For each, a number for its env.
        """
        ids = range(self.stop, self.stop + len(new.rewards))
        self.start, slots = max(ids.stop - self.capacity, self.start), self.slots(ids)
        for keys, column in self.actions.items():
            column[slots] = new.actions[keys]
        for keys, pairs in self._small.items():
            pairs.seen[slots], pairs.following[slots] = new.seen[keys], new.following[keys]
        self.rewards[slots], self._ahead[slots] = new.rewards, _ZERO
        self.terminated[slots], self.truncated[slots] = new.terminated, new.truncated
        if new.missing is not None or self._had_missing:
            self.missing[slots] = False if new.missing is None else new.missing
            self._had_missing = True
        if self._large:
            before = [self._slot_if_open(id) for id in previous]
            for keys, frames in self._large.items():
                frames.put(ids, new.seen[keys], new.following[keys], before, lanes)
        self.stop = ids.stop
        self._link(previous, ids)
        if self._large and self.stop >= self._next_sweep:
            self._next_sweep = self.stop + self.capacity // _SWEEPS
            for frames in self._large.values():
                frames.sweep()
        return ids

    def _slot_if_open(self, id: int) -> int:
        slot = id % self.capacity
        return NO_STEP if id < self.start or self.terminated[slot] or self.truncated[slot] else slot

    def _link(self, previous: range | Array, ids: range) -> None:
        if isinstance(previous, range) and previous.start >= self.start:
            self._ahead[self.slots(previous)] = ids.start - previous.start
            return
        previous = np.asarray(previous)
        held = (previous >= self.start).nonzero()[0]
        self._ahead[previous[held] % self.capacity] = ids.start + held - previous[held]

    def cut(self, ids: Array) -> None:
        """Makes some transitions the last of their episodes."""
        slots = ids[ids >= self.start] % self.capacity
        self.truncated[slots] |= ~self.terminated[slots]

    def cut_where(self, ids: range, mask: Array) -> None:
        """Is `cut` for some of the ids in a range."""
        if ids.start < self.start:
            self.cut(ids.start + mask.nonzero()[0])
        else:
            slots = self.slots(ids)
            self.truncated[slots] |= mask > self.terminated[slots]

    def after(self, slots: Array) -> tuple[Array, Array]:
        """Returns the slot of each one's next step, or else its own, and which have one."""
        goes_on = ~(self.terminated.take(slots) | self.truncated.take(slots))
        ahead = self._ahead.take(slots) * goes_on
        return (slots + ahead) % self.capacity, ahead > 0
