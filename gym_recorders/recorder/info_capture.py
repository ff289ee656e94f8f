"""Taking the wanted keys out of an env's infos."""

from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS
from gym_recorders.envs.finals import Finals
from gym_recorders.envs.infos import statistics_keys
from gym_recorders.recorder.capture import Capture
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.entries import Flattener
from gym_recorders.writer.masked import MaskedKeys
from gym_recorders.writer.values import Columns

_SKIPPED = (*FINAL_KEYS, *(f"_{key}" for key in FINAL_KEYS))


class InfoCapture:
    """Flattens the infos that a `DatasetCapture` asks for, for the step writer."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self._strict = capture.infos is not True
        self._wanted = None if isinstance(capture.infos, bool) else frozenset(capture.infos)
        self._stats_keys = statistics_keys(capture.adapter)

    def flatten(self, infos: Any) -> Flattener:
        """Returns the wanted keys of what `reset` or `step` returned, for all envs."""
        return self._flatten(self.capture.adapter.infos(infos))

    def check(self, masked: MaskedKeys, flat: Flattener, envs: Array | None) -> Columns:
        """Returns the infos of some envs, or of all."""
        if flat.problems:
            masked.report(flat.problems, strict=self._strict)
        entries = flat.entries
        if envs is not None:
            entries = [entry.select(self.capture.adapter.positions(envs)) for entry in entries]
        return masked.check(entries, strict=self._strict)

    def split(self, infos: Any, finals: Finals) -> tuple[Flattener, Flattener]:
        """Returns the next row's infos and the finals', of a step that also reset some envs."""
        going_on = np.ones(self.capture.adapter.batch_size, bool)
        going_on[self.capture.adapter.positions(finals.envs)] = False
        row, last = self.flatten(infos), self._flatten({} if finals.infos is None else finals.infos)
        for index, entry in enumerate(row.entries):
            if entry.keys[1] in self._stats_keys:
                last.entries = [other for other in last.entries if other.keys != entry.keys]
                last.entries.append(entry)
                row.entries[index] = entry.only(going_on)
        return row, last

    def _flatten(self, infos: Any) -> Flattener:
        return Flattener("infos", infos, self.capture.adapter.batch_size, self._wanted, _SKIPPED)

    def warn_of_unseen_keys(self, masked: MaskedKeys) -> None:
        if unseen := sorted((self._wanted or set()) - masked.names("infos")):
            self.capture.adapter.warn_once(
                f"infos= names {unseen}, which the env's infos never had"
            )
