"""Large observations, held exactly in a small part of their size.

An observation is cut into *planes*, such as the frames of a stack. A plane that the next
observation only moves along is held once. A plane is held as a *key*, which is an earlier plane
whole, and the words in which it differs from that.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_recorders.buffer.tape import Tape
from gym_recorders.spaces.leaves import Array, Shape

_MOST_PLANES = 32
# The chain of the zeros with which some envs fill a stack after a reset.
_BLANK = -1


@dataclasses.dataclass(slots=True)
class _Chain:
    """The planes of one env that share a key.

    Attributes:
        born: The id of the step that made the key.
        spent: The bytes of the key and of the `count` planes so far.
    """

    key: int
    words: Array
    born: int
    spent: int
    count: int = 1


def _stack_axis(shape: Shape) -> int | None:
    """A short first or last axis may be a stack. Three channels at the end are colours."""
    if len(shape) > 1 and shape[0] <= _MOST_PLANES:
        return 0
    return (
        len(shape) - 1 if len(shape) > 2 and shape[-1] != 3 and shape[-1] <= _MOST_PLANES else None
    )


def _shift(seen: memoryview, following: bytes, plane_bytes: int) -> int:
    """Returns how many planes of the next observation are new: all, if nothing overlaps."""
    shift = 1
    while not following.startswith(seen[shift * plane_bytes :]):
        shift += 1
    return shift


class Frames:
    """One leaf of the observation, and of the next one, for each slot of a ring."""

    def __init__(self, dtype: np.dtype[Any], shape: Shape, capacity: int) -> None:
        self._dtype, self._capacity, axis = dtype, capacity, _stack_axis(shape)
        self._depth = 1 if axis is None else shape[axis]
        self._is_stacked_last = axis not in (None, 0)
        self._shape = (shape[-1], *shape[:-1]) if self._is_stacked_last else shape
        self._plane_bytes = size = dtype.itemsize * math.prod(shape) // self._depth
        self._word = np.dtype(f"u{math.gcd(size, 8)}")
        self._width = size // self._word.itemsize
        self._blank = bytes(size)
        # For each slot, the planes of its observation and then those of the next.
        self._slots = np.zeros((capacity, 2 * self._depth), np.int64)
        # For each plane: its key, its first changed word, and their count.
        self._planes = Tape((np.int64, (3,)))
        self._keys = Tape((self._word, (self._width,)))
        place = np.min_scalar_type(self._width)
        self._changes = Tape((place, ()), (self._word, ()))
        self._change_bytes = place.itemsize + self._word.itemsize
        self._chains: dict[tuple[int, int], _Chain] = {}

    def nbytes(self, count: int) -> int:
        tapes = (self._planes, self._keys, self._changes)
        return self._slots[:count].nbytes + sum(tape.nbytes for tape in tapes)

    def put(
        self, ids: range, seen: Array, following: Array, before: list[int], lanes: Sequence[int]
    ) -> None:
        """`before` has the slot of each step's previous one, or -1."""
        if self._is_stacked_last:
            seen, following = (np.moveaxis(x, -1, 1) for x in (seen, following))
        depth, size = self._depth, self._plane_bytes
        all_seen = np.ascontiguousarray(seen).data.cast("B")
        for at, id in enumerate(ids):
            after, lane = following[at].tobytes(), lanes[at]
            shift = _shift(all_seen[at * depth * size : (at + 1) * depth * size], after, size)
            if before[at] >= 0:
                planes = self._slots[before[at], depth:].tolist()
            else:
                first = seen[at].tobytes()
                planes = [self._add(first, index, shift, lane, id) for index in range(depth)]
            planes += planes[shift:]
            for index in range(depth - shift, depth):
                planes.append(self._add(after, index, shift, lane, id))
            self._slots[id % self._capacity] = planes

    def _add(self, data: bytes, index: int, shift: int, lane: int, id: int) -> int:
        """Holds one plane. Where each step brings several, such as colours, each has a chain."""
        offset = index * self._plane_bytes
        chain_key = lane, _BLANK if data.startswith(self._blank, offset) else index % shift
        words, chain = (
            np.frombuffer(data, self._word, self._width, offset),
            self._chains.get(chain_key),
        )
        # An old key would keep all later ones from being dropped.
        if chain and id - chain.born < self._capacity // 4:
            places = (words != chain.words).nonzero()[0]
            count = len(places)
            cost = count * self._change_bytes
            # Once a plane costs more than the chain's average, a new key is the cheaper.
            if cost * chain.count < chain.spent and 2 * cost < self._plane_bytes:
                chain.spent, chain.count = chain.spent + cost, chain.count + 1
                first = self._changes.extend(places, words[places])
                return self._planes.append((chain.key, first, count))
        key = self._keys.append(words)
        self._chains[chain_key] = _Chain(key, words.copy(), id, self._plane_bytes)
        return self._planes.append((key, self._changes.stop, 0))

    def take(self, slots: Array, later: Array) -> tuple[Array, Array]:
        """Returns the observations of some slots, and the next observations of others."""
        numbers = self._slots.take(slots, 0)[:, : self._depth]
        next_numbers = self._slots.take(later, 0)[:, self._depth :]
        seen = self._decoded(numbers)
        is_new = np.ones(numbers.shape, bool)
        is_new[:, :-1] = next_numbers[:, :-1] != numbers[:, 1:]
        if 2 * np.count_nonzero(is_new) > is_new.size:
            following = self._decoded(next_numbers)
        else:  # copying a plane is faster than decoding it again
            following = np.empty_like(seen)
            following[:, :-1], following[is_new] = seen[:, 1:], self._decoded(next_numbers[is_new])
        return self._as_observations(seen), self._as_observations(following)

    def _decoded(self, numbers: Array) -> Array:
        keys, firsts, counts = self._planes.take(numbers.ravel()).T
        out, (places, words) = self._keys.take(keys), self._changes.take_runs(firsts, counts)
        targets = np.arange(0, out.size, self._width).repeat(counts)
        targets += places
        out.reshape(-1)[targets] = words
        return out.reshape(*numbers.shape, -1)

    def _as_observations(self, planes: Array) -> Array:
        values = planes.view(self._dtype).reshape(len(planes), *self._shape)
        return np.moveaxis(values, 1, -1) if self._is_stacked_last else values

    def sweep(self) -> None:
        """Lets go of what no slot needs, once all slots are in use."""
        planes = self._planes
        planes.start = int(self._slots.min())
        keys, firsts, _ = planes.take(np.arange(planes.start, planes.stop)).T
        self._keys.start = int(keys.min())
        self._changes.start = int(firsts[0])
