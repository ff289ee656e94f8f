"""From episodes and steps to rows of parts."""

from typing import NamedTuple

import numpy as np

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
        episodes: The episode of each entry, `(count,)`.
        steps: The step of each entry, from 0 to its episode's length, `(count,)`.
        parts: The number of parts.
    """

    def __init__(self, table: dict[str, Array], episodes: Array, steps: Array, parts: int) -> None:
        self.count = len(steps)
        self.episodes = episodes
        self.remaining = table["length"].take(episodes) - steps
        rows = table["start"].take(episodes) + steps
        envs = table["env"].take(episodes)
        self.ends = ends = (self.remaining == 0).nonzero()[0]
        self.finals: list[PartEntries] = []
        self.unfinished = ends
        owners = table["part"].take(episodes) if parts > 1 else None
        if ends.size:
            rows[ends] -= 1
            finals = table["final"].take(episodes.take(ends))
            self.unfinished = ends[finals < 0]
            if self.unfinished.size:
                ends, finals = ends[finals >= 0], finals[finals >= 0]
            self.finals = [
                PartEntries(part, finals[picks], 0, ends[picks])
                for part, picks in _by_part(None if owners is None else owners[ends], len(ends))
            ]
        self.steps = [
            PartEntries(part, rows[picks], envs[picks], None if isinstance(picks, slice) else picks)
            for part, picks in _by_part(owners, self.count)
        ]


def _by_part(owners: Array | None, count: int) -> list[tuple[int, Array | slice]]:
    if not count:
        return []
    if owners is None or (owners == owners[0]).all():
        return [(0 if owners is None else int(owners[0]), slice(None))]
    order = np.argsort(owners, kind="stable")
    parts, starts = np.unique(owners[order], return_index=True)
    return list(zip(parts.tolist(), np.split(order, starts[1:]), strict=True))
