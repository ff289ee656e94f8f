"""Large values of edits, which stay in their files until they are asked for."""

from __future__ import annotations

import base64
import binascii
import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gym_recorders.errors import DamagedDataError
from gym_recorders.spaces.leaves import Array, Shape

# From this many bytes on, a value is not kept in memory.
LARGE_VALUE_BYTES = 2**10

# Returns the bytes of a file from a start to a stop.
ReadRange = Callable[[int, int], bytes]


class LazyRows:
    """Stands for an array of `(count, ...)`. Indexing it reads those rows, and no others."""

    def __init__(self, dtype: np.dtype[Any], item: Shape, readers: Array) -> None:
        self.dtype, self.shape, self.readers = dtype, (len(readers), *item), readers
        self.size = math.prod(self.shape)

    @classmethod
    def in_base64(
        cls, text: memoryview, dtype: np.dtype[Any], shape: Shape, read: ReadRange, offset: int
    ) -> LazyRows:
        """Returns the values of some Base64 that lies at an offset of a file."""
        size, readers = math.prod(shape[1:]) * dtype.itemsize, []
        if len(text) != _letters(shape[0] * size):
            raise ValueError("an edit's data does not fit its shape")
        for start in range(0, shape[0] * size, size):
            first, stop = start // 3 * 4, _letters(start + size)
            place = offset + first, offset + stop, zlib.crc32(text[first:stop])
            readers.append(functools.partial(_read_base64, read, *place, start % 3, size))
        return cls(dtype, shape[1:], np.fromiter(readers, object, shape[0]))

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, rows: Array | slice) -> Array:
        data = bytearray().join(read() for read in self.readers[rows])
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


def pick_rows(pieces: Sequence[Array | LazyRows], rows: Array) -> Array | LazyRows:
    """Returns some rows of pieces that follow one another, and reads none of them."""
    if not any(isinstance(piece, LazyRows) for piece in pieces):
        return np.asarray(np.concatenate(pieces)[rows])  # type: ignore[arg-type]
    readers = [x.readers if isinstance(x, LazyRows) else [row.tobytes for row in x] for x in pieces]
    joined = np.fromiter((read for own in readers for read in own), object)
    return LazyRows(pieces[0].dtype, pieces[0].shape[1:], joined[rows])


def _letters(size: int) -> int:
    """Four letters hold three bytes."""
    return -(-size // 3) * 4


def _read_base64(
    read: ReadRange, start: int, stop: int, checksum: int, skip: int, size: int
) -> bytes:
    text = read(start, stop)
    with contextlib.suppress(binascii.Error):
        if zlib.crc32(text) == checksum and len(data := base64.b64decode(text)[skip:]) >= size:
            return data[:size]
    raise DamagedDataError("A label is malformed, or has changed since the dataset was opened")
