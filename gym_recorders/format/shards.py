"""Packing and unpacking a Zarr shard, which is several times faster than through zarr."""

import dataclasses
import operator
import struct
from collections.abc import Sequence
from typing import Self

import numpy as np

from gym_recorders.format.codecs.compression import with_checksum, without_checksum
from gym_recorders.spaces.leaves import Array

INDEX_ENTRY_BYTES = 16
_ABSENT = 2**64 - 1
# Zarr allows unused bytes in a shard. These say how far the array went when the shard was
# written. Without them, an older copy of a partly filled shard would pass padding off as data.
_STAMP = struct.Struct("<8sQ")
_MAGIC = b"gr-rows:"
# These come before them, and say which part, array and position the shard belongs to.
_ORIGIN = struct.Struct("<8s8s")
_ORIGIN_MAGIC = b"gr-from:"
_MARKS_SIZE = _ORIGIN.size + _STAMP.size


def tail_size(slots: int) -> int:
    return _MARKS_SIZE + INDEX_ENTRY_BYTES * slots + 4


def pack(
    chunks: Sequence[bytes], slots: Array, slot_count: int, rows: int, origin: bytes | None
) -> list[bytes]:
    """Returns the pieces of a shard file that holds the chunks at the given slots."""
    sizes = np.fromiter(map(len, chunks), np.uint64, len(chunks))
    index = np.full((slot_count, 2), _ABSENT, "<u8")
    index[slots, 0] = np.cumsum(sizes) - sizes
    index[slots, 1] = sizes
    marks = _ORIGIN.pack(_ORIGIN_MAGIC, origin) + _STAMP.pack(_MAGIC, rows)
    return [*chunks, marks + with_checksum(index.tobytes())]


@dataclasses.dataclass(frozen=True)
class ShardIndex:
    """Where each chunk lies in one shard file, for `ChunkReader`."""

    entries: Array
    # None if another Zarr library wrote the shard.
    rows: int | None
    origin: bytes | None

    @classmethod
    def parse(cls, tail: bytes, file_size: int, slot_count: int) -> Self:
        """Reads the last `tail_size` bytes of a shard. Whatever is wrong is a ValueError."""
        size = tail_size(slot_count) - _MARKS_SIZE
        if len(tail) < size or file_size < size:
            raise ValueError("it is cut short")
        try:
            entries = np.frombuffer(without_checksum(tail[-size:]), "<u8").reshape(-1, 2)
        except ValueError:
            raise ValueError("it is cut short, or the checksum of its index is wrong") from None
        _check_entries(entries, file_size - size)
        marks = tail[-size - _MARKS_SIZE : -size].rjust(_MARKS_SIZE)
        origin_magic, origin = _ORIGIN.unpack_from(marks)
        magic, rows = _STAMP.unpack_from(marks, _ORIGIN.size)
        return cls(
            entries,
            rows if magic == _MAGIC else None,
            origin if origin_magic == _ORIGIN_MAGIC else None,
        )

    def locate(self, slot: int) -> tuple[int, int]:
        """Returns where a chunk starts and stops in the file."""
        start, size = self.entries[slot].tolist()
        if start == _ABSENT:
            raise ValueError("a committed chunk is missing from it")
        return start, start + size


def _check_entries(entries: Array, room: int) -> None:
    starts, sizes = entries.T
    present = (starts & sizes != np.uint64(_ABSENT)).nonzero()[0]
    starts, sizes = starts[present].tolist(), sizes[present].tolist()
    if max(map(operator.add, starts, sizes), default=0) > room:
        raise ValueError("its index points outside the file")
    if sum(sizes) > room:
        raise ValueError("its index has chunks that overlap")
