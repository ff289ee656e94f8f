"""Checking and reshaping the arguments of `DatasetWriter`'s methods."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Keys, Shape
from gym_recorders.spaces.trees import KeyIndex
from gym_recorders.writer.block import Columns
from gym_recorders.writer.flattener import flatten_all


def columns_under(names: Collection[str] | None, columns: set[Keys]) -> set[Keys]:
    found: set[Keys] = set()
    index = KeyIndex(columns if names else ())
    for name in [names] if isinstance(names, str) else names or ():
        if (prefix := index.find(name)) is None:
            raise ValueError(f"missing_finals names {name!r}, which is no observation or image")
        found.update(index.under(prefix))
    return found


def with_leading_shape(name: str, batch: Any, shape: Shape) -> Any:
    """Refuses `(N, T)` for `(T, N)` also where one of them is 1, which casting would let pass."""
    found = tuple(getattr(batch, "shape", shape))
    if found[:2] != shape:
        raise ValueError(
            f"{name} has shape {found}, but terminated has {shape[0]} steps of {shape[1]} envs"
        )
    return batch


def on_one_axis(name: str, values: Any, shape: Shape) -> Any:
    """Returns infos or extras with steps and envs as one axis. A single value stands for all."""
    if isinstance(values, Mapping):
        return {key: on_one_axis(f"{name}/{key}", inner, shape) for key, inner in values.items()}
    array = to_numpy(values)
    if not array.ndim:
        return values
    return with_leading_shape(name, array, shape).reshape(shape[0] * shape[1], *array.shape[2:])


def check_flag(name: str, value: Any) -> bool:
    array = to_numpy(value)
    if value is not None and (array.size != 1 or array.dtype.kind not in "biuf"):
        raise ValueError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(array.any())


def of_one_step(kind: str, values: Mapping[str, Any] | None) -> Columns:
    """Returns the columns of the "infos" or "extras" of one step."""
    return {} if values is None else flatten_all(kind, [values], 1)
