"""Spaces and nesting for columns that come without them."""

import string
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.interop.foreign import Names
from gym_recorders.interop.notes import Note
from gym_recorders.spaces.leaves import Array, Keys, Space, children, name_of, with_children
from gym_recorders.spaces.serialization import DTYPES
from gym_recorders.spaces.trees import nest_tree


def is_storable(sample: Array) -> bool:
    if sample.dtype == object:
        return sample.ndim == 1 and all(isinstance(item, str) for item in sample)
    return sample.dtype.name in DTYPES


def untangled(destinations: Mapping[Names, Keys]) -> dict[Names, Keys]:
    """Moves a column whose place is taken, or has others below it, to a place of its own."""
    taken = {keys[:depth] for keys in destinations.values() for depth in range(len(keys))}
    wanted, groups = set(destinations.values()), set(taken)
    result = {}
    for names, keys in destinations.items():
        if keys in taken:
            keys = (*keys, "value") if keys in groups else keys
            keys = keys if len(keys) > 1 else ("extras", *names)
            while keys in taken or keys in wanted:
                keys = (*keys[:-1], f"{keys[-1]}_")
        taken.add(keys)
        result[names] = keys
    return result


def spaces_of(
    samples: Mapping[Keys, Array], stated: Mapping[str, Space], notes: list[Note]
) -> dict[str, Space]:
    """Returns the spaces that are stated, and for the others ones that hold any such values."""
    tree = nest_tree(samples)
    found = {}
    for kind in ("observations", "actions"):
        if kind in stated:
            found[kind] = _widened(stated[kind], samples, (kind,), notes)
        elif kind in tree:
            found[kind] = _inferred(tree[kind], (kind,))
            notes.append(f"The bounds of {kind} are unknown, so they are those of their dtypes")
    return found


def _inferred(sample: Any, keys: Keys) -> Space:
    if isinstance(sample, dict):
        return spaces.Dict([(key, _inferred(x, (*keys, key))) for key, x in sample.items()])
    if not is_storable(sample) or sample.dtype.kind == "c":
        raise ValueError(f"{name_of(keys)} holds neither real numbers nor one text for each step")
    if sample.dtype == object:
        return spaces.Text(1024, min_length=0, charset=string.printable)
    dtype = np.dtype(sample.dtype.name)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    bounds = [np.full(sample.shape[1:], bound, dtype) for bound in (low, high)]
    return spaces.Box(bounds[0], bounds[1], sample.shape[1:], dtype.type)


def _widened(space: Space, samples: Mapping[Keys, Array], keys: Keys, notes: list[Note]) -> Space:
    """Envs often give float64 for a float32 space, and writers store it as it comes."""
    if (inner := children(space)) is not None:
        inner = {key: _widened(x, samples, (*keys, key), notes) for key, x in inner.items()}
        return with_children(space, inner)
    if not isinstance(space, spaces.Box) or keys not in samples:
        return space
    dtype = samples[keys].dtype
    if not dtype.kind == space.low.dtype.kind == "f" or np.can_cast(dtype, space.low.dtype):
        return space
    notes.append(f"The space of {name_of(keys)} is widened to {dtype}, the dtype of its values")
    return spaces.Box(space.low.astype(dtype), space.high.astype(dtype), space.shape, dtype.type)
