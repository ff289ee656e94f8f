"""Users' values, such as metadata and an env's arguments, as JSON."""

import json
from typing import Any, TypeVar

import numpy as np

from gym_recorders import limits

Document = TypeVar("Document")


def plain_json(value: Any) -> Any:
    """Returns a copy of a value as JSON gives it back, with NumPy's numbers as Python's."""

    def convert(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        raise TypeError(f"{item!r} is a {type(item).__name__}")

    _check_nesting(value)
    return json.loads(json.dumps(value, default=convert, allow_nan=False))


def copy_of_json(document: Document) -> Document:
    """Copies stored JSON. `copy.deepcopy` gives up at half the nesting that `json` reads."""
    copy: Document = json.loads(json.dumps(document))
    return copy


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(limits.MAX_JSON_NESTING + 1):
        nested = {id(x): x for x in level if isinstance(x, dict | list | tuple)}.values()
        if not nested:
            return
        level = [item for x in nested for item in (x.values() if isinstance(x, dict) else x)]
    raise ValueError(f"it nests deeper than {limits.MAX_JSON_NESTING} levels, or holds itself")
