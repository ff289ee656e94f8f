"""From episodes and steps to rows of parts."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_recorders.reader.slots import Slots
from gym_recorders.spaces.leaves import Array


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
        ends: The positions of the final entries.
    """

    def __init__(
        self, table: dict[str, Array], numbering: Slots, episodes: Array, steps: Array
    ) -> None:
        self.count = len(steps)
        self.episodes = episodes
        self.episode_steps = steps
        self.remaining = table["length"].take(episodes) - steps
        self.ends = (self.remaining == 0).nonzero()[0]
        self._table = table
        self._numbering = numbering

    @cached_property
    def slots(self) -> Array:
        slots: Array = self._numbering.first.take(self.episodes) + self.episode_steps
        if self.ends.size:
            slots[self.ends] = self._numbering.final.take(self.episodes.take(self.ends))
        return slots

    @cached_property
    def unfinished(self) -> Array:
        """The positions of the final entries of episodes that have not ended."""
        finals = self._table["final"].take(self.episodes.take(self.ends))
        return np.asarray(self.ends[finals < 0])

    @cached_property
    def steps(self) -> list[PartEntries]:
        rows = self._table["start"].take(self.episodes) + self.episode_steps
        rows[self.ends] -= 1
        envs = self._table["env"].take(self.episodes)
        return [
            PartEntries(part, rows[picks], envs[picks], None if isinstance(picks, slice) else picks)
            for part, picks in _by_part(self._table["part"].take(self.episodes))
        ]

    @cached_property
    def finals(self) -> list[PartEntries]:
        episodes = self.episodes.take(self.ends)
        finals = self._table["final"].take(episodes)
        exists = finals >= 0
        ends, finals = self.ends[exists], finals[exists]
        return [
            PartEntries(part, finals[picks], 0, ends[picks])
            for part, picks in _by_part(self._table["part"].take(episodes[exists]))
        ]


def _by_part(owners: Array) -> list[tuple[int, Array | slice]]:
    if not owners.size:
        return []
    if (owners == owners[0]).all():
        return [(int(owners[0]), slice(None))]
    order = np.argsort(owners, kind="stable")
    parts, starts = np.unique(owners[order], return_index=True)
    return list(zip(parts.tolist(), np.split(order, starts[1:]), strict=True))
