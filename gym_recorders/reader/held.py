"""Reading the episodes that a queue still held at its last commit."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import journal, paths, root
from gym_recorders.format.held import FIRST_START, Index, Piece, unpack_entries
from gym_recorders.format.identity import origin_of
from gym_recorders.format.record import place_of
from gym_recorders.reader.decoded import Cache
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.stores.store import Store


class MovedOnError(DatasetError):
    """The writer has removed files of held episodes, as it no longer needs them."""


class _Place(NamedTuple):
    """Where a piece lies."""

    piece: Piece
    key: str
    version: Hashable
    offset: int


class HeldEpisodes:
    """The held episodes of one part.

    Attributes:
        listed: By their starts.
        edits: Their labels.
    """

    def __init__(
        self, store: Store, folder: str, part_id: str | None, files: range, cache: Cache
    ) -> None:
        self.files = files
        self._store, self._folder, self._cache = store, folder, cache
        self._places: list[_Place] = []
        # By an episode's start: the place, the first step, the count and the offset of each run.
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
                        run = len(self._places), first, count, within
                        runs.setdefault(FIRST_START + number, []).append(run)
                        within += count
                    self._places.append(_Place(piece, key, tail.version, offset))
                    offset += piece.size
                if offset + journal.tail_size(tail.data) != tail.file_size:
                    raise ValueError("its index does not match its size")
        self.listed = {FIRST_START + episode.number: episode for episode in index.episodes}
        self.edits = index.edits
        self._runs = {start: np.array(runs.get(start, [])).reshape(-1, 4) for start in self.listed}
        if any(not 0 < x.length <= self._runs[at][:, 2].sum() for at, x in self.listed.items()):
            raise self.damaged("it lists steps that it lacks")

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
                "episodes that were opened. Open the dataset again, without a snapshot"
            ) from None

    def entries(self, keys: Keys, start: int, steps: Array) -> Iterator[tuple[Array, Values]]:
        """Yields what a column has at some steps of an episode, with the positions among them."""
        order, (_, firsts, counts, _) = steps.argsort(), self._runs[start].T
        lows, highs = steps.searchsorted([firsts, firsts + counts], sorter=order)
        for run in np.flatnonzero(lows < highs):
            place, first, _, within = self._runs[start][run].tolist()
            at = order[lows[run] : highs[run]]
            for column, own in enumerate(self._places[place].piece.keys):
                if own == keys:
                    found = self._decoded(place)[column].at(steps[at] - first + within)
                    yield at[found.mask()], Values(found.values[found.mask()])

    def check(self) -> None:
        """Raises unless all pieces decode."""
        for place in range(len(self._places)):
            self._decoded(place)

    def _decoded(self, place: int) -> list[Values]:
        columns: list[Values] | None = self._cache.get((self, place))
        if columns is None:
            piece, key, version, start = self._places[place]
            with self._blaming(key):
                stop = start + piece.size
                # A backup may have touched the file. Its pieces have checksums.
                (data,) = self._store.read_ranges(key, version, [(start, stop)]) or [
                    self._store.read_tail(key, 2**62).data[start:stop]
                ]
                columns = unpack_entries(piece.forms, data, sum(run[2] for run in piece.runs))
                if len(columns) != len(piece.keys):
                    raise ValueError("a piece has other columns than its index says")
            self._cache.put((self, place), columns, sum(values.nbytes for values in columns))
        return columns

    def table(self) -> dict[str, Any]:
        """Returns their rows of a part's table."""
        episodes, returns = list(self.listed.values()), []
        for start, episode in self.listed.items():
            found = list(self.entries(("rewards",), start, np.arange(episode.length)))
            rewards = np.concatenate([np.zeros(0), *(x.values for _, x in found)])
            if len(rewards) != episode.length:
                raise self.damaged("it lacks rewards")
            with np.errstate(all="ignore"):  # summed in order, as the writer does
                returns.append(np.cumsum(rewards)[-1])
        is_open = [not (x.terminated or x.truncated) for x in episodes]
        return {
            "env": [0] * len(episodes),
            "start": list(self.listed),
            "length": [x.length for x in episodes],
            "return": returns,
            "terminated": [x.terminated for x in episodes],
            "truncated": [x.truncated or not x.terminated for x in episodes],
            "interrupted": is_open,
            "seed": [x.seed or 0 for x in episodes],
            "seeded": [x.seed is not None for x in episodes],
            "final": [-1] * len(episodes),
            "vector_env": [x.vector_env for x in episodes],
            "place": [place_of(x.vector_env, x.earlier) for x in episodes],
        }
