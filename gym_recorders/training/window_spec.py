"""Parsing what a window is made of."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.columns import Column
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of
from gym_recorders.training.offsets import Future, Last, Lookahead, Offsets, UpTo

_MAX_OFFSET = 2**60


class Field(NamedTuple):
    """One name in a window."""

    name: str
    keys: Keys
    columns: list[Column]
    offsets: Offsets
    # The axis that the offsets add: none for a bare integer.
    axis: Shape

    @property
    def is_goal(self) -> bool:
        return isinstance(self.offsets, Future | Last)

    @property
    def as_given(self) -> tuple[Keys, Any]:
        is_bare = isinstance(self.offsets, tuple) and not self.axis
        return self.keys, self.offsets[0] if is_bare else self.offsets  # type: ignore[index]

    @property
    def is_masked_leaf(self) -> bool:
        return any(column.keys == self.keys and column.is_masked for column in self.columns)


@dataclasses.dataclass(frozen=True)
class WindowOptions:
    """The arguments of `Dataset.windows` and `Dataset.transitions` beside the spec."""

    flatten: bool = False
    normalize: Mapping[Name, Any] | None = None
    padding: str = "edge"
    dtype: Any = None
    lookahead: Lookahead | None = None

    def __post_init__(self) -> None:
        if self.padding not in ("edge", "zeros", "skip"):
            raise ValueError(f'padding must be "edge", "zeros" or "skip", got {self.padding!r}')
        with contextlib.suppress(TypeError):
            if self.dtype is None or np.dtype(self.dtype).kind == "f":
                return
        raise ValueError(
            f"dtype must be a float of NumPy's, such as np.float32, got {self.dtype!r}"
        )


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
        names |= {f"{name}_offset"} if field.is_goal else set()
        if clash := names & taken:
            raise ValueError(f"A window cannot have the name {min(clash)!r} twice")
        taken |= names
        fields.append(field)
    return fields


def _parse_offsets(name: str, offsets: Any) -> tuple[Offsets, Shape]:
    if isinstance(offsets, Future | Last | UpTo):
        return offsets, ()
    if isinstance(offsets, str) and offsets == "last":
        return Last(name), ()
    array: Array = np.asarray(offsets)
    if array.ndim > 1 or not array.size or array.dtype.kind not in "iu":
        raise ValueError(
            f'The offsets of {name!r} must be one or more integers, "last" or a Future, '
            f"got {offsets!r}"
        )
    values = tuple(max(min(x, _MAX_OFFSET), -_MAX_OFFSET) for x in array.ravel().tolist())
    return values, array.shape
