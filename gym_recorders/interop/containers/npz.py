"""The arrays of an `.npz`, a few rows at a time, where `numpy.load` would read all."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from gym_recorders.interop.foreign_columns import Lazy, as_text, buffered
from gym_recorders.interop.notes import Note
from gym_recorders.interop.problems import Claims, reading
from gym_recorders.spaces.leaves import Array

_BLOCK_BYTES = 2**20


def members(path: Path, files: ExitStack, claims: Claims, notes: list[Note]) -> dict[str, Lazy]:
    """Returns the arrays with at least one axis. A pickle is never read."""
    with reading(path):
        archive = files.enter_context(zipfile.ZipFile(path))
        names = [x[:-4] for x in archive.namelist() if x.endswith(".npy") and "._" not in x]
        opened = {name: files.enter_context(archive.open(f"{name}.npy")) for name in names}
        found = {name: _member(path, file, name, claims) for name, file in opened.items()}
    if others := sorted(name for name, member in found.items() if member is None):
        notes.append(f"Left out, as a pickle or a single value is never read: {', '.join(others)}")
    return {name: member for name, member in found.items() if member is not None}


def _member(path: Path, file: IO[bytes], name: str, claims: Claims) -> Lazy | None:
    formats = np.lib.format
    is_old = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject or not shape:
        return None
    # The rows of a Fortran-ordered array lie all over the file, so it is read whole.
    claims.array(name, shape, dtype, shape if is_fortran else ())
    offset, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize

    def read(start: int, stop: int) -> Array:
        with reading(path):
            file.seek(offset + start * row_bytes)
            values = np.frombuffer(file.read((stop - start) * row_bytes), dtype)
            return as_text(
                values.reshape(stop - start, *shape[1:], order="F" if is_fortran else "C")
            )

    # Seeking back in a compressed member starts from its beginning, so reads only go forward.
    rows = shape[0] if is_fortran else _BLOCK_BYTES // max(row_bytes, 1)
    return buffered(Lazy(shape[0], read), max(rows, 1))
