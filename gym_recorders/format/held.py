"""Held episodes: those that a writer has begun, and will give rows only once they have ended.

A file is pieces, and then an index as a journal has. Together, the files that a record names have
all entries of the episodes that the last of them lists.
"""

import io
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import zstandard

from gym_recorders import limits
from gym_recorders.format import edits, journal
from gym_recorders.format.codecs.compression import with_checksum, without_checksum
from gym_recorders.format.edits import Edit
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys, Shape
from gym_recorders.spaces.serialization import parse_dtype, parse_shape

# A held episode has no row yet. In tables and edits, its env is that of the vector env, and
# its start is this plus the number of that env's earlier episodes.
FIRST_START = limits.MAX_ROWS
_OBJECTS = "bytes"
# zstd shrinks nothing by more than this.
_MAX_RATIO = 2**16

# Of each column in a piece: its dtype, the shape of an entry, and whether a mask follows.
Forms: TypeAlias = list[tuple[str, Shape, bool]]


class Held(NamedTuple):
    """What a commit record says of its held episodes."""

    files: range = range(0)
    episodes: int = 0


class HeldEpisode(NamedTuple):
    """An episode that the index lists. With neither flag it is open.

    Attributes:
        number: What the pieces know it by.
        length: Its steps. Its states have one entry more.
    """

    number: int
    vector_env: int
    earlier_episodes: int
    length: int
    seed: int | None
    terminated: bool
    truncated: bool


class Piece(NamedTuple):
    """Entries of the states, of the actions or of the rewards.

    Attributes:
        runs: `(number, first step, count)` for consecutive entries of each episode, in order.
        size: Its bytes in the file.
    """

    keys: list[Keys]
    forms: Forms
    runs: list[tuple[int, int, int]]
    size: int


class Index(NamedTuple):
    """What a file has, and the episodes that were held when it was written."""

    pieces: list[Piece]
    episodes: list[HeldEpisode]
    edits: list[Edit]

    def to_bytes(self, origin: bytes | None) -> bytes:
        lines = list(map(edits.to_json, self.edits))
        return journal.as_index(self._asdict() | {"edits": lines}, origin)

    @classmethod
    def parse(cls, tail: bytes, origin: bytes | None) -> Self:
        """Reads the end of an untrusted file. Whatever is wrong is a ValueError."""
        try:
            document = journal.index_in(tail, origin)
            pieces = [
                Piece(list(map(tuple, keys)), forms, list(map(_counts, runs)), *_counts([size]))
                for keys, forms, runs, size in document["pieces"]
            ]
            episodes = [
                HeldEpisode._make([*_counts(facts), seed and int(np.uint64(seed)), ended, cut])
                for *facts, seed, ended, cut in document["episodes"]
            ]
            return cls(pieces, episodes, list(map(edits.from_json, document["edits"])))
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError) as error:
            raise ValueError(f"its index is malformed ({error!r})") from error


def _counts(values: list[Any]) -> Any:
    if not all(type(x) is int and 0 <= x < limits.MAX_ROWS for x in values):
        raise ValueError(f"{values} are no counts")
    return tuple(values)


def pack_entries(columns: Iterable[Values]) -> tuple[Forms, bytes]:
    """Compresses columns with equally many entries. Objects are bytes, stored after their ends."""
    forms: Forms = []
    data = []
    for values, present in columns:
        if values.dtype.kind == "O":
            forms.append((_OBJECTS, (), present is not None))
            data += [np.cumsum(list(map(len, values)), dtype="<i8").tobytes(), *values]
        else:
            forms.append((values.dtype.name, values.shape[1:], present is not None))
            data.append(values.tobytes())
        data.append(b"" if present is None else present.tobytes())
    return forms, with_checksum(zstandard.compress(b"".join(data), 1))


def unpack_entries(forms: Forms, stored: bytes, count: int) -> list[Values]:
    """Undoes `pack_entries`, for untrusted bytes. Whatever is wrong is a ValueError."""
    try:
        if zstandard.frame_content_size(stored) > _MAX_RATIO * len(stored):
            raise ValueError("a piece claims more than it can hold")
        data = io.BytesIO(zstandard.decompress(without_checksum(stored)))

        def take(dtype: np.dtype[Any], *shape: int) -> Array:
            size = math.prod(shape) * dtype.itemsize
            return np.frombuffer(data.read(size), dtype).reshape(shape)

        columns = []
        for dtype, shape, has_mask in forms:
            if dtype == _OBJECTS:
                sizes = np.diff(take(np.dtype("<i8"), count), prepend=0)
                values = np.array(list(map(data.read, sizes.tolist())), object)
            else:
                values = take(parse_dtype(dtype), count, *parse_shape(list(shape)))
            columns.append(Values(values, take(np.dtype(bool), count) if has_mask else None))
    except (OverflowError, TypeError, zstandard.ZstdError) as error:
        raise ValueError(f"a piece does not decode ({error})") from error
    return columns
