"""Turning a buffer's rows into shards. Only the background thread comes here."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from gym_recorders.concurrency.tasks import run_in_order
from gym_recorders.concurrency.threads import CORES
from gym_recorders.format import paths, shards
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.layout import Layout
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Store
from gym_recorders.writing.row_buffer import RowBuffer

COMPRESSORS = min(CORES, 8)
# The calls to the compressor that are under way hold this many raw bytes between them. Large
# calls make the wait for the GIL after each small, but their output comes on top of the buffer.
_CALL_BYTES = 2**25 // (COMPRESSORS + 2)
# Many threads pad and compress partly filled chunks at once, and malloc keeps what each took.
_REST_CALL_BYTES = 2**20


class _Call(NamedTuple):
    """Rows up to `stop` that go into one shard, for the envs up to `stop_env`."""

    pieces: list[Array]
    stop: int
    stop_env: int


class ArrayWriter:
    """Compresses one buffer's rows and writes them as shards, for the `Committer`."""

    def __init__(
        self,
        buffer: RowBuffer,
        store: Store,
        folder: str,
        codec: Codec,
        pool: Executor,
        made_room: Callable[[], None],
    ) -> None:
        self.buffer = buffer
        self._pool = pool
        self._made_room = made_room
        self._layout = layout = buffer.layout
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
            self._release(stop)
            return
        # More than one call to make means that the env is ahead, so more cores are welcome.
        backlog = (stop - self._encoded) * layout.width * layout.item_bytes
        pool = self._pool if backlog > _CALL_BYTES else None
        calls = self._calls(stop, _CALL_BYTES)
        for call, chunks in run_in_order(self._encode, calls, pool, COMPRESSORS + 2):
            self._open_chunks += chunks
            if call.stop_env == layout.width:
                self._release(call.stop)
            if call.stop % layout.shard_rows == 0 and self._ends_shard_across(call):
                self._write_shard(self._open_chunks, call)
                self._open_chunks = []

    def write_rest(self, stop: int) -> None:
        """Makes all rows before `stop` durable, in a partly filled shard where need be."""
        self.drain(stop)
        if self._stored < stop and self._layout.item_bytes:
            rest: list[bytes] = []
            nothing_more = [_Call([], self._encoded, self._layout.width)]
            calls = list(self._calls(stop, _REST_CALL_BYTES)) or nothing_more
            for call, chunks in map(self._encode, calls):
                rest += chunks
                if self._ends_shard_across(call):
                    self._write_shard(self._open_chunks + rest, call)
                    rest = []
        if self._needs_sync:
            self._store.sync_folder(self._folder)
            self._needs_sync = False

    def write_shape(self, rows: int) -> Layout:
        layout = dataclasses.replace(self._layout, rows=rows)
        if rows != self._declared:
            document = json.dumps(layout.to_zarr(self._codec)).encode()
            self._store.write(paths.metadata_of(self._folder), [document])
            self._store.sync_folder(self._folder)
            self._declared = rows
        return layout

    def _release(self, stop: int) -> None:
        self._encoded = stop
        self.buffer.release(stop)
        self._made_room()

    def _calls(self, stop: int, call_bytes: int) -> Iterator[_Call]:
        """Cuts the rows that are not compressed yet into calls, in the order of their chunks."""
        layout = self._layout
        chunks = max(call_bytes // layout.chunk_bytes, 1)
        call_rows = layout.chunk_rows * max(
            chunks // math.ceil(layout.width / layout.chunk_envs), 1
        )
        start = self._encoded
        while start < stop:
            end = min(stop, start + call_rows, _next_multiple(start, layout.shard_rows))
            pieces, env = self.buffer.pieces(start, end), 0
            while env < layout.width:
                shard_stop = min(_next_multiple(env, layout.shard_envs), layout.width)
                stop_env = min(env + chunks * layout.chunk_envs, shard_stop)
                yield _Call([piece[:, env:stop_env] for piece in pieces], end, stop_env)
                env = stop_env
            start = end

    def _ends_shard_across(self, call: _Call) -> bool:
        return call.stop_env == self._layout.width or call.stop_env % self._layout.shard_envs == 0

    def _encode(self, call: _Call) -> tuple[_Call, list[bytes]]:
        return call, self._codec.encode([self._as_chunks(piece) for piece in call.pieces])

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

    def _write_shard(self, chunks: list[bytes], last: _Call) -> None:
        """Writes the shard whose last chunks came from the given call."""
        layout, stop = self._layout, last.stop
        shard_row, last_row = divmod(stop - 1, layout.shard_rows)
        shard_env, last_env = divmod(last.stop_env - 1, layout.shard_envs)
        grid = np.arange(math.prod(layout.shard_grid)).reshape(layout.shard_grid)
        filled = grid[: last_row // layout.chunk_rows + 1, : last_env // layout.chunk_envs + 1]
        # An array that began late has no chunks at the start of its first shard.
        slots = filled.ravel()[-len(chunks) :]
        key = f"{self._folder}/{layout.shard_name(shard_row, shard_env)}"
        self._store.write(key, shards.pack(chunks, slots, grid.size, stop))
        self._stored = stop
        self._needs_sync = True


def _next_multiple(value: int, step: int) -> int:
    return value - value % step + step
