"""Writing steps and resets as rows of a part.

Row t holds what the agent saw before action t, that action, and its reward. A step first stages
its values beyond what is published, where a failure harms nothing, and then publishes them.
"""

import itertools
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import NOBODY, Seeds, VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.format.edits import Edit
from gym_recorders.format.record import STATES
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.info_capture import InfoCapture
from gym_recorders.recorder.masked_rows import MaskedRows
from gym_recorders.recorder.rewards import InfoRewards
from gym_recorders.recorder.step_writer import StepWriter
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.column import ColumnWriter
from gym_recorders.writer.cursor import Cursor
from gym_recorders.writer.entries import Entry, Flattener
from gym_recorders.writer.labels import as_edit
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.table import Ending
from gym_recorders.writer.values import Checked


class RowWriter(StepWriter):
    """Writes each step of the recorded envs as a row of a part. Indices count among those envs."""

    def __init__(
        self,
        part: PartWriter,
        adapter: VectorAdapter,
        envs: Array | None,
        infos: InfoCapture | None,
        rewards: InfoRewards | None,
    ) -> None:
        super().__init__(adapter, envs, infos, rewards)
        self.part = part
        self.masked = part.masked
        # Edits wait until their episodes have a step, as a reset may give their rows to others.
        self._edits: dict[int, Edit] = {}
        self._edit_numbers = itertools.count()
        self._reset: tuple[Array, Seeds, Any] = (NOBODY, None, None)
        self._info_rows, self._extra_rows = MaskedRows(part), MaskedRows(part)
        self._rewards = part.declared["rewards",]
        self._states = [column for column in part.declared.values() if column.kind in STATES]
        self._finals: dict[ColumnWriter, Checked] = {}
        # What the step under way will publish: its cursor, and the episodes that it ends.
        self._next = part.cursor
        self._ended = NOBODY
        self._ending = part.cursor.ending(NOBODY, NOBODY, NOBODY, False)
        self._positions = np.full(adapter.num_envs, -1)
        if envs is not None:
            self._positions[envs] = np.arange(len(envs))

    @property
    def has_steps(self) -> bool:
        return self.part.cursor.rows > 0

    @property
    def is_on_disk(self) -> bool:
        return self.part.started

    @property
    def seconds_waited(self) -> float:
        return self.part.seconds_waited

    def get_ready(self) -> None:
        self.part.get_ready()

    def _recorded(self, values: Array) -> Array:
        return values if self._envs is None else values[self._envs]

    def _among_recorded(self, envs: Array) -> Array:
        if self._envs is None:
            return envs
        positions = self._positions[envs]
        return positions[positions >= 0]

    def _write(self, batches: dict[Keys, Any], row: int) -> None:
        columns = self.part.declared
        for keys, batch in batches.items():
            columns[keys].put(row, batch)

    def interrupt(self, mask: Array | None = None) -> None:
        self._log_edits(np.ones(self.part.envs, bool) if mask is None else self._recorded(mask))
        cursor = self.part.cursor
        is_open = cursor.starts < cursor.rows
        envs = np.flatnonzero(is_open if mask is None else is_open & self._recorded(mask))
        if envs.size:
            cut = np.ones(len(envs), bool)
            ending = cursor.ending(envs, ~cut, cut, True)
            self._end(ending, cursor.after_ending(envs, cursor.rows), {}, was_reset=False)

    def begin_episodes(self, mask: Array, seeds: Seeds, infos: Any) -> Array | None:
        self._reset = (mask, seeds, infos)
        return self._envs

    def finish_reset(self, states: dict[Keys, Any], infos: Flattener | None) -> None:
        row, (mask, seeds, own_infos) = self.part.cursor.rows, self._reset
        only = None if mask.all() else self._recorded(mask)
        for keys, batch in states.items():
            column = self.part.declared[keys]
            column.write_row(row, Checked(column.check(batch, self.part.envs)), only)
        if self._infos and infos:
            self._info_rows.write(row, self._infos.check(self.masked, infos, self._envs), only)
        delayed = self._recorded(self.boundaries.reset(mask, own_infos))
        self.part.start()
        if seeds and self._envs is not None:
            seeds = [seeds[env] for env in self._envs]
        self.part.publish(self.part.cursor.after_reset(self._recorded(mask), delayed, seeds))

    def write_actions(self, capture: Capture, actions: Any) -> None:
        self._write(capture.actions(actions, self._envs), self.part.cursor.rows)

    def write_extras(self, entries: list[Entry]) -> None:
        if self._envs is not None:
            entries = [entry.select(self._envs) for entry in entries]
        self._extra_rows.write(self.part.cursor.rows, self.part.masked.check(entries, strict=True))

    def write_outcome(self, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> None:
        before, boundaries = self.part.cursor, self.boundaries
        rewards, terminated, truncated = self._outcome(rewards, terminated, truncated, infos)
        returns = before.returns + self._rewards.put(before.rows, self._recorded(rewards))
        self._ended = self._among_recorded(boundaries.ended)
        if boundaries.idle.size:
            returns[self._among_recorded(boundaries.idle)] = 0.0
        self._next = Cursor(
            before.rows + 1,
            before.episodes,
            before.starts,
            returns,
            before.seeds,
            before.seeded_starts,
        )
        if self._ended.size:
            ended = self._ended
            flags = self._recorded(terminated)[ended], self._recorded(truncated)[ended]
            self._ending = self._next.ending(ended, *flags, False)
            self._finals = {}

    def write_states(self, capture: Capture, observations: Any, infos: Any) -> None:
        row, masked = self._next.rows, self.part.masked
        self._write(capture.states(observations, infos, self._envs), row)
        of_infos = self._infos if self._infos and self._infos.capture is capture else None
        if self._ended.size and self.boundaries.resets_in_step:
            envs = self._ended if self._envs is None else self._envs[self._ended]
            finals = Finals(capture.adapter, envs, observations, infos)
            if finals.known.any() or finals.infos is not None:
                self._stage_finals(capture, finals, row)
            if of_infos:
                flat, last = of_infos.split(infos, finals)
                self._finals |= self.part.columns_for(of_infos.check(masked, last, envs))
                self._info_rows.write(row, of_infos.check(masked, flat, self._envs))
        elif of_infos:
            self._info_rows.write(row, of_infos.check(masked, of_infos.flatten(infos), self._envs))

    def _stage_finals(self, capture: Capture, finals: Finals, row: int) -> None:
        for keys, final in capture.finals(finals).items():
            column = self.part.declared[keys]
            values, exists = column.check(final.values, len(self._ended)), finals.known
            if column.value.packed_as is None:
                before, after = (column.steps.row(at)[self._ended] for at in (row - 1, row))
                exists = ~self._final_check.missing(finals, final, values, before, after)
            self._finals[column] = column.stored_finals(
                row - 1, self._ended, Checked(values, exists)
            )

    def finish_step(self) -> None:
        ended, cursor = self._ended, self._next
        if ended.size:
            after = cursor.after_ending(ended, cursor.rows + self.boundaries.gap)
            self._end(self._ending, after, self._finals, was_reset=self.boundaries.resets_in_step)
            self._finals = {}
        else:
            self.part.publish(cursor)
        if self._edits:
            self._log_edits()

    def _end(
        self, ending: Ending, after: Cursor, finals: dict[ColumnWriter, Checked], *, was_reset: bool
    ) -> None:
        """Stores the finals and table entries of episodes, and publishes them.

        Finals that are not given come from the newest row. After a reset that is the next
        episode's, so the row before it repeats and is marked as missing.
        """
        part, envs = self.part, ending.envs
        episode, row = part.cursor.episodes, after.rows - 1 if was_reset else after.rows
        from_row = (
            self._states if was_reset else [*self._states, *self._info_rows.columns_in(after.rows)]
        )

        def write() -> None:
            for column, checked in finals.items():
                column.write_finals(episode, checked)
            for column in from_row:
                if column not in finals:
                    column.copy_finals(episode, row, envs, missing=was_reset)
            part.table.note(episode, ending)
            part.publish(after)

        part.pending.run(write)

    def edit(self, entries: list[Entry]) -> None:
        cursor = self.part.cursor
        starts = cursor.starts if cursor.latest_starts is None else cursor.latest_starts
        for entry in entries:
            entry = entry if self._envs is None else entry.select(self._envs)
            self._edits[next(self._edit_numbers)] = as_edit(entry, np.arange(len(starts)), starts)
        self._log_edits()

    def settle(self) -> None:
        self._log_edits()

    def _log_edits(self, resetting: Array | None = None) -> None:
        """Logs the edits whose episodes have a step. Those of envs that are reset never will."""
        for number, edit in sorted(self._edits.items()):
            waits = edit.starts >= self.part.cursor.rows
            if number in self._edits and not waits.all():  # a signal handler may have logged it
                self.part.log.add(edit.at(~waits))
            if resetting is not None:
                waits &= ~resetting[edit.envs]
            if waits.any():
                self._edits[number] = edit.at(waits)
            else:
                self._edits.pop(number, None)

    def flush(self) -> None:
        self.part.commit(folding=True)

    def close(self) -> None:
        self.part.close(self.interrupt)
