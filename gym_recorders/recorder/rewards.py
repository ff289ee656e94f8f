"""Taking the reward from an info, for `rewards="infos/..."`."""

from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, VectorAdapter
from gym_recorders.envs.boundaries import Boundaries
from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.writer.flattener import Flattener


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
