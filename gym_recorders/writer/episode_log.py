"""Entries of many episodes in the order in which they came, until their episodes are taken out."""

from __future__ import annotations

import functools
import itertools
import tempfile
import weakref
from typing import IO, NamedTuple

import numpy as np

from gym_recorders.format.held import pack_entries, unpack_entries
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.block import Columns, concatenated, join, size_of, take

# What Python and NumPy add to each array.
_ARRAY_BYTES = 200
# Joining small batches saves work for each. Larger ones would only be copied once more.
_LARGE_BATCH_BYTES = 2**17
# A temporary file goes once all of its episodes have ended, so a long run starts new ones.
_FILE_BYTES = 2**28
# Consecutive entries of one episode in one run.
_PIECE = np.dtype([(field, np.int64) for field in ("episode", "run", "first", "count")])


class Tagged(NamedTuple):
    """An entry of some columns for each of some episodes, which are known by their numbers."""

    episodes: Array
    columns: Columns

    @property
    def nbytes(self) -> int:
        overhead = self.episodes.nbytes + _ARRAY_BYTES * (1 + len(self.columns))
        return size_of(self.columns) + overhead


class _TemporaryFile:
    """A file without a name, which nothing outlives: neither an exit nor a kill leaves it."""

    def __init__(self, folder: str | None) -> None:
        self.handle: IO[bytes] = tempfile.TemporaryFile(prefix=".tmp-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.handle.close).atexit = False  # the last commit needs it


class _Spilled:
    """Columns that lie compressed at the end of a file, which goes when nothing refers to it."""

    def __init__(self, file: _TemporaryFile, columns: Columns, count: int) -> None:
        self._keys, self._count = list(columns), count
        self._forms, data = pack_entries(columns.values())
        self._file, self._start = file, file.handle.seek(0, 2)
        self._size = file.handle.write(data)

    def read(self) -> Columns:
        self._file.handle.seek(self._start)
        found = unpack_entries(self._forms, self._file.handle.read(self._size), self._count)
        return dict(zip(self._keys, found, strict=True))


class _Run(NamedTuple):
    """Entries that are held together, in memory or on disk."""

    columns: Columns | _Spilled
    entry_bytes: float
    memory_bytes: int


class TakenEpisodes:
    """The entries of some episodes, whatever their log does from now on.

    Attributes:
        starts: The number of each episode's first entry, and then the number of all.
        counts: The entries of each episode.
        entry_bytes: The most that an entry takes, on the average of any run.
    """

    def __init__(self, episodes: Array, pieces: Array, runs: dict[int, _Run]) -> None:
        by_number = episodes.argsort()
        ranks = by_number[episodes.searchsorted(pieces["episode"], sorter=by_number)]
        order = ranks.argsort(kind="stable")
        self._pieces = pieces[order]
        self._edges = np.append(0, self._pieces["count"].cumsum())
        self.starts = self._edges[ranks[order].searchsorted(np.arange(len(episodes) + 1))]
        self._runs = {number: runs[number] for number in np.unique(pieces["run"]).tolist()}
        self._read_spilled = functools.lru_cache(1)(_Spilled.read)
        self.counts = np.diff(self.starts)
        self.entry_bytes = max((run.entry_bytes for run in self._runs.values()), default=0)

    def read(self, starts: Array, counts: Array) -> Columns:
        """Returns stretches of entries, which are counted through all of the taken episodes."""
        first, last = self._edges.searchsorted([starts, starts + counts - 1], "right") - 1
        widths = last - first + 1
        found = _ranges(first, widths)
        pieces, edges = self._pieces[found], self._edges[found]
        skipped = np.maximum(starts.repeat(widths) - edges, 0)
        sizes = np.minimum((starts + counts).repeat(widths) - edges, pieces["count"]) - skipped
        # Each run is read once, and its entries are then put in their places.
        order = pieces["run"].argsort(kind="stable")
        parts, totals = [], []
        for own in np.split(order, np.flatnonzero(np.diff(pieces["run"][order])) + 1):
            held = self._runs[pieces["run"][own[0]]].columns
            columns = held if isinstance(held, dict) else self._read_spilled(held)
            indices = _ranges(pieces["first"][own] + skipped[own], sizes[own])
            parts.append(take(columns, indices))
            totals.append(len(indices))
        joined = join(totals, parts)
        if (np.diff(order) > 0).all():
            return joined
        places = np.empty_like(sizes)
        places[order] = sizes[order].cumsum() - sizes[order]
        return take(joined, _ranges(places, sizes))


def _ranges(starts: Array, counts: Array) -> Array:
    """Returns the numbers of some ranges, one range after another."""
    numbers: Array = (starts - counts.cumsum() + counts).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers


class EpisodeLog:
    """Holds the states, the actions or the rewards for an `EpisodeQueue`, on the part's thread.

    It works on whole arrays, and makes Python objects for an episode only to move it to disk.

    Args:
        run_bytes: The most bytes that are sorted, or compressed, in one go.
        folder: Where entries wait on disk, or None for the system's temporary folder.
    """

    def __init__(self, run_bytes: int, folder: str | None) -> None:
        self._run_bytes = run_bytes
        self._folder = folder
        self._file: _TemporaryFile | None = None
        self._runs: dict[int, _Run] = {}
        self._run_numbers = itertools.count()
        self._pieces = [np.zeros(0, _PIECE)]
        self._unsorted: list[Tagged] = []
        self._unsorted_bytes = 0

    @property
    def memory_bytes(self) -> int:
        return self._unsorted_bytes + sum(run.memory_bytes for run in self._runs.values())

    def add(self, batch: Tagged, size: int) -> None:
        if size > _LARGE_BATCH_BYTES or self._unsorted_bytes + size > self._run_bytes:
            self._sort()
        self._unsorted.append(batch)
        self._unsorted_bytes += size
        if size > _LARGE_BATCH_BYTES:
            self._sort()

    def take(self, episodes: Array, dropped: Array) -> TakenEpisodes:
        """Takes some episodes out, and forgets others."""
        taken, pieces = self.peek(episodes), np.concatenate(self._pieces)
        self._keep(pieces[~np.isin(pieces["episode"], np.append(episodes, dropped))])
        return taken

    def peek(self, episodes: Array) -> TakenEpisodes:
        """Returns some episodes, and leaves them here."""
        self._sort()
        pieces = np.concatenate(self._pieces)
        return TakenEpisodes(episodes, pieces[np.isin(pieces["episode"], episodes)], self._runs)

    def spill(self) -> None:
        """Moves all that is in memory to disk, each episode by itself."""
        self._sort()
        pieces = np.concatenate(self._pieces)
        in_memory = np.isin(pieces["run"], [n for n, run in self._runs.items() if run.memory_bytes])
        episodes = np.unique(pieces["episode"][in_memory])
        taken = TakenEpisodes(episodes, pieces[in_memory], self._runs)
        self._keep(pieces[~in_memory])
        window = max(int(self._run_bytes / max(taken.entry_bytes, 1)), 1)
        for episode, start, stop in zip(episodes, taken.starts, taken.starts[1:], strict=False):
            for first in range(start, stop, window):
                count = min(window, stop - first)
                if self._file is None or self._file.handle.seek(0, 2) > _FILE_BYTES:
                    self._file = _TemporaryFile(self._folder)
                entries = taken.read(np.array([first]), np.array([count]))
                spilled = _Spilled(self._file, entries, count)
                self._add_run(np.full(count, episode), _Run(spilled, taken.entry_bytes, 0))

    def _sort(self) -> None:
        """Makes a run of the newest batches, in which each episode's entries lie together."""
        if not self._unsorted:
            return
        episodes, columns = self._unsorted[0]
        if len(self._unsorted) > 1:
            numbers, pieces = zip(*self._unsorted, strict=True)
            episodes = concatenated(numbers)
            # NumPy sorts numbers of 16 bits several times faster.
            offsets = episodes - episodes.min()
            order = offsets.astype(np.min_scalar_type(offsets.max())).argsort(kind="stable")
            episodes, columns = episodes[order], take(join(list(map(len, numbers)), pieces), order)
        size = Tagged(episodes, columns).nbytes
        self._add_run(episodes, _Run(columns, size / len(episodes), size))
        self._unsorted, self._unsorted_bytes = [], 0

    def _add_run(self, episodes: Array, run: _Run) -> None:
        edges = np.flatnonzero(np.diff(episodes, prepend=-1, append=-1))
        pieces, number = np.empty(len(edges) - 1, _PIECE), next(self._run_numbers)
        pieces["episode"], pieces["run"] = episodes[edges[:-1]], number
        pieces["first"], pieces["count"] = edges[:-1], np.diff(edges)
        self._runs[number] = run
        self._pieces.append(pieces)

    def _keep(self, pieces: Array) -> None:
        self._pieces = [pieces]
        self._runs = {number: self._runs[number] for number in np.unique(pieces["run"]).tolist()}
