"""Which columns an import keeps, where they go, and the spaces of those that come without."""

import string
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.errors import DatasetError
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.manifest import owner_of
from gym_recorders.interop.notes import Note
from gym_recorders.spaces.leaves import (
    Array,
    Keys,
    Space,
    children,
    leaves,
    name_of,
    widest_box,
    with_children,
)
from gym_recorders.spaces.serialization import DTYPES
from gym_recorders.spaces.trees import nest_tree, subspace


class Selection:
    """Keeps columns by their names here or in the other format. None keeps all.

    Attributes:
        spaces: The parts of the source's stated spaces that are kept.
    """

    def __init__(self, wanted: tuple[str, ...] | None) -> None:
        self.spaces: dict[str, Space] = {}
        self._wanted = wanted
        # Leaving an entry of a Tuple out renumbers those after it.
        self._moves: dict[Keys, Keys] = {}
        self._left_out: set[Keys] = set()

    def settle(self, destinations: Mapping[Names, Keys], stated: Mapping[str, Space]) -> None:
        """Checks the names against the first episode's columns."""
        self.spaces, self._moves = dict(stated), {}
        if self._wanted is None:
            return
        known = {"rewards"}.union(*(_names_of(*x) for x in destinations.items()))
        for name in self._wanted:
            if name not in known:
                listed = sorted({name_of(owner_of(keys)) for keys in destinations.values()})
                raise DatasetError(f"The source has no column {name!r}. It has {listed}")
        kept = set(self.kept_destinations(destinations).values())
        self._left_out = set(destinations.values()) - kept
        for kind, space in stated.items():
            del self.spaces[kind]
            if below := [keys[1:] for keys in leaves(space, (kind,)) if keys in kept]:
                self.spaces[kind], moves = subspace(space, below)
                self._moves |= {(kind, *old): (kind, *new) for new, old in moves.items()}

    def kept_destinations(self, destinations: Mapping[Names, Keys]) -> dict[Names, Keys]:
        """Returns those that are kept, with where they go. A mask goes with its values."""
        if self._wanted is None:
            return dict(destinations)
        wanted = {"rewards", *self._wanted}
        chosen = {k for n, k in destinations.items() if wanted & _names_of(n, k)}
        return {
            names: self._moves.get(keys, keys)
            for names, keys in destinations.items()
            if keys in chosen or owner_of(keys) in chosen
        }

    def kept_keys(self, columns: set[Keys]) -> set[Keys]:
        """Returns where those of the first episode's columns go that are kept."""
        return {self._moves.get(keys, keys) for keys in columns - self._left_out}

    def axis_names(
        self, stated: Mapping[str, Any], samples: Mapping[Keys, Array]
    ) -> dict[str, Any]:
        """Returns the names along the last axis, for the kept columns that they fit."""
        origins = {new: old for old, new in self._moves.items()}
        fitting = {}
        for keys, sample in samples.items():
            names = stated.get(name_of(origins.get(keys, keys)))
            size = sample.shape[-1] if sample.ndim > 1 else 1
            is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
            if is_text and len(names or ()) == size and keys != ("rewards",):
                fitting[name_of(keys)] = names
        return fitting


def _names_of(names: Names, keys: Keys) -> set[str]:
    """Returns all that chooses a column: its two names, and those of the subtrees around it."""
    levels = [name_of(x).split("/") for x in (keys, names)]
    return {name_of(x[: depth + 1]) for x in levels for depth in range(len(x))}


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
    return widest_box(np.dtype(sample.dtype.name), sample.shape[1:])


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
