"""Numbering the steps of some episodes, and cutting them into pieces that fit into memory."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gym_recorders.spaces.leaves import Array

_FEW_EPISODES = 2**10


class StepIndex:
    """Finds the episode and step for each number, with a table of one entry for each episode.

    Attributes:
        total: The number of steps.
    """

    def __init__(self, episodes: Array, lengths: Array) -> None:
        self._episodes = episodes
        self._ends = np.cumsum(lengths)
        self._starts = self._ends - lengths
        self.total = int(self._ends[-1]) if len(lengths) else 0
        # Shortcuts lie half an episode apart, or less.
        self._shift = max((self.total // max(len(lengths), 1)).bit_length() - 2, 0)

    def locate(self, numbers: Array) -> tuple[Array, Array]:
        positions = self._search(numbers)
        return self._episodes.take(positions), numbers - self._starts.take(positions)

    def _search(self, numbers: Array) -> Array:
        if len(self._ends) < _FEW_EPISODES:
            return self._ends.searchsorted(numbers, "right")
        # Each probe of a large table misses the processor's cache, so begin near the answer.
        positions: Array = self._shortcuts.take(numbers >> self._shift).astype(np.intp)
        behind = (self._ends.take(positions) <= numbers).nonzero()[0]
        positions[behind] += 1
        behind = behind[self._ends.take(positions[behind]) <= numbers[behind]]
        positions[behind] = self._ends.searchsorted(numbers[behind], "right")
        return positions

    @cached_property
    def _shortcuts(self) -> Array:
        """The position of the episode at each multiple of `2**shift`."""
        found = self._ends.searchsorted(np.arange(0, self.total, 1 << self._shift), "right")
        return found.astype(np.min_scalar_type(len(self._ends)))


PIECE_BYTES = 2**25
# What an entry may cost beyond its own bytes, as text does.
_ENTRY_OVERHEAD = 64


def pieces(count: int, entry_bytes: Iterable[int]) -> list[slice]:
    """Cuts `count` steps into slices, given the size of an entry of each column to be read."""
    step_bytes = sum(size + _ENTRY_OVERHEAD for size in entry_bytes)
    steps = max(PIECE_BYTES // (step_bytes + _ENTRY_OVERHEAD), 1)
    return [slice(start, min(start + steps, count)) for start in range(0, count, steps)]
