"""A column across all parts of a dataset."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_recorders.errors import DatasetError
from gym_recorders.format.record import MASKED, SPAN, STATES, ColumnRecord
from gym_recorders.reading.gather import Request, gather
from gym_recorders.reading.locator import Places
from gym_recorders.reading.part import Part
from gym_recorders.spaces.casting import exact_sources
from gym_recorders.spaces.leaves import Array, Keys, Shape, Space, array_type, is_image, name_of
from gym_recorders.spaces.packing import unpack

_FLAG: tuple[np.dtype[Any], Shape] = (np.dtype(bool), ())
_OBJECT: tuple[np.dtype[Any], Shape] = (np.dtype(object), ())
_TEXT = spaces.Text(1)


@dataclasses.dataclass(frozen=True)
class ColumnInfo:
    """What a column holds for one step.

    Attributes:
        dtype: `object` for text and other values of varying length.
        shape: The shape of one entry.
        is_image: Whether it is stored with a chunk for each frame.

    Example:
        >>> import gym_recorders as gr
        >>> gr.open_dataset("cartpole.zarr").columns["observations"]
        ColumnInfo(dtype=dtype('float32'), shape=(4,), is_image=False)
    """

    dtype: np.dtype[Any]
    shape: Shape
    is_image: bool = False


class Values(NamedTuple):
    values: Array
    # For infos and extras: which entries have a value.
    present: Array | None = None


class Column:
    """Reads one leaf. An info may be stored in several dtypes, or in only some parts.

    Attributes:
        is_state: Whether an episode has an entry more than it has steps.
        is_uniform: False if the parts disagree on its shape, or on whether it is text.
        stored: For each stored dtype and shape, the column's path in each part that has it.
    """

    def __init__(self, keys: Keys, parts: list[Part], space: Space | None) -> None:
        self.keys = keys
        self.name = name_of(keys)
        self.is_state = keys[0] in STATES
        self.is_masked = keys[0] in MASKED
        self.is_uniform = True
        self.info = ColumnInfo(*_FLAG)
        self.stored: dict[tuple[np.dtype[Any], Shape], dict[int, str]] = {}
        self._parts = parts
        self._space = space
        if space is not None:
            self._declare(array_type(space) or _OBJECT)

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.info.shape) * self.info.dtype.itemsize

    def _declare(self, kind: tuple[np.dtype[Any], Shape]) -> None:
        self.stored[kind] = {}
        self.info = _merged_info(list(self.stored), self.keys[0] == "images")
        self.is_uniform = self.info.dtype != object or len(self.stored) == 1

    def add(self, part: int, record: ColumnRecord) -> None:
        layout = self._parts[part].record.arrays[f"steps/{record.path}"]
        kind = (layout.dtype, layout.item) if record.encoding == "array" else _OBJECT
        if kind not in self.stored:
            if self.stored and not self.is_masked:
                raise self._parts[part].damaged(f"{self.name} is not stored as its space says")
            self._declare(kind)
        self.stored[kind][part] = record.path

    def read(self, places: Places) -> Values:
        if not self.is_masked:
            ((kind, paths),) = self.stored.items()
            return Values(self._read(places, kind, paths))
        found = []
        for kind, paths in self.stored.items():
            if any(spot.part in paths for spot in places.steps):
                present = gather(self._requests(places, paths, "masks/"), places.count, *_FLAG)
                present[places.unfinished] = False
                values = self._read(places, kind, paths)
                values[places.unfinished] = "" if kind == _OBJECT else 0
                found.append(Values(values, present))
        return self._merge(found, places.count)

    def missing_finals(self, places: Places) -> Array:
        """Returns which of the places are finals that do not exist."""
        requests = [
            Request(self._parts[spot.part].array(path), *spot[1:])
            for paths in self.stored.values()
            for spot in places.finals
            if (path := f"masks/missing/{paths.get(spot.part)}")
            in self._parts[spot.part].record.arrays
        ]
        missing = gather(requests, places.count, *_FLAG)
        missing[places.unfinished] = True
        return missing

    def _requests(self, places: Places, paths: dict[int, str], tree: str = "") -> list[Request]:
        return [
            Request(self._parts[spot.part].array(f"{tree}{side}/{paths[spot.part]}"), *spot[1:])
            for side, spots in (("steps", places.steps), ("finals", places.finals))
            for spot in spots
            if spot.part in paths
        ]

    def _read(
        self, places: Places, kind: tuple[np.dtype[Any], Shape], paths: dict[int, str]
    ) -> Array:
        requests = self._requests(places, paths)
        if kind != _OBJECT:
            return gather(requests, places.count, *kind)
        spans = gather(requests, places.count, *SPAN)
        out = np.full(places.count, "", object)
        for spot in places.steps:
            if spot.part in paths:
                at = np.arange(places.count) if spot.at is None else spot.at
                self._unpack(self._parts[spot.part], paths[spot.part], spans[at], at, out)
        return out

    def _unpack(self, part: Part, path: str, spans: Array, at: Array, out: Array) -> None:
        heap = part.array(f"bytes/{path}")
        space = self._space if self._space is not None else _TEXT
        known: dict[tuple[int, int], Any] = {}
        try:
            for position, (start, stop) in zip(at.tolist(), spans.tolist(), strict=True):
                value = known.get((start, stop))
                if value is None:
                    if not 0 <= start <= stop <= heap.layout.rows:
                        raise ValueError(f"bytes {start} to {stop} do not exist")
                    value = unpack(space, heap.stretch(start, stop).tobytes())
                    if isinstance(value, str):  # other values can be changed, so are not shared
                        known[start, stop] = value
                out[position] = value
        except DatasetError:
            raise
        except ValueError as error:
            raise part.store.damaged(f"{part.folder}/bytes/{path}", error) from error

    def _merge(self, found: list[Values], count: int) -> Values:
        """Joins what came in different dtypes, in one that holds all of it."""
        dtype, shape = self.info.dtype, self.info.shape
        if not self.is_uniform and found:
            info = _merged_info([(v.dtype, v.shape[1:]) for v, _ in found], False)
            dtype, shape = info.dtype, info.shape
        if len(found) == 1 and found[0].values.dtype == dtype:
            return found[0]
        if not all(_fits(values, dtype) for values, _ in found):
            dtype = np.dtype(object)  # integers past 2**53 beside floats
        out = np.full(
            (count, *shape), "" if dtype.kind == "O" and _OBJECT in self.stored else 0, dtype
        )
        anywhere = np.zeros(count, bool)
        for values, present in found:
            assert present is not None
            out[present] = values[present]
            anywhere |= present
        return Values(out, anywhere)


class Flag(Column):
    """Terminations or truncations, which follow from the table."""

    def __init__(self, name: str, ended_so: Array) -> None:
        super().__init__((name,), [], None)
        self._ended_so = ended_so

    def read(self, places: Places) -> Values:
        return Values((places.remaining == 1) & self._ended_so.take(places.episodes))


def _merged_info(kinds: list[tuple[np.dtype[Any], Shape]], is_frame: bool) -> ColumnInfo:
    shapes = {shape for _, shape in kinds}
    if len(shapes) > 1 or _OBJECT in kinds:
        return ColumnInfo(*_OBJECT)
    dtype, shape = np.result_type(*(dtype for dtype, _ in kinds)), shapes.pop()
    return ColumnInfo(dtype, shape, is_frame or is_image(dtype, shape))


def _fits(values: Array, dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "O" or values.dtype in exact_sources(dtype):
        return True
    with np.errstate(all="ignore"):
        return bool((values.astype(dtype).real.astype(values.dtype) == values).all())
