"""Large values of edits, which stay in their files until they are asked for."""

from __future__ import annotations

import base64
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
    def in_base64(cls, values: Array, read: ReadRange, offset: int) -> LazyRows:
        """Returns values whose Base64 begins at an offset of a file."""
        size = values[0].nbytes
        readers = (
            functools.partial(
                _read_base64, read, offset, at * size, size, zlib.crc32(row.tobytes())
            )
            for at, row in enumerate(values)
        )
        return cls(values.dtype, values.shape[1:], np.fromiter(readers, object, len(values)))

    def __len__(self) -> int:
        return len(self.readers)

    def __getitem__(self, rows: Array | slice) -> Array:
        data = bytearray().join(read() for read in self.readers[rows])
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    @classmethod
    def picked(cls, pieces: Sequence[Array | LazyRows], rows: Array) -> Array | LazyRows:
        """Returns some rows of pieces that follow one another, and reads none of them."""
        if not any(isinstance(piece, LazyRows) for piece in pieces):
            return np.asarray(np.concatenate(pieces)[rows])  # type: ignore[arg-type]
        readers = [
            x.readers if isinstance(x, LazyRows) else [row.tobytes for row in x] for x in pieces
        ]
        joined = np.fromiter((read for own in readers for read in own), object)
        return cls(pieces[0].dtype, pieces[0].shape[1:], joined[rows])


def _read_base64(read: ReadRange, offset: int, start: int, size: int, checksum: int) -> bytes:
    """Four letters hold three bytes. A row that has changed since the scan is an error."""
    text = read(offset + start // 3 * 4, offset + -(-(start + size) // 3) * 4)
    data = base64.b64decode(text)[start % 3 :][:size]
    if zlib.crc32(data) != checksum:
        raise DamagedDataError(
            "A label's file has changed since it was read. Open the dataset again"
        )
    return data
