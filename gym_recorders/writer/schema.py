"""What a part's columns hold. Values are checked against it before anything is written."""

from __future__ import annotations

import dataclasses
import json
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders import limits
from gym_recorders.errors import RecordingWarning
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.leaves import Array, Keys, Shape, Space, name_of
from gym_recorders.spaces.packing import pack
from gym_recorders.writer.block import ColumnKey, Columns
from gym_recorders.writer.flattener import listed
from gym_recorders.writer.row_buffer import ValueType, plan

REWARDS_TYPE: dict[Keys, ValueType] = {("rewards",): ValueType(np.dtype(np.float64), ())}
_TEXT = ValueType.of_space(spaces.Text(1))
# Keys that first come at this many different moments are taken for keys that keep changing.
_CHANGING_AFTER = 50
_MOST_REPORTED = 100
# What a column adds to the commit record, apart from its keys.
_RECORD_BYTES = 1024
_ADVICE = "Name the keys to keep with infos=[...], or put changing ids into a value"


def masked_type(values: Array, leading_axes: int = 1) -> ValueType:
    """Returns the type of the column that an info's or an extra's values go to."""
    is_text = values.dtype.kind == "O"
    return _TEXT if is_text else ValueType.of_array(values.dtype, values.shape[leading_axes:])


class Schema:
    """Turns batches into checked columns, or raises if a value does not fit.

    Declared columns have a value at every step. Infos and extras are masked: they come and go,
    and each is checked against what its key has held so far.

    Args:
        types: Returns the declared columns but the rewards. It is asked again when one comes that
            it did not have, as frames get their type from the first of them.
    """

    def __init__(self, types: Callable[[], dict[Keys, ValueType]]) -> None:
        self._types = types
        self._casters: dict[Keys, Caster] = {}
        self.declared: dict[Keys, ValueType] = {}
        self._declare()
        self._masked = _MaskedColumns()
        self._reported: set[Keys] = set()
        self._arrivals = 0

    def _declare(self) -> None:
        declared = self._types() | REWARDS_TYPE
        self._casters |= {k: Caster(name_of(k)) for k in declared if k not in self._casters}
        self.declared = declared

    def fit(self, keys: Keys, batch: Any, *counts: int) -> Array:
        """Returns values whose leading axes are `counts`. They may share memory with the batch."""
        if keys not in self.declared:
            self._declare()
        value, cast = self.declared[keys], self._casters[keys]
        if value.is_encoded:
            return np.asarray(batch)
        if value.packed_as is None:
            return cast(batch, value.dtype, counts + value.shape)
        return _packed(value.packed_as, cast, batch, counts)

    def check(self, batches: dict[Keys, Any], *counts: int) -> Columns:
        """Fits a batch to each of some declared columns."""
        return {(keys, None): Values(self.fit(keys, x, *counts)) for keys, x in batches.items()}

    def check_masked(self, columns: Columns, *, strict: bool) -> Columns:
        """Returns infos and extras with zeros under their masks, and text as bytes.

        If `strict`, what cannot be stored is an error, and nothing is remembered of the call.
        Otherwise it is left out, with one warning for its key.
        """
        checked: Columns = {}
        new, problems = _MaskedColumns(), {}
        for key, (values, present) in columns.items():
            if present is not None:
                found = np.count_nonzero(present)
                if not found:
                    continue
                present = None if found == len(present) else present
            try:
                if self._masked.shapes.get(key) != values.shape[1:]:
                    self._admit(key, values, new)
            except ValueError as error:
                problems[key[0]] = str(error)
                continue
            checked[key] = Values(_as_stored(values, present), present)
        if problems:
            self.report(problems, strict=strict)
        if new.shapes:
            self._remember(new)
        return checked

    def watch_rounding(self) -> Callable[[], dict[str, Any]]:
        """Returns what gives the record's field `rounded`. It keeps no recorder alive."""
        casters = self._casters
        return lambda: {"rounded": [x.name for x in list(casters.values()) if x.has_rounded]}

    def masked_names(self, kind: str) -> set[str]:
        """Returns the keys, and the dicts around them, that have come so far."""
        return {name_of(keys[1:]) for keys in self._masked.forms if keys[0] == kind}

    def report(self, problems: dict[Keys, str], *, strict: bool) -> None:
        new = {k: cause for k, cause in problems.items() if strict or k not in self._reported}
        if new and strict:
            raise ValueError(f"Cannot store {listed(new)}")
        if new and len(self._reported) < _MOST_REPORTED:
            self._reported |= new.keys()
            is_last = len(self._reported) >= _MOST_REPORTED
            more = f". Any more are left out without a warning. {_ADVICE}" if is_last else ""
            _warn(f"Left out, as they cannot be stored: {listed(new)}{more}")

    def _admit(self, key: ColumnKey, values: Array, new: _MaskedColumns) -> None:
        keys, old, is_text = key[0], self._masked, values.dtype.kind == "O"
        forms = {keys[:depth]: "a dict" for depth in range(2, len(keys))}
        forms[keys] = "text" if is_text else f"numbers of shape {values.shape[1:]}"
        for inner, form in forms.items():
            before = old.forms.get(inner) or new.forms.get(inner, form)
            if before != form:
                what = "it" if inner == keys else name_of(inner)
                raise ValueError(f"{what} was {before} and is now {form}")
        if len(self.declared) + len(old.shapes) + len(new.shapes) >= limits.MAX_COLUMNS:
            raise ValueError(f"a part has at most {limits.MAX_COLUMNS} columns")
        record_bytes = _RECORD_BYTES + len(json.dumps(keys))
        if old.record_bytes + new.record_bytes + record_bytes > limits.MAX_METADATA_BYTES // 2:
            raise ValueError("the keys are too long for the commit record")
        plan(masked_type(values), 1, 0, 0)  # which checks the limits of an entry
        new.shapes[key] = values.shape[1:]
        new.forms |= forms
        new.record_bytes += record_bytes

    def _remember(self, new: _MaskedColumns) -> None:
        self._masked.shapes |= new.shapes
        self._masked.forms |= new.forms
        self._masked.record_bytes += new.record_bytes
        self._arrivals += 1
        if self._arrivals == _CHANGING_AFTER:
            keys, _ = next(iter(new.shapes))
            _warn(
                f"New keys keep coming, such as {name_of(keys)}. Each becomes a "
                f"column for the rest of the recording, up to {limits.MAX_COLUMNS}. {_ADVICE}"
            )


@dataclasses.dataclass
class _MaskedColumns:
    """The shape of each column's entries, and what each key holds, in words."""

    shapes: dict[ColumnKey, Shape] = dataclasses.field(default_factory=dict)
    forms: dict[Keys, str] = dataclasses.field(default_factory=dict)
    record_bytes: int = 0


def _packed(space: Space, cast: Caster, batch: Any, counts: Shape) -> Array:
    items = [batch]
    for count in counts:
        if any(isinstance(x, str) or not hasattr(x, "__len__") or len(x) != count for x in items):
            raise ValueError(f"{cast.name} must be a sequence of {count} values")
        items = [item for inner in items for item in inner]
    return np.array([pack(space, item, cast) for item in items], object).reshape(counts)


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
