"""The columns that come and go, infos and extras: which of them can be stored."""

from __future__ import annotations

import dataclasses
import json
import warnings

import numpy as np
from gymnasium import spaces

from gym_recorders import limits
from gym_recorders.errors import RecordingWarning
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of
from gym_recorders.writer.entries import Entry
from gym_recorders.writer.planning import ValueType, plan
from gym_recorders.writer.values import Checked, ColumnKey, Columns

_TEXT = ValueType.of_space(spaces.Text(1))
# Keys that first come at this many different moments are taken for keys that keep changing.
_CHANGING_AFTER = 50
_MOST_REPORTED = 100
# What a column adds to the commit record, apart from its keys.
_RECORD_BYTES = 1024
_ADVICE = "Name the keys to keep with infos=[...], or put changing ids into a value"


def type_of(values: Array, leading_axes: int = 1) -> ValueType:
    """Returns the type of the column that an info's or an extra's values go to."""
    is_text = values.dtype.kind == "O"
    return _TEXT if is_text else ValueType.of_array(values.dtype, values.shape[leading_axes:])


class MaskedKeys:
    """Checks a part's infos and extras against what their keys have held so far.

    Args:
        declared: The number of the part's other columns.
    """

    def __init__(self, declared: int) -> None:
        self._room = limits.MAX_COLUMNS - declared
        self._record_room = limits.MAX_METADATA_BYTES // 2
        # The shape of each column's entries, and what each key holds, in words.
        self._shapes: dict[ColumnKey, Shape] = {}
        self._forms: dict[Keys, str] = {}
        self._reported: set[Keys] = set()
        self._arrivals = 0

    def names(self, kind: str) -> set[str]:
        """Returns the keys, and the dicts around them, that have come so far."""
        return {name_of(keys[1:]) for keys in self._forms if keys[0] == kind}

    def check(self, entries: list[Entry], *, strict: bool) -> Columns:
        """Returns the values of each column, with zeros under their masks.

        If `strict`, what cannot be stored is an error, and nothing is remembered of the call.
        Otherwise it is left out, with one warning for its key.
        """
        checked: Columns = {}
        new = _Arrivals()
        problems = {}
        for keys, values, present in entries:
            if present is not None:
                found = np.count_nonzero(present)
                if not found:
                    continue
                present = None if found == len(present) else present
            key = (keys, values.dtype)
            try:
                if key in checked:
                    raise ValueError("two keys have this name")
                if self._shapes.get(key) != values.shape[1:]:
                    self._admit(key, values, new)
            except ValueError as error:
                problems[keys] = str(error)
                continue
            checked[key] = Checked(_as_stored(values, present), present)
        if problems:
            self.report(problems, strict=strict)
        if new.shapes:
            self._remember(new)
        return checked

    def report(self, problems: dict[Keys, str], *, strict: bool) -> None:
        new = {k: cause for k, cause in problems.items() if strict or k not in self._reported}
        causes = ", ".join(f"{name_of(keys)[:200]} ({cause})" for keys, cause in new.items())
        if new and strict:
            raise ValueError(f"Cannot store {causes}")
        if new and len(self._reported) < _MOST_REPORTED:
            self._reported |= new.keys()
            is_last = len(self._reported) >= _MOST_REPORTED
            more = f". Any more are left out without a warning. {_ADVICE}" if is_last else ""
            _warn(f"Left out, as they cannot be stored: {causes}{more}")

    def _admit(self, key: ColumnKey, values: Array, new: _Arrivals) -> None:
        keys, is_text = key[0], values.dtype.kind == "O"
        forms = {keys[:depth]: "a dict" for depth in range(2, len(keys))}
        forms[keys] = "text" if is_text else f"numbers of shape {values.shape[1:]}"
        for inner, form in forms.items():
            before = self._forms.get(inner) or new.forms.get(inner, form)
            if before != form:
                what = "it" if inner == keys else name_of(inner)
                raise ValueError(f"{what} was {before} and is now {form}")
        if len(new.shapes) >= self._room:
            raise ValueError(f"a part has at most {limits.MAX_COLUMNS} columns")
        record_bytes = _RECORD_BYTES + len(json.dumps(keys))
        if new.record_bytes + record_bytes > self._record_room:
            raise ValueError("the keys are too long for the commit record")
        plan(type_of(values), 1, 0, 0)  # which checks the limits of an entry
        new.shapes[key] = values.shape[1:]
        new.forms |= forms
        new.record_bytes += record_bytes

    def _remember(self, new: _Arrivals) -> None:
        self._shapes |= new.shapes
        self._forms |= new.forms
        self._room -= len(new.shapes)
        self._record_room -= new.record_bytes
        self._arrivals += 1
        if self._arrivals == _CHANGING_AFTER:
            keys, _ = next(iter(new.shapes))
            _warn(
                f"New keys keep coming, such as {name_of(keys)}. Each becomes a "
                f"column for the rest of the recording, up to {limits.MAX_COLUMNS}. {_ADVICE}"
            )


@dataclasses.dataclass
class _Arrivals:
    """The new columns of one call, which count only once all of it has passed."""

    shapes: dict[ColumnKey, Shape] = dataclasses.field(default_factory=dict)
    forms: dict[Keys, str] = dataclasses.field(default_factory=dict)
    record_bytes: int = 0


def _as_stored(values: Array, present: Array | None) -> Array:
    is_text = values.dtype.kind == "O"
    if present is not None:  # what lies under a mask may be anything
        values = values.copy()
        values[~present] = "" if is_text else 0
    if is_text:
        return np.array([text.encode("utf-8", "surrogatepass") for text in values], object)
    return values


def _warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, stacklevel=3)
