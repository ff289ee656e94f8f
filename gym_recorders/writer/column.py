"""One column being written: its steps, its finals, and its masks and bytes if it has them."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_recorders.format import paths
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.paths import Tree
from gym_recorders.format.record import BASE, FLAG, MASKED, STATES, StoredColumn
from gym_recorders.spaces.casting import exact_sources
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of
from gym_recorders.writer.delta import DeltaEncoder
from gym_recorders.writer.planning import Plan, ValueType, plan
from gym_recorders.writer.row_buffer import RowBuffer
from gym_recorders.writer.values import Checked, ValueCheck

_FLAG = ValueType(*FLAG)
_BYTE = ValueType(np.dtype(np.uint8), ())


class ColumnSetup(NamedTuple):
    """Where a new `ColumnWriter` starts, and how much memory it may take."""

    path: str
    envs: int
    row: int
    episode: int
    allowance: float
    # For the arrays that are small whatever the column holds.
    minor_allowance: float
    least_shard_bytes: float
    make_buffer: Callable[[str, Plan], RowBuffer]
    compression: Codec


class ColumnWriter:
    """Puts a column's values into its buffers. A `PartWriter` has one for each column.

    Attributes:
        check: Fits a batch to the column. All methods but `put` take what it returned.
    """

    def __init__(self, keys: Keys, value: ValueType, setup: ColumnSetup) -> None:
        self.keys = keys
        self.kind = keys[0]
        self.value = value
        self.check = ValueCheck(keys, value)
        self._setup = setup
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
        self.stored = StoredColumn(keys, setup.path, encoding, value.frame_codec)
        self.delta = self._delta_encoder() if value.frame_codec.name == "delta" else None

    def _delta_encoder(self) -> DeltaEncoder:
        setup = self._setup

        def buffer(array: str, value: ValueType, envs: int | None) -> RowBuffer:
            # The thread that fills these also empties them, so it must never wait for room.
            planned = plan(value, envs, 0, setup.minor_allowance)._replace(max_blocks=sys.maxsize)
            return setup.make_buffer(array, planned)

        bases = {
            frames: buffer(paths.bases_of(frames.path), ValueType(*BASE), frames.layout.envs)
            for frames in filter(None, (self.steps, self._finals))
        }
        backgrounds = buffer(paths.backgrounds_of(setup.path), self.value, None)
        return DeltaEncoder(setup.compression, backgrounds, bases)

    def _buffer(
        self, tree: Tree, value: ValueType, allowance: float, first: int | None = None
    ) -> RowBuffer:
        setup = self._setup
        array = tree.of(setup.path)
        envs = setup.envs if paths.has_envs(array) else None
        if first is None:
            first = setup.episode if envs is None else setup.row
        allowance = max(allowance, setup.minor_allowance / 8)
        try:
            planned = plan(value, envs, first, allowance, setup.least_shard_bytes)
        except ValueError as error:
            raise ValueError(f"{name_of(self.keys)} cannot be stored: {error}") from None
        return setup.make_buffer(array, planned)

    def buffers(self) -> list[RowBuffer]:
        masks = (self._step_mask, self._final_mask, self._missing)
        own = [buffer for buffer in (self.steps, self._finals, self._bytes, *masks) if buffer]
        return own + (self.delta.buffers if self.delta else [])

    def _stored(self, values: Array) -> Array:
        """Stores values of varying length, and returns where they are. Others stay as they are."""
        if values.dtype.kind != "O":
            return values
        spans = [self._span(data) for data in values.flat]
        return np.array(spans, self.value.dtype).reshape(*values.shape, 2)

    def _span(self, data: bytes) -> tuple[int, int]:
        """Returns where the bytes are. Those that repeat, as a mission does, are stored once."""
        span = self._spans.get(data)
        if span is None:
            assert self._bytes
            start = self._bytes.settled
            self._bytes.extend(start, np.frombuffer(data, np.uint8))
            self._remembered += len(data) + 200  # about what Python adds to each
            if self._remembered > self._setup.minor_allowance:
                self._spans, self._remembered = {}, 0
            span = self._spans[data] = (start, start + len(data))
        return span

    def put(self, row: int, batch: Any) -> Array:
        """Checks a value for each env, fills a row and returns it. Each step comes this way."""
        slot = self.steps.row(row)
        if not (
            type(batch) is np.ndarray and batch.shape == slot.shape and batch.dtype in self._exact
        ):
            batch = self._stored(self.check(batch, len(slot)))
        slot[...] = batch
        return slot

    def write_row(self, row: int, checked: Checked | None, envs: Array | None = None) -> None:
        """Fills a row, or only the envs of a mask. None clears an info or an extra."""
        _assign(self.steps.row(row), self._stored(checked.values) if checked else 0, envs)
        if self._step_mask:
            present = checked is not None and (checked.present is None or checked.present)
            _assign(self._step_mask.row(row), present, envs)

    def write_rows(self, row: int, checked: Checked) -> None:
        """Appends values of shape `(rows, envs, ...)`."""
        values, present = checked
        self.steps.extend(row, self._stored(values))
        if self._step_mask:
            self._step_mask.extend(row, _mask(present, values.shape[:2]))

    def write_finals(self, episode: int, checked: Checked) -> None:
        assert self._finals
        values, present = checked
        self._finals.extend(episode, self._stored(values))
        if self._final_mask:
            self._final_mask.extend(episode, _mask(present, values.shape[:1]))
        else:
            self._mark_missing(episode, ~_mask(present, values.shape[:1]))

    def stored_finals(self, row: int, envs: Array, checked: Checked) -> Checked:
        """Returns finals in which each that does not exist repeats its env's entry in a row."""
        finals, exists = self.steps.row(row)[envs], _mask(checked.present, envs.shape)
        finals[exists] = self._stored(checked.values[exists])
        return Checked(finals, exists)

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


def _mask(present: Array | None, shape: Shape) -> Array:
    return np.ones(shape, bool) if present is None else present


def _assign(row: Array, values: Any, envs: Array | None) -> None:
    if envs is None:
        row[...] = values
    else:
        np.copyto(row, values, "unsafe", where=envs.reshape(-1, *(1,) * (row.ndim - 1)))
