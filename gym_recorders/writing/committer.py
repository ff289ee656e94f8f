"""Commits, in the order that lets a killed writer go without repair."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

from gym_recorders.concurrency.threads import LastingPool, run_all
from gym_recorders.format import paths
from gym_recorders.format.paths import Tree, groups_above
from gym_recorders.format.record import CommitRecord, StoredColumn, group_json
from gym_recorders.writing.array_writer import COMPRESSORS, ArrayWriter
from gym_recorders.writing.cursor import Cursor
from gym_recorders.writing.part_folder import PartFolder
from gym_recorders.writing.row_buffer import RowBuffer
from gym_recorders.writing.table import EpisodeTable

# Syncs and uploads mostly wait, and a file system can serve several with one journal commit.
_IO_THREADS = 8


class BufferedPart(Protocol):
    """What a `Committer` reads of its `PartWriter`."""

    cursor: Cursor
    table: EpisodeTable

    def contents(self) -> tuple[list[StoredColumn], list[RowBuffer]]: ...


class Committer:
    """The background thread's work for a `PartWriter`: it drains the buffers and commits."""

    def __init__(
        self,
        part: BufferedPart,
        part_folder: PartFolder,
        record: CommitRecord,
        made_room: Callable[[], None],
    ) -> None:
        self._part = part
        self._part_folder = part_folder
        self._record = record
        self._made_room = made_room
        self._writers: dict[str, ArrayWriter] = {}
        self._groups = {""}
        self._pool = LastingPool(COMPRESSORS, "gym-recorders-compress")
        self._committed: Cursor | None = None

    def drain(self) -> None:
        cursor = self._part.cursor
        self._part.table.collect(cursor.episodes)
        self._made_room()
        for writer in self._writers_of(self._part.contents()[1]):
            buffer = writer.buffer
            stop = (
                buffer.settled if buffer.layout.envs is None else max(buffer.settled, cursor.rows)
            )
            writer.drain(stop - stop % buffer.block_rows)

    def commit(self, *, forced: bool, closing: bool) -> None:
        # The cursor comes first: whatever it counts is then in the buffers.
        cursor = self._part.cursor
        if cursor is self._committed and not forced:
            return
        self._part.table.collect(cursor.episodes)
        columns, buffers = self._part.contents()
        jobs = [(writer, _length(writer.buffer, cursor)) for writer in self._writers_of(buffers)]
        for writer, rows in jobs:
            writer.drain(rows)
        run_all(lambda job: job[0].write_rest(job[1]), jobs, _IO_THREADS)
        layouts = run_all(lambda job: job[0].write_shape(job[1]), jobs, _IO_THREADS)
        record = dataclasses.replace(
            self._record,
            columns=columns,
            arrays={buffer.path: layout for buffer, layout in zip(buffers, layouts, strict=True)},
            rows=cursor.rows,
            episodes=cursor.episodes,
            open_episodes=cursor.open_episodes(),
            closed=closing,
        )
        self._part_folder.commit(record.to_bytes())
        self._committed = cursor

    def finish(self) -> None:
        self._pool.shutdown()

    def _writers_of(self, buffers: list[RowBuffer]) -> list[ArrayWriter]:
        if new := [buffer for buffer in buffers if buffer.path not in self._writers]:
            self._make_folders([buffer.path for buffer in new])
            store, codec = self._part_folder.store, self._record.codec
            for buffer in new:
                folder = f"{self._part_folder.folder}/{buffer.path}"
                self._writers[buffer.path] = ArrayWriter(
                    buffer, store, folder, codec, self._pool, self._made_room
                )
        return [self._writers[buffer.path] for buffer in buffers]

    def _make_folders(self, arrays: list[str]) -> None:
        store, part = self._part_folder.store, self._part_folder.folder
        parents = groups_above(arrays)
        groups = sorted(parents - self._groups)
        for path in groups + arrays:
            store.make_folder(f"{part}/{path}")
        keys = [paths.metadata_of(f"{part}/{group}") for group in groups]
        run_all(lambda key: store.write(key, [group_json({})]), keys, _IO_THREADS)
        run_all(store.sync_folder, [part, *(f"{part}/{path}" for path in parents)], _IO_THREADS)
        self._groups |= parents


def _length(buffer: RowBuffer, cursor: Cursor) -> int:
    if Tree.BYTES.holds(buffer.path):
        return buffer.settled
    return cursor.episodes if buffer.layout.envs is None else cursor.rows
