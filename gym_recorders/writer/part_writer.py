"""Writing steps and blocks as rows of a part.

Row t holds what the agent saw before action t, that action, and its reward. A write fills rows
that nobody reads yet, and then publishes them with one assignment.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.envs.adapter import NOBODY
from gym_recorders.format import roster
from gym_recorders.format.agreement import schema_of
from gym_recorders.format.edits import RANDOM_STATE, Edit
from gym_recorders.format.held import Held
from gym_recorders.format.horizon import Rolling
from gym_recorders.format.record import NEWEST_FORMAT, CommitRecord
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.background import BackgroundThread
from gym_recorders.writer.block import (
    REWARDS,
    Block,
    ColumnKey,
    Columns,
    Endings,
    Step,
    copied,
    size_of,
    take,
)
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.committer import Committer
from gym_recorders.writer.dropper import ByteDropper, StepDropper
from gym_recorders.writer.episode_table import RESET, Outcome
from gym_recorders.writer.options import Options
from gym_recorders.writer.part_buffers import PartBuffers
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.row_buffer import ValueType

# What an outcome or an edit takes beyond its arrays, and an episode in the table.
_OBJECT_BYTES = 400
_EPISODE_BYTES = 48
_WAKE_EDITS = 1024
# The salt is made of the rows up to the first ending, or of this many. One row would be the same
# in all runs that begin alike, and a rerun that stops elsewhere must have them too.
_SALT_ROWS = 32
# The row of an env whose latest episode is not recorded.
_NO_ROW = -1


class _Position(NamedTuple):
    """How far the part is. Each write replaces it whole, so no signal handler sees half of one.

    Attributes:
        states: What each env saw last, as it is stored. An episode that is cut ends in these.
        ended: The envs whose latest episode has ended.
        idle: The envs that the last row only reset.
        latest: For each env, a row of its latest episode. None if the last row tells.
    """

    rows: int
    episodes: int
    outcomes: int
    states: Columns
    ended: Array
    idle: Array
    latest: Array | None

    def latest_rows(self, envs: int) -> Array:
        """Returns a row of each env's latest episode: for one without a step, the row to come."""
        if self.latest is not None:
            return self.latest
        rows = np.full(envs, self.rows - 1)
        rows[self.idle] = self.rows
        return rows


class PartWriter:
    """Puts a new part on disk, and writes its rows. The background thread does all the rest.

    Args:
        folder: Where the part goes.
        record: The part's spaces, envs and metadata.
        declared: The columns that every step has.
        options: The codecs, the size of the buffer and the time between commits.
        clock: Says when episodes end.
        facts: The optional fields that its table has.
        late_fields: Returns the fields of the record that may change until the end.
    """

    def __init__(
        self,
        folder: PartFolder,
        record: CommitRecord,
        declared: dict[Keys, ValueType],
        options: Options,
        clock: Clock,
        facts: Collection[str],
        late_fields: Callable[[], dict[str, Any]],
    ) -> None:
        declared = options.frame_codecs.apply(declared)
        options = options.sized_for(declared.values(), len(record.env_indices))
        if limit := options.keep_last_bytes or options.keep_last_steps:
            rolling = Rolling([], 0, time.time())
            record = dataclasses.replace(record, format=NEWEST_FORMAT, rolling=rolling)
        self.clock, self.buffer_bytes = clock, options.buffer_bytes
        self.thread = BackgroundThread(options.flush_interval, folder.store.location)
        self._buffers = buffers = PartBuffers(
            record, declared, options.buffer_bytes, self.thread.wait_for_room, facts, late_fields
        )
        self.envs, self.tally = buffers.envs, buffers.tally
        self._folder = folder
        self._no_rows = np.full(self.envs, _NO_ROW)
        self._position = _Position(0, 0, 0, {}, NOBODY, NOBODY, self._no_rows)
        self._unfinished: Callable[[], None] | None = None
        self._row_bytes = self.envs * sum(value.nbytes for value in declared.values())
        # The bytes of outcomes since the thread was woken for them, and the outcomes by then.
        self._outcome_bytes = self._woken_for = 0
        self._most_outcome_bytes = min(max(options.buffer_bytes // 32, 2**14), 2**22)
        self._has_early_edits = False
        record, _ = buffers.describe()
        folder.check(schema_of(record), record.names)
        folder.take(record)
        roster.enrol(folder.store, folder.folder)
        dropping = StepDropper if options.keep_last_steps else ByteDropper
        dropper = dropping(folder, buffers, limit, self.thread.warn_once) if limit else None
        self.thread.start(
            Committer(
                buffers,
                lambda: self._position.outcomes,
                folder,
                record,
                self.thread.made_room,
                dropper,
            )
        )

    @property
    def rows(self) -> int:
        return self._position.rows

    @property
    def has_steps(self) -> bool:
        return self.rows > 0

    @property
    def given_bytes(self) -> float:
        """The raw size of all that it has been given."""
        return self.tally.given

    def stored_bytes(self) -> int:
        return sum(self._folder.store.sizes(self._folder.folder).values())

    def open_envs(self) -> Array:
        """Returns the envs whose episode has steps and no end."""
        position = self._position
        rows = position.latest_rows(self.envs)
        is_open = (rows != _NO_ROW) & (rows < position.rows)
        is_open[position.ended] = False
        return np.flatnonzero(is_open)

    def last_states(self, envs: Array, key: ColumnKey | None = None) -> Columns:
        """Returns what some envs saw last, in all columns or in one."""
        states = self._position.states
        return take(states if key is None else {key: states[key]}, envs)

    def get_ready(self) -> None:
        """Comes before each call. It raises whatever has stopped the recording."""
        self.thread.check()
        if self._unfinished:
            self._finish_write()

    def begin(self, step: Step) -> None:
        """Takes a reset, whose envs have no open episode. Its states replace theirs."""
        before = self._position
        for values, present in before.states.values():
            if present is not None:
                values[step.idle], present[step.idle] = 0, False
        states = before.states | self._put(before, before.rows, step.states, step.seen)
        latest = before.latest_rows(self.envs).copy()
        latest[step.idle] = _NO_ROW
        latest[step.begun], latest[step.delayed] = before.rows, before.rows + 1
        self._position = before._replace(states=states, latest=latest)
        if self._has_early_edits:
            self.edit(RESET, step.idle, np.ones(len(step.idle), bool))

    def add(self, step: Step) -> None:
        self._write(functools.partial(self._write_step, self._position, step))

    def pass_over(self) -> None:
        """Takes a step that has nothing of any recorded episode."""
        if self._position.latest is not self._no_rows:
            self._position = self._position._replace(latest=self._no_rows)

    def append(self, block: Block) -> None:
        self._write(functools.partial(self._write_block, self._position, block))

    def append_in_background(self, block: Block) -> None:
        """Is `append` for the part's own thread, which no signal interrupts."""
        self._write_block(self._position, block)

    def declare(self, columns: Columns) -> None:
        """Gives those of some infos and extras that are new a column."""
        self._buffers.add_columns(columns, self.rows, self._position.episodes)

    def hold(self, held: Held) -> None:
        self._buffers.held = held

    def cut(self, mask: Array | None = None) -> None:
        """Ends the open episodes of some envs, or of all, as interrupted."""
        before, envs = self._position, self.open_envs()
        envs = envs if mask is None else envs[mask[envs]]
        if envs.size:
            cut = np.ones(len(envs), bool)
            finals = take(before.states, envs)
            endings = Endings(before.rows, envs, ~cut, cut, True, finals, self.clock.now())
            outcome = Outcome(before.rows, np.zeros(0), NOBODY, endings)
            ended = np.concatenate([before.ended, envs])
            self._publish(before, outcome, before.states, ended, before.latest_rows(self.envs))

    def edit(self, field: Keys, envs: Array, values: Array) -> None:
        """Sets a field of each env's latest episode. A signal handler may call it at any moment."""
        position = self._position
        rows = position.latest_rows(self.envs)[envs]
        self._has_early_edits |= field not in (RESET, RANDOM_STATE) and bool(
            (rows >= position.rows).any()
        )
        if (is_recorded := rows != _NO_ROW).any():
            self.log(Edit(field, envs, rows, values).at(is_recorded))

    def log(self, edit: Edit) -> None:
        """Sets a field of the episodes that hold some rows."""
        inbox = self._buffers.table.inbox
        inbox.append(edit)
        self.tally.given += Values(edit.values).nbytes + _OBJECT_BYTES
        if not len(inbox) % _WAKE_EDITS:
            self.thread.wake()

    def settle(self) -> None:
        """Does nothing, as a part has nothing that waits for the caller's next call."""

    def close(self) -> None:
        """Ends the open episodes, commits, and raises an error that the caller has not seen."""
        self.close_after(self._end_open_episodes)

    def close_after(self, last_write: Callable[[], None]) -> None:
        try:
            if self.thread.is_running:
                last_write()
        finally:
            self.thread.close()
            self._buffers.free()
        self.thread.raise_unseen_error()

    def _end_open_episodes(self) -> None:
        self._finish_write()
        self.cut()

    def _write(self, write: Callable[[], None]) -> None:
        """Puts a Ctrl-C off until the write is done. After a second one, the next call ends it.

        Rows that are filled cannot be taken back, so each write is safe to repeat from its start.
        """
        try:
            self._unfinished = write
            self._finish_write()
        except BaseException:
            self._finish_write()
            raise

    def _finish_write(self) -> None:
        if write := self._unfinished:
            write()
            self._unfinished = None

    def _write_step(self, before: _Position, step: Step) -> None:
        if self._position is not before:
            return
        assert step.rewards is not None
        row, idle, latest = before.rows, step.idle, None
        if step.stepping is not None:
            for column in self._buffers.declared:  # a page is reused, so it holds older rows
                column.steps.row(row + (column.kind.has_final))[...] = 0
            latest = self._no_rows.copy()
            latest[step.stepping] = row
            idle = np.flatnonzero(latest == _NO_ROW)
        if self._buffers.videos:
            self._note_starts(row, idle)
        actions = self._put(before, row, step.actions, step.acting)
        rewards = self._buffers.columns[REWARDS].put(row, Values(step.rewards), step.stepping)
        if row < _SALT_ROWS and not before.episodes:
            self._buffers.add_to_salt(row, before.states | actions | {REWARDS: rewards})
        states = self._put(before, row + 1, step.states, step.seen)
        ended, endings = step.ended, None
        if ended.size:
            if step.finals is None:
                finals = take(states, ended)
            else:
                finals = self._completed(
                    before, row + 1, step.finals, lambda key: before.states[key].values[ended]
                )
            endings = Endings(row + 1, ended, *step.flags, False, finals, self.clock.now())
        self._publish(
            before, Outcome(row + 1, rewards.values, idle, endings), states, ended, latest
        )
        if not idle.size:
            self._has_early_edits = False

    def _put(self, before: _Position, row: int, columns: Columns, envs: Array | None) -> Columns:
        """Fills a row of some columns, and returns it."""
        known = self._buffers.columns
        try:
            return {key: known[key].put(row, values, envs) for key, values in columns.items()}
        except KeyError:
            self._buffers.add_columns(columns, before.rows, before.episodes)
            return {key: known[key].put(row, values, envs) for key, values in columns.items()}

    def _write_block(self, before: _Position, block: Block) -> None:
        if self._position is not before:
            return
        self._buffers.add_columns(block.steps, before.rows, before.episodes, leading_axes=2)
        if self._buffers.videos and block.rows:
            self._note_starts(before.rows, block.idle)
            stops, envs = (
                np.broadcast_arrays(*block.endings[:2]) if block.endings else (NOBODY,) * 2
            )
            for row in np.unique(stops).tolist():
                self._buffers.note_starts(before.rows + row, envs[stops == row])
        columns = self._buffers.columns
        steps = {key: columns[key].extend(before.rows, x) for key, x in block.steps.items()}

        def states_at(rows: int | Array, envs: Array) -> Callable[[ColumnKey], Array]:
            return lambda key: steps[key][rows, envs] if steps else before.states[key].values[envs]

        endings, ended, stop = block.endings, NOBODY, before.rows + block.rows
        if not before.episodes:
            first_end = int(np.min(endings.stops)) if endings else block.rows
            for row in range(min(first_end, _SALT_ROWS - before.rows)):
                self._buffers.add_to_salt(
                    before.rows + row, {k: Values(x[row]) for k, x in steps.items()}
                )
        if endings:
            last = states_at(endings.stops - 1, endings.envs)
            finals = self._completed(before, stop, copied(endings.finals), last)
            ended = endings.envs[np.broadcast_to(endings.stops == block.rows, endings.envs.shape)]
            endings = endings._replace(stops=before.rows + endings.stops, finals=finals)
        states: Columns = {}
        if len(ended) < self.envs:
            last = states_at(-1, np.arange(self.envs))
            states = self._completed(before, stop, copied(block.following), last)
        for edit in block.edits:
            self.log(edit._replace(starts=before.rows + edit.starts))
        rewards = steps[REWARDS].flatten() if steps else np.zeros(0)
        outcome = Outcome(stop, rewards, block.idle, endings)
        self._publish(before, outcome, states, ended, None)

    def _note_starts(self, row: int, idle: Array) -> None:
        begins = np.ones(self.envs, bool)
        begins[self.open_envs()] = begins[idle] = False
        self._buffers.note_starts(row, np.flatnonzero(begins))

    def _completed(
        self, before: _Position, stop: int, finals: Columns, last: Callable[[ColumnKey], Array]
    ) -> Columns:
        self._buffers.add_columns(finals, before.rows, before.episodes)
        return self._buffers.stored_finals(stop, finals, last)

    def _publish(
        self,
        before: _Position,
        outcome: Outcome,
        states: Columns,
        ended: Array,
        latest: Array | None,
    ) -> None:
        buffers, rows, episodes, size = self._buffers, outcome.stop, before.episodes, 0
        if endings := outcome.endings:
            episodes += len(endings.envs)
            size = size_of(endings.finals) + _EPISODE_BYTES * len(endings.envs)
        self.tally.given += size + (rows - before.rows) * self._row_bytes
        self._outcome_bytes += size + _OBJECT_BYTES
        buffers.outcomes[before.outcomes] = outcome
        self._position = _Position(
            rows, episodes, before.outcomes + 1, states, ended, outcome.idle, latest
        )
        if self._outcome_bytes > self._most_outcome_bytes:
            # Outcomes hold finals, so they must not pile up.
            while buffers.collected < self._woken_for and not self.thread.is_closed:
                self.thread.wait_for_room()
            self._outcome_bytes, self._woken_for = 0, before.outcomes + 1
            self.thread.wake()
        elif rows // buffers.wake_rows > before.rows // buffers.wake_rows:
            self.thread.wake()
