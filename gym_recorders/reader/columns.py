"""A column across all parts of a dataset."""

import abc
import dataclasses
import math
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders import limits
from gym_recorders.format.codecs.frames import FrameCodec
from gym_recorders.format.kinds import kind_of
from gym_recorders.format.paths import Tree
from gym_recorders.format.record import FLAG, SPAN, StoredColumn
from gym_recorders.public import public
from gym_recorders.reader.gather import Request, gather
from gym_recorders.reader.joined_arrays import ArraySources, JoinedArray, JoinedArrays
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.slots import EntryLocator
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.casting import exact_sources
from gym_recorders.spaces.leaves import Array, Keys, Shape, Space, array_type, is_image, name_of
from gym_recorders.spaces.packing import unpack

_OBJECT: tuple[np.dtype[Any], Shape] = (np.dtype(object), ())
_TEXT = spaces.Text(1)


@public()
@dataclasses.dataclass(frozen=True)
class ColumnInfo:
    """What a column holds for one step.

    Attributes:
        dtype: `object` for text and other values of varying length.
        shape: The shape of one entry.
        is_image: Whether it is stored with a chunk for each frame.
        codec: Its frame codec, such as `"jpeg:90"`, or None for the default. If parts differ,
            theirs are joined by commas, with `"plain"` for the default.
        lossy: Whether any of its frames has been through a lossy codec, also before a copy.

    Examples:
        >>> import gym_recorders as gr
        >>> gr.open_dataset("cartpole.zarr").columns["observations"]
        ColumnInfo(dtype=dtype('float32'), shape=(4,), is_image=False, codec=None, lossy=False)
    """

    dtype: np.dtype[Any]
    shape: Shape
    is_image: bool = False
    codec: str | None = None
    lossy: bool = False


class Column(abc.ABC):
    """What episodes and windows read: a stored leaf, a flag, a label, or what a user computed.

    Attributes:
        is_state: Whether an episode has an entry more than it has steps.
        is_masked: Whether `read` says which entries have a value.
        is_uniform: False if the parts disagree on its shape, or on whether it is text.
        has_one_form: False if the dtype of what is read depends on which entries are.
    """

    info: ColumnInfo
    is_uniform = has_one_form = True

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.name = name_of(keys)
        self.is_state, self.is_masked = kind_of(keys)

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.info.shape) * self.info.dtype.itemsize

    @abc.abstractmethod
    def read(self, located: EntryLocator) -> Values: ...

    def missing_finals(self, located: EntryLocator) -> Array:
        """Returns which of the entries are finals that do not exist."""
        missing = np.zeros(located.count, bool)
        missing[located.unfinished] = True
        return missing


class ColumnReader(Column):
    """Reads one stored leaf. An info may be stored in several dtypes, or in only some parts.

    Attributes:
        stored: Each stored dtype and shape, with the column's path in each part that has it.
        packed_as: The space of its values, if they vary in length.
    """

    def __init__(self, keys: Keys, joined: JoinedArrays, space: Space | None) -> None:
        super().__init__(keys)
        self.stored: list[tuple[tuple[np.dtype[Any], Shape], dict[int, str]]] = []
        self._joined = joined
        self._parts = joined.parts
        self.packed_as = _TEXT if space is None else space
        self._codecs: set[FrameCodec] = set()
        self._sources: list[tuple[PartReader, StoredColumn]] = []
        if space is not None:
            self._declare(array_type(space) or _OBJECT)

    @cached_property
    def _is_backed(self) -> bool:
        return any(part.has_files_for(stored) for part, stored in self._sources)

    def _declare(self, value_type: tuple[np.dtype[Any], Shape]) -> dict[int, str]:
        self.stored.append((value_type, {}))
        self.info = merged_info([form for form, _ in self.stored], self.keys[0] == "images")
        self.has_one_form = len(self.stored) == 1
        self.is_uniform = self.info.dtype != object or self.has_one_form
        return self.stored[-1][1]

    def add(self, part: int, stored: StoredColumn) -> None:
        layout = self._parts[part].record.arrays[Tree.STEPS.of(stored.path)]
        value_type = (layout.dtype, layout.item) if stored.encoding == "array" else _OBJECT
        # Format 1 may store an info twice in one dtype, as NumPy has two codes for some.
        free = [paths for form, paths in self.stored if form == value_type and part not in paths]
        if not free and self.stored and not self.is_masked:
            raise self._parts[part].damaged(f"{self.name} is not stored as its space says")
        paths = free[0] if free else self._declare(value_type)
        paths[part] = stored.path
        self._sources.append((self._parts[part], stored))
        if stored.frame_codec not in self._codecs:
            self._codecs.add(stored.frame_codec)
            names = ", ".join(sorted(set(map(str, self._codecs))))
            lossy = not all(codec.is_exact for codec in self._codecs)
            codec = None if names == "plain" else names
            self.info = dataclasses.replace(self.info, codec=codec, lossy=lossy)

    def _array(self, index: int, steps: Tree | None, finals: Tree) -> JoinedArray:
        """Returns one of the stored forms in some trees: its values, or a mask."""
        value_type, paths = self.stored[index]
        entry = FLAG if finals != Tree.FINALS else SPAN if value_type == _OBJECT else value_type
        sources = ArraySources(paths, steps, finals if self.is_state else None, *entry)
        return self._joined.get((self.keys, index, finals), sources)

    @cached_property
    def _values(self) -> list[JoinedArray]:
        return [self._array(i, Tree.STEPS, Tree.FINALS) for i in range(len(self.stored))]

    @cached_property
    def _masks(self) -> list[JoinedArray]:
        """For an info or an extra: where it has a value. For others: which finals are missing."""
        trees = (Tree.STEP_MASKS, Tree.FINAL_MASKS) if self.is_masked else (None, Tree.MISSING)
        return [self._array(index, *trees) for index in range(len(self.stored))]

    def expect_sampling(self) -> None:
        for array in (*self._values, *self._masks):
            array.expect_sampling()

    def read(self, located: EntryLocator) -> Values:
        if not self.is_masked:
            return Values(self._read(located, 0))
        if located.count * self.entry_bytes > limits.MAX_CHUNK_BYTES and not self._is_backed:
            raise self._sources[0][0].damaged(
                f"it claims {self.entry_bytes} bytes a step for {self.name}, and no file has any"
            )
        found = []
        for index, (value_type, paths) in enumerate(self.stored):
            if len(self.stored) == 1 or any(entries.part in paths for entries in located.steps):
                present, values = self._masks[index].read(located), self._read(located, index)
                present[located.unfinished] = False
                values[located.unfinished] = "" if value_type == _OBJECT else 0
                found.append(Values(values, present))
        return self._merge(found, located.count)

    def _read(self, located: EntryLocator, index: int) -> Array:
        array, (value_type, paths) = self._values[index], self.stored[index]
        if self.info.lossy and located.ends.size:
            requests = _without(array.requests(located), self.missing_finals(located))
            return gather(requests, located.count, *value_type)
        values = array.read(located)
        if value_type != _OBJECT:
            return values
        out = np.full(located.count, "", object)
        for entries in located.steps:
            if entries.part in paths:
                at = np.arange(located.count) if entries.at is None else entries.at
                self._unpack(self._parts[entries.part], paths[entries.part], values[at], at, out)
        return out

    def missing_finals(self, located: EntryLocator) -> Array:
        missing = super().missing_finals(located)
        return missing if self.is_masked else missing | self._masks[0].read(located)

    def _unpack(self, part: PartReader, path: str, spans: Array, at: Array, out: Array) -> None:
        heap = part.array(Tree.BYTES.of(path))
        known: dict[tuple[int, int], Any] = {}
        with part.store.blaming(f"{part.folder}/{Tree.BYTES.of(path)}"):
            for position, (start, stop) in zip(at.tolist(), spans.tolist(), strict=True):
                value = known.get((start, stop))
                if value is None:
                    if not 0 <= start <= stop <= heap.layout.rows:
                        raise ValueError(f"bytes {start} to {stop} do not exist")
                    value = unpack(self.packed_as, heap.stretch(start, stop).tobytes())
                    if isinstance(value, str):  # other values can be changed, so are not shared
                        known[start, stop] = value
                out[position] = value

    def _merge(self, found: list[Values], count: int) -> Values:
        """Joins what came in different dtypes, in one that holds all of it."""
        dtype, shape = self.info.dtype, self.info.shape
        if not self.is_uniform and found:
            info = merged_info([(v.dtype, v.shape[1:]) for v, _ in found], False)
            dtype, shape = info.dtype, info.shape
        if len(found) == 1 and found[0].values.dtype == dtype:
            return found[0]
        if not all(fits(values, dtype) for values, _ in found):
            dtype = np.dtype(object)  # integers past 2**53 beside floats
        is_text = dtype.kind == "O" and any(form == _OBJECT for form, _ in self.stored)
        out = np.full((count, *shape), "" if is_text else 0, dtype)
        anywhere = np.zeros(count, bool)
        for values, present in found:
            assert present is not None
            out[present] = values[present]
            anywhere |= present
        return Values(out, anywhere)


class FlagColumn(Column):
    """Terminations or truncations, which follow from the table."""

    def __init__(self, name: str, field: str) -> None:
        super().__init__((name,))
        self.info = ColumnInfo(*FLAG)
        self._field = field

    def read(self, located: EntryLocator) -> Values:
        flags = located.remaining == 1
        last = flags.nonzero()[0]
        flags[last] = located.table[self._field].take(located.episodes.take(last))
        return Values(flags)


def merged_info(value_types: list[tuple[np.dtype[Any], Shape]], is_frame: bool) -> ColumnInfo:
    shapes = {shape for _, shape in value_types}
    if len(shapes) > 1 or _OBJECT in value_types:
        return ColumnInfo(*_OBJECT)
    dtype, shape = np.result_type(*(dtype for dtype, _ in value_types)), shapes.pop()
    return ColumnInfo(dtype, shape, is_frame or is_image(dtype, shape))


def fits(values: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "O" or values.dtype in exact_sources(dtype):
        return True
    with np.errstate(all="ignore"):
        return bool((values.astype(dtype).real.astype(values.dtype) == values).all())


def _without(requests: list[Request], missing: Array) -> list[Request]:
    """Leaves out the missing finals: encoded apart, they would not quite repeat the last step."""
    kept = []
    for array, rows, envs, at in requests:
        exists = slice(None) if array.layout.envs or at is None else ~missing[at]
        kept.append(Request(array, rows[exists], envs, None if at is None else at[exists]))
    return kept
