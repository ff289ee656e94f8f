"""Checking the labels that users give."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_recorders import limits
from gym_recorders.format.edits import LABELS, Edit
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.writer.entries import Entry, FlatEntries, Flattener


def check_labels(values: Any, count: int | None) -> list[Entry]:
    """Returns copies of labels for `count` episodes, or for one whose values have no such axis."""
    if not isinstance(values, Mapping | FlatEntries):
        raise TypeError(f"labels must be a dict of names and values, got {type(values).__name__}")
    is_one = count is None and not isinstance(values, FlatEntries)
    flat = Flattener(LABELS, [values] if is_one else values, 1 if count is None else count)
    problems = flat.problems
    if isinstance(values, Mapping):
        empty = [name for name, value in values.items() if value is None]
        problems |= {(LABELS, name): "None is no text and no number" for name in empty}
    for keys, array, _ in flat.entries:
        size = (
            max(map(len, map(str, array)), default=0) if array.dtype == object else array[:1].nbytes
        )
        if size > limits.MAX_LABEL_BYTES or array.ndim > limits.MAX_AXES:
            problems[keys] = f"a label has at most {limits.MAX_LABEL_BYTES} bytes or characters"
    if problems:
        causes = ", ".join(f"{name_of(keys[1:])} ({cause})" for keys, cause in problems.items())
        advice = ". Give one value, or one for every env or episode" if "expected" in causes else ""
        raise ValueError(f"Cannot label with {causes}{advice}")
    return [
        Entry(entry.keys, np.array(entry.values), entry.mask().copy()) for entry in flat.entries
    ]


def as_edit(entry: Entry, envs: Array, starts: Array) -> Edit:
    """Returns the edit for the episodes that an entry has values for."""
    return Edit(entry.keys, envs, starts, entry.values).at(entry.mask())
