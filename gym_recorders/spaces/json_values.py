"""Users' values, such as metadata and an env's arguments, as JSON."""

import json
from typing import Any

import numpy as np


def plain_json(value: Any) -> Any:
    """Returns a copy of a value as JSON gives it back, with NumPy's numbers as Python's."""

    def convert(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        raise TypeError(f"{item!r} is a {type(item).__name__}")

    return json.loads(json.dumps(value, default=convert, allow_nan=False))
