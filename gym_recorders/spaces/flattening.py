"""`gymnasium.spaces.flatten` for whole batches."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.spaces.leaves import Array, Shape, Space, children


def flatten_batch(space: Space, values: Any, batch: Shape) -> Any:
    """Flattens values whose leading axes are `batch`. Those of varying length stay objects."""
    if (inner := children(space)) is not None:
        flat = {key: flatten_batch(child, values[key], batch) for key, child in inner.items()}
        if space.is_np_flattenable:
            return np.concatenate(list(flat.values()), axis=-1) if flat else np.zeros((*batch, 0))
        return tuple(flat.values()) if isinstance(space, spaces.Tuple) else flat
    if isinstance(space, spaces.Discrete):
        return _one_hot(space, values, np.array([space.n]), batch)
    if isinstance(space, spaces.MultiDiscrete):
        return _one_hot(space, values, space.nvec.ravel(), batch)
    if values.dtype != object:
        return values.reshape(*batch, math.prod(space.shape or ()))
    items = np.empty(values.size, object)
    for index, value in enumerate(values.flat):
        try:
            items[index] = spaces.flatten(space, value)
        except (IndexError, KeyError) as error:
            raise ValueError(f"Cannot flatten {value!r}, which is not in {space}") from error
    if space.is_np_flattenable:
        return np.array(items.tolist()).reshape(*batch, spaces.flatdim(space))
    return items.reshape(batch)


def _one_hot(space: Any, values: Array, sizes: Array, batch: Shape) -> Array:
    sizes = sizes.astype(np.int64)
    choices = (values.astype(np.int64) - np.asarray(space.start, np.int64)).reshape(-1, len(sizes))
    if (wrong := (choices < 0) | (choices >= sizes)).any():
        raise ValueError(
            f"Cannot flatten {values.ravel()[wrong.ravel()][0]}, which is not in {space}"
        )
    out = np.zeros((len(choices), int(sizes.sum())), space.dtype)
    np.put_along_axis(out, choices + (np.cumsum(sizes) - sizes), 1, axis=1)
    return out.reshape(*batch, out.shape[1])
