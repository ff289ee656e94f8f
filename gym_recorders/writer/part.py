"""One part being written, as the stepping thread sees it."""

from __future__ import annotations

import dataclasses
import math
import time
import warnings
from collections.abc import Callable

import numpy as np

from gym_recorders import limits
from gym_recorders.errors import RecordingWarning
from gym_recorders.format import paths
from gym_recorders.format.names import PathAllocator
from gym_recorders.format.record import MASKED, CommitRecord
from gym_recorders.format.schema import schema_of
from gym_recorders.spaces.leaves import Keys, name_of
from gym_recorders.writer.array_writer import Tally
from gym_recorders.writer.background import BackgroundThread
from gym_recorders.writer.column import ColumnSetup, ColumnWriter
from gym_recorders.writer.committer import Committer
from gym_recorders.writer.cursor import Cursor
from gym_recorders.writer.edit_log import EditLog
from gym_recorders.writer.masked import MaskedKeys, type_of
from gym_recorders.writer.options import Options
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.pending import PendingWrite
from gym_recorders.writer.planning import Budget, Plan, ValueType
from gym_recorders.writer.row_buffer import RowBuffer
from gym_recorders.writer.table import Ending, EpisodeTable
from gym_recorders.writer.values import Checked, ColumnKey, Columns

_UNREMARKABLE_LAG_SECONDS = 0.5
_FEW_ROWS = 16
REWARDS: dict[Keys, ValueType] = {("rewards",): ValueType(np.dtype(np.float64), ())}


class PartWriter:
    """Owns a part's columns, its episode table and its background thread.

    Callers fill rows past `cursor`, which nobody reads, and then `publish` them.

    Args:
        folder: Where the part goes.
        record: The part's spaces, envs and metadata.
        declared: The columns that every step has, other than the rewards.
        options: The size of the buffer and the time between commits.
        keeps_vector_envs: Whether the table says which env of a vector env each episode is from.

    Attributes:
        masked: Checks infos and extras. Each gets its column when it is first written.
        pending: Runs the writes that end episodes.
    """

    def __init__(
        self,
        folder: PartFolder,
        record: CommitRecord,
        declared: dict[Keys, ValueType],
        options: Options,
        *,
        keeps_vector_envs: bool = False,
    ) -> None:
        declared = options.frame_codecs.apply({**declared, **REWARDS})
        if len(declared) > limits.MAX_COLUMNS:
            raise ValueError(
                f"There are {len(declared)} columns; the limit is {limits.MAX_COLUMNS}"
            )
        self.envs = len(record.env_indices)
        self.cursor = Cursor.empty(self.envs)
        self.columns: dict[ColumnKey, ColumnWriter] = {}
        self.buffers: dict[str, RowBuffer] = {}
        self.masked = MaskedKeys(len(declared))
        self.tally = Tally()
        self.pending = PendingWrite()
        self.started = False
        self.seconds_waited = 0.0
        self._folder = folder
        self._record = record
        self._thread = BackgroundThread(options.flush_interval)
        self._budget = Budget(options.buffer_bytes, declared.values())
        self._paths = PathAllocator()
        self._wake_rows = limits.MAX_ROWS
        self._error_was_raised = False
        self._is_closed = False
        self._longest_lag = max(2 * options.flush_interval, _UNREMARKABLE_LAG_SECONDS)
        self.table = EpisodeTable(
            self._budget.table, self._thread.wake, self._wait, keeps_vector_envs
        )
        self.log = EditLog(self._budget.minor, self._thread.wake, self._make_buffer)
        self.buffers |= {buffer.path: buffer for buffer in self.table.buffers.values()}
        self.declared = {keys: self._add_column((keys, None), v) for keys, v in declared.items()}

    def start(self) -> None:
        """Puts the part on disk. Up to here, a writer that meets bad input leaves no trace."""
        if self.started:
            return
        record, buffers = self.describe()
        record = dataclasses.replace(record, arrays={b.path: b.layout for b in buffers})
        self._folder.check(schema_of(record))
        self._folder.take(record)
        self._thread.start(Committer(self, self._folder, record, self._thread.made_room))
        self.started = True

    def describe(self) -> tuple[CommitRecord, list[RowBuffer]]:
        """Returns a record with the columns so far, and their buffers."""
        columns = list(self.columns.values())
        buffers = [buffer for column in columns for buffer in column.buffers()]
        stored = [column.stored for column in columns]
        record = dataclasses.replace(self._record, columns=stored, discards=self.log.discards)
        buffers += [self.log.buffer] if self.log.buffer else []
        return record, [*buffers, *self.table.buffers.values()]

    def collect(self, cursor: Cursor) -> None:
        """Moves what has only been noted into the buffers. The background thread calls this."""
        self.table.collect(cursor.episodes)
        self.log.collect()
        for column in self.declared.values():
            if column.delta:
                column.delta.collect(cursor)

    def columns_for(self, values: Columns, leading_axes: int = 1) -> dict[ColumnWriter, Checked]:
        """Returns checked values by their columns, and adds those that are new."""
        found = {}
        for key, checked in values.items():
            column = self.columns.get(key)
            if column is None:
                column = self._add_column(key, type_of(checked.values, leading_axes), len(values))
            found[column] = checked
        return found

    def _add_column(self, key: ColumnKey, value: ValueType, live: int = 0) -> ColumnWriter:
        keys, budget, cursor = key[0], self._budget, self.cursor
        if len(keys) > limits.MAX_NESTING + 1:
            raise ValueError(f"{name_of(keys)} nests deeper than {limits.MAX_NESTING} levels")
        if keys[0] in MASKED:
            allowance = budget.undeclared()
            sizes = allowance, min(budget.minor, allowance), budget.least_shard_bytes(live)
        else:
            sizes = budget.declared(value), budget.minor, math.inf
        path = self._paths.allocate(keys)
        if value.frame_codec.name == "delta":
            path = paths.residuals_path(path)
        setup = ColumnSetup(
            path,
            self.envs,
            cursor.rows,
            cursor.episodes,
            *sizes,
            self._make_buffer,
            self._record.codec,
        )
        column = self.columns[key] = ColumnWriter(keys, value, setup)
        # Waking costs time for each column, so infos with tiny blocks wait for room instead.
        self._wake_rows = min(self._wake_rows, max(column.steps.block_rows, _FEW_ROWS * bool(live)))
        return column

    def _make_buffer(self, path: str, planned: Plan) -> RowBuffer:
        buffer = self.buffers[path] = RowBuffer(path, planned, self._wait)
        return buffer

    def publish(self, cursor: Cursor) -> None:
        filled_a_block = cursor.rows // self._wake_rows > self.cursor.rows // self._wake_rows
        self.cursor = cursor
        if filled_a_block:
            self._thread.wake()

    def write_rows(self, row: int, steps: Columns) -> None:
        """Fills many rows with values of shape `(rows, envs, ...)`. It is safe to repeat."""
        for column, checked in self.columns_for(steps, leading_axes=2).items():
            column.write_rows(row, checked)

    def write_ending(self, episode: int, ending: Ending, finals: Columns) -> None:
        """Notes episodes from an index on, with an entry of each final. It is safe to repeat."""
        for column, checked in self.columns_for(finals).items():
            column.write_finals(episode, checked)
        self.table.note(episode, ending)

    def stored_bytes(self) -> int:
        return sum(self._folder.store.sizes(self._folder.folder).values())

    def get_ready(self) -> None:
        """Comes before each write. Raises what has stopped the recording, and warns of delays."""
        if self._thread.error:
            self.raise_error()
        self.pending.finish()
        if time.monotonic() - self._thread.durable_until > self._longest_lag:
            lag, self._longest_lag = self._longest_lag, math.inf
            location = self._folder.store.location
            message = (
                f"The recorder is slow to commit: steps for {location} have waited for over "
                f"{lag:g} s, and a kill would lose them. Record less, or use a faster disk"
            )
            warnings.warn(message, RecordingWarning, stacklevel=2)

    def raise_error(self) -> None:
        """Raises what stopped the background thread, if anything has."""
        if error := self._thread.error:
            if not self._error_was_raised:
                location = self._folder.store.location
                error.add_note(f"Recording to {location} stopped. Its last commit is whole.")
            self._error_was_raised = True
            raise error

    def _wait(self) -> None:
        self.start()
        self.raise_error()
        started = time.perf_counter()
        self._thread.wait_for_room()
        self.seconds_waited += time.perf_counter() - started

    def commit(self, *, folding: bool = False) -> None:
        """Returns once all that is published is durable. Folding also leaves plain Zarr."""
        self._thread.commit(folding=folding)
        self.raise_error()

    def close(self, end_open_episodes: Callable[[], None]) -> None:
        """Commits and ends the thread. An error that the caller has not seen yet is raised."""
        try:
            if not (self._is_closed or self._thread.error):
                self.pending.finish()
                end_open_episodes()
        finally:
            if self.started:
                self._thread.close()
            self._is_closed = True
            for buffer in self.buffers.values():
                buffer.discard()
        if not self._error_was_raised:
            self.raise_error()
