"""How one array is cut into chunks and shards."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from gym_recorders import limits
from gym_recorders.format import paths
from gym_recorders.format.codecs.compression import LITTLE_ENDIAN
from gym_recorders.format.codecs.registry import ChunkCodec
from gym_recorders.spaces.leaves import Shape
from gym_recorders.spaces.serialization import parse_dtype, parse_shape

# A chunk's or a shard's position along rows and along envs.
Cell: TypeAlias = tuple[int, int]

_CRC32C = {"name": "crc32c"}


@dataclasses.dataclass(frozen=True)
class Layout:
    """An array of shape `(rows, envs, *item)`, or `(rows, *item)` if `envs` is None.

    Chunks and shards are cut along rows and envs, never through an item.
    """

    dtype: np.dtype[Any]
    item: Shape
    envs: int | None
    chunk_rows: int
    chunk_envs: int
    shard_rows: int
    shard_envs: int
    # Rows before this one were recorded before the array existed, and count as zeros.
    first: int = 0
    rows: int = 0

    @cached_property
    def width(self) -> int:
        return self.envs or 1

    @cached_property
    def item_bytes(self) -> int:
        return math.prod(self.item) * self.dtype.itemsize

    @cached_property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.chunk_envs * self.item_bytes

    @cached_property
    def chunks_across(self) -> int:
        return -(-self.width // self.chunk_envs)

    @cached_property
    def shard_grid(self) -> tuple[int, int]:
        """The number of chunks in a shard, along rows and along envs."""
        return self.shard_rows // self.chunk_rows, self.shard_envs // self.chunk_envs

    @property
    def has_chunk_per_item(self) -> bool:
        return self.chunk_rows == self.chunk_envs == 1

    def shard_name(self, shard_row: int, shard_env: int) -> str:
        return paths.shard_name(self._axes(shard_row, shard_env, (0,) * len(self.item)))

    def shards_between(self, start: int, stop: int) -> Iterator[str]:
        """Yields the names of the shards whose last row lies in a range."""
        for row in range(max(start, self.first) // self.shard_rows, stop // self.shard_rows):
            for env in range(-(-self.width // self.shard_envs)):
                yield self.shard_name(row, env)

    def _axes(self, rows: int, envs: int, item: Shape) -> list[int]:
        return [rows, *item] if self.envs is None else [rows, envs, *item]

    def to_json(self) -> dict[str, Any]:
        whole_item = tuple(max(size, 1) for size in self.item)
        return {
            "dtype": self.dtype.name,
            "shape": self._axes(self.rows, self.width, self.item),
            "chunks": self._axes(self.chunk_rows, self.chunk_envs, whole_item),
            "shards": self._axes(self.shard_rows, self.shard_envs, whole_item),
            "first": self.first,
        }

    @classmethod
    def from_json(cls, document: Any, has_envs: bool) -> Self:
        # Many parts differ only in their rows, and checking the rest takes most of the time.
        rows, *item = document["shape"]
        if type(rows) is not int or not 0 <= rows <= limits.MAX_ROWS:
            raise ValueError(f"{document['shape']} is no shape")
        shapes = (0, *item), tuple(document["chunks"]), tuple(document["shards"])
        # The cache would take False or 4.0 for the integers that they equal.
        if len(document) != 5 or set(map(type, itertools.chain(*shapes, [document["first"]]))) != {
            int
        }:
            return cls.parse(document, has_envs)
        checked = _checked(document["dtype"], *shapes, document["first"], has_envs)
        layout = object.__new__(cls)  # a tenth of the time of a frozen class's `__init__`
        vars(layout).update(vars(checked), rows=rows)
        return layout

    @classmethod
    def parse(cls, document: Any, has_envs: bool) -> Self:
        shape, chunks, shards = (parse_shape(document[f]) for f in ("shape", "chunks", "shards"))
        layout = cls(
            dtype=parse_dtype(document["dtype"]),
            item=shape[1 + has_envs :],
            envs=shape[1] if has_envs else None,
            chunk_rows=chunks[0],
            chunk_envs=chunks[1] if has_envs else 1,
            shard_rows=shards[0],
            shard_envs=shards[1] if has_envs else 1,
            first=parse_shape([document["first"]])[0],
            rows=shape[0],
        )
        if 0 in chunks + shards or layout.envs == 0 or layout.to_json() != document:
            raise ValueError(f"an array of shape {shape} cannot have chunks of {chunks}")
        if layout.shard_rows % layout.chunk_rows or layout.shard_envs % layout.chunk_envs:
            raise ValueError(f"chunks of {chunks} do not tile shards of {shards}")
        layout.check_limits()
        return layout

    def check_limits(self) -> None:
        chunks = math.prod(self.shard_grid)
        whole_items = math.prod(max(size, 1) for size in self.item) * self.dtype.itemsize
        for what, claimed, limit in [
            ("axes", len(self._axes(0, 0, self.item)), limits.MAX_AXES),
            ("envs", self.width, limits.MAX_ENVS),
            ("bytes a chunk", max(self.chunk_bytes, whole_items), limits.MAX_CHUNK_BYTES),
            ("chunks a shard", chunks, limits.MAX_SHARD_CHUNKS),
            ("bytes a shard", chunks * self.chunk_bytes, limits.MAX_SHARD_BYTES),
        ]:
            if claimed > limit:
                raise ValueError(f"an array has {claimed} {what}; the limit is {limit}")

    def to_zarr(self, codec: ChunkCodec) -> dict[str, Any]:
        """Returns the array's `zarr.json`. It is spelled out so that no library can change it."""
        own = self.to_json()
        sharding = {
            "chunk_shape": own["chunks"],
            "codecs": [*codec.to_zarr(), _CRC32C],
            "index_codecs": [LITTLE_ENDIAN, _CRC32C],
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": own["shape"],
            "data_type": own["dtype"],
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": own["shards"]}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": {"b": False, "c": [0, 0]}.get(self.dtype.kind, 0),
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "attributes": {},
        }


@functools.lru_cache(maxsize=256)
def _checked(
    dtype: str, shape: Shape, chunks: Shape, shards: Shape, first: int, has_envs: bool
) -> Layout:
    """Returns a layout without rows."""
    sizes = {"shape": list(shape), "chunks": list(chunks), "shards": list(shards)}
    return Layout.parse({"dtype": dtype, **sizes, "first": first}, has_envs)
