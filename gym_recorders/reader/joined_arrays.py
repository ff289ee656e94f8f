"""A column's arrays of all parts as one, decoded once as its entries are wanted.

Any entries are then one NumPy call away, however many parts there are. The decoded entries lie in
memory while the cache has room, and otherwise in a file that worker processes share.
"""

from __future__ import annotations

import math
import tempfile
import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.concurrency import CORES, run_all
from gym_recorders.errors import RecordingWarning
from gym_recorders.format.paths import Tree
from gym_recorders.reader.arrays import ArrayReader
from gym_recorders.reader.decoded import Cache, Decoded, Handle, SharedFile, carry_over
from gym_recorders.reader.gather import Request, gather
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.regions import ALIGNMENT, Region
from gym_recorders.reader.slots import EntryLocator, Slots
from gym_recorders.spaces.leaves import Array, Shape

# A thread decodes this many chunks in one go.
_TASK_CHUNKS = 64
_MAX_THREADS = 8


class ArraySources(NamedTuple):
    """Which arrays of the parts a `JoinedArray` joins. Where a part has none, it has zeros."""

    # The column's path in each part that has it.
    paths: dict[int, str]
    steps: Tree | None
    finals: Tree | None
    dtype: np.dtype[Any]
    item: Shape


class JoinedArrays:
    """The `JoinedArray`s of one catalog, and where they may keep what they decode.

    Attributes:
        handles: Files that another process has made for these arrays.
        earlier: What the catalog that this one refreshes had decoded.
    """

    def __init__(
        self, parts: list[PartReader], slots: Slots, cache: Cache, folder: str | None
    ) -> None:
        self.parts = parts
        self.slots = slots
        self.cache = cache
        self.folder = folder
        self.handles: dict[Hashable, Handle] = {}
        self.earlier: dict[Hashable, Decoded] = {}
        self._arrays: dict[Hashable, JoinedArray] = {}

    def get(self, name: Hashable, sources: ArraySources) -> JoinedArray:
        return self._arrays.get(name) or self._arrays.setdefault(
            name, JoinedArray(self, name, sources)
        )

    def shared(self) -> dict[Hashable, Handle]:
        return {name: x.file.handle for name, x in list(self._arrays.items()) if x.file}

    def inherit_decoded(self, before: JoinedArrays) -> None:
        """Lets each array begin with what the one before the refresh had decoded."""
        decoded = {name: x.decoded for name, x in list(before._arrays.items()) if x.decoded}
        self.earlier = before.earlier | decoded


class JoinedArray:
    """Reads the values, or one kind of mask, of a column. Frames are never kept."""

    def __init__(self, owner: JoinedArrays, name: Hashable, sources: ArraySources) -> None:
        self.file: SharedFile | None = None
        self.decoded: Decoded | None = None
        # Not the owner itself: without a circle, dropping a dataset frees its memory at once.
        self._parts, self._slots, self._cache = owner.parts, owner.slots, owner.cache
        self._folder = owner.folder or tempfile.gettempdir()
        self._handles, self._earlier = owner.handles, owner.earlier
        self._name, self._sources = name, sources
        # The stored array behind each region of slots that has one.
        self._arrays = {
            offset + index: tree.of(path)
            for offset, tree in ((0, sources.steps), (len(self._parts), sources.finals))
            for index, path in sources.paths.items()
            if tree and tree.of(path) in self._parts[index].record.arrays
        }
        layouts = [self._part(region).record.arrays[x] for region, x in self._arrays.items()]
        self._group = math.gcd(ALIGNMENT, *(layout.chunk_rows for layout in layouts))
        self._group_shift = self._group.bit_length() - 1
        regions = self._slots.regions[: len(self._parts) * (2 if sources.finals else 1)]
        self._count = regions[-1].stop if regions else 0
        self._value_bytes = self._count * math.prod(sources.item) * sources.dtype.itemsize
        self._bytes = self._value_bytes + self._count // self._group
        has_frames = any(
            path in self._part(region).record.coded_arrays for region, path in self._arrays.items()
        ) or (len(sources.item) > 1 and any(layout.has_chunk_per_item for layout in layouts))
        self._may_keep = bool(layouts and self._value_bytes) and not has_frames

    def _part(self, region: int) -> PartReader:
        return self._parts[region % len(self._parts)]

    def expect_sampling(self) -> None:
        """Finds room for all entries, on disk if need be, before any worker process starts."""
        if self.file or not self._may_keep:
            return
        if handle := self._handles.get(self._name):
            self.file = SharedFile.open(handle, self._bytes)
        if not (self.file or self._allocate()):
            try:
                self.file = SharedFile.create(self._folder, self._bytes)
            except OSError as error:
                self._give_up(error)

    def read(self, located: EntryLocator) -> Array:
        if not self._arrays:
            return np.zeros((located.count, *self._sources.item), self._sources.dtype)
        decoded = self.decoded or self._allocate()
        if decoded is None:
            dtype, item = self._sources.dtype, self._sources.item
            return gather(self.requests(located), located.count, dtype, item)
        groups = located.slots >> self._group_shift
        is_filled = decoded.is_filled.take(groups)
        if not is_filled.all():
            self._fill(decoded, np.unique(groups[~is_filled]))
        return decoded.values.take(located.slots, 0)

    def requests(self, located: EntryLocator) -> list[Request]:
        return [
            Request(self._parts[entries.part].array(path), *entries[1:])
            for offset, listed in ((0, located.steps), (len(self._parts), located.finals))
            for entries in listed
            if (path := self._arrays.get(offset + entries.part))
        ]

    def _allocate(self) -> Decoded | None:
        if self.decoded or not self._may_keep:
            return self.decoded
        if file := self.file:
            try:
                memory = file.map()
            except OSError as error:
                self._give_up(error)
                return None
        elif self._cache.reserve(self._bytes, self):
            memory = np.zeros(self._bytes, np.uint8)
        else:
            return None
        values = (
            memory[: self._value_bytes].view(self._sources.dtype).reshape(-1, *self._sources.item)
        )
        regions = {
            (
                self._part(index).store.location,
                self._part(index).identity,
                path,
            ): self._slots.regions[index]
            for index, path in self._arrays.items()
        }
        decoded = Decoded(values, memory[self._value_bytes :].view(bool), self._group, regions)
        if earlier := self._earlier.pop(self._name, None):
            carry_over(earlier, decoded)
        self.decoded = decoded
        return decoded

    def _give_up(self, error: OSError) -> None:
        self._may_keep, self.file = False, None
        message = (
            f"Shuffled batches will be slow: a column needs {self._bytes:,} bytes once "
            f"decoded, which is more than cache_bytes leaves, and {self._folder} cannot take it "
            f"({error.strerror}). Give open_dataset another cache_dir=, or a larger cache_bytes="
        )
        warnings.warn(message, RecordingWarning, stacklevel=2)

    def _fill(self, decoded: Decoded, groups: Array) -> None:
        """Decodes the chunks that some groups of slots, in rising order, lie in."""
        slots = groups * self._group
        regions = self._slots.starts.searchsorted(slots, "right") - 1
        distinct, starts = np.unique(regions, return_index=True)
        tasks = []
        for index, own in zip(distinct.tolist(), np.split(slots, starts[1:]), strict=True):
            region = self._slots.regions[index]
            if index not in self._arrays:
                region.of(decoded.is_filled, self._group)[...] = True
                continue
            envs, rows = np.divmod(own - region.start, region.lane_size)
            array = self._part(index).array(self._arrays[index])
            numbers = np.unique(array.chunk_numbers(rows + region.first_row, envs)).tolist()
            for start in range(0, len(numbers), _TASK_CHUNKS):
                tasks.append((array, region, numbers[start : start + _TASK_CHUNKS]))
        threads = max(min(CORES, _MAX_THREADS), self._parts[0].store.read_threads)
        run_all(lambda task: self._decode(decoded, *task), tasks, threads)

    def _decode(
        self, decoded: Decoded, array: ArrayReader, region: Region, numbers: list[int]
    ) -> None:
        height, width, group = array.layout.chunk_rows, array.layout.chunk_envs, self._group
        values, is_filled = region.of(decoded.values), region.of(decoded.is_filled, group)
        for number, chunk in zip(numbers, array.decoded_chunks(numbers), strict=True):
            row, env = divmod(number, array.layout.chunks_across)
            row -= region.first_row // height
            envs = slice(env * width, (env + 1) * width)
            tile = _whole_entries(values[envs, row * height : (row + 1) * height], 2)
            entries = _whole_entries(chunk, 1).reshape(height, width)
            tile[...] = entries.T[: len(tile), : tile.shape[1]]
            # The mark comes last, as other threads and processes take it at its word.
            is_filled[envs, row * height // group : (row + 1) * height // group] = True


def _whole_entries(values: Array, axes: int) -> Array:
    """Returns a view with each entry as one element, which NumPy transposes much faster."""
    flat = values.reshape(*values.shape[:axes], -1)
    return flat.view(f"V{flat.shape[-1] * flat.itemsize}")[..., 0]
