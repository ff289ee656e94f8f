"""Adding many steps to a part at once, where a recorder adds a row at a time."""

import json
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.edits import OWN_METADATA, Edit
from gym_recorders.writing.cursor import Cursor
from gym_recorders.writing.entries import Entry
from gym_recorders.writing.labels import as_edit
from gym_recorders.writing.part import PartWriter
from gym_recorders.writing.table import Ending
from gym_recorders.writing.values import REWARDS_KEY, Checked, Columns

_ONLY_ENV = np.zeros(1, np.intp)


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
            ending = after.ending(_ONLY_ENV, *flags, end.interrupted)
            if end.seed is not None:
                seeds = np.array([end.seed], np.uint64)
                ending = ending._replace(seeds=seeds, seeded_starts=ending.starts)
            after = after.after_ending(_ONLY_ENV, after.rows)
            edits = [as_edit(entry, _ONLY_ENV, before.starts) for entry in end.labels]
            edits += [] if end.metadata is None else [self._metadata_edit(end.metadata)]
        rows = {key: checked.at((slice(None), None)) for key, checked in steps.items()}
        self._append(rows, last | finals, ending, after, last, edits)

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
        edit = Edit(OWN_METADATA, _ONLY_ENV, self.part.cursor.starts, number)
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
