"""Numbers and pictures in the form that a page can hold."""

import base64
import math


def as_json_number(value: float) -> float | str:
    """Spells what JSON lacks as JavaScript's `Number` reads it."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
