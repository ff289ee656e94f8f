"""One numbering of all stored entries of a catalog, whichever part they lie in.

An entry's number is its *slot*. A *lane* is the slots of one env's rows, and a *region* the lanes
of one part. The finals of all parts follow their steps:

    part 0: env 0, env 1 | part 1: env 0 | finals of part 0 | finals of part 1

A *group* is a few consecutive slots that lie in one chunk, and so are decoded together.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_recorders.format.held import FIRST_START
from gym_recorders.format.paths import Tree
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.regions import ALIGNMENT, Region
from gym_recorders.spaces.leaves import Array

_STEPS = (Tree.STEPS, Tree.STEP_MASKS)
_FINALS = (Tree.FINALS, Tree.FINAL_MASKS, Tree.MISSING)


class Slots:
    """Gives each entry a slot. An episode's steps have consecutive ones.

    Args:
        parts: Those of the catalog.
        table: The table of all episodes.

    Attributes:
        regions: Those of each part's steps, and then those of each part's finals.
    """

    def __init__(self, parts: list[PartReader], table: dict[str, Array]) -> None:
        self.regions: list[Region] = []
        self.parts = len(parts)
        self._table = table
        for part in parts:
            self._add(part, _STEPS, len(part.record.env_indices), part.horizon.rows, part.rows)
        for part in parts:
            self._add(part, _FINALS, 1, part.horizon.episodes, part.episodes)

    def _add(
        self, part: PartReader, trees: tuple[Tree, ...], lanes: int, first: int, stop: int
    ) -> None:
        if first:  # no chunk may begin before its region
            arrays = part.record.arrays.items()
            layouts = (x for path, x in arrays if any(tree.holds(path) for tree in trees))
            first -= first % math.lcm(ALIGNMENT, *(layout.chunk_rows for layout in layouts))
        start = self.regions[-1].stop if self.regions else 0
        self.regions.append(Region(start, lanes, stop - first, first))

    @cached_property
    def _row_zero(self) -> Array:
        """The slot that row 0 of each region would have."""
        return np.array([region.start - region.first_row for region in self.regions], np.int64)

    @cached_property
    def starts(self) -> Array:
        return np.array([region.start for region in self.regions], np.int64)

    @cached_property
    def first(self) -> Array:
        """The slot of each episode's first step."""
        table, sizes = self._table, np.array([region.lane_size for region in self.regions])
        slots: Array = sizes[table["part"]] * table["env"]
        slots += self._row_zero[table["part"]]
        slots += table["start"]
        slots += table["skipped"]
        return slots

    @cached_property
    def final(self) -> Array:
        """The slot of each episode's final, or of its last step while it has none."""
        table = self._table
        slots: Array = self._row_zero[self.parts + table["part"]] + table["final"]
        unfinished = np.flatnonzero(table["final"] < 0)
        slots[unfinished] = self.first[unfinished] + table["length"][unfinished] - 1
        return slots


class PartEntries(NamedTuple):
    """Some entries that lie in one part's steps, or in its finals."""

    part: int
    rows: Array
    envs: Array | int
    # Their positions among all entries, or None if they are all of them.
    at: Array | None


class EntryLocator:
    """Where the entries at some steps of some episodes are stored.

    Step `length` of an episode is its final entry. Such an entry is listed in `steps` too, as the
    one before it, which is what stands in where an episode has no final yet.

    Args:
        table: The table of all episodes.
        numbering: The slots of the table's entries.
        episodes: The episode of each entry, `(count,)`.
        steps: The step of each entry, from 0 to its episode's length, `(count,)`.

    Attributes:
        ends: The positions of the final entries. An episode that has lost its end has none: it
            ends at an ordinary step's entry.
    """

    def __init__(
        self, table: dict[str, Array], numbering: Slots, episodes: Array, steps: Array
    ) -> None:
        self.count = len(steps)
        self.episodes = episodes
        self.episode_steps = steps
        self.remaining = table["length"].take(episodes) - steps
        self.ends = (self.remaining == 0).nonzero()[0]
        if self.ends.size:
            self.ends = self.ends[~table["lost_end"].take(episodes.take(self.ends))]
        self.table = table
        self._numbering = numbering

    def only(self, picks: Array) -> "EntryLocator":
        return EntryLocator(
            self.table, self._numbering, self.episodes[picks], self.episode_steps[picks]
        )

    @cached_property
    def recorded_steps(self) -> Array:
        """The steps, counted as they were before any trim."""
        return np.asarray(self.table["skipped"].take(self.episodes) + self.episode_steps)

    @cached_property
    def is_held(self) -> Array:
        """A mask of the entries of held episodes, which have no rows and no slots."""
        return np.asarray(self.table["start"].take(self.episodes) >= FIRST_START)

    @cached_property
    def slots(self) -> Array:
        slots: Array = self._numbering.first.take(self.episodes) + self.episode_steps
        if self.ends.size:
            slots[self.ends] = self._numbering.final.take(self.episodes.take(self.ends))
        return slots

    @cached_property
    def unfinished(self) -> Array:
        """The positions of the final entries of episodes that have not ended."""
        finals = self.table["final"].take(self.episodes.take(self.ends))
        return np.asarray(self.ends[finals < 0])

    @cached_property
    def steps(self) -> list[PartEntries]:
        rows = self.table["start"].take(self.episodes) + self.recorded_steps
        rows[self.ends] -= 1
        envs = self.table["env"].take(self.episodes)
        return [
            PartEntries(part, rows[picks], envs[picks], None if isinstance(picks, slice) else picks)
            for part, picks in _by_part(self.table["part"].take(self.episodes))
        ]

    @cached_property
    def finals(self) -> list[PartEntries]:
        episodes = self.episodes.take(self.ends)
        finals = self.table["final"].take(episodes)
        exists = finals >= 0
        ends, finals = self.ends[exists], finals[exists]
        return [
            PartEntries(part, finals[picks], 0, ends[picks])
            for part, picks in _by_part(self.table["part"].take(episodes[exists]))
        ]


def _by_part(owners: Array) -> list[tuple[int, Array | slice]]:
    if not owners.size:
        return []
    if (owners == owners[0]).all():
        return [(int(owners[0]), slice(None))]
    order = np.argsort(owners, kind="stable")
    parts, starts = np.unique(owners[order], return_index=True)
    return list(zip(parts.tolist(), np.split(order, starts[1:]), strict=True))
