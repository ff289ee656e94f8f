"""One env's share of a vector env's infos."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, VectorAdapter
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array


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
