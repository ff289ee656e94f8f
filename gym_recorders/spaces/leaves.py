"""A nested space as a flat set of leaves, each found by a tuple of keys."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Space: TypeAlias = spaces.Space[Any]
Key: TypeAlias = str | int
Keys: TypeAlias = tuple[Key, ...]
Shape: TypeAlias = tuple[int, ...]

_IMAGE_BYTES = 4096
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def name_of(keys: Iterable[Key]) -> str:
    return "/".join(map(str, keys))


def children(space: Space) -> dict[Key, Space] | None:
    """Returns the spaces inside a Dict or a Tuple, and None for a leaf."""
    if isinstance(space, spaces.Dict):
        return {key: child for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return None


def with_children(space: Space, inner: dict[Key, Space]) -> Space:
    """Returns a space of the same kind around other children, in the order given."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(inner.values())
    pairs: Any = list(inner.items())  # Dict would sort a mapping
    return spaces.Dict(pairs)


def leaves(space: Space, keys: Keys = ()) -> dict[Keys, Space]:
    inner = children(space)
    if inner is None:
        return {keys: space}
    return {
        found: leaf
        for key, child in inner.items()
        for found, leaf in leaves(child, (*keys, key)).items()
    }


def nest(space: Space, value_of: Callable[[Keys], Any], keys: Keys = ()) -> Any:
    """Builds a value that is nested like the space from the values of its leaves."""
    inner = children(space)
    if inner is None:
        return value_of(keys)
    values = {key: nest(child, value_of, (*keys, key)) for key, child in inner.items()}
    return tuple(values.values()) if isinstance(space, spaces.Tuple) else values


def pick(value: Any, keys: Keys, owner: str) -> Any:
    """Returns one leaf of a nested value. `owner` names the value in errors."""
    for key in keys:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            came = list(value) if isinstance(value, dict) else f"a {type(value).__name__}"
            raise ValueError(
                f"{name_of((owner, *keys))} is in the space but not in the value: "
                f"looked for {key!r} in {came}"
            ) from None
    return value


def array_type(space: Space) -> tuple[np.dtype[Any], Shape] | None:
    """Returns the dtype and shape of a leaf's values, or None if they vary in length."""
    if not isinstance(space, _ARRAY_SPACES):
        return None
    return np.dtype(space.dtype).newbyteorder("="), tuple(map(int, space.shape or ()))


def is_image(dtype: np.dtype[Any], shape: Shape) -> bool:
    return len(shape) >= 2 and math.prod(shape) * dtype.itemsize >= _IMAGE_BYTES


def widest_box(dtype: np.dtype[Any], shape: Shape) -> spaces.Box:
    """Returns a space that holds all real values of a type."""
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype.type)
