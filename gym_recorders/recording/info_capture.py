"""Taking the wanted keys out of an env's infos."""

import warnings
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS
from gym_recorders.envs.finals import Finals
from gym_recorders.errors import RecordingWarning
from gym_recorders.recording.capture import Capture
from gym_recorders.spaces.leaves import Array
from gym_recorders.writing.entries import Entry, Flattener
from gym_recorders.writing.masked import MaskedColumns

_SKIPPED = (*FINAL_KEYS, *(f"_{key}" for key in FINAL_KEYS), "terminal_observation")


class InfoCapture:
    """Flattens the infos that a `DatasetCapture` asks for, for the step writer."""

    def __init__(self, capture: Capture, envs: Array | None) -> None:
        self.capture = capture
        self.columns = MaskedColumns("infos", strict=capture.infos is not True)
        self._wanted = None if isinstance(capture.infos, bool) else frozenset(capture.infos)
        self._envs = envs
        # Statistics wrappers write beside the reset's info what belongs to the episode that ended.
        own_keys = (vars(layer).get("_stats_key") for layer in capture.adapter.layers)
        self._stats_keys = {"episode", *filter(None, own_keys)}

    def row(self, infos: Any) -> list[Entry]:
        return self._of_recorded(self._flatten(self.capture.adapter.infos(infos)))

    def row_and_finals(self, infos: Any, finals: Finals) -> tuple[list[Entry], list[Entry]]:
        """Splits the infos of a step in which some envs ended and were reset."""
        adapter = self.capture.adapter
        going_on = np.ones(adapter.num_envs, bool)
        going_on[finals.envs] = False
        row, last = [], [] if finals.infos is None else self._flatten(finals.infos)
        for entry in self._flatten(adapter.infos(infos)):
            if entry.keys[0] in self._stats_keys:
                last.append(entry)
                entry = entry.only(going_on)
            row.append(entry)
        return self._of_recorded(row), [entry.select(finals.envs) for entry in last]

    def _flatten(self, infos: Any) -> list[Entry]:
        flat = Flattener(infos, self.capture.adapter.num_envs, self._wanted, _SKIPPED)
        if flat.problems:
            self.columns.report(flat.problems)
        return flat.entries

    def _of_recorded(self, entries: list[Entry]) -> list[Entry]:
        envs = self._envs
        return entries if envs is None else [entry.select(envs) for entry in entries]

    def warn_of_unseen_keys(self) -> None:
        if unseen := sorted((self._wanted or set()) - self.columns.names):
            message = f"infos= names {unseen}, which the env's infos never had"
            warnings.warn(message, RecordingWarning, stacklevel=2)
