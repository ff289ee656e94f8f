"""Adding many steps to a part at once, where a recorder adds a row at a time."""

import itertools
import json
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.edits import OWN_METADATA, Edit
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.cursor import ONLY_ENV, Cursor
from gym_recorders.writer.entries import Entry
from gym_recorders.writer.given_rollout import Rollout
from gym_recorders.writer.labels import as_edit
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.table import Ending
from gym_recorders.writer.values import REWARDS_KEY, Checked, Columns


class EpisodeEnd(NamedTuple):
    """How one episode ended, and what holds for all of it."""

    terminated: bool
    truncated: bool
    interrupted: bool
    seed: int | None
    labels: list[Entry]
    # None if it is the part's.
    metadata: dict[str, Any] | None


class Appender:
    """Appends checked steps to a part for a `DatasetWriter`, and keeps track of open episodes."""

    def __init__(self, part: PartWriter) -> None:
        self.part = part
        # The finals that the open episodes get if nothing more comes, with an entry for each env.
        self._last: Columns = {}
        # The number of each metadata document in the log, by its JSON.
        self._documents: dict[str, int] = {}

    @property
    def has_open_episodes(self) -> bool:
        cursor = self.part.cursor
        return bool((cursor.starts < cursor.rows).any())

    def add_stretch(self, steps: Columns, finals: Columns, end: EpisodeEnd | None) -> None:
        """Adds steps of the only env, and maybe ends its episode. Finals not given are missing."""
        before = self.part.cursor
        rewards = steps[REWARDS_KEY].values if steps else np.zeros(0)
        with np.errstate(all="ignore"):  # summed in order, as the recorders do
            total = np.cumsum(np.append(before.returns, rewards))[-1:]
        after, ending = before._replace(rows=before.rows + len(rewards), returns=total), None
        last = self._last | {
            key: Checked(checked.values[-1:].copy(), np.zeros(1, bool))
            for key, checked in steps.items()
            if key[0][0] in ("observations", "images") and key not in finals
        }
        edits: list[Edit] = []
        if end:
            flags = np.array([end.terminated]), np.array([end.truncated])
            ending = after.ending(ONLY_ENV, *flags, end.interrupted)
            if end.seed is not None:
                seeds = np.array([end.seed], np.uint64)
                ending = ending._replace(seeds=seeds, seeded_starts=ending.starts)
            after = after.after_ending(ONLY_ENV, after.rows)
            edits = [as_edit(entry, ONLY_ENV, before.starts) for entry in end.labels]
            edits += [] if end.metadata is None else [self._metadata_edit(end.metadata)]
        rows = {key: checked.at((slice(None), None)) for key, checked in steps.items()}
        self._append(rows, last | finals, ending, after, last, edits)

    def add_rollout(self, rollout: Rollout) -> None:
        """Adds rows of all envs. After an ending, an env's next row begins a new episode."""
        before, rewards = self.part.cursor, rollout.steps[REWARDS_KEY].values
        rows, envs = np.nonzero(rollout.terminated | rollout.truncated)
        starts, returns = before.starts.copy(), before.returns.copy()
        ended_starts, ended_returns = np.zeros(len(rows), np.int64), np.zeros(len(rows))
        edges = rows.searchsorted(np.arange(len(rewards) + 1)).tolist()
        with np.errstate(all="ignore"):
            for row, (first, stop) in enumerate(itertools.pairwise(edges)):
                returns += rewards[row]  # row by row, so that the sums are those of a recorder
                if first < stop:
                    ended = envs[first:stop]
                    ended_starts[first:stop], ended_returns[first:stop] = (
                        starts[ended],
                        returns[ended],
                    )
                    starts[ended], returns[ended] = before.rows + row + 1, 0
        ending = Ending(
            row=before.rows + rows + 1,
            interrupted=False,
            envs=envs,
            starts=ended_starts,
            returns=ended_returns,
            terminated=rollout.terminated[rows, envs],
            truncated=rollout.truncated[rows, envs],
            seeds=np.zeros(len(rows), np.uint64),
            seeded_starts=np.full(len(rows), -1),
        )
        after = before._replace(
            rows=before.rows + len(rewards),
            episodes=before.episodes + len(rows),
            starts=starts,
            returns=returns,
        )
        everyone = np.arange(self.part.envs)
        last = _finals_at(rollout, np.full_like(everyone, len(rewards) - 1), everyone)
        finals = _finals_at(rollout, rows, envs)
        self._append(rollout.steps, finals, ending if rows.size else None, after, last, [])

    def interrupt(self) -> None:
        """Ends the open episodes."""
        cursor = self.part.cursor
        envs = np.flatnonzero(cursor.starts < cursor.rows)
        if envs.size:
            cut = np.ones(len(envs), bool)
            finals = {key: checked.at(envs) for key, checked in self._last.items()}
            ending = cursor.ending(envs, ~cut, cut, True)
            self._append({}, finals, ending, cursor.after_ending(envs, cursor.rows), {}, [])

    def _metadata_edit(self, metadata: dict[str, Any]) -> Edit:
        text = json.dumps(metadata)
        number = np.array([self._documents.get(text, len(self._documents))], np.int64)
        edit = Edit(OWN_METADATA, ONLY_ENV, self.part.cursor.starts, number)
        return edit if text in self._documents else edit._replace(document=metadata)

    def _append(
        self,
        rows: Columns,
        finals: Columns,
        ending: Ending | None,
        after: Cursor,
        last: Columns,
        edits: list[Edit],
    ) -> None:
        before = self.part.cursor

        def write() -> None:
            self.part.write_rows(before.rows, rows)
            if ending:
                self.part.write_ending(before.episodes, ending, finals)
            for edit in edits:
                self.part.log.add(edit)
                if edit.document is not None:
                    self._documents[json.dumps(edit.document)] = edit.values.item()
            self.part.publish(after)
            self._last = last

        self.part.pending.run(write)


def _finals_at(rollout: Rollout, rows: Array, envs: Array) -> Columns:
    """Returns the finals of episodes that end at these rows. A missing one repeats its row."""
    finals = {}
    for key, checked in rollout.steps.items():
        if key in rollout.following:
            finals[key] = Checked(rollout.following[key][rows, envs])
        elif key[0][0] in ("observations", "images"):
            finals[key] = Checked(checked.values[rows, envs], np.zeros(len(rows), bool))
    return finals
