"""Columns whose values a user's function has computed, and the catalog that has them."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from gym_recorders.reader.catalog import KINDS, Catalog
from gym_recorders.reader.columns import ColumnReader, merged_info
from gym_recorders.reader.locator import EntryLocator
from gym_recorders.spaces.leaves import Array, Keys, Space, array_type, children, with_children
from gym_recorders.spaces.values import Values


class Computed(NamedTuple):
    """The entries of some episodes, one episode after another."""

    episodes: Array
    values: Array
    # For an info or an extra: which entries have a value.
    present: Array | None


class ComputedColumn(ColumnReader):
    """A column that is held in memory. Only the episodes that it was computed for can be read.

    Attributes:
        keeps_shape: Whether it replaces a column of the same shape.
    """

    def __init__(self, keys: Keys, catalog: Catalog, computed: Computed) -> None:
        super().__init__(keys, catalog.joined, None)
        self._entries, self._present = computed.values, computed.present
        counts = catalog.table["length"][computed.episodes] + self.is_state
        self._starts = np.zeros(len(catalog.table["length"]), np.int64)
        self._starts[computed.episodes] = np.cumsum(counts) - counts
        replaced = catalog.columns.get(keys)
        # A new column is taken to be made from those of its kind, and a first image from the rest.
        self._made_from = [replaced] if replaced else catalog.under(keys[:1])
        if not self._made_from and keys[0] in ("observations", "images"):
            self._made_from = [*catalog.under(("observations",)), *catalog.under(("images",))]
        info = merged_info([(self._entries.dtype, self._entries.shape[1:])], keys[0] == "images")
        self.info = dataclasses.replace(info, lossy=any(x.info.lossy for x in self._made_from))
        self.keeps_shape = replaced is not None and replaced.info.shape == info.shape

    def read(self, located: EntryLocator) -> Values:
        at = self._starts.take(located.episodes) + located.episode_steps
        present = None if self._present is None else self._present.take(at)
        return Values(self._entries.take(at, 0), present)

    def missing_finals(self, located: EntryLocator) -> Array:
        missing = super().missing_finals(located)
        if self.is_state and not self.is_masked:
            for column in self._made_from:
                missing |= column.missing_finals(located)
        return missing


def with_computed(base: Catalog, columns: Mapping[Keys, Computed]) -> Catalog:
    """Returns a catalog that shares all else with another."""
    catalog = object.__new__(Catalog)
    vars(catalog).update(vars(base))  # `copy.copy` would open it again, as a pickle does
    catalog.reopen, catalog.refresh = (with_computed, (base, columns)), None
    catalog.underlying = base.underlying or base
    vars(catalog).pop("_column_index", None)
    catalog.spaces = dict(base.spaces)
    joined = base.columns | {k: ComputedColumn(k, base, x) for k, x in columns.items()}
    catalog.columns = dict(sorted(joined.items(), key=lambda item: KINDS.index(str(item[0][0]))))
    for (kind, *below), (episodes, values, _) in columns.items():
        if kind in ("observations", "actions"):
            space = catalog.spaces.get(str(kind))
            catalog.spaces[str(kind)] = _with_leaf(space, tuple(below), values)
        elif kind == "rewards":
            returns = base.table["return"].copy()
            pieces = np.split(values, np.cumsum(base.table["length"][episodes])[:-1])
            with np.errstate(all="ignore"):  # summed in order, as the writer does
                returns[episodes] = [np.cumsum(rewards)[-1] for rewards in pieces]
            catalog.table = base.table | {"return": returns}
    return catalog


def _with_leaf(space: Space | None, keys: Keys, values: Array) -> Space:
    if keys:
        space = spaces.Dict() if space is None else space
        inner = children(space) or {}
        return with_children(
            space, inner | {keys[0]: _with_leaf(inner.get(keys[0]), keys[1:], values)}
        )
    dtype, shape = values.dtype, values.shape[1:]
    is_alike = space is not None and array_type(space) == (dtype, shape)
    if space is not None and is_alike and values.min(0) in space and values.max(0) in space:
        return space
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype.type)
