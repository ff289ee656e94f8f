"""One stored array: fetching its chunks, and taking entries from them through the cache."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.concurrency import run_all
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import paths, shards
from gym_recorders.format.codecs.compression import without_checksum
from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.format.identity import check_origin, origin_of
from gym_recorders.format.layout import Cell
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.journals import Fetched, JournaledChunks, Journals, PartFiles
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Range, read_merged

# No codec shrinks anything by more than this.
_MAX_RATIO = 2**16
# Compression can make data a little larger.
_MAX_FILE_BYTES = 2 * limits.MAX_SHARD_BYTES


class _Shard(NamedTuple):
    """The cached index of one version of a shard file."""

    contents: shards.ShardIndex
    version: Hashable
    size: int


class ChunkReader:
    """Fetches one array's chunks and names the damaged files, for readers and for `verify`."""

    def __init__(self, files: PartFiles, path: str, cache: Cache) -> None:
        self.store = files.store
        self.layout = files.record.arrays[path]
        self.codec = files.record.codec_of(path)
        self._files = files
        self._path = path
        self._cache = cache
        self._names: dict[Cell, str] = {}
        self._slots = math.prod(self.layout.shard_grid)

    def _name(self, shard: Cell) -> str:
        if shard not in self._names:
            self._names[shard] = f"{self._path}/{self.layout.shard_name(*shard)}"
        return self._names[shard]

    def _key(self, shard: Cell) -> str:
        return f"{self._files.folder}/{self._name(shard)}"

    def damaged(self, chunk: Cell, cause: object) -> DamagedDataError:
        rows, envs = self.layout.shard_grid
        return self.store.damaged(self._key((chunk[0] // rows, chunk[1] // envs)), cause)

    def fetch(self, chunks: Iterable[Cell]) -> dict[Cell, Fetched]:
        wanted = list(chunks)
        try:
            return self._files.read(functools.partial(self._fetch, wanted))
        except DatasetError:
            first = min(wanted, default=(0, 0))[0] * self.layout.chunk_rows
            self._files.refuse_if_dropped(self._path, max(first, self.layout.first))
            raise

    def decode(self, chunk: Cell, data: Fetched, out: Array) -> None:
        """Decompresses a fetched chunk into `out`, of shape `(1, bytes)`."""
        if not isinstance(data, bytes):
            out[...] = data
            return
        try:
            self.codec.decode([data], out)
        except ValueError as error:
            raise self.damaged(chunk, error) from error

    def check(self, chunks: list[Cell]) -> None:
        """Raises unless these chunks decode, and hold all that was committed to them."""
        data = {chunk: x for chunk, x in self.fetch(chunks).items() if isinstance(x, bytes)}
        try:
            if data:
                out = np.empty((len(data), self.layout.chunk_bytes), np.uint8)
                self.codec.decode(list(data.values()), out)
            if isinstance(self.codec, PictureCodec):
                height, rows = self.layout.chunk_rows, self.layout.rows
                for chunk, stored in data.items():
                    if self.codec.count(stored) < min(height, rows - chunk[0] * height):
                        raise ValueError("a chunk lacks a frame")
        except ValueError as error:
            raise self.damaged(chunks[0], error) from error

    def check_claim(self, start: int, stop: int, env: int) -> None:
        """Raises unless the files could hold these rows, before anyone allocates room for them."""
        start = max(start, self.layout.first)
        try:
            self._files.read(functools.partial(self._check_claim, start, stop, env))
        except DatasetError:
            self._files.refuse_if_dropped(self._path, start)
            raise

    def _check_claim(self, start: int, stop: int, env: int, journals: Journals) -> None:
        layout, segments = self.layout, journals.segments.get(self._path)
        if segments:
            in_shards = min(max(segments[0].start, start), stop)
            could_hold = (stop - in_shards) * layout.item_bytes <= journals.size * _MAX_RATIO
            stop = in_shards if could_hold or paths.is_sparse(self._path) else stop
        while start < stop:
            shard = (start // layout.shard_rows, env // layout.shard_envs)
            rows = min(stop, (shard[0] + 1) * layout.shard_rows) - start
            with self.store.blaming(self._key(shard)):
                opened = self._cache.get((self, shard, journals.numbers))
                size = (opened or self._open(shard, 0, journals)[0]).size
                if rows * layout.item_bytes > size * _MAX_RATIO:
                    raise ValueError("it is too small for what the commit record claims")
            start += rows

    def _fetch(self, chunks: list[Cell], journals: Journals) -> dict[Cell, Fetched]:
        fetched: dict[Cell, Fetched] = {}
        if self._path in journals.segments:
            fetched = JournaledChunks(self._files, self._path, journals).fetch(chunks)
        rows, envs = self.layout.shard_grid
        by_shard: dict[Cell, dict[Cell, int]] = {}
        for chunk in chunks:
            if chunk not in fetched:
                row, env = chunk
                slot = row % rows * envs + env % envs
                by_shard.setdefault((row // rows, env // envs), {})[chunk] = slot

        def from_shard(shard: Cell) -> dict[Cell, bytes]:
            with self.store.blaming(self._key(shard)):
                data = self._read(shard, by_shard[shard], journals)
                return dict(zip(by_shard[shard], map(without_checksum, data), strict=True))

        for of_shard in run_all(from_shard, list(by_shard), self.store.read_threads):
            fetched |= of_shard
        return fetched

    def _read(self, shard: Cell, slots: dict[Cell, int], journals: Journals) -> list[bytes]:
        opened, tail = self._cache.get((self, shard, journals.numbers)), b""
        if opened is None:
            opened, tail = self._open(shard, self.store.merge_gap, journals)
        ranges = self._locate(opened, slots)
        if len(tail) < opened.size:
            data = read_merged(self.store, self._key(shard), opened.version, ranges)
            if data is not None:
                return data
            # A commit has replaced the shard. One read of all of it cannot mix two versions.
            opened, tail = self._open(shard, _MAX_FILE_BYTES, journals)
            ranges = self._locate(opened, slots)
        return [tail[start:stop] for start, stop in ranges]

    def _locate(self, opened: _Shard, slots: dict[Cell, int]) -> list[Range]:
        index = opened.contents
        needed = min(self.layout.rows, (max(slots)[0] + 1) * self.layout.chunk_rows)
        if index.rows is not None and index.rows < needed:
            raise ValueError(f"it is an older copy that ends at row {index.rows} of {needed}")
        return [index.locate(slot) for slot in slots.values()]

    def _open(self, shard: Cell, extra_bytes: int, journals: Journals) -> tuple[_Shard, bytes]:
        tail = self.store.read_tail(self._key(shard), shards.tail_size(self._slots) + extra_bytes)
        if tail.file_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_FILE_BYTES} bytes")
        index = shards.ShardIndex.parse(tail.data, tail.file_size, self._slots)
        if index.rows is not None:  # which a shard from another Zarr library lacks
            check_origin(index.origin, origin_of(self._files.record.id, self._name(shard)))
        opened = _Shard(index, tail.version, tail.file_size)
        # Rows that leave the journals make the shard grow, so an index holds only beside them.
        self._cache.put((self, shard, journals.numbers), opened, index.entries.nbytes)
        return opened, tail.data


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
