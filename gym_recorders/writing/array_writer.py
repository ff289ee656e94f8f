"""Turning a track's rows into shards. Only the background thread comes here."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable

import numpy as np

from gym_recorders.spaces.leaves import Array
from gym_recorders.storage import shards
from gym_recorders.storage.codecs import Codec
from gym_recorders.storage.layout import Layout
from gym_recorders.storage.root import METADATA
from gym_recorders.storage.store import Store
from gym_recorders.storage.threads import CORES
from gym_recorders.writing.track import Track

# The raw bytes of one call to the compressor: large enough to make the wait for the GIL after it
# small, and small enough to free blocks in good time.
_CALL_BYTES = 2**24
_MAX_THREADS = 8


class ArrayWriter:
    def __init__(
        self, track: Track, store: Store, folder: str, codec: Codec, made_room: Callable[[], None]
    ) -> None:
        self.track = track
        self._made_room = made_room
        self._layout = layout = track.layout
        self._store = store
        self._folder = folder
        self._codec = codec
        # The rows before this one are compressed: in a shard on disk, or in the open one.
        self._encoded = layout.first - layout.first % layout.chunk_rows
        self._open_chunks: list[bytes] = []
        self._stored = layout.first
        self._declared: int | None = None
        self._needs_sync = False

    def drain(self, stop: int) -> None:
        """Compresses the whole chunks before row `stop`, and writes the shards that fill up."""
        layout = self._layout
        stop -= stop % layout.chunk_rows
        if not layout.item_bytes:
            self.track.release(stop)
            self._made_room()
            return
        call_rows = max(_CALL_BYTES // (layout.width * layout.item_bytes), 1)
        call_rows += -call_rows % layout.chunk_rows
        while (start := self._encoded) < stop:
            shard_stop = start - start % layout.shard_rows + layout.shard_rows
            end = min(stop, shard_stop, start + call_rows)
            pieces = self.track.pieces(start, end)
            if layout.shard_envs < layout.width:
                self._write_across_envs(pieces[0], end)
            else:
                self._open_chunks += self._encode(pieces)
            self._encoded = end
            self.track.release(end)
            self._made_room()
            if end == shard_stop and self._open_chunks:
                self._write_shard(self._open_chunks, 0, end)
                self._open_chunks = []

    def write_rest(self, stop: int) -> None:
        """Makes all rows before `stop` durable, in a partly filled shard where need be."""
        layout = self._layout
        self.drain(stop)
        if self._stored < stop and layout.item_bytes:
            rest = self.track.pieces(self._encoded, stop) if self._encoded < stop else []
            if layout.shard_envs < layout.width:
                self._write_across_envs(rest[0], stop)
            else:
                chunks = self._open_chunks + self._encode(rest)
                self._write_shard(chunks, 0, max(stop, self._encoded))
        if self._needs_sync:
            self._store.sync_folder(self._folder)
            self._needs_sync = False

    def write_shape(self, rows: int) -> Layout:
        layout = dataclasses.replace(self._layout, rows=rows)
        if rows != self._declared:
            document = json.dumps(layout.to_zarr(self._codec)).encode()
            self._store.write(f"{self._folder}/{METADATA}", [document])
            self._store.sync_folder(self._folder)
            self._declared = rows
        return layout

    def _write_across_envs(self, rows: Array, stop: int) -> None:
        """Writes one row of chunks that is too large for one shard."""
        for shard_env, env in enumerate(range(0, self._layout.width, self._layout.shard_envs)):
            chunks = self._encode([rows[:, env : env + self._layout.shard_envs]])
            self._write_shard(chunks, shard_env, stop)

    def _encode(self, pieces: list[Array]) -> list[bytes]:
        batches = [self._as_chunks(piece) for piece in pieces]
        # More than a block to do means that the env is ahead, so more cores are welcome.
        threads = min(sum(batch.size for batch in batches) >> 22, CORES, _MAX_THREADS)
        return self._codec.encode(batches, threads) if batches else []

    def _as_chunks(self, piece: Array) -> Array:
        """Cuts `(rows, envs, bytes)` into `(chunks, bytes)`, in the order of the shard's index."""
        rows, envs = self._layout.chunk_rows, self._layout.chunk_envs
        height, width, size = piece.shape
        if height % rows or width % envs:
            padded = np.zeros((height + -height % rows, width + -width % envs, size), np.uint8)
            padded[:height, :width] = piece
            piece = padded
        tiles = piece.reshape(len(piece) // rows, rows, -1, envs * size).swapaxes(1, 2)
        return np.ascontiguousarray(tiles).reshape(-1, rows * envs * size)

    def _write_shard(self, chunks: list[bytes], shard_env: int, stop: int) -> None:
        """Writes the shard whose last chunks hold row `stop - 1`."""
        layout = self._layout
        shard_row, last_row = divmod(stop - 1, layout.shard_rows)
        envs = min(layout.shard_envs, layout.width - shard_env * layout.shard_envs)
        grid = np.arange(math.prod(layout.shard_grid)).reshape(layout.shard_grid)
        filled = grid[: last_row // layout.chunk_rows + 1, : math.ceil(envs / layout.chunk_envs)]
        # An array that began late has no chunks at the start of its first shard.
        slots = filled.ravel()[-len(chunks) :]
        key = f"{self._folder}/{layout.shard_name(shard_row, shard_env)}"
        self._store.write(key, shards.pack(chunks, slots, grid.size, stop))
        self._stored = stop
        self._needs_sync = True
