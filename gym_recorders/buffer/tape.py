"""A growing array whose oldest rows can be dropped, while each row keeps its number."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gym_recorders.spaces.leaves import Array, Shape

# How much it grows by, as a share of what it holds.
_SPARE = 1 / 16


class Tape:
    """Rows `start` to `stop` of some columns, round and round. Raise `start` to drop rows.

    Args:
        types: The dtype and the shape of each column.
    """

    def __init__(self, *types: tuple[DTypeLike, Shape]) -> None:
        self._columns = [np.zeros((1, *shape), dtype) for dtype, shape in types]
        self.start = self.stop = 0
        # The rows that there is room for, and the number of one that lies at the beginning.
        self._size, self._origin = 1, 0

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self._columns)

    def append(self, row: Any) -> int:
        """Adds one row to a tape of one column, and returns its number."""
        number = self.stop
        if number - self.start == self._size:
            self._grow(1)
        self._columns[0][(number - self._origin) % self._size] = row
        self.stop = number + 1
        return number

    def extend(self, *columns: Array) -> int:
        """Adds rows, and returns the number of the first."""
        first, count = self.stop, len(columns[0])
        if first + count - self.start > self._size:
            self._grow(count)
        at = (first - self._origin) % self._size
        room = self._size - at
        for own, rows in zip(self._columns, columns, strict=False):
            if room >= count:
                own[at : at + count] = rows
            else:
                own[at:], own[: count - room] = rows[:room], rows[room:]
        self.stop = first + count
        return first

    def take(self, numbers: Array) -> Array:
        """Returns rows of the first column."""
        return np.asarray(self._columns[0].take((numbers - self._origin) % self._size, 0))

    def take_runs(self, firsts: Array, counts: Array) -> list[Array]:
        """Returns runs of rows, one after another, for each column."""
        positions = ((firsts - self._origin) % self._size - counts.cumsum() + counts).repeat(counts)
        positions += np.arange(len(positions))
        return [column.take(positions, 0, mode="wrap") for column in self._columns]

    def _grow(self, count: int) -> None:
        """Works in place, as a second array would double the memory for a moment."""
        held, old = self.stop - self.start, self._size
        head, new = (self.start - self._origin) % old, int((held + count) * (1 + _SPARE))
        # If the rows go round the end, the oldest ones move to the new end.
        moved = new - old if head + held > old else 0
        for column in self._columns:
            column.resize((new, *column.shape[1:]), refcheck=False)
            if moved:
                flat, size = column.reshape(-1), column[0].size
                flat[(head + moved) * size :] = flat[head * size : old * size]
        self._size, self._origin = new, self.start - head - moved
