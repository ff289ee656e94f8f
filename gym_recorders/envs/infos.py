"""One env's share of a vector env's infos."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, VectorAdapter
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array


def info_of(infos: Any, env: int, count: int) -> dict[Any, Any]:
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
            info[key] = info_of(value, env, count)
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
