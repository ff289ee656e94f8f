"""All that a part holds in memory. A `PartWriter` fills it, and a `Committer` empties it."""

import dataclasses
import math
import sys
import zlib
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders import limits
from gym_recorders.format import paths
from gym_recorders.format.held import Held
from gym_recorders.format.kinds import kind_of
from gym_recorders.format.paths import PathAllocator, Tree
from gym_recorders.format.record import NEWEST_FORMAT, CommitRecord
from gym_recorders.hashing import key_of
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.writer.array_writer import Tally
from gym_recorders.writer.block import ColumnKey, Columns, join
from gym_recorders.writer.column_writer import ColumnSetup, ColumnWriter
from gym_recorders.writer.episode_table import EpisodeTable, Outcome
from gym_recorders.writer.picture_buffers import PictureBuffer, buffer_class
from gym_recorders.writer.row_buffer import Budget, Plan, RowBuffer, ValueType, plan
from gym_recorders.writer.schema import masked_type

_FEW_ROWS = 16
# An array's metadata, and the index of its open shard.
_ARRAY_BYTES = 2**16


class PartBuffers:
    """A part's columns and its episode table.

    Args:
        record: The part's spaces, envs and metadata.
        declared: The columns that every step has.
        buffer_bytes: The size of all buffers together.
        wait: Returns when the background thread may have made room.
        facts: The optional fields that its table has.
        late_fields: Returns the fields of the record that may change until the end.

    Attributes:
        outcomes: Those that the table has not taken in yet, by their number from 0 on.
        collected: How many outcomes the table has taken in.
        held: The episodes that a queue in front of it has saved for the next commit.
        videos: The buffers whose frames depend on those before them.
        wake_rows: The fewest rows that fill a page.
    """

    def __init__(
        self,
        record: CommitRecord,
        declared: dict[Keys, ValueType],
        buffer_bytes: int,
        wait: Callable[[], None],
        facts: Collection[str],
        late_fields: Callable[[], dict[str, Any]],
    ) -> None:
        if len(declared) > limits.MAX_COLUMNS:
            raise ValueError(
                f"There are {len(declared)} columns; the limit is {limits.MAX_COLUMNS}"
            )
        self.envs = len(record.env_indices)
        self.columns: dict[ColumnKey, ColumnWriter] = {}
        self.outcomes: dict[int, Outcome] = {}
        self.has_reset_rows = record.autoreset_mode == AutoresetMode.NEXT_STEP.value
        self.collected = 0
        self.held = Held()
        self.videos: list[PictureBuffer] = []
        self.tally = Tally()
        self.wake_rows = limits.MAX_ROWS
        self._record = record
        self._state_keys = [(keys, None) for keys in declared if kind_of(keys).has_final]
        # A checksum of each row that goes into the salt.
        self._first_rows: dict[int, int] = {}
        self._wait = wait
        self._buffers: dict[str, RowBuffer] = {}
        self._budget = Budget(buffer_bytes, declared.values(), record.rolling is not None)
        self._least_shard_bytes = 0 if record.rolling else math.inf
        self._late_fields = late_fields
        self._paths = PathAllocator()
        self.table = EpisodeTable(self.envs, self._budget, self._table_buffer, facts)
        self.declared = [self._add_column((keys, None), x) for keys, x in declared.items()]

    def add_columns(self, columns: Columns, row: int, episode: int, leading_axes: int = 1) -> None:
        """Gives each info or extra that is new a column, which begins at this row and episode."""
        for key, (values, _) in columns.items():
            if key not in self.columns:
                self._add_column(key, masked_type(values, leading_axes), row, episode, len(columns))

    def _add_column(
        self, key: ColumnKey, value: ValueType, row: int = 0, episode: int = 0, beside: int = 0
    ) -> ColumnWriter:
        """`beside` counts the columns that an info or an extra has first come with."""
        keys, budget = key[0], self._budget
        if len(keys) > limits.MAX_NESTING + 1:
            raise ValueError(f"{name_of(keys)} nests deeper than {limits.MAX_NESTING} levels")
        if kind_of(keys).has_mask:
            allowance = budget.undeclared()
            least = min(budget.least_shard_bytes(beside), self._least_shard_bytes)
            sizes = allowance, min(budget.minor, allowance), least
        else:
            sizes = budget.declared(value), budget.minor, self._least_shard_bytes
        path = self._paths.allocate(keys)
        if value.frame_codec.name == "delta":
            path = paths.residuals_path(path)
        setup = ColumnSetup(
            path, self.envs, row, episode, *sizes, self._make_buffer, self._record.codec, self.tally
        )
        column = self.columns[key] = ColumnWriter(keys, value, setup)
        # Waking costs time for each column, so infos with tiny pages wait for room instead.
        self.wake_rows = min(
            self.wake_rows, max(column.steps.page_rows, _FEW_ROWS * column.kind.has_mask)
        )
        return column

    def _table_buffer(self, path: str, value: ValueType, allowance: float) -> RowBuffer:
        return self._make_buffer(path, plan(value, None, 0, allowance, self._least_shard_bytes))

    def _make_buffer(self, path: str, planned: Plan) -> RowBuffer:
        of_steps = any(tree.holds(path) for tree in (Tree.STEPS, Tree.STEP_MASKS, Tree.BYTES))
        if path == paths.LOG_ARRAY or not of_steps:
            # The background thread fills these itself, so it must never wait for room.
            planned = planned._replace(max_pages=sys.maxsize)
        buffer = self._buffers[path] = buffer_class(planned.value)(path, planned, self._wait)
        if isinstance(buffer, PictureBuffer) and buffer.layout.chunk_rows > 1:
            self.videos.append(buffer)
        self.tally.overhead += _ARRAY_BYTES
        return buffer

    def add_to_salt(self, row: int, columns: Columns) -> None:
        """Infos and extras do not count, as they may hold the time."""
        declared = (x.values for (_, dtype), x in columns.items() if dtype is None)
        self._first_rows[row] = sum(zlib.crc32(values.tobytes()) for values in declared)

    def note_starts(self, row: int, envs: Array) -> None:
        """Tells the videos that some envs begin an episode at a row, before that is filled."""
        for video in self.videos if envs.size else ():
            video.restarts[row] = envs

    def stored_finals(
        self, stop: int, finals: Columns, last: Callable[[ColumnKey], Array]
    ) -> Columns:
        """Returns finals as they are stored. One that does not exist repeats the last entry."""
        stored = {
            key: Values(self.columns[key].as_stored(x, stop + 1), mask)
            for key, (x, mask) in finals.items()
        }
        for key in self._state_keys:
            if key not in stored:
                values = last(key)
                stored[key] = Values(values, np.zeros(len(values), bool))
            elif (exists := stored[key].present) is not None and not exists.all():
                values = last(key)
                values[exists] = stored[key].values[exists]
                stored[key] = Values(values, exists)
        return stored

    def free(self) -> None:
        for buffer in self._buffers.values():
            buffer.free()

    # The background thread calls the rest.

    def collect(self, published: int) -> dict[RowBuffer, int]:
        """Takes in the outcomes before a number. Returns each buffer's rows that cannot change."""
        outcomes = [self.outcomes.pop(number) for number in range(self.collected, published)]
        episode = self.table.episodes
        if outcomes or self.table.inbox:
            self.table.take_in(outcomes)
        if endings := [outcome.endings for outcome in outcomes if outcome.endings]:
            finals = join([len(x.envs) for x in endings], [x.finals for x in endings])
            for key, values in finals.items():
                self.columns[key].write_finals(episode, values)
        self.collected = published
        # These come before `delta`, so that it has seen all rows that are then compressed.
        stops = {x: max(x.settled, self.length_of(x)) for x in list(self._buffers.values())}
        for column in self.declared:
            if column.delta:
                column.delta.collect(stops)
        return stops

    def length_of(self, buffer: RowBuffer) -> int:
        """Returns the rows of a buffer that a commit covers."""
        if buffer.layout.envs is not None:
            return self.table.rows
        return buffer.settled if paths.is_heap(buffer.path) else self.table.episodes

    def heaps(self) -> list[RowBuffer]:
        return [x for x in list(self._buffers.values()) if paths.is_heap(x.path)]

    def describe(self) -> tuple[CommitRecord, dict[RowBuffer, int]]:
        """Returns a record of what has been collected, and its buffers with their lengths."""
        columns, table = list(self.columns.values()), self.table
        buffers = [buffer for column in columns for buffer in column.buffers()]
        buffers += [*filter(None, [table.log]), *table.buffers.values()]
        lengths = {buffer: self.length_of(buffer) for buffer in buffers}
        record = dataclasses.replace(
            self._record,
            columns=[column.stored for column in columns],
            arrays={x.path: dataclasses.replace(x.layout, rows=n) for x, n in lengths.items()},
            rows=table.rows,
            episodes=table.episodes,
            format=NEWEST_FORMAT if table.has_spans else self._record.format,
            open_episodes=table.open_episodes(),
            open_random_states=table.open_random_states(),
            discards=table.discards,
            held=self.held,
            salt=f"{key_of(*self._first_rows.copy().values()):016x}",
            **self._late_fields(),
        )
        return record, lengths
