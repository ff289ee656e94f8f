"""Entries of one stored array, through the cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gym_recorders.format.codecs.pictures import PictureCodec
from gym_recorders.format.layout import Cell
from gym_recorders.reader.cache import Cache
from gym_recorders.reader.chunks import ChunkReader
from gym_recorders.spaces.leaves import Array

# The most decoded bytes that are fetched in one go.
_GROUP_BYTES = 2**24


class Delta(NamedTuple):
    """The backgrounds of a delta column, and the number of each frame's."""

    backgrounds: ArrayReader
    bases: ArrayReader

    def backgrounds_at(self, rows: Array, envs: Array) -> list[Array | None]:
        """Returns the bytes to XOR each residual with, or None where it is the frame itself."""
        numbers = self.bases.take(rows, envs).tolist()
        distinct = sorted(set(numbers) - {-1})
        if distinct and not 0 <= distinct[0] <= distinct[-1] < self.backgrounds.layout.rows:
            raise self.bases.chunks.damaged((0, 0), "it names a background that does not exist")
        chunks = self.backgrounds.cached_chunks(distinct)
        found = {n: x.reshape(-1).view(np.uint8) for n, x in zip(distinct, chunks, strict=True)}
        return list(map(found.get, numbers))


class ArrayReader:
    """Reads by row and env. An array without envs has only env 0.

    Args:
        chunks: The array's files.
        cache: Where decoded chunks stay.
        delta: For an array of residuals, what makes frames of them.

    Attributes:
        is_coded: Whether its frames have a codec of their own, so that only `gather` reads them.
    """

    def __init__(self, chunks: ChunkReader, cache: Cache, delta: Delta | None = None) -> None:
        self.chunks = chunks
        self.delta = delta
        self.is_coded = delta is not None or isinstance(chunks.codec, PictureCodec)
        self.layout = chunks.layout
        self._cache = cache

    def take(self, rows: Array, envs: Array | int) -> Array:
        """Returns the entries at the given rows and envs, in a new array."""
        layout = self.layout
        if not layout.item_bytes:
            return np.zeros((len(rows), *layout.item), layout.dtype)
        # Rows from before the array began stay zeros, which take no memory.
        out = np.zeros((len(rows), *layout.item), layout.dtype)
        numbers = self.chunk_numbers(rows, envs)
        order = np.argsort(numbers, kind="stable")
        order = order[rows[order] >= layout.first] if layout.first else order
        distinct, starts = np.unique(numbers[order], return_index=True)
        within = (rows % layout.chunk_rows * layout.chunk_envs + envs % layout.chunk_envs)[order]
        edges = [*starts.tolist(), len(order)]
        for index, chunk in enumerate(self.cached_chunks(distinct.tolist())):
            span = slice(edges[index], edges[index + 1])
            out[order[span]] = chunk.take(within[span], 0)
        return out

    def stretch(self, start: int, stop: int, *, cached: bool = True) -> Array:
        """Returns rows of an array without envs. Memory grows only as they turn out to exist."""
        size = self.layout.chunk_rows
        numbers = range(start // size, -(-stop // size))
        chunks = self.cached_chunks(numbers) if cached else self.decoded_chunks(numbers)
        pieces = [
            chunk[max(start - number * size, 0) : stop - number * size]
            for number, chunk in zip(numbers, chunks, strict=True)
        ]
        return np.concatenate(pieces) if pieces else np.zeros(0, self.layout.dtype)

    def chunk_numbers(self, rows: Array, envs: Array | int) -> Array:
        numbers: Array = rows // self.layout.chunk_rows * self.layout.chunks_across
        numbers += envs // self.layout.chunk_envs
        return numbers

    def _groups(self, numbers: list[int] | range) -> Iterator[list[int] | range]:
        size = min(max(_GROUP_BYTES // self.layout.chunk_bytes, 1), 1024)
        return (numbers[start : start + size] for start in range(0, len(numbers), size))

    def cached_chunks(self, numbers: list[int] | range) -> Iterator[Array]:
        for group in self._groups(numbers):
            chunks = {number: self._cache.get((self, number)) for number in group}
            absent = [number for number, chunk in chunks.items() if chunk is None]
            for number, chunk in zip(absent, self.decoded_chunks(absent), strict=True):
                chunks[number] = chunk
                self._cache.put((self, number), chunk, chunk.nbytes)
            yield from chunks.values()

    def decoded_chunks(self, numbers: list[int] | range) -> Iterator[Array]:
        """Yields chunks with rows and envs as one axis."""
        layout = self.layout
        first = layout.first // layout.chunk_rows
        for group in self._groups(numbers):
            cells: list[Cell] = [divmod(number, self.layout.chunks_across) for number in group]
            stored = layout.first < layout.rows
            data = self.chunks.fetch(cell for cell in cells if stored and cell[0] >= first)
            for cell in cells:
                chunk = (np.empty if cell in data else np.zeros)((1, layout.chunk_bytes), np.uint8)
                if cell in data:
                    self.chunks.decode(cell, data[cell], chunk)
                yield chunk.view(layout.dtype).reshape(-1, *layout.item)
