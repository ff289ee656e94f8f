"""Turning a buffer's rows into shards and journal pieces. Only the background thread comes here."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from gym_recorders.concurrency import CORES, run_in_order
from gym_recorders.format import paths, shards
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.format.codecs.registry import ChunkCodec
from gym_recorders.format.identity import origin_of
from gym_recorders.format.journal import NewRows
from gym_recorders.format.layout import Layout
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.picture_buffers import PictureBuffer
from gym_recorders.writer.row_buffer import RowBuffer

COMPRESSORS = min(CORES, 8)
# The calls that are under way hold this many raw bytes between them. Large calls make the wait
# for the GIL after each small, but their output comes on top of the buffer.
CALL_BYTES = 2**25 // (COMPRESSORS + 2)


class Job(NamedTuple):
    """Some chunks of one array that are to be compressed."""

    codec: ChunkCodec
    raw_bytes: int
    # Returns arrays of shape `(chunks, bytes)`. It may run on any thread.
    chunks: Callable[[], list[Array]]
    # Takes the compressed chunks. Returns whether it is a good moment to stop for a commit.
    done: Callable[[list[bytes]], bool]


def compress(jobs: Iterable[Job], pool: Executor | None) -> Iterator[bool]:
    """Does the jobs in order, and yields what each one's `done` returned."""
    for call, results in run_in_order(_encode, _calls(jobs), pool, COMPRESSORS + 2):
        for job, chunks in zip(call, results, strict=True):
            yield job.done(chunks)


def _calls(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    call: list[Job] = []
    size = 0
    for job in jobs:
        if call and (size + job.raw_bytes > CALL_BYTES or job.codec != call[0].codec):
            yield call
            call, size = [], 0
        call.append(job)
        size += job.raw_bytes
    if call:
        yield call


def _encode(call: list[Job]) -> tuple[list[Job], list[list[bytes]]]:
    raw = [job.chunks() for job in call]
    chunks = iter(call[0].codec.encode([batch for batches in raw for batch in batches]))
    return call, [list(itertools.islice(chunks, sum(map(len, batches)))) for batches in raw]


# Many threads pad and compress partly filled chunks at once, and malloc keeps what each took.
_REST_CALL_BYTES = 2**20
_CHECKSUM_ONLY = Codec(None, None)


class _Tile(NamedTuple):
    """Some rows and envs that lie in one shard, and that are compressed in one go."""

    rows: range
    envs: range


@dataclasses.dataclass
class Tally:
    """The raw bytes that a part has been given, and those compressed so far, before and after.

    Attributes:
        overhead: The most that its arrays take on disk beyond their chunks.
    """

    given: int = 0
    raw: int = 0
    compressed: int = 0
    overhead: int = 0


class ArrayWriter:
    """Compresses one buffer's rows and writes them as shards, for the `Committer`.

    Attributes:
        journal_bytes: What the journals hold of this array that no shard has.
    """

    def __init__(
        self,
        buffer: RowBuffer,
        folder: PartFolder,
        codec: ChunkCodec,
        made_room: Callable[[], None],
        tally: Tally,
    ) -> None:
        self.buffer = buffer
        self.journal_bytes = 0
        self._layout = layout = buffer.layout
        self._folder = folder
        self._codec = codec
        # A chunk of pictures is one stream: it cannot be joined from pieces, and needs no padding.
        self._is_stream = isinstance(codec, PictureCodec)
        self.holds_frames = self._is_stream or (layout.has_chunk_per_item and not buffer.is_sparse)
        self._made_room = made_room
        self._tally = tally
        # The rows before this one are compressed: in a shard on disk, or in the open one.
        self._encoded = layout.first - layout.first % layout.chunk_rows
        self._open_chunks: list[bytes] = []
        self._blank_chunk = b""
        # The rows before these are in shards on disk, and in shards or journals.
        self._stored = self._journaled = layout.first
        # The rows that the array's `zarr.json` states.
        self._declared: int | None = None

    def backlog(self, stop: int) -> int:
        """Returns the raw bytes of the whole chunks before row `stop` that await compression."""
        layout = self._layout
        rows = min(stop - stop % layout.chunk_rows, self.buffer.blank_from) - self._encoded
        return max(rows, 0) * layout.width * layout.item_bytes

    def arrears(self, stop: int) -> int:
        """Returns the backlog that shows the env to be ahead. One page of numbers does not."""
        layout = self._layout
        page_bytes = self.buffer.page_rows * layout.width * layout.item_bytes
        return max(self.backlog(stop) - (0 if self.holds_frames else page_bytes), 0)

    def drain(self, stop: int) -> Iterator[Job]:
        """Compresses the whole chunks before row `stop`, and writes the shards that fill up."""
        layout = self._layout
        stop -= stop % layout.chunk_rows
        if not layout.item_bytes:
            self._release(stop)
            return
        for tile in self._tiles(self._encoded, stop, CALL_BYTES):
            yield self._job(tile, functools.partial(self._take, tile), padded=True)

    def is_due(self, stop: int) -> bool:
        """Says whether draining would free a page or fill a shard."""
        if stop <= self._encoded:
            return False
        return self.fills_shard(stop) or self.buffer.blank_from > self._encoded

    def fills_shard(self, stop: int) -> bool:
        return stop >= _next_multiple(self._encoded, self._layout.shard_rows)

    def new_rows(self, stop: int, *, anew: bool) -> tuple[NewRows | None, list[Job]]:
        """Returns what a journal needs for the rows up to `stop`, and the jobs that fill it in.

        `anew` says that the journal takes the place of all earlier ones.
        """
        layout = self._layout
        if anew:
            self._journaled, self.journal_bytes = self._stored, 0
        start = max(self._stored, self._journaled)
        if start >= stop or not layout.item_bytes:
            return None, []
        # A reader takes a chunk from the journals only if they have all of its rows.
        if start == self._stored or start < self._encoded or self._is_stream:
            start -= start % layout.chunk_rows
        count = max(self._encoded - start, 0) // layout.chunk_rows * layout.chunks_across
        encoded = self._open_chunks[len(self._open_chunks) - count :]
        rows = NewRows(start, max(stop, self._encoded), [])

        def add(pieces: list[bytes]) -> bool:
            pieces = [b"" if piece is self._blank_chunk else piece for piece in pieces]
            rows.pieces.extend(pieces)
            self.journal_bytes += sum(map(len, pieces))
            return False

        add(encoded)
        self._journaled = rows.stop
        tiles = self._tiles(
            max(start, self._encoded), min(stop, self.buffer.blank_from), CALL_BYTES
        )
        return rows, [self._job(tile, add, padded=False) for tile in tiles]

    def write_rest(self, stop: int) -> None:
        """Writes the rows before `stop` that draining has left, in a partly filled shard."""
        layout = self._layout
        if self._stored < stop and layout.item_bytes:
            rest: list[bytes] = []

            def add(tile: _Tile, chunks: list[bytes]) -> bool:
                rest.extend(chunks)
                if self._ends_shard_across(tile):
                    self._write_shard(self._open_chunks + rest, tile)
                    rest.clear()
                return False

            tiles = list(self._tiles(self._encoded, stop, _REST_CALL_BYTES))
            for tile in tiles:
                list(compress([self._job(tile, functools.partial(add, tile), padded=True)], None))
            if not tiles:
                add(_Tile(range(self._encoded), range(layout.width)), [])
        self._journaled, self.journal_bytes = self._stored, 0

    def write_shape(self, rows: int) -> None:
        if rows != self._declared:
            document = dataclasses.replace(self._layout, rows=rows).to_zarr(self._codec)
            self._folder.write(paths.metadata_of(self.buffer.path), [json.dumps(document).encode()])
            self._declared = rows

    def _tiles(self, start: int, stop: int, call_bytes: int) -> Iterator[_Tile]:
        """Cuts rows into tiles, in the order of their chunks."""
        layout = self._layout
        chunks = max(call_bytes // layout.chunk_bytes, 1)
        call_rows = layout.chunk_rows * max(chunks // layout.chunks_across, 1)
        while start < stop:
            top = start - start % layout.chunk_rows
            end, env = min(stop, top + call_rows, _next_multiple(start, layout.shard_rows)), 0
            while env < layout.width:
                shard_stop = min(_next_multiple(env, layout.shard_envs), layout.width)
                stop_env = min(env + chunks * layout.chunk_envs, shard_stop)
                yield _Tile(range(start, end), range(env, stop_env))
                env = stop_env
            start = end

    def _job(self, tile: _Tile, done: Callable[[list[bytes]], bool], *, padded: bool) -> Job:
        layout, (rows, envs) = self._layout, tile
        if rows.start >= self.buffer.blank_from:
            count = -(-len(rows) // layout.chunk_rows) * -(-len(envs) // layout.chunk_envs)
            return Job(self._codec, 0, list, lambda _: done([self._blank()] * count))
        size = len(rows) * len(envs) * layout.item_bytes
        if self._is_stream:
            return Job(_CHECKSUM_ONLY, size, functools.partial(self._streams, tile), done)
        pieces = [
            piece[:, envs.start : envs.stop] for piece in self.buffer.pieces(rows.start, rows.stop)
        ]
        return Job(self._codec, size, lambda: _as_chunks(pieces, rows.start, layout, padded), done)

    def _streams(self, tile: _Tile) -> list[Array]:
        assert isinstance(self.buffer, PictureBuffer)
        assert isinstance(self._codec, PictureCodec)
        return [np.frombuffer(x, np.uint8)[None] for x in self.buffer.encode(self._codec, *tile)]

    def _blank(self) -> bytes:
        if not self._blank_chunk:
            zeros = np.zeros((1, self._layout.chunk_bytes), np.uint8)
            (self._blank_chunk,) = self._codec.encode([zeros])
        return self._blank_chunk

    def _take(self, tile: _Tile, chunks: list[bytes]) -> bool:
        self._open_chunks += chunks
        self._tally.compressed += sum(map(len, chunks)) + shards.INDEX_ENTRY_BYTES * len(chunks)
        if not self.buffer.is_sparse:
            self._tally.raw += len(tile.rows) * len(tile.envs) * self._layout.item_bytes
        ends_rows = tile.envs.stop == self._layout.width
        if ends_rows:
            self._release(tile.rows.stop)
        if tile.rows.stop % self._layout.shard_rows or not self._ends_shard_across(tile):
            return False
        self._folder.confirm()
        self._folder.make_folders([self.buffer.path])
        self._write_shard(self._open_chunks, tile)
        self._open_chunks, self.journal_bytes = [], 0
        return ends_rows

    def _release(self, stop: int) -> None:
        self._encoded = stop
        self.buffer.release(stop)
        self._made_room()

    def _ends_shard_across(self, tile: _Tile) -> bool:
        stop = tile.envs.stop
        return stop == self._layout.width or stop % self._layout.shard_envs == 0

    def _write_shard(self, chunks: list[bytes], last: _Tile) -> None:
        """Writes the shard whose last chunks came from the given tile."""
        layout, stop = self._layout, last.rows.stop
        shard_row, last_row = divmod(stop - 1, layout.shard_rows)
        shard_env, last_env = divmod(last.envs.stop - 1, layout.shard_envs)
        grid = np.arange(math.prod(layout.shard_grid)).reshape(layout.shard_grid)
        filled = grid[: last_row // layout.chunk_rows + 1, : last_env // layout.chunk_envs + 1]
        # An array that began late has no chunks at the start of its first shard.
        slots = filled.ravel()[-len(chunks) :]
        name = f"{self.buffer.path}/{layout.shard_name(shard_row, shard_env)}"
        origin = origin_of(self._folder.id, name)
        pieces = shards.pack(chunks, slots, grid.size, stop, origin)
        self._folder.write_shard(name, pieces, is_full=stop % layout.shard_rows == 0)
        self._stored = stop


def _as_chunks(pieces: list[Array], start: int, layout: Layout, padded: bool) -> list[Array]:
    """Cuts `(rows, envs, bytes)` from row `start` on into `(chunks, bytes)`, in the index's order.

    A chunk at either end may lack rows. A shard wants it padded, and a journal does not.
    """
    height, across = layout.chunk_rows, layout.chunk_envs
    batches = []
    for piece in pieces:
        head = min(-start % height, len(piece))
        tail = len(piece) - (len(piece) - head) % height
        start += len(piece)
        for rows in (piece[:head], piece[head:tail], piece[tail:]):
            if not len(rows):
                continue
            tall = height if padded or len(rows) > height else len(rows)
            lacking = (-len(rows) % tall, -rows.shape[1] % across)
            if any(lacking):
                rows = np.pad(rows, [(0, lacking[0]), (0, lacking[1]), (0, 0)])
            tiles = rows.reshape(len(rows) // tall, tall, -1, across * layout.item_bytes)
            tiles = np.ascontiguousarray(tiles.swapaxes(1, 2))
            batches.append(tiles.reshape(-1, tall * across * layout.item_bytes))
    return batches


def _next_multiple(value: int, step: int) -> int:
    return value - value % step + step
