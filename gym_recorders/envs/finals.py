"""The last observations and infos of episodes, and each env's share of a vector env's infos."""

import contextlib
import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, VectorAdapter, batch_leaf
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


class LastInfos:
    """The infos of one step, from which `keep` gets those of the episodes that end with it.

    Args:
        adapter: The env that returned them.
        infos: What it returned.
        envs: The envs that `of` counts among.
        restarted: The envs that the same step has reset.
    """

    def __init__(self, adapter: VectorAdapter, infos: Any, envs: Array, restarted: Array) -> None:
        self._adapter = adapter
        self._infos = adapter.infos(infos)
        self._finals = adapter.finals(None, infos)[1] if restarted.size else None
        self._rows, self._count = adapter.positions(envs), adapter.batch_size

    def of(self, places: Array) -> list[dict[Any, Any]]:
        rows = self._rows[places].tolist()
        infos = [_info_of(self._infos, row, self._count) if self._infos else {} for row in rows]
        if self._finals is not None:
            own_keys = statistics_keys(self._adapter)
            for at, (row, info) in enumerate(zip(rows, infos, strict=True)):
                # Without a final info, as in Isaac Lab, the step's own is the nearest there is.
                if last := _info_of(self._finals, row, self._count):
                    infos[at] = last | {key: info[key] for key in own_keys if key in info}
        return infos


def _info_of(infos: Any, env: int, count: int) -> dict[Any, Any]:
    """Returns a copy of one env's info, from a dict of batches or a list with a dict for each."""
    if not isinstance(infos, Mapping):
        own = {} if infos is None else infos[env]
        return {key: _copied(value) for key, value in (own or {}).items() if key not in FINAL_KEYS}
    info = {}
    masks = masks_in(infos)
    for key, value in infos.items():
        mask = masks.get(f"_{key}")
        if key in masks or key in FINAL_KEYS or (mask is not None and mask.ndim and not mask[env]):
            continue
        if isinstance(value, Mapping):
            info[key] = _info_of(value, env, count)
        else:
            is_batch = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
            info[key] = _copied(value[env] if is_batch and len(value) == count else value)
    return info


def _copied(value: Any) -> Any:
    """Envs reuse their arrays and dicts. Other objects may be large, and stay as they are."""
    if isinstance(value, Mapping):
        return {key: _copied(inner) for key, inner in value.items()}
    if hasattr(value, "detach"):
        return to_numpy(value).copy()[()]
    return copy.copy(value) if isinstance(value, np.ndarray | list) else value


def masks_in(values: Mapping[Any, Any]) -> dict[str, Array]:
    """Returns each `_key` that is the mask of a `key`: it holds bools, and has no mask itself."""
    masks = {}
    for key in values:
        name = f"_{key}"
        if name in values and f"_{name}" not in values and not isinstance(values[name], Mapping):
            with contextlib.suppress(ValueError):  # lists of unequal lengths are no mask
                if (mask := to_numpy(values[name])).dtype == bool:
                    masks[name] = mask
    return masks


def statistics_keys(adapter: VectorAdapter) -> set[str]:
    """Returns the keys that stand beside a same-step reset's info, yet are the ended episode's."""
    own_keys = (vars(layer).get("_stats_key") for layer in adapter.layers)
    return {"episode", *filter(None, own_keys)}
