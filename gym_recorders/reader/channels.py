"""Exact statistics of frames over all their pixels, for each channel."""

from __future__ import annotations

import functools
import math
from concurrent.futures import Executor
from typing import Any

import numpy as np

from gym_recorders.concurrency.tasks import run_in_order
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.moments import Moments
from gym_recorders.reader.statistics import TAIL, existing_entries, statistics_of
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.pixels import PixelAxes, pixel_axes

_MAX_TASKS = 32


def channel_statistics(
    catalog: Catalog, episodes: Array, keys: Keys, executor: Executor | None
) -> dict[str, Any]:
    """Computes `Dataset.statistics(per_channel=True)`, in shapes that broadcast over a frame."""
    column = catalog.column(keys)
    dtype, shape = column.info.dtype, column.info.shape
    if len(shape) < 2:
        return statistics_of(catalog, episodes, keys, executor=executor)
    try:
        axes = pixel_axes(column.name, shape, None)
    except ValueError:
        raise ValueError(
            f"Cannot tell which axis of {column.name}, of shape {shape}, holds the channels. "
            "Leave per_channel out, and reduce the result yourself"
        ) from None
    pooled = [1 if axis - len(shape) in axes else size for axis, size in enumerate(shape)]
    pooled = pooled[2:] if axes[0] == -len(shape) else pooled
    if dtype.kind == "u" and dtype.itemsize <= 2:
        work = functools.partial(_histograms, catalog, keys, axes)
        tasks = np.array_split(episodes, max(min(len(episodes), _MAX_TASKS), 1))
        found = _from_histograms(sum(run_in_order(work, tasks, executor)), column.name)
    else:
        found = statistics_of(catalog, episodes, keys, executor=executor, pooled=axes)
    return {name: x if name == "count" else x.reshape(pooled) for name, x in found.items()}


def _histograms(catalog: Catalog, keys: Keys, axes: PixelAxes, episodes: Array) -> Array:
    """Counting is exact for small integers, and ten times faster than keeping their tails."""
    info = catalog.column(keys).info
    channels = math.prod(info.shape) // max(math.prod(info.shape[axis] for axis in axes), 1)
    counts = np.zeros((channels, 256**info.dtype.itemsize), np.int64)
    for pixels in existing_entries(catalog, keys, episodes, None, axes):
        for channel, values in zip(counts, pixels.T, strict=True):
            channel += np.bincount(values, minlength=len(channel))
    return counts


def _from_histograms(counts: Any, name: str) -> dict[str, Any]:
    levels, below = np.arange(counts.shape[1]), counts.cumsum(axis=1)
    count = int(below[0, -1])
    if not count:
        raise ValueError(f"{name} has no values in these episodes")

    def ranked(rank: float) -> Array:
        near, far = ((below <= x).sum(axis=1) for x in (math.floor(rank), math.ceil(rank)))
        return np.asarray(near + (far - near) * (rank % 1), np.float64)

    moments = Moments.of_histograms(counts, levels)
    return {
        "count": count,
        "mean": moments.mean,
        "std": moments.std,
        "min": ranked(0),
        "max": ranked(count - 1),
        "q01": ranked((count - 1) * TAIL),
        "q99": ranked((count - 1) * (1 - TAIL)),
    }
