"""Checking the labels that users give, so that each name keeps its kind."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gym_recorders import limits
from gym_recorders.format.edits import LABELS
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Keys, name_of
from gym_recorders.writer.block import Columns, copied
from gym_recorders.writer.flattener import Flattener, listed

_BOOL, _NUMBER, _TEXT = "bools", "numbers", "text"
_AS_BOOL = {0: False, "false": False, "no": False, 1: True, "true": True, "yes": True}


def check_labels(values: Any, count: int | None) -> Columns:
    """Returns copies of labels for `count` episodes, or for one whose values have no such axis."""
    if not isinstance(values, Mapping):
        raise TypeError(f"labels must be a dict of names and values, got {type(values).__name__}")
    flat = Flattener(LABELS, [values], 1) if count is None else Flattener(LABELS, values, count)
    advice = ". Give one value, or one for every env or episode" if flat.has_wrong_count else ""
    empty = [name for name, value in values.items() if value is None]
    problems = flat.problems | {(LABELS, name): "None is no text and no number" for name in empty}
    for (keys, _), (array, _) in flat.columns.items():
        is_text = array.dtype == object
        size = max(map(len, map(str, array)), default=0) if is_text else array[:1].nbytes
        if array.ndim > limits.MAX_AXES:
            problems[keys] = f"it has {array.ndim - 1} axes; the limit is {limits.MAX_AXES - 1}"
        elif size > limits.MAX_LABEL_BYTES:
            problems[keys] = f"a label has at most {limits.MAX_LABEL_BYTES} bytes or characters"
    if problems:
        raise ValueError(f"Cannot label with {listed(problems, 1)}{advice}")
    return copied(flat.columns)


class LabelKinds:
    """Holds each label to the kind that it first had: bools, numbers or text.

    Args:
        known: The dtypes of the labels that exist already.
    """

    def __init__(self, known: Iterable[tuple[Keys, np.dtype[Any]]] = ()) -> None:
        self._kinds = {keys: _kind_of(dtype) for keys, dtype in known}

    def copy(self) -> "LabelKinds":
        twin = LabelKinds()
        twin._kinds = self._kinds.copy()
        return twin

    def names(self) -> list[Keys]:
        return list(self._kinds)

    def fit(self, labels: Columns) -> Columns:
        """Returns labels in their kinds, or raises and remembers nothing."""
        kinds: dict[Keys, str] = {}
        fitted: Columns = {}
        for (keys, dtype), given in labels.items():
            kind = _kind_of(given.values.dtype)
            known = self._kinds.get(keys) or kinds.setdefault(keys, kind)
            if known == _BOOL != kind:
                given = _as_bools(keys, given)
            elif _TEXT in (kind, known) and kind != known:
                raise _other_kind(keys, known, given.values[given.mask()][:1].tolist())
            elif kind == _BOOL != known:
                given = Values(given.values.astype(np.uint8), given.present)
            fitted[keys, dtype] = given
        self._kinds |= kinds
        return fitted


def _kind_of(dtype: np.dtype[Any]) -> str:
    return {"b": _BOOL, "O": _TEXT}.get(dtype.kind, _NUMBER)


def _as_bools(keys: Keys, given: Values) -> Values:
    bools, present = np.zeros(given.values.shape, bool), given.mask()
    words = [x.lower() if isinstance(x, str) else x for x in given.values[present].ravel().tolist()]
    if others := [word for word in words if word not in _AS_BOOL]:
        raise _other_kind(keys, _BOOL, others[:1])
    bools[present] = np.reshape([_AS_BOOL[word] for word in words], (-1, *bools.shape[1:]))
    return Values(bools, given.present)


def _other_kind(keys: Keys, known: str, example: list[Any]) -> ValueError:
    return ValueError(
        f"The label {name_of(keys[1:])} holds {known}, and got {reprlib.repr(example)[1:-1]}. "
        f"Give it {known}, or use another name"
    )
