"""Holding a dataset near a size, by dropping the oldest data of its rolling parts."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import math
import time
from collections.abc import Callable

from gym_recorders.errors import DatasetError
from gym_recorders.format import paths, root, roster
from gym_recorders.format.horizon import (
    Mark,
    Rolling,
    horizon_files,
    read_horizon,
    read_horizon_file,
    write_horizon,
)
from gym_recorders.format.identity import new_part_id
from gym_recorders.format.record import NEWEST_FORMAT, CommitRecord
from gym_recorders.writer.part_buffers import PartBuffers
from gym_recorders.writer.part_folder import PartFolder

# Shares of the limit. What is left above the first is for the bytes between two marks, and for
# those in the buffers.
_TARGET = 0.88
_MARK_GAP = 1 / 16
_BUFFER = 1 / 4
_LONG_EPISODE = 10
# The limit must hold this many rows, and this much for each array.
_LEAST_ROWS = 32
_ARRAY_BYTES = 2**15
_TABLE_ARRAYS = 12
# A running writer commits at least this often. One that has been silent for longer counts as dead.
HEARTBEAT_SECONDS = 5.0
SILENCE_SECONDS = 30.0


def buffer_bytes_within(limit: int, wanted: int, row_bytes: float, columns: int) -> int:
    """Returns the size of the buffers under a limit, or refuses one that is too small."""
    least = math.ceil(_LEAST_ROWS * row_bytes + _ARRAY_BYTES * (columns + _TABLE_ARRAYS))
    if limit < least:
        raise ValueError(
            f"keep_last_bytes={limit:_} is too small, as one step of all envs takes "
            f"{math.ceil(row_bytes):,} bytes. The least that works is {least:_}"
        )
    return min(wanted, int(limit * _BUFFER))


@dataclasses.dataclass
class _Part:
    """A rolling part, as a `Dropper` last saw it. `written` also counts what has been dropped."""

    folder: str
    record: CommitRecord
    rolling: Rolling
    horizon: Mark
    is_finished: bool
    written: int

    @property
    def size(self) -> int:
        return self.written - self.horizon.size

    @property
    def next_mark(self) -> Mark | None:
        """A running writer's newest mark is spared, as it may lie at its very end."""
        marks = self.rolling.marks if self.is_finished else self.rolling.marks[:-1]
        return next((mark for mark in marks if mark.number > self.horizon.number), None)

    @property
    def oldest_time(self) -> float:
        """When its oldest data that can be dropped was written."""
        if mark := self.next_mark:
            return mark.time
        return self.rolling.time if self.is_finished else math.inf


class Dropper(abc.ABC):
    """Sets a part's marks, and drops from all rolling parts of its dataset, on the part's thread.

    Args:
        folder: The part's.
        buffers: The part's.
        limit: The size to keep, in the unit of the subclass.
        warn: Passes a warning on to the caller's thread.

    Attributes:
        is_due: Whether there has been a new mark since it last dropped, or it never has.
    """

    def __init__(
        self, folder: PartFolder, buffers: PartBuffers, limit: int, warn: Callable[[str], None]
    ) -> None:
        self.is_due = True
        self._folder, self._store = folder, folder.store
        self._buffers = buffers
        self._limit = limit
        self._warn = warn
        self._marks: list[Mark] = []
        self._newest = Mark()
        # The part's rows, and its size, when the newest mark was set.
        self._rows = self._size = 0
        # The records that can no longer change, or whose parts are not rolling, by folder.
        self._settled: dict[str, CommitRecord] = {}

    @abc.abstractmethod
    def mark_if_due(self) -> None: ...

    @abc.abstractmethod
    def describe(self) -> Rolling: ...

    @abc.abstractmethod
    def _must_drop(self, parts: list[_Part], oldest: _Part) -> bool: ...

    @abc.abstractmethod
    def _written_by_other(self, folder: str, horizon: Mark, rolling: Rolling) -> int:
        """Returns the size of a part that has not been closed."""

    @abc.abstractmethod
    def _warn_of_long_episodes(self, own: _Part) -> None: ...

    def _mark(self, rows: int, size: int) -> None:
        heaps = {heap.path: heap.needed_from(rows) for heap in self._buffers.heaps()}
        number, episodes = self._newest.number + 1, self._buffers.table.episodes
        self._newest = Mark(number, rows, episodes, heaps, size, time.time())
        self._marks.append(self._newest)
        self.is_due = True

    def drop(self, own: CommitRecord) -> None:
        """Comes after the commit of a record."""
        self.is_due = False
        parts = self._rolling_parts(own)
        before = {part.folder: part.horizon for part in parts}
        while parts:
            oldest = min(parts, key=lambda part: part.oldest_time)
            if not self._must_drop(parts, oldest):
                break
            if mark := oldest.next_mark:
                oldest.horizon = mark
            elif oldest.is_finished:
                self._remove(oldest.folder, oldest.record)
                parts.remove(oldest)
            else:
                break
        for part in parts:
            if part.horizon != before[part.folder]:
                with contextlib.suppress(FileNotFoundError):  # another writer has removed it
                    self._cut(part)
            if part.folder == self._folder.folder:
                self._marks = [mark for mark in self._marks if mark.number > part.horizon.number]
                self._warn_of_long_episodes(part)

    def _rolling_parts(self, own: CommitRecord) -> list[_Part]:
        folders, parts = root.part_folders(self._store), []
        self._settled = {x: self._settled[x] for x in folders if x in self._settled}
        for folder in folders:
            is_own = folder == self._folder.folder
            # Damage to another part is no reason to end this recording.
            with contextlib.suppress(DatasetError):
                record = own if is_own else self._record_of(folder)
                if record and record.rolling and not record.started:
                    self._remove(folder, record)  # which a killed writer had begun to do
                elif record and record.rolling:
                    parts.append(self._measure(folder, record, record.rolling, is_own))
        return parts

    def _measure(self, folder: str, record: CommitRecord, rolling: Rolling, is_own: bool) -> _Part:
        horizon, written = read_horizon(self._store, folder), rolling.size
        if not (is_own or record.closed):
            written = self._written_by_other(folder, horizon, rolling)
        is_silent = time.time() - rolling.time > SILENCE_SECONDS
        is_finished = not is_own and (record.closed or is_silent)
        return _Part(folder, record, rolling, horizon, is_finished, written)

    def _record_of(self, folder: str) -> CommitRecord | None:
        record = self._settled.get(folder) or root.read_record(self._store, folder)
        if record and record.rows and (record.closed or not record.rolling):
            self._settled[folder] = record
        return record

    def _cut(self, part: _Part) -> None:
        """Moves the horizon, and then deletes. The older horizon goes last, in case of a kill."""
        store, folder = self._store, part.folder
        root.make_group(store, f"{folder}/{paths.HORIZON}", {})
        older = horizon_files(store, folder)
        if older and int(paths.base_name(older[-1])) >= part.horizon.number:
            return  # another writer has been faster
        cleared = read_horizon_file(store, older[0]) if older else Mark()
        write_horizon(store, folder, part.horizon)
        store.delete(
            [
                f"{folder}/{path}/{name}"
                for path, layout in part.record.arrays.items()
                for name in layout.shards_between(
                    cleared.first_row(path), part.horizon.first_row(path)
                )
            ]
        )
        store.delete(older)

    def _remove(self, folder: str, record: CommitRecord) -> None:
        """Empties the record first and deletes it last, so that a kill leaves no damage."""
        store, key = self._store, paths.metadata_of(folder)
        was_cached = self._settled.pop(folder, None) is not None
        if was_cached and root.read_record(store, folder) != record:
            return  # another writer has been faster
        rolling = Rolling([], 0, 0.0)
        empty = CommitRecord(record.codec, format=NEWEST_FORMAT, rolling=rolling, id=new_part_id())
        with contextlib.suppress(FileNotFoundError):
            store.write(key, [empty.to_bytes()])
            store.sync_folder(folder)
            store.delete([name for name in store.sizes(folder) if name != key])
            roster.strike(store, folder)
            store.remove(folder)


class ByteDropper(Dropper):
    """Holds a dataset near `keep_last_bytes`."""

    def mark_if_due(self) -> None:
        table, written = self._buffers.table, self._folder.full_shard_bytes
        if written - self._size < self._limit * _MARK_GAP:
            return
        # The open episodes keep their beginnings, unless those lie before the last mark.
        rows = max(table.oldest_start, self._rows)
        self._mark(rows, written if rows == table.rows else self._size)
        self._rows, self._size = table.rows, written

    def describe(self) -> Rolling:
        return Rolling(list(self._marks), self._folder.written_bytes, time.time())

    def _must_drop(self, parts: list[_Part], oldest: _Part) -> bool:
        return sum(part.size for part in parts) > self._limit * _TARGET

    def _written_by_other(self, folder: str, horizon: Mark, rolling: Rolling) -> int:
        """A killed writer may have written more than it says."""
        return horizon.size + sum(self._store.sizes(folder).values())

    def _warn_of_long_episodes(self, own: _Part) -> None:
        table = self._buffers.table
        is_lost = min(table.oldest_start, table.newest_ended_start) < own.horizon.rows
        if is_lost and own.size > self._limit / 2:
            self._warn(
                f"keep_last_bytes={self._limit:_} has dropped an episode that is too long for it. "
                "Give it more, record fewer envs, or end episodes with a time limit"
            )


class StepDropper(Dropper):
    """Counts steps in place of bytes, and always keeps the newest `limit`, for a replay buffer."""

    @property
    def _steps(self) -> int:
        """At least so many are stored. After each episode, one row may only have reset the env."""
        table = self._buffers.table
        return table.rows * self._buffers.envs - table.episodes * self._buffers.has_reset_rows

    def mark_if_due(self) -> None:
        if self._steps - self._size >= self._limit * _MARK_GAP:
            self._size = self._steps
            self._mark(self._buffers.table.oldest_start, self._size)

    def describe(self) -> Rolling:
        return Rolling(list(self._marks), self._steps, time.time())

    def _must_drop(self, parts: list[_Part], oldest: _Part) -> bool:
        # What a writer that was just killed has left is older, and cannot be dropped yet.
        newer = sum(part.size for part in parts if part.rolling.time >= oldest.oldest_time)
        lost = oldest.next_mark.size - oldest.horizon.size if oldest.next_mark else oldest.size
        return newer - lost >= self._limit

    def _written_by_other(self, folder: str, horizon: Mark, rolling: Rolling) -> int:
        return rolling.size

    def _warn_of_long_episodes(self, own: _Part) -> None:
        table = self._buffers.table
        if (table.rows - table.oldest_start) * self._buffers.envs > _LONG_EPISODE * self._limit:
            self._warn(
                f"An episode has run for far more steps than capacity={self._limit:_}. The replay "
                "buffer's dataset keeps all from its start until it ends. Give the env a time limit"
            )
