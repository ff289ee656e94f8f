"""Reading the episodes that a queue still held at its last commit."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import journal, paths, root
from gym_recorders.format.held import FIRST_START, Index, Piece, unpack_entries
from gym_recorders.format.identity import origin_of
from gym_recorders.format.table import place_of
from gym_recorders.reader.decoded import Cache
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.stores.store import Store

_KEPT_BYTES = 2**26


class MovedOnError(DatasetError):
    """The writer has removed files of held episodes, as it no longer needs them."""


class _StoredPiece(NamedTuple):
    """Where a piece lies."""

    piece: Piece
    key: str
    version: Hashable
    offset: int


class HeldEpisodes:
    """The held episodes of one part.

    Attributes:
        listed: By their places.
        edits: Their labels.
    """

    def __init__(
        self, store: Store, folder: str, part_id: str | None, files: range, cache: Cache
    ) -> None:
        self.files = files
        self._store, self._folder, self._cache = store, folder, cache
        self._pieces: list[_StoredPiece] = []
        # By an episode's number: the piece, the first step, the count and the offset of each run.
        runs: dict[int, list[tuple[int, int, int, int]]] = {}
        index = Index([], [], [])
        for name in map(paths.held_file, files):
            key, offset = f"{folder}/{name}", 0
            with self._blaming(key):
                tail = journal.read_end(store, key)
                index = Index.parse(tail.data, origin_of(part_id, name))
                for piece in index.pieces:
                    within = 0
                    for number, first, count in piece.runs:
                        run = len(self._pieces), first, count, within
                        runs.setdefault(number, []).append(run)
                        within += count
                    self._pieces.append(_StoredPiece(piece, key, tail.version, offset))
                    offset += piece.size
                if offset + journal.tail_size(tail.data) != tail.file_size:
                    raise ValueError("its index does not match its size")
        self.listed = {place_of(x.vector_env, x.earlier_episodes).item(): x for x in index.episodes}
        self.edits = index.edits
        self._runs = {
            at: np.array(runs.get(x.number, [])).reshape(-1, 4) for at, x in self.listed.items()
        }
        if any(not 0 < x.length <= self._runs[at][:, 2].sum() for at, x in self.listed.items()):
            raise self.damaged("it lists steps that it lacks")
        # Their writer will remove the files, which must not end a reader's work.
        is_small = sum(stored.piece.size for stored in self._pieces) <= _KEPT_BYTES
        self._kept = list(map(self._fetch, self._pieces)) if is_small else None

    def damaged(self, cause: object) -> DamagedDataError:
        return self._store.damaged(f"{self._folder}/{paths.HELD}", cause)

    @contextlib.contextmanager
    def _blaming(self, key: str) -> Iterator[None]:
        try:
            with self._store.blaming(key):
                yield
        except DamagedDataError:
            record = root.read_record(self._store, self._folder)
            if record is None or record.held.files.start <= self.files.start:
                raise
            raise MovedOnError(
                f"The writer of {self._store.where(self._folder)} has moved on from the unfinished "
                "episodes that were opened. Open the dataset again, and take a new snapshot"
            ) from None

    def entries(self, keys: Keys, place: int, steps: Array) -> Iterator[tuple[Array, Values]]:
        """Yields what a column has at some steps of an episode, with the positions among them."""
        order, (_, firsts, counts, _) = steps.argsort(), self._runs[place].T
        lows, highs = steps.searchsorted([firsts, firsts + counts], sorter=order)
        for run in np.flatnonzero(lows < highs):
            number, first, _, within = self._runs[place][run].tolist()
            at = order[lows[run] : highs[run]]
            for column, own in enumerate(self._pieces[number].piece.keys):
                if own == keys:
                    found = self._decoded(number)[column].at(steps[at] - first + within)
                    yield at[found.mask()], Values(found.values[found.mask()])

    def check(self) -> None:
        """Raises unless all pieces decode."""
        for number in range(len(self._pieces)):
            self._decoded(number)

    def _fetch(self, stored: _StoredPiece) -> bytes:
        piece, key, version, start = stored
        stop = start + piece.size
        with self._blaming(key):
            found = self._store.read_ranges(key, version, [(start, stop)])
            # A backup may have touched the file. Its pieces have checksums.
            return found[0] if found else self._store.read_tail(key, 2**62).data[start:stop]

    def _decoded(self, number: int) -> list[Values]:
        columns: list[Values] | None = self._cache.get((self, number))
        if columns is None:
            piece, key, *_ = stored = self._pieces[number]
            data = self._kept[number] if self._kept else self._fetch(stored)
            with self._store.blaming(key):
                columns = unpack_entries(piece.forms, data, sum(run[2] for run in piece.runs))
                if len(columns) != len(piece.keys):
                    raise ValueError("a piece has other columns than its index says")
            self._cache.put((self, number), columns, sum(values.nbytes for values in columns))
        return columns

    def table(self) -> dict[str, Any]:
        """Returns their rows of a part's table."""
        episodes, returns = list(self.listed.values()), []
        for place, episode in self.listed.items():
            found = list(self.entries(("rewards",), place, np.arange(episode.length)))
            rewards = np.concatenate([np.zeros(0), *(x.values for _, x in found)])
            if len(rewards) != episode.length:
                raise self.damaged("it lacks rewards")
            with np.errstate(all="ignore"):  # summed in order, as the writer does
                returns.append(np.cumsum(rewards)[-1])
        is_open = [not (x.terminated or x.truncated) for x in episodes]
        return {
            "env": [x.vector_env for x in episodes],
            "start": [FIRST_START + x.earlier_episodes for x in episodes],
            "length": [x.length for x in episodes],
            "return": returns,
            "terminated": [x.terminated for x in episodes],
            "truncated": [x.truncated or not x.terminated for x in episodes],
            "interrupted": is_open,
            "seed": np.array([x.seed or 0 for x in episodes], np.uint64),
            "seeded": [x.seed is not None for x in episodes],
            "unfinished": True,
            "vector_env": [x.vector_env for x in episodes],
            "place": list(self.listed),
        }
