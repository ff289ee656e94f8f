"""Columns of other formats, which are read a slice at a time."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

import numpy as np

from gym_recorders.spaces.leaves import Array


class ForeignColumn(Protocol):
    """A column of another format, which an import reads a slice at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Array: ...


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A column that is read by a function of `(start, stop)`."""

    length: int
    read: Callable[[int, int], Array]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, span: slice) -> Array:
        return self.read(*span.indices(self.length)[:2])


def mapped(column: ForeignColumn, function: Callable[[Array], Array]) -> Lazy:
    return Lazy(len(column), lambda start, stop: function(column[start:stop]))


def joined(first: ForeignColumn, second: ForeignColumn) -> Lazy:
    size = len(first)

    def read(start: int, stop: int) -> Array:
        if stop <= size:
            return first[start:stop]
        rest = second[max(start - size, 0) : stop - size]
        return rest if start >= size else np.concatenate([first[start:size], rest])

    return Lazy(size + len(second), read)


def stretch(column: ForeignColumn, first: int, length: int) -> Lazy:
    return Lazy(length, lambda start, stop: column[first + start : first + stop])


def as_text(values: Array) -> Array:
    """Returns bytes or strings of any dtype as an object array of `str`, and others as they are.

    Bytes that are not UTF-8 become lone surrogates, so that none is lost.
    """
    if values.dtype.kind not in "OSTU":
        return values
    out = np.empty(values.size, object)
    for index, item in enumerate(values.ravel().tolist()):
        out[index] = item.decode(errors="surrogateescape") if isinstance(item, bytes) else item
    return out.reshape(values.shape)


def buffered(column: ForeignColumn, rows: int) -> Lazy:
    """Reads whole blocks of rows, each once while reads go forward, as one has many episodes."""
    first, held = 0, np.zeros(0)

    def read(start: int, stop: int) -> Array:
        nonlocal first, held
        end = first + len(held)
        if not first <= start < stop <= end:
            top, bottom = start - start % rows, stop + -stop % rows
            if first <= top < end:
                held = np.concatenate([held[top - first :], column[end:bottom]])
            else:
                held = column[top:bottom]
            first = top
        return held[start - first : stop - first]

    return Lazy(len(column), read)
