"""One part's files, which its writer may replace while they are read."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

from gym_recorders.concurrency.threads import run_all
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import journal, paths, root
from gym_recorders.format.identity import origin_of
from gym_recorders.format.record import CommitRecord
from gym_recorders.stores.store import Store

Result = TypeVar("Result")

_USUAL_INDEX_BYTES = 2**12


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
            tail = self.store.read_tail(key, _USUAL_INDEX_BYTES)
            if (size := journal.tail_size(tail.data)) > len(tail.data):
                tail = self.store.read_tail(key, size)
            index = journal.parse(
                tail.data, tail.file_size, number, origin_of(self.record.id, name)
            )
        return JournalFile(key, tail.version), tail.file_size, index
