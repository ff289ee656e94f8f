"""Infos and extras, in any of the forms that they come in, as flat arrays with masks."""

from __future__ import annotations

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.envs.infos import masks_in
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.serialization import DTYPES

_STORABLE = frozenset(map(np.dtype, DTYPES))


class Entry(NamedTuple):
    """One key's values for a batch of envs or steps: numbers, or an object array of text."""

    keys: Keys
    values: Array
    # None if all are present.
    present: Array | None

    def select(self, picks: Array | slice) -> Entry:
        present = None if self.present is None else self.present[picks]
        return Entry(self.keys, self.values[picks], present)

    def only(self, keep: Array) -> Entry:
        return self._replace(present=keep if self.present is None else self.present & keep)

    def mask(self) -> Array:
        return np.ones(len(self.values), bool) if self.present is None else self.present


class FlatEntries(tuple[Entry, ...]):
    """Entries that a copy hands to a writer as they are, so that no value passes for a mask."""


class Flattener:
    """Flattens a dict of batches with `_key` masks, or a list with a dict for each item.

    Args:
        kind: The first of each entry's keys, such as "infos".
        values: What to flatten. Entries that are flat already come as `FlatEntries`.
        count: The number of items.
        wanted: The names of the keys to take, or None for all.
        skip: Top-level keys to pass over.

    Attributes:
        entries: What was found.
        problems: Why each of the other keys cannot be stored.
    """

    def __init__(
        self,
        kind: str,
        values: Any,
        count: int,
        wanted: Collection[str] | None = None,
        skip: Keys = (),
    ) -> None:
        self.entries: list[Entry] = []
        self.problems: dict[Keys, str] = {}
        self._count = count
        self._wanted = wanted
        self._skip = skip
        if isinstance(values, FlatEntries):
            self.entries += [entry for entry in values if entry.keys[0] == kind]
            return
        self._batch((kind,), values, None, wanted is None)
        if any(len(entry.keys) == 1 for entry in self.entries):
            self.entries = [entry for entry in self.entries if len(entry.keys) > 1]
            self.problems[kind,] = "values need names: give a dict, or a list of dicts"

    def _visit(
        self, keys: Keys, key: Any, values: Any, present: Array | None, chosen: bool
    ) -> None:
        if len(keys) == 1 and key in self._skip:
            return
        keys = (*keys, key if type(key) in (str, int) else _plain_key(key))
        if not chosen:
            name = name_of(keys[1:])
            wanted = self._wanted or ()
            chosen = name in wanted
            if not chosen and not any(other.startswith(name + "/") for other in wanted):
                return
        if len(keys) > limits.MAX_NESTING + 1:
            self.problems[keys] = f"it nests deeper than {limits.MAX_NESTING} levels"
        else:
            self._batch(keys, values, present, chosen)

    def _batch(self, keys: Keys, values: Any, present: Array | None, chosen: bool) -> None:
        if type(values) is not np.ndarray and isinstance(values, Mapping):
            masks = masks_in(values)
            for key, inner in values.items():
                if key not in masks:
                    self._visit(keys, key, inner, masks.get(f"_{key}", present), chosen)
            return
        if not isinstance(values, list | tuple):
            values = np.array(values, object) if isinstance(values, str) else to_numpy(values)
            if not values.ndim:  # one value for all
                values = np.broadcast_to(values, self._count)
        if len(values) != self._count:
            if chosen:
                self.problems[keys] = f"it has {len(values)} values, expected {self._count}"
        elif present is not None and present.shape != (self._count,):
            if chosen:
                self.problems[keys] = f"its mask has shape {present.shape}, not ({self._count},)"
        elif isinstance(values, np.ndarray) and values.dtype in _STORABLE:
            if chosen:
                self.entries.append(Entry(keys, values, present))
        else:
            if present is not None:
                values = [
                    value if has else None for value, has in zip(values, present, strict=True)
                ]
            self._items(keys, values, chosen)

    def _items(self, keys: Keys, items: Sequence[Any] | Array, chosen: bool) -> None:
        """Takes a value for each item, or None. Each dtype among them gets its own entry."""
        found: dict[Any, Entry] = {}
        inner: dict[Any, list[Any]] = {}
        for index, item in enumerate(items):
            if isinstance(item, Mapping):
                for key, value in item.items():
                    if key not in inner:
                        inner[key] = [None] * self._count
                    inner[key][index] = value
            elif item is not None and chosen:
                value = _plain_value(item)
                if value is None:
                    self.problems[keys] = (
                        f"this {type(item).__name__} is no text, no number of up to 64 bits, and "
                        "no array of numbers"
                    )
                    continue
                value_type = (value.dtype, value.shape)
                if value_type not in found:
                    values = np.zeros((self._count, *value.shape), value.dtype)
                    found[value_type] = Entry(keys, values, np.zeros(self._count, bool))
                found[value_type].values[index] = value[()]
                found[value_type].mask()[index] = True
        self.entries += found.values()
        for key, values_of_key in inner.items():
            self._visit(keys, key, values_of_key, None, chosen)


def split_by_type(keys: Keys, values: Array, present: Array | None) -> list[Entry]:
    """Returns the entries of one key's values, which may be objects of several types."""
    flat = Flattener(
        "",
        {"key": values, "_key": np.ones(len(values), bool) if present is None else present},
        len(values),
    )
    return [entry._replace(keys=keys) for entry in flat.entries]


def _plain_key(key: Any) -> str | int:
    key = key.value if isinstance(key, enum.Enum) else key
    return int(key) if isinstance(key, int | np.integer) else str(key)


def _plain_value(item: Any) -> Array | None:
    item = item.value if isinstance(item, enum.Enum) else item
    if isinstance(item, str):
        return np.array(str(item), object)
    try:
        array = to_numpy(item)
    except (TypeError, ValueError):
        return None
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array if array.dtype in _STORABLE else None
