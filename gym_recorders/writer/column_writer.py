"""One column being written: its steps, its finals, and its masks and bytes if it has them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from gym_recorders.format import paths
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.kinds import kind_of
from gym_recorders.format.paths import Tree
from gym_recorders.format.record import BASE, FLAG, StoredColumn
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.writer.array_writer import Tally
from gym_recorders.writer.delta import DeltaEncoder
from gym_recorders.writer.row_buffer import Plan, RowBuffer, ValueType, plan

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
    tally: Tally


class ColumnWriter:
    """Puts a column's checked values into its buffers. A part has one for each column."""

    def __init__(self, keys: Keys, value: ValueType, setup: ColumnSetup) -> None:
        self.keys = keys
        self.kind = kind_of(keys)
        self.value = value
        self._setup = setup
        self._spans: dict[bytes, tuple[int, int]] = {}
        self._remembered = 0
        self.steps = self._buffer(Tree.STEPS, value, setup.allowance)
        self._finals = self._step_mask = self._final_mask = self._bytes = None
        self._missing: RowBuffer | None = None
        if self.kind.has_final:
            self._finals = self._buffer(Tree.FINALS, value, setup.allowance / 8)
        if self.kind.has_mask:
            self._step_mask = self._buffer(Tree.STEP_MASKS, _FLAG, setup.allowance / 8)
            if self.kind.has_final:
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
            allowance = max(setup.minor_allowance, setup.allowance / 4 if value.is_frame else 0)
            return setup.make_buffer(
                array, plan(value, envs, 0, allowance, setup.least_shard_bytes)
            )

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

    def as_stored(self, values: Array, stop: int) -> Array:
        """Stores values of varying length, and returns where they are. Others stay as they are.

        No row from `stop` on has been written yet.
        """
        if self._bytes is None:
            return values
        if self._remembered > self._setup.minor_allowance:
            self._spans, self._remembered = {}, 0
            self._bytes.note_floor(stop)
        spans = [self._span(data) for data in values.flat]
        return np.array(spans, self.value.dtype).reshape(*values.shape, 2)

    def _span(self, data: bytes) -> tuple[int, int]:
        """Returns where the bytes are. Those that repeat, as a mission does, are stored once."""
        span = self._spans.get(data)
        if span is None:
            assert self._bytes
            start = self._bytes.settled
            self._bytes.extend(start, np.frombuffer(data, np.uint8))
            self._setup.tally.given += len(data)
            self._remembered += len(data) + 200  # about what Python adds to each
            span = self._spans[data] = (start, start + len(data))
        return span

    def put(self, row: int, given: Values, envs: Array | None) -> Values:
        """Fills a row for some envs, or for all, and returns the whole row."""
        values, present = given
        slot, where = self.steps.row(row), ... if envs is None else envs
        slot[where] = self.as_stored(values, row + 1) if self._bytes else values
        if self._step_mask is None:
            return Values(slot)
        mask = self._step_mask.row(row)
        mask[where] = True if present is None else present
        self._setup.tally.given += slot.nbytes + mask.nbytes
        return Values(slot, mask)

    def extend(self, row: int, given: Values) -> Array:
        """Appends values of shape `(rows, envs, ...)`, and returns them as they are stored."""
        values, present = self.as_stored(given.values, row + len(given.values) + 1), given.present
        self.steps.extend(row, values)
        if self._step_mask:
            mask = np.ones(values.shape[:2], bool) if present is None else present
            self._step_mask.extend(row, mask)
        return values

    def write_finals(self, episode: int, finals: Values) -> None:
        """Appends finals that are as they are stored. The background thread calls this."""
        assert self._finals
        if self.value.is_encoded:  # the last step's packet would not decode on its own
            finals.values[~finals.mask()] = b""
        self._finals.take_over(episode, finals.values)
        if self._final_mask:
            self._final_mask.extend(episode, finals.mask())
            return
        missing = ~finals.mask()
        if self._missing is None and missing.any():
            first = episode + int(missing.argmax())
            self._missing = self._buffer(Tree.MISSING, _FLAG, self._setup.minor_allowance, first)
        if self._missing:
            self._missing.extend(episode, missing)
