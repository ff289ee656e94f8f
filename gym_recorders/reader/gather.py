"""Filling one output from several arrays: the steps and finals of any number of parts."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.concurrency import CORES, run_all
from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.format.layout import Cell
from gym_recorders.reader.arrays import ArrayReader
from gym_recorders.reader.journals import Fetched
from gym_recorders.spaces.leaves import Array, Shape

# Frames are decoded in slabs of this size, side by side if there are several.
_SLAB_BYTES = 2**23
# Pictures take much longer for each byte.
_PICTURE_SLAB_BYTES = 2**21
# Residuals are decoded and restored in runs that stay in the processor's cache.
_DELTA_RUN_BYTES = 2**20
_MAX_THREADS = 8


class Frame(NamedTuple):
    """One stored frame."""

    array: ArrayReader
    row: int
    env: int

    @property
    def chunk(self) -> Cell:
        return self.row // self.array.layout.chunk_rows, self.env


# A frame, and its position in the output.
_Job = tuple[Frame, int]
_Fetched = dict[ArrayReader, dict[Cell, Fetched]]


def decode_frames(jobs: list[_Job], out: Array) -> None:
    """Fills rows of `(count, bytes)` with distinct frames."""
    if not jobs:
        return
    pictures: list[_Job] = []
    others: list[_Job] = []
    for job in jobs:
        (pictures if isinstance(job[0].array.chunks.codec, PictureCodec) else others).append(job)
    size = max(_SLAB_BYTES // out.shape[1], 1)
    slabs = [others[start : start + size] for start in range(0, len(others), size)]
    slabs += _picture_slabs(pictures, _PICTURE_SLAB_BYTES // out.shape[1])
    threads = max(min(CORES, _MAX_THREADS), jobs[0][0].array.chunks.store.read_threads // 2)
    run_all(lambda slab: _decode_slab(slab, out), slabs, threads)


def _by_chunk(jobs: list[_Job]) -> list[list[_Job]]:
    """Groups frames by their chunks, each group in the order of its rows."""
    groups: dict[tuple[ArrayReader, Cell], list[_Job]] = {}
    for job in sorted(jobs, key=lambda job: job[0].row):
        groups.setdefault((job[0].array, job[0].chunk), []).append(job)
    return list(groups.values())


def _picture_slabs(jobs: list[_Job], size: int) -> Iterator[list[_Job]]:
    """Keeps the frames of a chunk together, so that it is decoded once."""
    slab: list[_Job] = []
    for group in _by_chunk(jobs):
        slab += group
        if len(slab) >= size:
            yield slab
            slab = []
    if slab:
        yield slab


def _decode_slab(jobs: list[_Job], out: Array) -> None:
    cells: dict[ArrayReader, list[Cell]] = {}
    for frame, _ in jobs:
        cells.setdefault(frame.array, []).append(frame.chunk)
    arrays = list(cells)
    threads = arrays[0].chunks.store.read_threads
    fetched = run_all(lambda array: array.chunks.fetch(cells[array]), arrays, threads)
    data = dict(zip(arrays, fetched, strict=True))
    if isinstance(arrays[0].chunks.codec, PictureCodec):
        for group in _by_chunk(jobs):
            _decode_pictures(group, data, out)
        return
    backgrounds = _backgrounds(jobs, [array for array in arrays if array.delta])
    longest = max(_DELTA_RUN_BYTES // out.shape[1], 1) if backgrounds else len(jobs)

    # Neighbours in the output take one call, which matters when the GIL is busy.
    def run_of(index: int) -> tuple[int, int, int, str | None]:
        frame, position = jobs[index]
        background = id(backgrounds.get(position))
        return position - index, index // longest, background, frame.array.chunks.codec.name

    for _, indices in itertools.groupby(range(len(jobs)), run_of):
        run = [jobs[index] for index in indices]
        _decompress(run, data, out)
        start = run[0][1]
        if (background := backgrounds.get(start)) is not None:
            out[start : start + len(run)] ^= background


def _backgrounds(jobs: list[_Job], arrays: list[ArrayReader]) -> dict[int, Array | None]:
    """Returns the background for each position that gets a residual."""
    found: dict[int, Array | None] = {}
    for array in arrays:
        assert array.delta
        own = [(frame.row, frame.env, at) for frame, at in jobs if frame.array is array]
        rows, envs, positions = np.array(own).T
        found |= zip(positions.tolist(), array.delta.backgrounds_at(rows, envs), strict=True)
    return found


def _decompress(run: list[_Job], data: _Fetched, out: Array) -> None:
    first, start = run[0]
    chunks = [data[array][row, env] for (array, row, env), _ in run]
    if len(stored := [chunk for chunk in chunks if isinstance(chunk, bytes)]) == len(run):
        with contextlib.suppress(ValueError):  # one by one, the error names its file
            first.array.chunks.codec.decode(stored, out[start : start + len(run)])
            return
    for (frame, position), chunk in zip(run, chunks, strict=True):
        frame.array.chunks.decode(frame.chunk, chunk, out[position : position + 1])


def _decode_pictures(group: list[_Job], data: _Fetched, out: Array) -> None:
    first = group[0][0]
    chunks = first.array.chunks
    assert isinstance(chunks.codec, PictureCodec)
    wanted = [frame.row % chunks.layout.chunk_rows for frame, _ in group]
    places = [out[position] for _, position in group]
    try:
        chunks.codec.decode_frames(bytes(data[first.array][first.chunk]), wanted, places)
    except ValueError as error:
        raise chunks.damaged(first.chunk, error) from error


class Request(NamedTuple):
    """Some entries of one array, and where `gather` puts them."""

    array: ArrayReader
    rows: Array
    envs: Array | int
    # Where the entries go in the output, or None if they are all of it.
    at: Array | None


def gather(requests: list[Request], count: int, dtype: np.dtype[Any], item: Shape) -> Array:
    """Returns `count` entries. A later request overrides an earlier one; the rest are zeros."""
    arrays = [request.array for request in requests]
    has_frames = all(array.is_coded or array.layout.has_chunk_per_item for array in arrays)
    if arrays and arrays[0].layout.item_bytes and has_frames:
        return _gather_frames(requests, count, dtype, item)
    threads = requests[0].array.chunks.store.read_threads if requests else 1
    taken = run_all(_take, requests, threads)
    if requests and requests[0].at is None:
        out, requests = taken.pop(0), requests[1:]
    else:
        out = np.zeros((count, *item), dtype)
    for request, values in zip(requests, taken, strict=True):
        out[request.at] = values
    return out


def _take(request: Request) -> Array:
    array, rows, envs, _ = request
    if array.is_coded:  # beside a part that stores the same column without a codec
        layout = array.layout
        return _gather_frames([request._replace(at=None)], len(rows), layout.dtype, layout.item)
    return array.take(rows, envs)


def _gather_frames(requests: list[Request], count: int, dtype: np.dtype[Any], item: Shape) -> Array:
    """Decodes each frame once, however often it is wanted."""
    wanted: list[Frame | None] = [None] * count
    for array, rows, envs, at in requests:
        first = array.layout.first
        positions = range(count) if at is None else at.tolist()
        of_rows = np.broadcast_to(envs, rows.shape).tolist()
        for position, row, env in zip(positions, rows.tolist(), of_rows, strict=True):
            wanted[position] = Frame(array, row, env) if row >= first else None
    homes: dict[Frame, int] = {}
    repeats, has_blanks = [], False
    for position, frame in enumerate(wanted):
        if frame is None:
            has_blanks = True
        elif homes.setdefault(frame, position) != position:
            repeats.append((position, homes[frame]))
    size = requests[0].array.layout.item_bytes
    out = (np.zeros if has_blanks else np.empty)((count, size), np.uint8)
    decode_frames(list(homes.items()), out)
    for position, home in repeats:
        out[position] = out[home]
    return out.view(dtype).reshape(count, *item)
