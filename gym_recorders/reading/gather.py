"""Filling one output from several arrays: the steps and finals of any number of parts."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.concurrency.threads import CORES, run_all
from gym_recorders.format.layout import Cell
from gym_recorders.reading.arrays import ArrayReader
from gym_recorders.reading.chunks import ChunkReader
from gym_recorders.spaces.leaves import Array, Shape

# Frames are decoded in slabs of this size, side by side if there are several.
_SLAB_BYTES = 2**23
_MAX_THREADS = 8


class Request(NamedTuple):
    """Some entries of one array, and where `gather` puts them."""

    array: ArrayReader
    rows: Array
    envs: Array | int
    # Where the entries go in the output, or None if they are all of it.
    at: Array | None


def gather(requests: list[Request], count: int, dtype: np.dtype[Any], item: Shape) -> Array:
    """Returns `count` entries. A later request overrides an earlier one; the rest are zeros."""
    layouts = [request.array.layout for request in requests]
    if layouts and layouts[0].item_bytes and all(x.has_chunk_per_item for x in layouts):
        return _gather_frames(requests, count, dtype, item)
    threads = requests[0].array.chunks.store.read_threads if requests else 1
    taken = run_all(lambda request: request.array.take(*request[1:3]), requests, threads)
    if requests and requests[0].at is None:
        out, requests = taken.pop(0), requests[1:]
    else:
        out = np.zeros((count, *item), dtype)
    for request, values in zip(requests, taken, strict=True):
        out[request.at] = values
    return out


def _gather_frames(requests: list[Request], count: int, dtype: np.dtype[Any], item: Shape) -> Array:
    """Decodes each frame once, straight into its place, and keeps none of them."""
    wanted: list[tuple[ChunkReader, Cell] | None] = [None] * count
    for array, rows, envs, at in requests:
        reader, first = array.chunks, array.layout.first
        cells = zip(rows.tolist(), np.broadcast_to(envs, rows.shape).tolist(), strict=True)
        for position, cell in zip(range(count) if at is None else at.tolist(), cells, strict=True):
            wanted[position] = (reader, cell) if cell[0] >= first else None
    homes: dict[tuple[ChunkReader, Cell], int] = {}
    repeats, has_blanks = [], False
    for position, frame in enumerate(wanted):
        if frame is None:
            has_blanks = True
        elif homes.setdefault(frame, position) != position:
            repeats.append((position, homes[frame]))

    size = requests[0].array.layout.item_bytes
    out = (np.zeros if has_blanks else np.empty)((count, size), np.uint8)
    jobs, slab = list(homes.items()), max(_SLAB_BYTES // size, 1)
    slabs = [jobs[start : start + slab] for start in range(0, len(jobs), slab)]
    threads = max(min(CORES, _MAX_THREADS), requests[0].array.chunks.store.read_threads // 2)
    run_all(lambda slab: _decode_slab(slab, out), slabs, threads)
    for position, home in repeats:
        out[position] = out[home]
    return out.view(dtype).reshape(count, *item)


def _decode_slab(jobs: list[tuple[tuple[ChunkReader, Cell], int]], out: Array) -> None:
    by_reader: dict[ChunkReader, list[Cell]] = {}
    for (reader, cell), _ in jobs:
        by_reader.setdefault(reader, []).append(cell)
    readers = list(by_reader)
    fetched = run_all(lambda r: r.fetch(by_reader[r]), readers, readers[0].store.read_threads)
    data = dict(zip(readers, fetched, strict=True))

    # Neighbours in the output take one call, which matters when the GIL is busy.
    def run_of(numbered: tuple[int, tuple[tuple[ChunkReader, Cell], int]]) -> tuple[int, Any]:
        index, ((reader, _), position) = numbered
        return position - index, reader.codec.name

    for _, numbered in itertools.groupby(enumerate(jobs), run_of):
        run = [job for _, job in numbered]
        (first, _), start = run[0]
        try:
            first.codec.decode(
                [data[r][cell] for (r, cell), _ in run], out[start : start + len(run)]
            )
        except ValueError:
            for (reader, cell), position in run:  # again, to name the file
                reader.decode(cell, data[reader][cell], out[position : position + 1])
