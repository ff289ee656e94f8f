"""One numbering of all stored entries of a catalog, whichever part they lie in.

An entry's number is its *slot*. A *lane* is the slots of one env's rows, and a *region* the lanes
of one part. The finals of all parts follow their steps:

    part 0: env 0, env 1 | part 1: env 0 | finals of part 0 | finals of part 1

A *group* is a few consecutive slots that lie in one chunk, and so are decoded together.
"""

import itertools
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_recorders.reader.part import PartReader
from gym_recorders.spaces.leaves import Array

# Each lane begins at a multiple of this, so that no group of slots lies in two.
ALIGNMENT = 32


class Region(NamedTuple):
    """The slots of one part's steps, with a lane for each env, or of its finals, in one lane."""

    start: int
    lanes: int
    rows: int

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


class Slots:
    """Gives each entry a slot. An episode's steps have consecutive ones.

    Attributes:
        regions: Those of each part's steps, and then those of each part's finals.
    """

    def __init__(self, parts: list[PartReader], table: dict[str, Array]) -> None:
        self.regions: list[Region] = []
        self.parts = len(parts)
        self._table = table
        steps = ((len(part.record.env_indices), part.rows) for part in parts)
        for lanes, rows in itertools.chain(steps, ((1, part.episodes) for part in parts)):
            self.regions.append(Region(self.regions[-1].stop if self.regions else 0, lanes, rows))

    @cached_property
    def starts(self) -> Array:
        return np.array([region.start for region in self.regions], np.int64)

    @cached_property
    def first(self) -> Array:
        """The slot of each episode's first step."""
        table, sizes = self._table, np.array([region.lane_size for region in self.regions])
        slots: Array = sizes[table["part"]] * table["env"]
        slots += self.starts[table["part"]]
        slots += table["start"]
        return slots

    @cached_property
    def final(self) -> Array:
        """The slot of each episode's final, or of its last step while it has none."""
        table = self._table
        slots: Array = self.starts[self.parts + table["part"]] + table["final"]
        unfinished = np.flatnonzero(table["final"] < 0)
        slots[unfinished] = self.first[unfinished] + table["length"][unfinished] - 1
        return slots
