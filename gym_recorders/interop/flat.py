"""Formats whose arrays hold all episodes one after another, with flags where each ends."""

from collections.abc import Iterable

import numpy as np

from gym_recorders.interop.columns import ForeignColumn
from gym_recorders.interop.foreign import Names, Reader
from gym_recorders.interop.problems import SourceError
from gym_recorders.spaces.leaves import Array, name_of


def by_row(reader: Reader, columns: dict[Names, ForeignColumn]) -> dict[Names, ForeignColumn]:
    """Returns the arrays with an entry for each row of `terminals`. The main ones must have it."""
    rows = len(columns["terminals",])
    for names, column in columns.items():
        if len(column) == rows:
            continue
        if names[0] in ("observations", "actions", "rewards", "timeouts"):
            raise SourceError(
                f"{reader.path}: {name_of(names)} has {len(column)} rows, but terminals has {rows}"
            )
        reader.notes.append(f"{name_of(names)} is left out: it does not have a row for each step")
    return {names: column for names, column in columns.items() if len(column) == rows}


def flags(column: ForeignColumn) -> Array:
    return column[:].reshape(len(column)).astype(bool)


def edges(reader: Reader, ends: Array, longest: int | None = None) -> list[int]:
    """Returns each episode's first row, and then the number of rows. The last may have no end."""
    reader.claims.episodes(int(ends.sum()) + len(ends) // (longest or len(ends) + 1))
    stops: Iterable[int] = [*(np.flatnonzero(ends[:-1]) + 1).tolist(), len(ends)]
    found = [0]
    for stop in stops:
        found += [*range(found[-1] + longest, stop, longest), stop] if longest else [stop]
    return found
