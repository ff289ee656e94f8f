"""Saving the episodes that wait in a queue at each commit, so that they survive a kill."""

import collections
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gym_recorders.format import edits, paths
from gym_recorders.format.edits import Edit
from gym_recorders.format.held import Held, HeldEpisode, Index, Piece, pack_entries
from gym_recorders.format.identity import origin_of
from gym_recorders.writer.block import Columns
from gym_recorders.writer.episode_log import TakenEpisodes
from gym_recorders.writer.part_folder import PartFolder

# A new file is begun once one has this many bytes.
_MOST_FILE_BYTES = 2**24
# All is written again once the files take this many times the bytes of the episodes still held.
_MOST_WASTE = 3
# What a file costs beyond its pieces: a block of the disk, its index, and a request to read it.
_FILE_BYTES = 2**12


class HeldWriter:
    """Adds what is new of the held episodes to their files, on the part's thread.

    Args:
        folder: The part's.
        declare: Gives new infos and extras their columns in the part.
        run_bytes: The most raw bytes of a piece.
    """

    def __init__(
        self, folder: PartFolder, declare: Callable[[Columns], None], run_bytes: int
    ) -> None:
        self._folder = folder
        self._declare = declare
        self._run_bytes = run_bytes
        self._files = range(0)
        self._listed: tuple[list[HeldEpisode], bytes] = ([], b"")
        # By an episode's number: its entries of each log that are saved, and their bytes.
        self._saved: dict[int, collections.Counter[str]] = {}
        self._bytes: dict[int, float] = {}
        self._total_bytes = 0

    def save(
        self, episodes: list[HeldEpisode], labels: list[Edit], logs: dict[str, TakenEpisodes]
    ) -> Held:
        """Takes the entries of the episodes, in their order. Returns what the record must say."""
        listed = (episodes, edits.to_lines(labels))
        if listed == self._listed:
            return Held(self._files, len(episodes))
        self._listed, numbers = listed, [episode.number for episode in episodes]
        if self._total_bytes > _MOST_WASTE * sum(self._bytes.get(number, 0) for number in numbers):
            self._start_over()
        self._saved = {n: self._saved.get(n, collections.Counter()) for n in numbers}
        self._bytes = {n: self._bytes.get(n, 0) for n in numbers}
        if episodes:
            pieces: list[tuple[Piece, bytes]] = []
            for name, log in logs.items():
                for piece in self._new_pieces(name, log, numbers):
                    pieces.append(piece)
                    if sum(len(data) for _, data in pieces) > _MOST_FILE_BYTES:
                        self._write(pieces, [], [])  # only the last file's list counts
                        pieces = []
            self._write(pieces, episodes, labels)
        return Held(self._files, len(episodes))

    def _start_over(self) -> None:
        """Forgets all files. The commit that no longer names them deletes them."""
        self._files, self._total_bytes = range(self._files.stop, self._files.stop), 0
        self._saved, self._bytes = {}, {}

    def _new_pieces(
        self, name: str, log: TakenEpisodes, numbers: list[int]
    ) -> Iterator[tuple[Piece, bytes]]:
        most = max(int(self._run_bytes / max(log.entry_bytes, 1)), 1)
        starts = dict(zip(numbers, log.starts.tolist(), strict=False))
        for runs in _grouped(self._new_runs(name, numbers, log.counts.tolist(), most), most):
            firsts, counts = np.array([(starts[n] + first, count) for n, first, count in runs]).T
            self._declare(columns := log.read(firsts, counts))
            forms, data = pack_entries(columns.values())
            total = int(counts.sum())
            for number, _, count in runs:
                self._bytes[number] += len(data) * count / total
            yield Piece([keys for keys, _ in columns], forms, runs, len(data)), data

    def _new_runs(
        self, name: str, numbers: list[int], counts: list[int], most: int
    ) -> Iterator[tuple[int, int, int]]:
        for number, count in zip(numbers, counts, strict=True):
            for first in range(self._saved[number][name], count, most):
                yield number, first, min(most, count - first)
            self._saved[number][name] = count

    def _write(
        self, pieces: list[tuple[Piece, bytes]], episodes: list[HeldEpisode], labels: list[Edit]
    ) -> None:
        name, data = paths.held_file(self._files.stop), [data for _, data in pieces]
        index = Index([piece for piece, _ in pieces], episodes, labels)
        self._folder.confirm()
        self._folder.make_folder(paths.HELD)
        self._folder.write(name, [*data, index.to_bytes(origin_of(self._folder.id, name))])
        self._files = range(self._files.start, self._files.stop + 1)
        self._total_bytes += sum(map(len, data)) + _FILE_BYTES


def _grouped(
    runs: Iterable[tuple[int, int, int]], most: int
) -> Iterator[list[tuple[int, int, int]]]:
    """Puts runs together until they have that many entries."""
    group, entries = [], 0
    for run in runs:
        group.append(run)
        entries += run[2]
        if entries >= most:
            yield group
            group, entries = [], 0
    if group:
        yield group
