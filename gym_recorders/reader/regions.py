"""Where the slots of one part lie among all. `slots` defines the terms."""

from __future__ import annotations

from typing import NamedTuple

from gym_recorders.spaces.leaves import Array

# Each lane begins at a multiple of this, so that no group of slots lies in two.
ALIGNMENT = 32


class Region(NamedTuple):
    """The slots of one part's steps, with a lane for each env, or of its finals, in one lane.

    A lane has `rows` rows from `first_row` on. Those before have been dropped.
    """

    start: int
    lanes: int
    rows: int
    first_row: int

    @property
    def lane_size(self) -> int:
        return -(-self.rows // ALIGNMENT) * ALIGNMENT

    @property
    def stop(self) -> int:
        return self.start + self.lanes * self.lane_size

    def of(self, values: Array, group: int = 1) -> Array:
        """Returns a view `(lanes, rows, ...)` of an array with an entry for each group of slots."""
        own = values[self.start // group : self.stop // group]
        return own.reshape(self.lanes, self.lane_size // group, *values.shape[1:])
