"""Finding damage in a part's shards, its table and its Zarr metadata."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.concurrency import run_all
from gym_recorders.errors import DamagedDataError, DroppedDataError
from gym_recorders.format import paths, root
from gym_recorders.format.codecs.registry import ChunkCodec
from gym_recorders.format.layout import Cell, Layout
from gym_recorders.format.paths import REWARDS_ARRAY, groups_above
from gym_recorders.format.record import CommitRecord
from gym_recorders.reader.arrays import ArrayReader, ChunkReader
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.journals import PartFiles
from gym_recorders.reader.part_table import Table
from gym_recorders.reader.steps import StepIndex
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import open_store
from gym_recorders.stores.store import Store

_GROUP_BYTES = 2**23
_CACHE_BYTES = 2**24
_MAX_THREADS = 8


class PartAddress(NamedTuple):
    """All that another process needs to read a part's arrays."""

    location: str
    storage_options: dict[str, Any]
    folder: str
    record: CommitRecord

    def open(self) -> PartFiles:
        return PartFiles(open_store(self.location, self.storage_options), self.folder, self.record)


class Area(NamedTuple):
    """Some rows and envs of an array."""

    rows: range
    envs: range


class Shard(NamedTuple):
    """One file that `scan` is to read, with the entries that it must hold."""

    path: str
    layout: Layout
    block: Area


class DamagedFile(NamedTuple):
    """What `scan` found wrong with a file, and which entries are lost."""

    message: str
    path: str
    blocks: list[Area]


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
        yield Shard(path, layout, Area(rows, envs))


def scan(address: PartAddress, shards: list[Shard]) -> list[DamagedFile | None]:
    """Returns what is wrong with each shard, or with the journals that still hold its rows."""
    files, cache = address.open(), Cache(_CACHE_BYTES)

    def of_shard(shard: Shard) -> DamagedFile | None:
        with contextlib.suppress(DroppedDataError):
            return _scan(ChunkReader(files, shard.path, cache), shard)
        return None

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
        Area(range(row * height, (row + 1) * height), range(env * width, (env + 1) * width))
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


_BLOCK_STEPS = 2**18


def overlapping(table: Table) -> Array:
    """Returns a mask of the episodes that share a row of an env with another."""
    starts = table["start"]
    stride = int((starts + table["length"]).max(initial=0))
    starts = table["env"].astype(np.int64) * stride + starts
    order = np.argsort(starts, kind="stable")
    starts, stops = starts[order], (starts + table["length"])[order]
    mask = np.zeros(len(order), bool)
    mask[order[1:]] = starts[1:] < np.maximum.accumulate(stops)[:-1]
    mask[order[:-1]] |= stops[:-1] > starts[1:]
    return mask


def lying_in(table: Table, layout: Layout, blocks: list[Area]) -> Array:
    """Returns the episodes that have an entry in some blocks of an array."""
    if layout.envs is None:  # a row for each episode
        edges = (table["final"].searchsorted([b.rows.start, b.rows.stop]) for b in blocks)
        return np.concatenate([np.arange(first, stop) for first, stop in edges])
    env, start, stop = table["env"], table["start"], table["start"] + table["length"]
    first, last = min(b.rows.start for b in blocks), max(b.rows.stop for b in blocks)
    near = np.flatnonzero((start < last) & (stop > first))
    env, start, stop = env[near], start[near], stop[near]
    hit = np.zeros(len(near), bool)
    for rows, envs in blocks:
        hit |= (start < rows.stop) & (stop > rows.start) & (env >= envs.start) & (env < envs.stop)
    return near[hit]


def entries(table: Table, episodes: Array, array: ArrayReader) -> Iterator[tuple[Array, Array]]:
    """Yields all that an array has of some episodes, a block at a time, with each entry's owner."""
    has_steps = array.layout.envs is not None
    index = StepIndex(episodes, table["length"][episodes] if has_steps else np.ones_like(episodes))
    for first in range(0, index.total, _BLOCK_STEPS):
        owners, steps = index.locate(np.arange(first, min(first + _BLOCK_STEPS, index.total)))
        if has_steps:
            yield owners, array.take(table["start"][owners] + steps, table["env"][owners])
        else:
            yield owners, array.take(table["final"][owners], 0)


def wrong_returns(address: PartAddress, table: Table) -> Array:
    """Returns a mask of the episodes whose rewards do not add up to their return."""
    cache = Cache(_CACHE_BYTES)
    chunks = ChunkReader(address.open(), REWARDS_ARRAY, cache)
    count = len(table["env"])
    sums, magnitudes = np.zeros(count), np.zeros(count)
    with np.errstate(all="ignore"):
        try:
            for owners, values in entries(table, np.arange(count), ArrayReader(chunks, cache)):
                sums += np.bincount(owners, values, count)
                magnitudes += np.bincount(owners, np.abs(values), count)
        except DroppedDataError:
            return np.zeros(count, bool)
        # The most that adding in another order can change.
        slack = np.nan_to_num(magnitudes * table["length"] * np.finfo(float).eps, posinf=0)
        # Not np.isclose, which in NumPy 1 fails on an array of tolerances beside NaN or infinity.
        stated = table["return"]
        is_same = (sums == stated) | (np.isnan(sums) & np.isnan(stated))
        return np.asarray(~(is_same | (np.abs(sums - stated) <= slack)))


def check_part(address: PartAddress) -> list[str]:
    """Returns what is wrong with the metadata of a part's groups and arrays."""
    store, record = address.open().store, address.record
    # Only a flush or a close writes these files.
    arrays = record.arrays if (record.rows or record.closed) and not record.journals else {}

    def check(path: str) -> str | None:
        folder = f"{address.folder}/{path}".rstrip("/")
        if path in arrays:
            return _check_array(store, folder, arrays[path], record.codec_of(path), record.closed)
        return check_group(store, folder)

    found = run_all(check, ["", *sorted(groups_above(arrays)), *arrays], store.read_threads)
    if record.rolling and not ((now := root.read_record(store, address.folder)) and now.started):
        return []  # all of it has been dropped since
    return [message for message in found if message]


def check_group(store: Store, folder: str) -> str | None:
    key = paths.metadata_of(folder)
    try:
        document, _ = _read(store, key, "group")
        if document.get("zarr_format") != 3 or document.get("node_type") != "group":
            raise store.damaged(key, "it is not that of a Zarr v3 group")
    except DamagedDataError as error:
        return str(error)
    return None


def _check_array(
    store: Store, folder: str, layout: Layout, codec: ChunkCodec, closed: bool
) -> str | None:
    key = paths.metadata_of(folder)
    try:
        document, found = _read(store, key, "array")
    except DamagedDataError as error:
        return str(error)
    if not closed and found["shape"]:  # a commit writes the shapes before the record
        layout = dataclasses.replace(layout, rows=max(layout.rows, found["shape"][0]))
    if document == layout.to_zarr(codec):
        return None
    for field, value in _as_zarr_sees(layout.to_zarr(codec), "array").items():
        if field != "attributes" and found.get(field) != value:
            cause = f"its {field} is {found.get(field)}, but the commit record says {value}"
            return str(store.damaged(key, cause))
    return None


def _read(store: Store, key: str, node_type: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a file's JSON, and what zarr-python makes of it."""
    try:
        data = store.read_tail(key, limits.MAX_METADATA_BYTES).data
    except FileNotFoundError as error:
        raise store.damaged(key, error) from error
    try:
        document = json.loads(data)
        return document, _as_zarr_sees(document, node_type)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # zarr raises errors of many kinds
        raise store.damaged(key, f"Zarr cannot open the {node_type} ({error!r})") from error


def _as_zarr_sees(document: dict[str, Any], node_type: str) -> dict[str, Any]:
    import zarr  # slow to import, and nothing else here needs it

    from gym_recorders.format.codecs import zarr_plugin

    zarr_plugin.register()

    nowhere = zarr.storage.StorePath(zarr.storage.MemoryStore())
    node: Any = zarr.Array if node_type == "array" else zarr.AsyncGroup
    return dict(node.from_dict(nowhere, {**document}).metadata.to_dict())
