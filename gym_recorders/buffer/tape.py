"""A growing array whose oldest rows can be dropped, while each row keeps its number."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gym_recorders.spaces.leaves import Array, Shape

# The room that it leaves itself, as a share of what it holds.
_SPARE = 1 / 8


class Tape:
    """Rows `start` to `stop`, of which row n lies at `array[n - offset]`. Keep no view of that."""

    def __init__(self, dtype: DTypeLike, shape: Shape = ()) -> None:
        self.array = np.zeros((0, *shape), dtype)
        self.start = self.stop = self.offset = 0

    def append(self, rows: Any, count: int = 1) -> int:
        """Returns the number of the first."""
        first = self.stop
        if first + count - self.offset > len(self.array):
            self._make_room(count)
        at = first - self.offset
        self.array[at : at + count] = rows
        self.stop = first + count
        return first

    def take(self, numbers: Array) -> Array:
        return self.array.take(numbers - self.offset, 0)

    def _make_room(self, count: int) -> None:
        """Works in place, as a second array would double the memory for a moment."""
        held, size = self.stop - self.start, self.array[:1].size
        if self.start > self.offset:
            flat, first = self.array.reshape(-1), (self.start - self.offset) * size
            flat[: held * size], self.offset = flat[first : first + held * size], self.start
        if (held + count) * (1 + _SPARE / 2) > len(self.array):
            rows = int((held + count) * (1 + _SPARE))
            self.array.resize((rows, *self.array.shape[1:]), refcheck=False)
