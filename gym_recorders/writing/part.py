"""One part being written, as the stepping thread sees it."""

from __future__ import annotations

import dataclasses
import multiprocessing.util
import time
from collections.abc import Callable

import numpy as np

from gym_recorders import limits
from gym_recorders.format.names import PathAllocator, is_safe_path
from gym_recorders.format.record import MASKED, CommitRecord, StoredColumn
from gym_recorders.format.schema import schema_of
from gym_recorders.spaces.leaves import Keys, name_of
from gym_recorders.writing.background import BackgroundThread
from gym_recorders.writing.column import ColumnSetup, ColumnWriter
from gym_recorders.writing.committer import Committer
from gym_recorders.writing.cursor import Cursor
from gym_recorders.writing.options import Options
from gym_recorders.writing.part_folder import PartFolder
from gym_recorders.writing.planning import Budget, ValueType
from gym_recorders.writing.row_buffer import RowBuffer
from gym_recorders.writing.table import EpisodeTable

REWARDS: dict[Keys, ValueType] = {("rewards",): ValueType(np.dtype(np.float64), ())}


class PartWriter:
    """Owns a part's columns, its episode table and its background thread.

    Callers fill rows past `cursor`, which nobody reads, and then `publish` them.

    Args:
        part_folder: Where the part goes.
        record: The part's spaces, envs and metadata.
        declared: The columns that every step has, other than the rewards.
        options: The size of the buffer and the time between commits.
        at_exit: Closes the part's owner, if the process ends before that is done.
    """

    def __init__(
        self,
        part_folder: PartFolder,
        record: CommitRecord,
        declared: dict[Keys, ValueType],
        options: Options,
        at_exit: Callable[[], None],
    ) -> None:
        declared = {**declared, **REWARDS}
        self.envs = len(record.env_indices)
        self.cursor = Cursor.empty(self.envs)
        # An info has a column for each dtype that it comes in; any other key has one, under None.
        self.columns: dict[tuple[Keys, str | None], ColumnWriter] = {}
        self.seconds_waited = 0.0
        self._part_folder = part_folder
        self._record = record
        self._at_exit = at_exit
        self._finalizer: multiprocessing.util.Finalize[None] | None = None
        self._thread = BackgroundThread(options.flush_interval)
        self._budget = Budget(options.buffer_bytes, declared.values())
        self._paths = PathAllocator()
        self._failure: BaseException | None = None
        self._error_was_raised = False
        self.table = EpisodeTable(self._budget.minor, self._thread.wake, self._wait)
        for keys, value in declared.items():
            self.add_column(keys, value)
        self._wake_rows = min(column.steps.block_rows for column in self.columns.values())

    def start(self) -> None:
        """Puts the part on disk. Up to here, a writer that meets bad input leaves no trace."""
        if self.started:
            return
        columns, buffers = self.contents()
        arrays = {buffer.path: buffer.layout for buffer in buffers}
        record = dataclasses.replace(self._record, columns=columns, arrays=arrays)
        self._part_folder.check(schema_of(record))
        self._part_folder.write(record)
        self._thread.start(Committer(self, self._part_folder, record, self._thread.made_room))
        # Unlike atexit, this also runs in multiprocessing's children, and never in a forked copy.
        self._finalizer = multiprocessing.util.Finalize(None, self._at_exit, exitpriority=100)

    @property
    def started(self) -> bool:
        return self._finalizer is not None

    def contents(self) -> tuple[list[StoredColumn], list[RowBuffer]]:
        columns = list(self.columns.values())
        buffers = [buffer for column in columns for buffer in column.buffers()]
        return [column.stored for column in columns], [*buffers, *self.table.buffers.values()]

    def add_column(self, keys: Keys, value: ValueType, variant: str | None = None) -> ColumnWriter:
        if len(self.columns) >= limits.MAX_COLUMNS:
            raise ValueError(f"{name_of(keys)} is past the limit of {limits.MAX_COLUMNS} columns")
        path = self._paths.allocate(keys)
        if len(keys) > limits.MAX_NESTING + 1 or not is_safe_path(path):
            raise ValueError(f"{name_of(keys)} nests deeper than {limits.MAX_NESTING} levels")
        budget, cursor = self._budget, self.cursor
        allowance = budget.undeclared() if keys[0] in MASKED else budget.declared(value)
        setup = ColumnSetup(
            path, self.envs, cursor.rows, cursor.episodes, allowance, budget.minor, self._wait
        )
        column = self.columns[keys, variant] = ColumnWriter(keys, value, setup)
        return column

    def publish(self, cursor: Cursor) -> None:
        filled_a_block = cursor.rows // self._wake_rows > self.cursor.rows // self._wake_rows
        self.cursor = cursor
        if filled_a_block:
            self._thread.wake()

    def without_fail(self, write: Callable[[], None]) -> None:
        """Runs a write that cannot be taken back, and that is safe to repeat, to its end.

        A Ctrl-C is put off until then. A second one ends the recording at its last whole step.
        """
        try:
            write()
        except BaseException as interrupt:
            if self._thread.error is None:
                self._failure = RuntimeError(f"The recording was cut off by {interrupt!r}")
                write()
                self._failure = None
            raise

    @property
    def is_sound(self) -> bool:
        return self._thread.error is None and self._failure is None

    def raise_error(self) -> None:
        """Raises what stopped the background thread, if anything has."""
        if error := self._thread.error or self._failure:
            if not self._error_was_raised:
                location = self._part_folder.store.location
                error.add_note(f"Recording to {location} stopped. Its last commit is whole.")
            self._error_was_raised = True
            raise error

    def _wait(self) -> None:
        self.start()
        if self._thread.error:
            self.raise_error()
        started = time.perf_counter()
        self._thread.wait_for_room()
        self.seconds_waited += time.perf_counter() - started

    def flush(self) -> None:
        self._thread.flush()
        self.raise_error()

    def close(self, end_open_episodes: Callable[[], None]) -> None:
        """Commits and ends the thread. An error that the caller has not seen yet is raised."""
        try:
            if self.is_sound:
                end_open_episodes()
        finally:
            if self._finalizer:
                self._thread.close()
                self._finalizer.cancel()
            for buffer in self.contents()[1]:
                buffer.discard()
        if not self._error_was_raised:
            self.raise_error()
