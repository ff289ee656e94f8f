"""Commits, in the order that lets a killed writer go without repair.

A timed commit writes one journal and the record, whatever the number of columns. A flush or a
close folds the journals' rows into shards, which leaves plain Zarr.
"""

import dataclasses
import math
import time
from collections.abc import Callable

from gym_recorders import limits
from gym_recorders.concurrency import THREAD_NAME, LastingPool, run_all
from gym_recorders.format import journal, paths
from gym_recorders.format.held import Held
from gym_recorders.format.identity import origin_of
from gym_recorders.format.record import CommitRecord
from gym_recorders.writer.array_writer import CALL_BYTES, COMPRESSORS, ArrayWriter, compress
from gym_recorders.writer.dropper import Dropper
from gym_recorders.writer.part_buffers import PartBuffers
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.row_buffer import RowBuffer

# Syncs and uploads mostly wait, and a file system can serve several at once.
_IO_THREADS = 8
# A timed commit drains no array with less than this to compress, as that could fill a shard.
_SMALL_BACKLOG_BYTES = 2**18
# One journal replaces all once they take this many times the bytes that no shard has yet.
_MOST_WASTE = 3
# What a file costs beyond its bytes: a page of the disk, and a request for each reader.
_FILE_BYTES = 2**12

# An array, and the rows of it that count.
_Extent = tuple[ArrayWriter, int]


class Committer:
    """The background thread's work for a `PartWriter`: it drains the buffers and commits.

    Args:
        buffers: What is committed.
        published: Returns how many of its outcomes count. Their rows are then in the buffers.
        folder: Where the part goes.
        record: The part's first record, which has the codecs.
        made_room: Tells a caller that waits for room to look again.
        dropper: For a rolling part.
    """

    def __init__(
        self,
        buffers: PartBuffers,
        published: Callable[[], int],
        folder: PartFolder,
        record: CommitRecord,
        made_room: Callable[[], None],
        dropper: Dropper | None,
    ) -> None:
        self._dropper = dropper
        self._buffers = buffers
        self._published = published
        self._folder = folder
        self._codec_of = record.codec_of
        self._made_room = made_room
        self._writers: dict[RowBuffer, ArrayWriter] = {}
        self._pool = LastingPool(COMPRESSORS, f"{THREAD_NAME}-compress")
        self._committed = (0, 0)
        self._held = Held()
        self._journals = range(0)
        self._journal_bytes = 0

    @property
    def is_behind(self) -> bool:
        """Whether there is something that the last commit did not cover."""
        table = self._buffers.table
        has_news = bool(table.inbox) or self._buffers.held != self._held
        return has_news or (self._published(), table.log_bytes) != self._committed

    @property
    def wants_commit(self) -> bool:
        """Whether to commit before the interval is up, so that old data can be dropped."""
        return self._dropper is not None and self._dropper.is_due and self._published() > 0

    def drain(self, deadline: float) -> None:
        """Empties the full pages. With many shards to write, it stops for a commit that is due."""
        stops = self._buffers.collect(self._published())
        self._made_room()
        due = []
        for buffer, stop in stops.items():
            stop -= stop % buffer.page_rows
            if (writer := self._writer(buffer)).is_due(stop):
                due.append((writer, stop))
        self._drain(due, deadline)
        if self._dropper:
            self._dropper.mark_if_due()

    def commit(self, *, folding: bool, closing: bool) -> None:
        """Makes all that is published durable. Folding also leaves plain Zarr."""
        is_behind, dropper = self.is_behind, self._dropper
        if not (folding or is_behind or dropper):
            return
        if folding or is_behind:
            self._buffers.collect(self._published())
        record, lengths = self._buffers.describe()
        extents = [(self._writer(buffer), rows) for buffer, rows in lengths.items()]
        self._folder.confirm()
        before = self._journals
        if folding:
            self._fold(extents)
        elif record.rows and is_behind:
            self._write_journal(extents)
        record = dataclasses.replace(record, closed=closing, journals=self._journals)
        if closing:
            record = dataclasses.replace(record, table=self._buffers.table.packed())
        if dropper:
            dropper.mark_if_due()
            record = dataclasses.replace(record, rolling=dropper.describe())
        self._folder.commit(record)
        self._committed = (self._buffers.collected, self._buffers.table.log_bytes)
        self._folder.delete(map(paths.journal_file, range(before.start, self._journals.start)))
        superseded = range(self._held.files.start, record.held.files.start)
        self._folder.delete(map(paths.held_file, superseded))
        self._held = record.held
        if dropper and (dropper.is_due or closing):
            dropper.drop(record)

    def finish(self) -> None:
        self._pool.shutdown()

    def _writer(self, buffer: RowBuffer) -> ArrayWriter:
        if buffer not in self._writers:
            self._writers[buffer] = ArrayWriter(
                buffer,
                self._folder,
                self._codec_of(buffer.path),
                self._made_room,
                self._buffers.tally,
            )
        return self._writers[buffer]

    def _drain(self, extents: list[_Extent], deadline: float = math.inf) -> None:
        # More cores are welcome if the env is ahead. Otherwise they would take the env's own.
        is_ahead = sum(writer.arrears(rows) for writer, rows in extents) > CALL_BYTES
        jobs = (job for writer, rows in extents for job in writer.drain(rows))
        for can_stop in compress(jobs, self._pool if is_ahead else None):
            if can_stop and time.monotonic() > deadline:
                return

    def _fold(self, extents: list[_Extent]) -> None:
        self._folder.make_folders([writer.buffer.path for writer, _ in extents])
        self._drain(extents)
        run_all(lambda extent: extent[0].write_rest(extent[1]), extents, _IO_THREADS)
        run_all(lambda extent: extent[0].write_shape(extent[1]), extents, _IO_THREADS)
        self._journals, self._journal_bytes = range(self._journals.stop, self._journals.stop), 0

    def _write_journal(self, extents: list[_Extent]) -> None:
        self._drain(
            [
                (writer, rows)
                for writer, rows in extents
                if writer.backlog(rows) > (0 if writer.holds_frames else _SMALL_BACKLOG_BYTES)
                # A shard that came after the horizon had passed it would stay for ever.
                or (self._dropper and writer.fills_shard(rows))
            ]
        )
        needed = sum(writer.journal_bytes for writer, _ in extents)
        anew = (
            self._journal_bytes > _MOST_WASTE * needed or len(self._journals) == limits.MAX_JOURNALS
        )
        arrays, jobs = {}, []
        for writer, rows in extents:
            new_rows, of_writer = writer.new_rows(rows, anew=anew)
            if new_rows:
                arrays[writer.buffer.path] = new_rows
                jobs += of_writer
        list(compress(jobs, None))
        number = self._journals.stop
        name = paths.journal_file(number)
        pieces = journal.pack(arrays, origin_of(self._folder.id, name))
        if not self._journals:
            self._folder.make_folder(paths.JOURNAL)
        self._folder.write(name, pieces)
        self._journals = range(number if anew else self._journals.start, number + 1)
        self._journal_bytes = (
            (0 if anew else self._journal_bytes) + sum(map(len, pieces)) + _FILE_BYTES
        )
