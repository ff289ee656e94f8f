"""Filling one output from several arrays: the steps and finals of any number of parts."""

from typing import Any, NamedTuple

import numpy as np

from gym_recorders.concurrency.threads import run_all
from gym_recorders.reader.arrays import ArrayReader
from gym_recorders.reader.frames import Frame, decode_frames
from gym_recorders.spaces.leaves import Array, Shape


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
