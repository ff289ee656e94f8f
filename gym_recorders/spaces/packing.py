"""Values of varying length (Text, Sequence, Graph, OneOf) as bytes, laid out by their space."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.leaves import Array, Shape, Space, array_type, leaves, nest, pick

_LINK_DTYPE = np.dtype(np.int32)
# Items can take no bytes at all, so the bytes that are left do not bound a count on their own.
_MAX_EMPTY_ITEMS = 1024


def pack(space: Space, value: Any, cast: Caster) -> bytes:
    """Returns one value of a column as bytes. A column of text holds plain UTF-8."""
    if isinstance(space, spaces.Text):
        return _utf8(value, cast.name)
    packer = _Packer(cast)
    try:
        packer.one(space, value)
    except (AttributeError, TypeError) as error:
        raise ValueError(f"{cast.name} does not fit its space {space}: {error}") from error
    return b"".join(packer.pieces)


def unpack(space: Space, data: bytes) -> Any:
    """Undoes `pack`. Bytes that it did not write are a ValueError."""
    if isinstance(space, spaces.Text):
        return data.decode("utf-8", "surrogatepass")
    unpacker = _Unpacker(data)
    value = unpacker.one(space)
    if unpacker.left:
        raise ValueError(f"a packed value has {unpacker.left} bytes too many")
    return value


def _utf8(value: Any, name: str) -> bytes:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be text, got {type(value).__name__}")
    return value.encode("utf-8", "surrogatepass")


class _Packer:
    """Collects the bytes of one value for `pack`."""

    def __init__(self, cast: Caster) -> None:
        self.pieces: list[bytes] = []
        self._cast = cast

    def one(self, space: Space, value: Any) -> None:
        for keys, leaf in leaves(space).items():
            self._leaf(leaf, pick(value, keys, self._cast.name))

    def _leaf(self, space: Space, value: Any) -> None:
        if value_type := array_type(space):
            self.pieces.append(self._cast(value, *value_type).tobytes())
        elif isinstance(space, spaces.Text):
            text = _utf8(value, self._cast.name)
            self._count(len(text))
            self.pieces.append(text)
        elif isinstance(space, spaces.OneOf):
            index, inner = value
            if index not in range(len(space.spaces)):
                raise ValueError(f"{self._cast.name} picks space {index} of {len(space.spaces)}")
            self._count(int(index))
            self.one(space.spaces[int(index)], inner)
        elif isinstance(space, spaces.Graph):
            self._graph(space, *value)
        elif isinstance(space, spaces.Sequence) and space.stack:
            self._stacked(space.feature_space, value)
        elif isinstance(space, spaces.Sequence):
            self._count(len(value))
            for item in value:
                self.one(space.feature_space, item)

    def _graph(self, space: spaces.Graph, nodes: Any, edges: Any, links: Any) -> None:
        self._stacked(space.node_space, nodes)
        self._count(edges is not None)
        if edges is not None:
            if space.edge_space is None:
                raise ValueError(f"{self._cast.name} has edges, but its space has none")
            self._stacked(space.edge_space, edges)
        self._count(links is not None)
        if links is not None:
            self._rows(links, _LINK_DTYPE, (2,))

    def _stacked(self, space: Space, batch: Any) -> None:
        for keys, leaf in leaves(space).items():
            values = pick(batch, keys, self._cast.name)
            if value_type := array_type(leaf):
                self._rows(values, *value_type)
            else:
                self._count(len(values))
                for item in values:
                    self._leaf(leaf, item)

    def _rows(self, values: Any, dtype: np.dtype[Any], shape: Shape) -> None:
        self._count(len(values))
        if len(values):
            self.pieces.append(self._cast(values, dtype, (len(values), *shape)).tobytes())

    def _count(self, count: int) -> None:
        self.pieces.append(count.to_bytes(8, "little"))


class _Unpacker:
    """Reads one value for `unpack`, and checks each count against the bytes that are left."""

    def __init__(self, data: bytes) -> None:
        self.left = len(data)
        self._data = data

    def one(self, space: Space) -> Any:
        inner = leaves(space)
        return nest(space, lambda keys: self._leaf(inner[keys]))

    def _leaf(self, space: Space) -> Any:
        if value_type := array_type(space):
            array = self._array(*value_type)
            return array[()] if isinstance(space, spaces.Discrete) else array
        if isinstance(space, spaces.Text):
            return unpack(space, self._take(self._count()))
        if isinstance(space, spaces.OneOf):
            index = self._count(len(space.spaces) - 1)
            return np.int64(index), self.one(space.spaces[index])
        if isinstance(space, spaces.Graph):
            nodes, edges = self._stacked(space.node_space), None
            if self._count(space.edge_space is not None) and space.edge_space is not None:
                edges = self._stacked(space.edge_space)
            links = self._array(_LINK_DTYPE, (self._count(), 2)) if self._count(1) else None
            return spaces.GraphInstance(nodes, edges, links)
        assert isinstance(space, spaces.Sequence)
        if space.stack:
            return self._stacked(space.feature_space)
        return tuple(self.one(space.feature_space) for _ in range(self._count()))

    def _stacked(self, space: Space) -> Any:
        inner = leaves(space)
        return nest(space, lambda keys: self._rows(inner[keys]))

    def _rows(self, space: Space) -> Any:
        count = self._count()
        if value_type := array_type(space):
            return self._array(value_type[0], (count, *value_type[1]))
        return tuple(self._leaf(space) for _ in range(count))

    def _array(self, dtype: np.dtype[Any], shape: Shape) -> Array:
        data = self._take(math.prod(shape) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape).copy()

    def _count(self, most: int | None = None) -> int:
        count = int.from_bytes(self._take(8), "little")
        if count > (self.left + _MAX_EMPTY_ITEMS if most is None else most):
            raise ValueError(f"a packed value holds the impossible count {count}")
        return count

    def _take(self, size: int) -> bytes:
        if size > self.left:
            raise ValueError("a packed value is cut short")
        start = len(self._data) - self.left
        self.left -= size
        return self._data[start : start + size]
