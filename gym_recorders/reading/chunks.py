"""Fetching an array's chunks from its shards, checked but still compressed."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from gym_recorders import limits
from gym_recorders.concurrency.threads import run_all
from gym_recorders.errors import DamagedDataError
from gym_recorders.format import shards
from gym_recorders.format.codecs.checksums import without_checksum
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.layout import Layout
from gym_recorders.reading.cache import Cache
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Store

# A chunk's or a shard's place along rows and along envs.
Cell: TypeAlias = tuple[int, int]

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

    def __init__(
        self, store: Store, folder: str, layout: Layout, codec: Codec, cache: Cache
    ) -> None:
        self.store = store
        self.layout = layout
        self.codec = codec
        self._folder = folder
        self._cache = cache
        self._slots = math.prod(layout.shard_grid)

    def _key(self, shard: Cell) -> str:
        return f"{self._folder}/{self.layout.shard_name(*shard)}"

    def damaged(self, chunk: Cell, cause: object) -> DamagedDataError:
        rows, envs = self.layout.shard_grid
        return self.store.damaged(self._key((chunk[0] // rows, chunk[1] // envs)), cause)

    def fetch(self, chunks: Iterable[Cell]) -> dict[Cell, bytes]:
        rows, envs = self.layout.shard_grid
        by_shard: dict[Cell, dict[Cell, int]] = {}
        for chunk in chunks:
            row, env = chunk
            slot = row % rows * envs + env % envs
            by_shard.setdefault((row // rows, env // envs), {})[chunk] = slot
        fetched: dict[Cell, bytes] = {}
        for of_shard in run_all(self._fetch, list(by_shard.items()), self.store.read_threads):
            fetched |= of_shard
        return fetched

    def decode(self, chunk: Cell, data: bytes, out: Array) -> None:
        """Decompresses a fetched chunk into `out`, of shape `(1, bytes)`."""
        try:
            self.codec.decode([data], out)
        except ValueError as error:
            raise self.damaged(chunk, error) from error

    def check_claim(self, start: int, stop: int, env: int) -> None:
        """Raises unless the files could hold these rows, before anyone allocates room for them."""
        layout = self.layout
        start = max(start, layout.first)
        for shard_row in range(start // layout.shard_rows, -(-stop // layout.shard_rows)):
            shard = (shard_row, env // layout.shard_envs)
            rows = min(stop, (shard_row + 1) * layout.shard_rows)
            rows -= max(start, shard_row * layout.shard_rows)
            with self.store.blaming(self._key(shard)):
                size = (self._cache.get((self, shard)) or self._open(shard, 0)[0]).size
                if rows * layout.item_bytes > size * _MAX_RATIO:
                    raise ValueError("it is too small for what the commit record claims")

    def _fetch(self, job: tuple[Cell, dict[Cell, int]]) -> dict[Cell, bytes]:
        shard, slots = job
        with self.store.blaming(self._key(shard)):
            return dict(zip(slots, map(without_checksum, self._read(shard, slots)), strict=True))

    def _read(self, shard: Cell, slots: dict[Cell, int]) -> list[bytes]:
        opened, tail = self._cache.get((self, shard)), b""
        if opened is None:
            opened, tail = self._open(shard, self.store.merge_gap)
        ranges = [opened.contents.locate(slot) for slot in slots.values()]
        if len(tail) < opened.size:
            data = self._read_ranges(shard, opened, ranges)
            if data is not None:
                return data
            # A commit has replaced the shard. One read of all of it cannot mix two versions.
            opened, tail = self._open(shard, _MAX_FILE_BYTES)
            ranges = [opened.contents.locate(slot) for slot in slots.values()]
        return [tail[start:stop] for start, stop in ranges]

    def _open(self, shard: Cell, extra_bytes: int) -> tuple[_Shard, bytes]:
        layout = self.layout
        tail = self.store.read_tail(self._key(shard), shards.tail_size(self._slots) + extra_bytes)
        if tail.file_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than the limit of {_MAX_FILE_BYTES} bytes")
        index = shards.ShardIndex.parse(tail.data, tail.file_size, self._slots)
        committed = min(layout.rows, (shard[0] + 1) * layout.shard_rows)
        if index.rows is not None and index.rows < committed:
            raise ValueError(f"it is an older copy that ends at row {index.rows} of {committed}")
        opened = _Shard(index, tail.version, tail.file_size)
        self._cache.put((self, shard), opened, index.entries.nbytes)
        return opened, tail.data

    def _read_ranges(
        self, shard: Cell, opened: _Shard, ranges: list[tuple[int, int]]
    ) -> list[bytes] | None:
        """Reads ranges, as one where they lie close together."""
        merged: list[tuple[int, int]] = []
        homes = {}
        for start, stop in sorted(ranges):
            if merged and start - merged[-1][1] <= self.store.merge_gap:
                merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
            else:
                merged.append((start, stop))
            homes[start] = (len(merged) - 1, merged[-1][0])
        data = self.store.read_ranges(self._key(shard), opened.version, merged)
        if data is None:
            return None
        return [
            data[homes[start][0]][start - homes[start][1] : stop - homes[start][1]]
            for start, stop in ranges
        ]
