"""Steps of an episode that wait for its end: in memory, or compressed in a temporary file."""

from __future__ import annotations

import json
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import zstandard

from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.values import Checked, ColumnKey, Columns

# What Python and NumPy add to each array.
_ARRAY_BYTES = 200
# A temporary file goes once all of its episodes have ended, so a long run starts new ones.
_FILE_BYTES = 2**28


class Stretch(NamedTuple):
    """Some entries of each column, of shape `(length, ...)`."""

    length: int
    columns: Columns

    @property
    def nbytes(self) -> int:
        size = 0
        for values, _ in self.columns.values():
            size += values.nbytes + self.length + _ARRAY_BYTES
            size += sum(map(len, values)) if values.dtype.kind == "O" else 0
        return size

    def take(self, picks: Array) -> Stretch:
        """Returns a copy of some entries, without the infos and extras that none of them has."""
        columns = {}
        for key, checked in self.columns.items():
            if key[1] is None or checked.present is None or checked.present[picks].any():
                columns[key] = checked.at(picks)
        return Stretch(len(picks), columns)


def join(stretches: Sequence[Stretch]) -> Stretch:
    """Puts stretches one after another. An info or extra is absent where a stretch lacks it."""
    if len(stretches) == 1:
        return stretches[0]
    found: dict[ColumnKey, list[tuple[int, Checked]]] = {}
    length = 0
    for stretch in stretches:
        for key, checked in stretch.columns.items():
            found.setdefault(key, []).append((length, checked))
        length += stretch.length
    columns = {}
    for key, pieces in found.items():
        if len(pieces) == len(stretches) and all(piece.present is None for _, piece in pieces):
            columns[key] = Checked(np.concatenate([piece.values for _, piece in pieces]))
            continue
        values, present = columns[key] = blank(length, pieces[0][1].values)
        for start, piece in pieces:
            span = slice(start, start + len(piece.values))
            values[span] = piece.values
            present[span] = True if piece.present is None else piece.present  # type: ignore[index]
    return Stretch(length, columns)


def blank(length: int, like: Array) -> Checked:
    """Returns entries of which none is present."""
    shape = (length, *like.shape[1:])
    values = np.full(shape, b"", object) if like.dtype.kind == "O" else np.zeros(shape, like.dtype)
    return Checked(values, np.zeros(length, bool))


class Spilled(NamedTuple):
    """Where some stretches lie on disk. The file is deleted when nothing refers to it."""

    file: _TemporaryFile
    start: int
    size: int


class _TemporaryFile:
    """A file without a name, which nothing outlives: neither an exit nor a kill leaves it."""

    def __init__(self, folder: str | None) -> None:
        self.handle: IO[bytes] = tempfile.TemporaryFile(prefix=".tmp-", dir=folder)  # noqa: SIM115
        weakref.finalize(self, self.handle.close).atexit = False  # the last commit needs it


class Spill:
    """Moves stretches to disk and back, for a `Collector`.

    Args:
        folder: Where the files go, or None for the system's temporary folder.
    """

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._file: _TemporaryFile | None = None
        self._size = 0
        self._keys: dict[ColumnKey, int] = {}

    def write(self, stretches: Sequence[Stretch]) -> Spilled:
        header: list[Any] = []
        arrays: list[Array] = []
        for stretch in stretches:
            columns: list[Any] = []
            header.append([stretch.length, columns])
            for key, (values, present) in stretch.columns.items():
                stored = _without_objects(values) + ([] if present is None else [present])
                number = self._keys.setdefault(key, len(self._keys))
                forms = [(array.dtype.str, array.shape) for array in stored]
                columns.append([number, values.dtype.kind == "O", forms])
                arrays += stored
        pieces = [json.dumps(header).encode(), b"\n", *(array.tobytes() for array in arrays)]
        data = zstandard.compress(b"".join(pieces), 1)
        if self._file is None or self._size > _FILE_BYTES:
            self._file, self._size = _TemporaryFile(self._folder), 0
        self._file.handle.seek(self._size)
        self._file.handle.write(data)
        self._size += len(data)
        return Spilled(self._file, self._size - len(data), len(data))

    def read(self, spilled: Spilled) -> Iterator[Stretch]:
        spilled.file.handle.seek(spilled.start)
        data = zstandard.decompress(spilled.file.handle.read(spilled.size))
        keys, offset = list(self._keys), data.index(b"\n") + 1
        for length, listed in json.loads(data[:offset]):
            columns = {}
            for number, has_objects, forms in listed:
                arrays = []
                for dtype, shape in forms:
                    arrays.append(np.ndarray(shape, dtype, data, offset))
                    offset += arrays[-1].nbytes
                if has_objects:
                    arrays[:2] = [_as_objects(*arrays[:2])]
                columns[keys[number]] = Checked(*arrays)
            yield Stretch(length, columns)


def _without_objects(values: Array) -> list[Array]:
    if values.dtype.kind != "O":
        return [values]
    return [np.cumsum(list(map(len, values))), np.frombuffer(b"".join(values), np.uint8)]


def _as_objects(stops: Array, data: Array) -> Array:
    return np.array([piece.tobytes() for piece in np.split(data, stops[:-1])], object)
