"""Checking a column's values, before anything is written."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.packing import pack
from gym_recorders.writer.planning import ValueType

# An info has a column for each dtype that it comes in. Any other column has None here.
ColumnKey: TypeAlias = tuple[Keys, np.dtype[Any] | None]

REWARDS_KEY: ColumnKey = (("rewards",), None)


class Checked(NamedTuple):
    """Values that fit their column. Those of varying length are an object array of bytes."""

    values: Array
    # For infos and extras, which are present; for other finals, which exist. None means all.
    present: Array | None = None

    def at(self, index: Any) -> Checked:
        """Indexes the values and their mask alike."""
        return Checked(self.values[index], None if self.present is None else self.present[index])


Columns: TypeAlias = dict[ColumnKey, Checked]


class ValueCheck:
    """Fits batches to one column, or raises if a value does not fit. It stores nothing."""

    def __init__(self, keys: Keys, value: ValueType) -> None:
        self._value = value
        self._cast = Caster(name_of(keys))

    def __call__(self, batch: Any, *counts: int) -> Array:
        """Returns values whose leading axes are `counts`. They may share memory with the batch."""
        space = self._value.packed_as
        if space is None:
            return self._cast(batch, self._value.dtype, (*counts, *self._value.shape))
        items = [batch]
        for count in counts:
            if any(
                isinstance(x, str) or not hasattr(x, "__len__") or len(x) != count for x in items
            ):
                raise ValueError(f"{self._cast.name} must be a sequence of {count} values")
            items = [item for inner in items for item in inner]
        return np.array([pack(space, item, self._cast) for item in items], object).reshape(counts)
