"""A part's episode table against itself, its rewards and its damaged files."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from gym_recorders.format.layout import Layout
from gym_recorders.format.paths import REWARDS_ARRAY
from gym_recorders.reader.arrays import ArrayReader
from gym_recorders.reader.cache import Cache
from gym_recorders.reader.chunks import ChunkReader
from gym_recorders.reader.steps import StepIndex
from gym_recorders.spaces.leaves import Array
from gym_recorders.tools.files import Block, PartAddress

Table: TypeAlias = dict[str, Array]

_BLOCK_STEPS = 2**18
_CACHE_BYTES = 2**24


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


def lying_in(table: Table, layout: Layout, blocks: list[Block]) -> Array:
    """Returns the episodes that have an entry in some blocks of an array."""
    if layout.envs is None:  # a row for each episode
        count = len(table["env"])
        return np.concatenate([np.arange(b.rows.start, min(b.rows.stop, count)) for b in blocks])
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
            yield owners, array.take(owners, 0)


def wrong_returns(address: PartAddress, table: Table) -> Array:
    """Returns a mask of the episodes whose rewards do not add up to their return."""
    cache = Cache(_CACHE_BYTES)
    chunks = ChunkReader(address.open(), REWARDS_ARRAY, cache)
    count = len(table["env"])
    sums, magnitudes = np.zeros(count), np.zeros(count)
    with np.errstate(all="ignore"):
        for owners, values in entries(table, np.arange(count), ArrayReader(chunks, cache)):
            sums += np.bincount(owners, values, count)
            magnitudes += np.bincount(owners, np.abs(values), count)
        # The most that adding in another order can change.
        slack = np.nan_to_num(magnitudes * table["length"] * np.finfo(float).eps, posinf=0)
        # Not np.isclose, which in NumPy 1 fails on an array of tolerances beside NaN or infinity.
        stated = table["return"]
        is_same = (sums == stated) | (np.isnan(sums) & np.isnan(stated))
        return np.asarray(~(is_same | (np.abs(sums - stated) <= slack)))
