"""Fetching an array's chunks from its shards, checked but still compressed."""

import functools
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.concurrency.threads import run_all
from gym_recorders.errors import DamagedDataError
from gym_recorders.format import paths, shards
from gym_recorders.format.codecs.checksums import without_checksum
from gym_recorders.format.codecs.pictures import PictureCodec
from gym_recorders.format.identity import check_origin, origin_of
from gym_recorders.format.layout import Cell
from gym_recorders.reader.cache import Cache
from gym_recorders.reader.journaled import Fetched, JournaledChunks
from gym_recorders.reader.part_files import Journals, PartFiles
from gym_recorders.reader.ranges import Range, read_merged
from gym_recorders.spaces.leaves import Array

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
        return self._files.read(functools.partial(self._fetch, list(chunks)))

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
        self._files.read(functools.partial(self._check_claim, start, stop, env))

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
