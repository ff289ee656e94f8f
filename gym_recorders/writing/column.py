"""One column being written: its steps, its finals, and its masks and bytes if it has them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_recorders.format import paths
from gym_recorders.format.paths import Tree
from gym_recorders.format.record import FLAG, MASKED, STATES, StoredColumn
from gym_recorders.spaces.casting import Caster, exact_sources
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.packing import pack
from gym_recorders.writing.planning import ValueType, plan
from gym_recorders.writing.row_buffer import RowBuffer

_FLAG = ValueType(*FLAG)
_BYTE = ValueType(np.dtype(np.uint8), ())
_REMEMBERED_BYTES = 2**20


class ColumnSetup(NamedTuple):
    """Where a new `ColumnWriter` starts, and how much memory it may take."""

    path: str
    envs: int
    row: int
    episode: int
    allowance: float
    minor_allowance: float
    wait: Callable[[], None]


class ColumnWriter:
    """Checks a column's values and puts them into its buffers. A `PartWriter` has one for each."""

    def __init__(self, keys: Keys, value: ValueType, setup: ColumnSetup) -> None:
        self.keys = keys
        self.kind = keys[0]
        self.value = value
        self._setup = setup
        self._cast = Caster(name_of(keys))
        self._spans: dict[bytes, tuple[int, int]] = {}
        self._remembered = 0
        self._exact = exact_sources(value.dtype) if value.packed_as is None else frozenset()

        self.steps = self._buffer(Tree.STEPS, value, setup.allowance)
        self._finals = self._step_mask = self._final_mask = self._bytes = None
        self._missing: RowBuffer | None = None
        if self.kind in STATES:
            self._finals = self._buffer(Tree.FINALS, value, setup.allowance / 8)
        if self.kind in MASKED:
            self._step_mask = self._buffer(Tree.STEP_MASKS, _FLAG, setup.allowance / 8)
            if self.kind in STATES:
                self._final_mask = self._buffer(Tree.FINAL_MASKS, _FLAG, setup.allowance / 8)
        encoding = "array"
        if value.packed_as is not None:
            encoding = "text" if isinstance(value.packed_as, spaces.Text) else "packed"
            self._bytes = self._buffer(Tree.BYTES, _BYTE, 2 * setup.minor_allowance, first=0)
        self.stored = StoredColumn(keys, setup.path, encoding)

    def _buffer(
        self, tree: Tree, value: ValueType, allowance: float, first: int | None = None
    ) -> RowBuffer:
        setup = self._setup
        array = tree.of(setup.path)
        envs = setup.envs if paths.has_envs(array) else None
        if first is None:
            first = setup.episode if envs is None else setup.row
        try:
            planned = plan(value, envs, first, max(allowance, setup.minor_allowance / 8))
        except ValueError as error:
            raise ValueError(f"{self._cast.name} cannot be stored: {error}") from None
        return RowBuffer(array, planned, setup.wait)

    def buffers(self) -> list[RowBuffer]:
        masks = (self._step_mask, self._final_mask, self._missing)
        return [buffer for buffer in (self.steps, self._finals, self._bytes, *masks) if buffer]

    def encode(self, batch: Any, count: int) -> Array:
        """Returns `count` values as they are stored, or raises if one of them does not fit."""
        space = self.value.packed_as
        if space is None:
            return self._cast(batch, self.value.dtype, (count, *self.value.shape))
        if isinstance(batch, str) or not hasattr(batch, "__len__") or len(batch) != count:
            raise ValueError(f"{self._cast.name} must be a sequence of {count} values")
        spans = [self._span(pack(space, value, self._cast)) for value in batch]
        return np.array(spans, self.value.dtype).reshape(count, 2)

    def _span(self, data: bytes) -> tuple[int, int]:
        """Returns where the bytes are. Those that repeat, as a mission does, are stored once."""
        span = self._spans.get(data)
        if span is None:
            assert self._bytes
            start = self._bytes.settled
            self._bytes.extend(start, np.frombuffer(data, np.uint8))
            self._remembered += len(data) + 200  # about what Python adds to each
            if self._remembered > _REMEMBERED_BYTES:
                self._spans, self._remembered = {}, 0
            span = self._spans[data] = (start, start + len(data))
        return span

    def put(self, row: int, batch: Any) -> Array:
        """Fills a row with a value for each env, and returns it. Each step comes this way."""
        slot = self.steps.row(row)
        if not (
            type(batch) is np.ndarray and batch.shape == slot.shape and batch.dtype in self._exact
        ):
            batch = self.encode(batch, len(slot))
        slot[...] = batch
        return slot

    def write_row(
        self, row: int, values: Array | None, present: Any = True, envs: Array | None = None
    ) -> None:
        """Fills a row, or only some envs of it. `values` is None where no env has one."""
        _assign(self.steps.row(row), 0 if values is None else values, envs)
        if self._step_mask:
            _assign(self._step_mask.row(row), values is not None and present, envs)

    def write_rows(self, row: int, values: Array, present: Array | None = None) -> None:
        """Appends the steps of the only env."""
        self.steps.extend(row, values[:, None])
        if self._step_mask and present is not None:
            self._step_mask.extend(row, present[:, None])

    def write_finals(self, episode: int, values: Array, flags: Array) -> None:
        """Appends finals. `flags` says which are present, if masked, or else which are missing."""
        assert self._finals
        self._finals.extend(episode, values)
        if self._final_mask:
            self._final_mask.extend(episode, flags)
        else:
            self._mark_missing(episode, flags)

    def copy_finals(self, episode: int, row: int, envs: Array, *, missing: bool = False) -> None:
        """Appends what some envs hold in a row as their finals."""
        assert self._finals
        self._finals.extend(episode, self.steps.row(row), envs)
        if self._final_mask and self._step_mask:
            self._final_mask.extend(episode, self._step_mask.row(row), envs)
        elif missing or self._missing:
            self._mark_missing(episode, np.full(len(envs), missing))

    def _mark_missing(self, episode: int, missing: Array) -> None:
        if self._missing is None and missing.any():
            allowance = self._setup.minor_allowance
            self._missing = self._buffer(Tree.MISSING, _FLAG, allowance, first=episode)
        if self._missing:
            self._missing.extend(episode, missing)


def _assign(row: Array, values: Any, envs: Array | None) -> None:
    if envs is None:
        row[...] = values
    else:
        np.copyto(row, values, "unsafe", where=envs.reshape(-1, *(1,) * (row.ndim - 1)))
