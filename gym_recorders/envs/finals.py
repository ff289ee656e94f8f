"""The last observations and infos of episodes whose env was reset within the same step."""

from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import VectorAdapter, batch_leaf
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, array_type, leaves, name_of, nest, pick

_OWNER = "final_obs"


class Finals:
    """The last observations and infos that a same-step reset has put aside, for the captures.

    Attributes:
        envs: The recorded envs that ended, as indices into the vector env.
        known: Which of them have a final observation.
        infos: The final infos of all envs, in the form of `VectorAdapter.infos`, or None.
    """

    def __init__(self, adapter: VectorAdapter, envs: Array, observations: Any, infos: Any) -> None:
        self.envs = envs
        self._adapter = adapter
        self._observations = observations
        self._finals, self.infos = adapter.finals(observations, infos)
        self._per_env = isinstance(self._finals, list)
        if self._per_env:
            self.known = np.array([self._finals[env] is not None for env in envs])
        else:
            self.known = np.full(len(envs), self._finals is not None)

    def leaf(self, keys: Keys) -> Any:
        """Returns a leaf for each of `envs`. Where it is not known, it is the next episode's."""
        adapter, name = self._adapter, name_of((_OWNER, *keys))
        if not self._per_env:
            return adapter.take(pick(self._finals, keys, _OWNER), self.envs, name)
        row = adapter.leaf(self._observations, keys, "observations")
        values = [
            pick(self._finals[env], keys, _OWNER) if known else row[env]
            for env, known in zip(self.envs, self.known, strict=True)
        ]
        space = leaves(adapter.observation_space).get(keys)
        return values if space is None else batch_leaf(values, space, name)

    @property
    def batched_infos(self) -> Any:
        """The final infos for users' functions. They hold for `envs` only."""
        if self._adapter.is_single:
            return self._adapter.batched_infos(self.infos[0])
        return {} if self.infos is None else self.infos

    @cached_property
    def batch(self) -> Any:
        """The observations of all envs, with the finals in place, for users' functions."""
        if not self._per_env:
            return self._finals
        space = self._adapter.observation_space
        inner = leaves(space)
        current = self._adapter.batch(self._observations, space, "observations")

        def merged(keys: Keys) -> Any:
            row = pick(current, keys, "observations")
            if array_type(inner[keys]) is None:
                finals = dict(zip(self.envs.tolist(), self.leaf(keys), strict=True))
                return tuple(finals.get(env, value) for env, value in enumerate(row))
            row = to_numpy(row).copy()
            row[self.envs] = self.leaf(keys)
            return row

        return nest(space, merged)


class NextFirsts(Finals):
    """What the same envs show after their reset, in the form of their finals, to compare them."""

    def __init__(self, adapter: VectorAdapter, envs: Array, observations: Any, infos: Any) -> None:
        super().__init__(adapter, envs, observations, infos)
        self.known = np.ones(len(envs), bool)
        self.infos = adapter.infos(infos)

    def leaf(self, keys: Keys) -> Any:
        row = self._adapter.leaf(self._observations, keys, "observations")
        return self._adapter.take(row, self.envs, "observations")

    @cached_property
    def batch(self) -> Any:
        adapter = self._adapter
        return adapter.batch(self._observations, adapter.observation_space, "observations")
