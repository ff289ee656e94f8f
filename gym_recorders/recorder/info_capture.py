"""Taking the wanted keys out of an env's infos."""

from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS
from gym_recorders.envs.infos import statistics_keys
from gym_recorders.recorder.capture import Capture
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.block import Columns, take
from gym_recorders.writer.flattener import Flattener
from gym_recorders.writer.schema import Schema

_SKIPPED = (*FINAL_KEYS, *(f"_{key}" for key in FINAL_KEYS))


class InfoCapture:
    """Turns the infos that a `DatasetCapture` asks for into checked columns."""

    def __init__(self, capture: Capture, schema: Schema) -> None:
        self.capture = capture
        self._adapter = capture.adapter
        self._schema = schema
        self._strict = capture.infos is not True
        self._wanted = None if isinstance(capture.infos, bool) else frozenset(capture.infos)
        self._stats_keys = statistics_keys(capture.adapter)

    def take(
        self, infos: Any, restarted: Array, seen: Array | None, ended: Array
    ) -> tuple[Columns, Columns]:
        """Returns the infos of the envs `seen`, and the finals of those that `ended`.

        There are finals only if the step has also reset some envs, which are `restarted`.
        """
        columns = self._flatten(self._adapter.infos(infos))
        if not restarted.size:
            return self._check(columns, seen), {}
        final_infos = self._adapter.finals(None, infos)[1]
        finals = {} if final_infos is None else self._flatten(final_infos)
        going_on = np.ones(self._adapter.batch_size, bool)
        going_on[self._adapter.positions(restarted)] = False
        # The statistics of an episode stand beside the infos of the reset that follows it.
        moved = {key: x for key, x in columns.items() if key[0][1] in self._stats_keys}
        replaced = {keys for keys, _ in moved}
        finals = {key: x for key, x in finals.items() if key[0] not in replaced} | moved
        columns |= {key: values.only(going_on) for key, values in moved.items()}
        finals = self._check(finals, ended)
        return self._check(columns, seen), finals

    def _flatten(self, infos: Any) -> Columns:
        flat = Flattener("infos", infos, self._adapter.batch_size, self._wanted, _SKIPPED)
        if flat.problems:
            self._schema.report(flat.problems, strict=self._strict)
        return flat.columns

    def _check(self, columns: Columns, envs: Array | None) -> Columns:
        if envs is not None:
            columns = take(columns, self._adapter.positions(envs)) if envs.size else {}
        return self._schema.check_masked(columns, strict=self._strict)

    def warn_of_unseen_keys(self) -> None:
        if unseen := sorted((self._wanted or set()) - self._schema.masked_names("infos")):
            self._adapter.warn_once(f"infos= names {unseen}, which the env's infos never had")
