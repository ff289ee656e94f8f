"""The columns that come and go: infos and extras."""

import warnings
from typing import TypeAlias

import numpy as np
from gymnasium import spaces

from gym_recorders.errors import RecordingWarning
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.writing.column import ColumnWriter
from gym_recorders.writing.entries import Entry
from gym_recorders.writing.part import PartWriter
from gym_recorders.writing.planning import ValueType

# Each column's stored values, and which of them are present.
Encoded: TypeAlias = dict[ColumnWriter, tuple[Array, Array | None]]

_TEXT = ValueType.of_space(spaces.Text(1))


class MaskedColumns:
    """Adds a column when a key first comes, and another when it comes in another dtype.

    Args:
        kind: "infos" or "extras".
        strict: Whether a value that cannot be stored is an error. If not, it is left out, with
            one warning for its key.
    """

    def __init__(self, kind: str, *, strict: bool) -> None:
        self.kind = kind
        self._strict = strict
        self._forms: dict[Keys, str] = {}
        self._groups: set[Keys] = set()
        self._reported: set[Keys] = set()

    @property
    def names(self) -> set[str]:
        """The keys, and the dicts around them, that have come so far."""
        return set(map(name_of, self._forms.keys() | self._groups))

    def report(self, problems: dict[Keys, str]) -> None:
        new = {keys: cause for keys, cause in problems.items() if keys not in self._reported}
        if new:
            causes = [f"{name_of((self.kind, *keys))} ({cause})" for keys, cause in new.items()]
            if self._strict:
                raise ValueError(f"Cannot store {', '.join(causes)}")
            self._reported |= new.keys()
            message = f"Left out, as they cannot be stored: {', '.join(causes)}"
            warnings.warn(message, RecordingWarning, stacklevel=2)

    def encode(self, part: PartWriter, entries: list[Entry]) -> Encoded:
        encoded: Encoded = {}
        problems = {}
        for keys, values, present in entries:
            if present is not None:
                found = np.count_nonzero(present)
                if not found:
                    continue
                present = None if found == len(present) else present
            is_text = values.dtype.kind == "O"
            variant = "text" if is_text else values.dtype.char
            column = part.columns.get(((self.kind, *keys), variant))
            if column is None or not (is_text or values.shape[1:] == column.value.shape):
                try:
                    column = self._add(part, keys, values, variant)
                except ValueError as error:
                    problems[keys] = str(error)
                    continue
            if present is not None:
                # What lies under a mask may be anything.
                values = values.copy()
                values[~present] = "" if is_text else 0
            encoded[column] = (column.encode(values, len(values)) if is_text else values, present)
        if problems:
            self.report(problems)
        return encoded

    def _add(self, part: PartWriter, keys: Keys, values: Array, variant: str) -> ColumnWriter:
        form = "text" if variant == "text" else f"numbers of shape {values.shape[1:]}"
        parents = {keys[:depth] for depth in range(1, len(keys))}
        before = "a dict" if keys in self._groups else self._forms.get(keys, form)
        if before != form:
            raise ValueError(f"it was {before} and is now {form}")
        if parents & self._forms.keys():
            raise ValueError("what holds it was no dict before")
        value = _TEXT if variant == "text" else ValueType.of_array(values.dtype, values.shape[1:])
        column = part.add_column((self.kind, *keys), value, variant)
        self._forms[keys] = form
        self._groups |= parents
        return column

    def columns(self, part: PartWriter) -> list[ColumnWriter]:
        return [column for column in part.columns.values() if column.kind == self.kind]

    def write_row(
        self, part: PartWriter, row: int, encoded: Encoded, envs: Array | None = None
    ) -> None:
        for column in self.columns(part):
            values, present = encoded.get(column, (None, None))
            column.write_row(row, values, True if present is None else present, envs)


def filled(column: ColumnWriter, encoded: Encoded, count: int) -> tuple[Array, Array]:
    """Returns a column's values and mask for a batch, also where the batch does not have it."""
    if column not in encoded:
        zero = np.zeros(column.value.shape, column.value.dtype)
        return np.broadcast_to(zero, (count, *zero.shape)), np.zeros(count, bool)
    values, present = encoded[column]
    return values, np.ones(count, bool) if present is None else present
