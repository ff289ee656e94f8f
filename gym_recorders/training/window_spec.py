"""Parsing what a window is made of."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.reading.catalog import Catalog
from gym_recorders.reading.columns import ColumnReader
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of

_MAX_OFFSET = 2**60


class Field(NamedTuple):
    """One name in a window."""

    name: str
    keys: Keys
    columns: list[ColumnReader]
    offsets: tuple[int, ...]
    # The axis that the offsets add: none for a bare integer.
    axis: Shape

    @property
    def is_masked_leaf(self) -> bool:
        return any(column.keys == self.keys and column.is_masked for column in self.columns)


def parse_spec(catalog: Catalog, spec: Mapping[Any, Any]) -> list[Field]:
    if not isinstance(spec, Mapping) or not spec:
        raise ValueError(f'A spec maps columns to offsets, as {{"actions": [0, 1]}}; got {spec!r}')
    fields = []
    taken = {"episode_id", "step"}
    for name, value in spec.items():
        renames = isinstance(value, tuple | list) and len(value) == 2
        source, offsets = value if renames and isinstance(value[0], str | tuple) else (name, value)
        keys = catalog.find(source)
        name = name if isinstance(name, str) else name_of(name)
        field = Field(name, keys, catalog.under(keys), *_parse_offsets(name, offsets))
        for column in field.columns:
            if not column.is_uniform:
                raise ValueError(f"{column.name} has different shapes in different parts")
        names = {name, f"{name}_is_pad", *([f"_{name}"] if field.is_masked_leaf else [])}
        if clash := names & taken:
            raise ValueError(f"A window cannot have the name {min(clash)!r} twice")
        taken |= names
        fields.append(field)
    return fields


def _parse_offsets(name: str, offsets: Any) -> tuple[tuple[int, ...], Shape]:
    array: Array = np.asarray(offsets)
    if array.ndim > 1 or not array.size or array.dtype.kind not in "iu":
        raise ValueError(f"The offsets of {name!r} must be one or more integers, got {offsets!r}")
    values = tuple(max(min(x, _MAX_OFFSET), -_MAX_OFFSET) for x in array.ravel().tolist())
    return values, array.shape
