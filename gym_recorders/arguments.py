"""Checks of the arguments that several functions take."""

import numbers
from typing import Any

import numpy as np

from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array


def check_integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of {least} or more, got {value!r}")
    return int(value)


def check_gamma(gamma: Any) -> float:
    if not (isinstance(gamma, numbers.Real) and 0 <= float(gamma) <= 1):
        raise ValueError(f"gamma must be a number from 0 to 1, got {gamma!r}")
    return float(gamma)


def check_weights(weights: Any, count: int, owner: str) -> Array:
    """Returns a weight for each of `count` things, with the largest scaled to 1."""
    array = to_numpy(weights.filled(0) if isinstance(weights, np.ma.MaskedArray) else weights)
    if array.shape != (count,) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"weights must have a number for each of the {count} {owner}, got {array.dtype} of "
            f"shape {array.shape}"
        )
    if not (np.isfinite(array).all() and (array >= 0).all() and array.any()):
        raise ValueError("weights must be finite and 0 or more, and not all 0")
    return np.asarray(array.astype(np.float64) / array.max())
