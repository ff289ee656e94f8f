"""Exact statistics of a column, or of each channel of its frames, in bounded memory."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from gym_recorders.concurrency import run_in_order
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.moments import Moments
from gym_recorders.reader.steps import StepIndex
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.pixels import PixelAxes, pixel_axes

TAIL = 0.01
# The most values, and the most entries, in one read.
_READ_VALUES = 2**21
_READ_ENTRIES = 2**16
_MAX_TASKS = 32
# An exact quantile needs the outer 1% of the values. Past this, dimensions take turns.
_TAIL_BYTES = 2**26


@dataclasses.dataclass(frozen=True)
class _Summary:
    """Some entries, for each dimension. `low` and `high` are `(dimensions, kept)`, in no order."""

    moments: Moments
    low: Array
    high: Array
    keep: int

    @classmethod
    def of(cls, values: Array, keep: int) -> _Summary:
        columns = np.ascontiguousarray(values.T)
        return cls(Moments.of(columns), columns, columns, keep)

    @classmethod
    def merge(cls, summaries: Iterator[_Summary | None]) -> _Summary | None:
        """Joins the moments, and trims the tails whenever they have doubled."""
        total, lows, highs, held = None, [], [], 0
        for other in filter(None, summaries):
            lows.append(other.low)
            highs.append(other.high)
            held += other.low.shape[1]
            if held > 2 * other.keep:
                lows, highs = [_tail(lows, other.keep)], [_tail(highs, -other.keep)]
                held = other.keep
            total = (
                dataclasses.replace(other, moments=total.moments.joined(other.moments))
                if total
                else other
            )
        if total is None:
            return None
        return dataclasses.replace(
            total, low=_tail(lows, total.keep), high=_tail(highs, -total.keep)
        )


def _tail(pieces: list[Array], keep: int) -> Array:
    """Returns the `keep` smallest of each row, or the `-keep` largest."""
    values = np.concatenate(pieces, axis=1)
    if values.shape[1] <= abs(keep):
        return values
    if values.dtype.itemsize == 1:
        values.sort(axis=1, kind="stable")  # a radix sort, which beats a partition for bytes
    else:
        values.partition(keep, axis=1)
    return (values[:, :keep] if keep > 0 else values[:, keep:]).copy()


@dataclasses.dataclass(frozen=True)
class _Task:
    """Summarizes a range of a column's entries, in this process or on an executor."""

    catalog: Catalog
    keys: Keys
    episodes: Array
    # Which of these episodes' entries to read.
    entries: range
    dimensions: slice
    keep: int
    pooled: tuple[int, ...]

    def __call__(self) -> _Summary | None:
        with np.errstate(all="ignore"):
            return _Summary.merge(self._summaries())

    def _summaries(self) -> Iterator[_Summary]:
        for values in existing_entries(
            self.catalog, self.keys, self.episodes, self.entries, self.pooled
        ):
            yield _Summary.of(values[:, self.dimensions], self.keep)


def existing_entries(
    catalog: Catalog, keys: Keys, episodes: Array, entries: range | None, pooled: tuple[int, ...]
) -> Iterator[Array]:
    """Yields some or all entries as `(samples, dimensions)`. Pooled axes count as samples."""
    column = catalog.column(keys)
    index = StepIndex(episodes, catalog.table["length"][episodes] + column.is_state)
    entries, size = (
        range(index.total) if entries is None else entries,
        _read_size(column.info.shape),
    )
    for start in entries[::size]:
        located = catalog.locate(*index.locate(np.arange(start, min(start + size, entries.stop))))
        values, present = column.read(located)
        if present is None and column.is_state:
            present = ~column.missing_finals(located)
        if present is not None and not present.all():
            values = values[present]
        values = np.moveaxis(values, pooled, range(1, len(pooled) + 1))
        if samples := math.prod(values.shape[: len(pooled) + 1]):
            yield values.reshape(samples, -1).astype(column.info.dtype, copy=False)


def _read_size(shape: tuple[int, ...]) -> int:
    return min(max(_READ_VALUES // max(math.prod(shape), 1), 1), _READ_ENTRIES)


def statistics_of(
    catalog: Catalog,
    episodes: Array,
    keys: Keys,
    *,
    quantiles: bool = True,
    executor: Executor | None = None,
    pooled: tuple[int, ...] = (),
) -> dict[str, Any]:
    """Computes `Dataset.statistics` for a leaf. How it is cut up depends on the data alone.

    The `pooled` axes of an entry, counted from its end, are summarized along with the steps.
    """
    column = catalog.column(keys)
    catalog.require_same_names(episodes, [keys])
    dtype, shape = column.info.dtype, column.info.shape
    if dtype.kind not in "biuf":
        raise ValueError(f"{column.name} holds no real numbers of one shape, so has no statistics")
    lengths = catalog.table["length"][episodes] + column.is_state
    ends, total = np.cumsum(lengths), int(lengths.sum())
    keep = int(total * math.prod(shape[axis] for axis in pooled) * TAIL) + 3 if quantiles else 1
    task_size = max(-(-total // _MAX_TASKS), _read_size(shape))
    shape = tuple(size for axis, size in enumerate(shape, -len(shape)) if axis not in pooled)
    width = max(_TAIL_BYTES // (2 * keep * dtype.itemsize), 1)
    results = []
    for dimension in range(0, max(math.prod(shape), 1), width):
        tasks, dimensions = [], slice(dimension, dimension + width)
        for start in range(0, total, task_size):
            stop = min(start + task_size, total)
            first, last = ends.searchsorted([start, stop - 1], "right")
            skipped = int(ends[first] - lengths[first])
            some, entries = episodes[first : last + 1], range(start - skipped, stop - skipped)
            tasks.append(_Task(catalog, keys, some, entries, dimensions, keep, pooled))
        with np.errstate(all="ignore"):
            summary = _Summary.merge(run_in_order(_Task.__call__, tasks, executor))
            if summary is None:
                raise ValueError(f"{column.name} has no values in these {len(episodes)} episodes")
            results.append(_finish(summary, quantiles))
    joined = {k: np.concatenate([r[k] for r in results]).reshape(shape) for k in results[0]}
    assert summary
    return {"count": summary.moments.size, **joined}


def _finish(summary: _Summary, quantiles: bool) -> dict[str, Array]:
    low, high = np.sort(summary.low), np.sort(summary.high)
    # NaN sorts last, so the largest value tells whether there is one.
    largest = high[:, -1].astype(np.float64)
    poison = np.where(np.isnan(largest), np.nan, 0)
    result = {
        "mean": summary.moments.mean,
        "std": summary.moments.std,
        "min": low[:, 0] + poison,
        "max": largest,
    }
    if quantiles:
        below, fraction = divmod((summary.moments.size - 1) * TAIL, 1)
        pair = [int(below), min(int(below) + 1, summary.moments.size - 1)]
        for name, tail in (("q01", low), ("q99", high[:, ::-1])):
            near, far = tail[:, pair].astype(np.float64).T
            result[name] = np.where(near == far, near, near + (far - near) * fraction) + poison
    return result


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
