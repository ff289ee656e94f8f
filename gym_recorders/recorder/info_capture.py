"""Taking the wanted keys, or the reward, out of an env's infos."""

from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, VectorAdapter
from gym_recorders.envs.boundaries import Boundaries
from gym_recorders.envs.finals import statistics_keys
from gym_recorders.recorder.capture import Capture
from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.leaves import Array, name_of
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


class InfoRewards:
    """Gives a `Recorder` an info in place of each step's rewards."""

    def __init__(self, adapter: VectorAdapter, name: Any) -> None:
        if not (isinstance(name, str) and name.startswith("infos/")):
            raise ValueError(f'rewards must name an info, such as "infos/reward", got {name!r}')
        self._adapter = adapter
        self._key = name.removeprefix("infos/")

    def of_step(self, boundaries: Boundaries, infos: Any) -> Array:
        """Returns a reward for each env. Call it after `boundaries.step`."""
        adapter = self._adapter
        rewards, found = self._find(adapter.infos(infos))
        if boundaries.resets_in_step and boundaries.ended.size:
            final_infos = adapter.finals(None, infos)[1]
            if final_infos is not None:  # the step's own info is then the reset's
                last, has_last = self._find(final_infos)
                rewards[boundaries.ended] = last[boundaries.ended]
                found[boundaries.ended] = has_last[boundaries.ended]
        found[boundaries.idle] = True  # a step that only resets is in no episode
        if not (found if adapter.present is None else found[adapter.present]).all():
            raise ValueError(
                f'rewards="infos/{self._key}" needs one number under that key for each env at each '
                "step, and this step's infos lack it"
            )
        return rewards

    def _find(self, infos: Any) -> tuple[Array, Array]:
        count = self._adapter.batch_size
        rewards, found = np.zeros(count), np.zeros(count, bool)
        columns = Flattener("infos", infos, count, {self._key}, FINAL_KEYS).columns
        for (keys, _), column in columns.items():
            values, mask = column.values, column.mask()
            if name_of(keys[1:]) == self._key and values.size == count:
                cast = Caster(f"infos/{self._key}")
                rewards[mask] = cast(values[mask], rewards.dtype, (int(mask.sum()),))
                found |= mask
        return self._adapter.spread(rewards), self._adapter.spread(found)
