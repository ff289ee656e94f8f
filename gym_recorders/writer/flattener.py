"""Infos, extras and labels, in any of the forms that they come in, as flat columns."""

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gym_recorders import limits
from gym_recorders.envs.finals import masks_in
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.serialization import DTYPES
from gym_recorders.writer.block import Columns

_STORABLE = frozenset(map(np.dtype, DTYPES))


class Flattener:
    """Flattens a dict of batches with `_key` masks, or a list with a dict for each item.

    Args:
        kind: The first of each column's keys, such as "infos".
        values: What to flatten.
        count: The number of items.
        wanted: The names of the keys to take, or None for all.
        skip: Top-level keys to pass over.

    Attributes:
        columns: What was found: numbers, or object arrays of text.
        problems: Why each of the other keys cannot be stored.
        has_wrong_count: Whether one of them does not have a value for each item.
    """

    def __init__(
        self,
        kind: str,
        values: Any,
        count: int,
        wanted: Collection[str] | None = None,
        skip: Keys = (),
    ) -> None:
        self.columns: Columns = {}
        self.problems: dict[Keys, str] = {}
        self.has_wrong_count = False
        self._count = count
        self._wanted = wanted
        self._skip = skip
        self._batch((kind,), values, None, wanted is None)

    def _add(self, keys: Keys, found: Values) -> None:
        key = (keys, found.values.dtype)
        if len(keys) == 1:
            self.problems[keys] = "values need names: give a dict, or a list of dicts"
        elif key in self.columns:
            is_same = self.columns[key].values.shape == found.values.shape
            self.problems[keys] = "two keys have this name" if is_same else "its shapes differ"
        else:
            self.columns[key] = found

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
        if isinstance(values, np.ma.MaskedArray) and values.ndim:
            known = Values.of_masked(values).mask()
            present = known if present is None or present.shape != known.shape else present & known
        if not isinstance(values, list | tuple):
            values = np.array(values, object) if isinstance(values, str) else to_numpy(values)
            if not values.ndim:  # one value for all
                values = np.broadcast_to(values, self._count)
        if len(values) != self._count:
            if chosen:
                self.has_wrong_count = True
                self.problems[keys] = f"it has {len(values)} values, expected {self._count}"
        elif present is not None and present.shape != (self._count,):
            if chosen:
                self.problems[keys] = f"its mask has shape {present.shape}, not ({self._count},)"
        elif isinstance(values, np.ndarray) and values.dtype in _STORABLE:
            if chosen:
                self._add(keys, Values(values, present))
        else:
            if present is not None:
                values = [
                    value if has else None for value, has in zip(values, present, strict=True)
                ]
            self._items(keys, values, chosen)

    def _items(self, keys: Keys, items: Sequence[Any] | Array, chosen: bool) -> None:
        """Takes a value for each item, or None. Each dtype among them gets its own column."""
        found: dict[Any, Values] = {}
        inner: dict[Any, list[Any]] = {}
        for index, item in enumerate(items):
            if isinstance(item, Mapping):
                for key, value in item.items():
                    if key not in inner:
                        inner[key] = [None] * self._count
                    inner[key][index] = value
            elif item is not None and item is not np.ma.masked and chosen:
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
                    found[value_type] = Values(values, np.zeros(self._count, bool))
                found[value_type].values[index] = value[()]
                found[value_type].mask()[index] = True
        for of_type in found.values():
            self._add(keys, of_type)
        for key, values_of_key in inner.items():
            self._visit(keys, key, values_of_key, None, chosen)


def flatten_all(kind: str, values: Any, count: int) -> Columns:
    """Returns the columns of "infos" or "extras", or raises if any key cannot be stored."""
    flat = Flattener(kind, values, count)
    if flat.problems:
        raise ValueError(f"Cannot store {listed(flat.problems)}")
    return flat.columns


def listed(problems: dict[Keys, str], skip: int = 0) -> str:
    """Returns names with their problems, each without its first `skip` keys."""
    return ", ".join(f"{name_of(keys[skip:])[:200]} ({why})" for keys, why in problems.items())


def split_by_type(keys: Keys, values: Array, present: Array | None) -> Columns:
    """Returns the columns of one key's values, which may be objects of several types."""
    flat = Flattener("", {"key": values, "_key": Values(values, present).mask()}, len(values))
    if flat.problems:
        raise ValueError(f"Cannot store {name_of(keys)} ({min(flat.problems.values())})")
    return {(keys, dtype): found for (_, dtype), found in flat.columns.items()}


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
