"""Columns whose values a user's function has computed, and the catalog that has them."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from gym_recorders.format.kinds import kind_of
from gym_recorders.reader.catalog import Catalog, in_order
from gym_recorders.reader.columns import Column, merged_info
from gym_recorders.reader.slots import EntryLocator
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys, Space, array_type, widest_box
from gym_recorders.spaces.trees import with_leaf


class ComputedColumn(Column):
    """A column that is held in memory. Only the episodes that it was computed for can be read.

    Attributes:
        keeps_shape: Whether it replaces a column of the same shape.
    """

    def __init__(self, keys: Keys, catalog: Catalog, episodes: Array, entries: Values) -> None:
        super().__init__(keys)
        self._entries = entries
        counts = catalog.table["length"][episodes] + self.is_state
        self._starts = np.zeros(len(catalog.table["length"]), np.int64)
        self._starts[episodes] = np.cumsum(counts) - counts
        replaced = catalog.columns.get(keys)
        # A new column is taken to be made from those of its kind, and a first image from the rest.
        self._made_from = [replaced] if replaced else catalog.under(keys[:1])
        if not self._made_from and kind_of(keys).is_seen:
            self._made_from = [*catalog.under(("observations",)), *catalog.under(("images",))]
        info = merged_info([(entries.values.dtype, entries.values.shape[1:])], keys[0] == "images")
        self.info = dataclasses.replace(info, lossy=any(x.info.lossy for x in self._made_from))
        self.keeps_shape = replaced is not None and replaced.info.shape == info.shape

    def read(self, located: EntryLocator) -> Values:
        return self._entries.at(self._starts.take(located.episodes) + located.episode_steps)

    def missing_finals(self, located: EntryLocator) -> Array:
        missing = super().missing_finals(located)
        if self.is_state and not self.is_masked:
            for column in self._made_from:
                missing |= column.missing_finals(located)
        return missing


def with_computed(base: Catalog, episodes: Array, columns: Mapping[Keys, Values]) -> Catalog:
    """Returns a catalog with more columns, given their entries one episode after another."""
    own_spaces, table = dict(base.spaces), base.table
    for (kind, *below), (values, _) in columns.items():
        if kind in ("observations", "actions"):
            before = base.space_at((kind, *below)) if (kind, *below) in base.columns else None
            leaf = _space_for(values, before)
            own_spaces[str(kind)] = with_leaf(own_spaces.get(str(kind)), tuple(below), leaf)
        elif kind == "rewards":
            table = table | {"return": table["return"].copy()}
            pieces = np.split(values, np.cumsum(table["length"][episodes])[:-1])
            with np.errstate(all="ignore"):  # summed in order, as the writer does
                table["return"][episodes] = [np.cumsum(rewards)[-1] for rewards in pieces]
    computed = {keys: ComputedColumn(keys, base, episodes, x) for keys, x in columns.items()}
    return dataclasses.replace(
        base,
        table=table,
        spaces=own_spaces,
        columns=in_order(base.columns | computed),
        reopen=(with_computed, (base, episodes, columns)),
        refresh=None,
        underlying=base.underlying or base,
    )


def _space_for(values: Array, space: Space | None) -> Space:
    """Returns the space that a column had, if it still fits."""
    dtype, shape = values.dtype, values.shape[1:]
    is_alike = space is not None and array_type(space) == (dtype, shape)
    if space is not None and is_alike and values.min(0) in space and values.max(0) in space:
        return space
    return widest_box(dtype, shape)
