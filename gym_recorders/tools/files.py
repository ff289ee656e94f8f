"""Reading every chunk of some shards, to find those that are damaged."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from gym_recorders.concurrency.threads import run_all
from gym_recorders.errors import DamagedDataError
from gym_recorders.format.layout import Cell, Layout
from gym_recorders.format.record import CommitRecord
from gym_recorders.reader.cache import Cache
from gym_recorders.reader.chunks import ChunkReader
from gym_recorders.reader.part_files import PartFiles
from gym_recorders.stores.locations import open_store

_GROUP_BYTES = 2**23
_INDEX_CACHE_BYTES = 2**24
_MAX_THREADS = 8


class PartAddress(NamedTuple):
    """All that another process needs to read a part's arrays."""

    location: str
    storage_options: dict[str, Any]
    folder: str
    record: CommitRecord

    def open(self) -> PartFiles:
        return PartFiles(open_store(self.location, self.storage_options), self.folder, self.record)


class Block(NamedTuple):
    """Some rows and envs of an array."""

    rows: range
    envs: range


class Shard(NamedTuple):
    """One file that `scan` is to read, with the entries that it must hold."""

    path: str
    layout: Layout
    block: Block


class DamagedFile(NamedTuple):
    """What `scan` found wrong with a file, and which entries are lost."""

    message: str
    path: str
    blocks: list[Block]


def shard_origins(layout: Layout) -> tuple[range, range]:
    """Returns the first rows and the first envs of the shards that an array must have."""
    if layout.first >= layout.rows or not layout.item_bytes:
        return range(0), range(0)
    rows = range(layout.first - layout.first % layout.shard_rows, layout.rows, layout.shard_rows)
    return rows, range(0, layout.width, layout.shard_envs)


def shards_of(path: str, layout: Layout) -> Iterator[Shard]:
    first = layout.first - layout.first % layout.chunk_rows
    for row, env in itertools.product(*shard_origins(layout)):
        rows = range(max(row, first), min(row + layout.shard_rows, layout.rows))
        envs = range(env, min(env + layout.shard_envs, layout.width))
        yield Shard(path, layout, Block(rows, envs))


def scan(address: PartAddress, shards: list[Shard]) -> list[DamagedFile | None]:
    """Returns what is wrong with each shard, or with the journals that still hold its rows."""
    files, cache = address.open(), Cache(_INDEX_CACHE_BYTES)

    def of_shard(shard: Shard) -> DamagedFile | None:
        return _scan(ChunkReader(files, shard.path, cache), shard)

    return run_all(of_shard, shards, min(files.store.read_threads, _MAX_THREADS))


def _scan(reader: ChunkReader, shard: Shard) -> DamagedFile | None:
    layout, (rows, envs) = shard.layout, shard.block
    height, width = layout.chunk_rows, layout.chunk_envs
    cells = list(itertools.product(_chunks(rows, height), _chunks(envs, width)))
    size = max(_GROUP_BYTES // layout.chunk_bytes, 1)
    failures: dict[Cell, str] = {}
    for group in (cells[start : start + size] for start in range(0, len(cells), size)):
        if _failure(reader, group) is None:
            continue
        try:
            reader.check_claim(rows.start, rows.stop, envs.start)
        except DamagedDataError as error:  # without its index, all of the shard is lost
            return DamagedFile(str(error), shard.path, [shard.block])
        failures |= {cell: cause for cell in group if (cause := _failure(reader, [cell]))}
    if not failures:
        return None
    blocks = [
        Block(range(row * height, (row + 1) * height), range(env * width, (env + 1) * width))
        for row, env in failures
    ]
    return DamagedFile(next(iter(failures.values())), shard.path, blocks)


def _chunks(entries: range, size: int) -> range:
    return range(entries.start // size, -(-entries.stop // size))


def _failure(reader: ChunkReader, cells: list[Cell]) -> str | None:
    try:
        reader.check(cells)
    except DamagedDataError as error:
        return str(error)
    return None
