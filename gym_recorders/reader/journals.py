"""One part's journals, which its writer may replace while they are read."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from gym_recorders.concurrency import run_all
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import journal, paths, root
from gym_recorders.format.codecs.compression import without_checksum
from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.format.horizon import dropped, read_horizon
from gym_recorders.format.identity import origin_of
from gym_recorders.format.journal import Segment
from gym_recorders.format.layout import Cell
from gym_recorders.format.record import CommitRecord
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Range, Store, read_merged

Result = TypeVar("Result")


class JournalFile(NamedTuple):
    """One version of a journal."""

    key: str
    version: Hashable


@dataclasses.dataclass(frozen=True)
class Journals:
    """The indexes of the journals that one record names.

    Attributes:
        segments: For each array, its segments from the oldest to the newest.
        size: The bytes of all the files.
    """

    numbers: range
    files: dict[int, JournalFile]
    segments: dict[str, list[journal.Segment]]
    size: int


class PartFiles:
    """Gives the `ChunkReader`s of a part its journals, and follows them as they are replaced."""

    def __init__(self, store: Store, folder: str, record: CommitRecord) -> None:
        self.store = store
        self.folder = folder
        self.record = record
        self._numbers = record.journals
        self._journals: Journals | None = None

    def read(self, call: Callable[[Journals], Result]) -> Result:
        """Runs a read, and again if it failed because the writer has moved rows elsewhere."""
        while True:
            numbers, journals = self._numbers, self._journals
            try:
                if journals is None or journals.numbers != numbers:
                    journals = self._journals = self._load(numbers)
                return call(journals)
            except DamagedDataError:
                newest = self._newest_journals()
                if newest is None:
                    raise
                journals_were_replaced = bool(numbers) and numbers.start not in newest
                if not journals_were_replaced:
                    raise
                self._numbers = newest

    def refuse_if_dropped(self, array: str, row: int) -> None:
        """Raises if that is why a row cannot be read."""
        if self.record.rolling:
            horizon = read_horizon(self.store, self.folder)
            record = root.read_record(self.store, self.folder)
            if row < horizon.first_row(array) or record is None or record.id != self.record.id:
                raise dropped(self.store, self.folder) from None

    def _newest_journals(self) -> range | None:
        try:
            record = root.read_record(self.store, self.folder)
        except DamagedDataError:
            return None
        if record is None:
            raise DamagedDataError(
                f"{self.store.location}/{self.folder} has been removed since it was opened. "
                "Open the dataset again"
            ) from None
        if record.id != self.record.id:
            raise DatasetError(
                f"{self.store.location}/{self.folder} has been replaced by another recording since "
                "it was opened. Open the dataset again"
            ) from None
        return record.journals

    def _load(self, numbers: range) -> Journals:
        files, size = {}, 0
        segments: dict[str, list[journal.Segment]] = {}
        indexes = run_all(self._read_index, numbers, self.store.read_threads)
        for number, (file, file_size, index) in zip(numbers, indexes, strict=True):
            files[number] = file
            size += file_size
            for path, segment in index.items():
                segments.setdefault(path, []).append(segment)
        return Journals(numbers, files, segments, size)

    def _read_index(self, number: int) -> tuple[JournalFile, int, dict[str, journal.Segment]]:
        name = paths.journal_file(number)
        key = f"{self.folder}/{name}"
        with self.store.blaming(key):
            tail = journal.read_end(self.store, key)
            index = journal.parse(
                tail.data, tail.file_size, number, origin_of(self.record.id, name)
            )
        return JournalFile(key, tail.version), tail.file_size, index


# A chunk as it is stored, or as `(1, bytes)` if it had to be decoded to join its pieces.
Fetched: TypeAlias = bytes | Array


class _Piece(NamedTuple):
    """Some rows of one chunk, counted from its start, and where their bytes are."""

    rows: range
    journal: int
    span: Range


class JournaledChunks:
    """Finds the chunks of one array that the journals hold, for its `ChunkReader`."""

    def __init__(self, files: PartFiles, path: str, journals: Journals) -> None:
        self._store = files.store
        self._part_id = files.record.id
        self._path = path
        self._layout = files.record.arrays[path]
        self._codec = files.record.codec_of(path)
        self._files = journals.files
        self._segments = journals.segments[path]

    def fetch(self, cells: Iterable[Cell]) -> dict[Cell, Fetched]:
        """Returns those of the chunks that are here."""
        covering: dict[int, list[Segment]] = {}
        pieces: dict[Cell, list[_Piece]] = {}
        for row, env in cells:
            if row not in covering:
                covering[row] = self._covering(row)
            if covering[row]:
                pieces[row, env] = [self._piece(segment, row, env) for segment in covering[row]]
        by_journal: dict[int, list[_Piece]] = {}
        for piece in (piece for of_chunk in pieces.values() for piece in of_chunk):
            by_journal.setdefault(piece.journal, []).append(piece)
        data: dict[_Piece, bytes] = {}
        for read in run_all(self._read, list(by_journal.values()), self._store.read_threads):
            data |= read
        return {cell: self._join(of_chunk, data) for cell, of_chunk in pieces.items()}

    def _covering(self, chunk_row: int) -> list[Segment]:
        """Returns segments that hold all rows of a chunk between them, or none."""
        start = chunk_row * self._layout.chunk_rows
        stop = min(start + self._layout.chunk_rows, self._layout.rows)
        chain: list[Segment] = []
        for segment in self._segments:
            if segment.start <= start < segment.stop:
                chain = [segment]
            elif chain and chain[-1].stop == segment.start < stop:
                chain.append(segment)
        return chain if chain and chain[-1].stop >= stop else []

    def _piece(self, segment: Segment, chunk_row: int, chunk_env: int) -> _Piece:
        height = self._layout.chunk_rows
        top = chunk_row * height
        rows = range(max(segment.start - top, 0), min(segment.stop - top, height))
        index = (chunk_row - segment.start // height) * self._layout.chunks_across + chunk_env
        edges = segment.edges[index : index + 2].tolist()
        return _Piece(rows, segment.journal, (edges[0], edges[1]) if len(edges) == 2 else (0, 0))

    def _read(self, pieces: list[_Piece]) -> dict[_Piece, bytes]:
        """Reads pieces of one journal. Those that are zeros are left out."""
        key, version = self._files[pieces[0].journal]
        stored = [piece for piece in pieces if piece.span[0] < piece.span[1]]
        with self._store.blaming(key):
            if len(stored) < len(pieces) and not paths.is_sparse(self._path):
                raise ValueError(f"rows of {self._path} are missing from it")
            spans = [piece.span for piece in stored]
            data = read_merged(self._store, key, version, spans)
            if data is None:  # a backup has touched it, or it is now another recording's
                whole = self._store.read_tail(key, 2**62).data
                name = paths.journal_file(pieces[0].journal)
                journal.parse(whole, len(whole), 0, origin_of(self._part_id, name))
                data = [whole[start:stop] for start, stop in spans]
            return dict(zip(stored, map(without_checksum, data), strict=True))

    def _join(self, pieces: list[_Piece], data: dict[_Piece, bytes]) -> Fetched:
        layout, first = self._layout, pieces[0]
        is_whole = len(first.rows) == layout.chunk_rows or isinstance(self._codec, PictureCodec)
        if is_whole and first in data:
            return data[first]
        chunk = np.zeros((layout.chunk_rows, layout.chunk_bytes // layout.chunk_rows), np.uint8)
        for piece in filter(data.__contains__, pieces):
            with self._store.blaming(self._files[piece.journal].key):
                rows = chunk[piece.rows.start : piece.rows.stop]
                self._codec.decode([data[piece]], rows.reshape(1, -1))
        return chunk.reshape(1, -1)
