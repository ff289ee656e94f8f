"""Turning what envs and users hand over into arrays of a given dtype, exactly or not at all."""

import copy
import functools
import itertools
import warnings
from typing import Any

import numpy as np

from gym_recorders.errors import RecordingWarning
from gym_recorders.spaces.leaves import Array, Shape
from gym_recorders.spaces.serialization import DTYPES


def to_numpy(value: Any) -> Array:
    """Returns a value as an array on the host. It may share memory with the value."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach"):  # a torch tensor
        value = value.detach().cpu()
        if (
            value.is_floating_point()
            and value.element_size() < 4
            and str(value.dtype) != "torch.float16"
        ):
            value = value.float()  # NumPy has no bfloat16; float32 holds it exactly
        return np.asarray(value.numpy())
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
        return np.asarray(value.get())
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return np.stack([to_numpy(item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # JAX's
        return array.astype(np.float32)
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and (abs(array) >= 2**53).any():
        # NumPy makes floats of integers that stand beside floats, and rounds the large ones.
        exact = _python_numbers(np.array(value, object))
        if not ((exact == array) | np.isnan(array)).all():
            return exact
    return array


def _python_numbers(array: Array) -> Array:
    """Returns an object array of Python's numbers, which unlike NumPy's compare exactly."""
    numbers = [x.item() if isinstance(x, np.generic | np.ndarray) else x for x in array.flat]
    return np.array(numbers, object).reshape(array.shape)


class Caster:
    """Fits the values of one column to its dtype. Rounding a float warns, the first time."""

    def __init__(self, name: str, *, quiet: bool = False) -> None:
        self.name = name
        self.has_rounded = False
        self._quiet = quiet

    def __call__(self, value: Any, dtype: np.dtype[Any], shape: Shape) -> Array:
        if type(value) is np.ndarray and value.dtype is dtype and value.shape == shape:
            return value
        try:
            array = to_numpy(value)
            if array.dtype.kind == "O":
                array = to_numpy(array.tolist())
        except ValueError as error:
            raise ValueError(f"{self.name} is no array of shape {shape}: {error}") from None
        if array.shape != shape:
            if array.squeeze().shape != tuple(size for size in shape if size != 1):
                raise ValueError(f"{self.name} has shape {array.shape}, expected {shape}")
            array = array.reshape(shape)
        return array if array.dtype == dtype else self._cast(array, dtype)

    def _cast(self, array: Array, dtype: np.dtype[Any]) -> Array:
        if array.dtype.kind == "O" and all(isinstance(x, int | float) for x in array.flat):
            return self._cast_each(array, dtype)
        if array.dtype.kind not in "biuf":
            odd = (x for x in array.ravel().tolist() if not isinstance(x, int | float))
            example = list(itertools.islice(odd, 1))
            raise ValueError(f"{self.name} must hold numbers that fit {dtype}, got {example}")
        if array.dtype in exact_sources(dtype):
            return array.astype(dtype)
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
            if array.dtype.kind == dtype.kind == "f":
                wrong = np.isinf(cast) & np.isfinite(array)
                if not self._quiet and not wrong.any():
                    self._warn_if_rounded(array, cast)
            else:
                wrong = (cast != array) | (cast.astype(array.dtype) != array)
        if wrong.any():
            raise ValueError(
                f"{self.name} holds {array[wrong].flat[0]}, which does not fit {dtype}. "
                "Give the dataset a space with a dtype that holds it"
            )
        return cast

    def _cast_each(self, array: Array, dtype: np.dtype[Any]) -> Array:
        """Casts numbers that no one dtype of NumPy's holds."""
        items = [np.array([number]) for number in array.flat]
        if too_large := [item[0] for item in items if item.dtype.kind == "O"]:
            raise ValueError(f"{self.name} holds {too_large[0]}, which does not fit {dtype}")
        cast = [self._cast(item, dtype) for item in items]
        return np.array(cast, dtype).reshape(array.shape)

    def _warn_if_rounded(self, array: Array, cast: Array) -> None:
        if not np.array_equal(array, cast, equal_nan=True):
            self._quiet = self.has_rounded = True
            message = (
                f"{self.name} is {array.dtype} and is rounded to {cast.dtype}, the dtype of its "
                f"space. To keep every digit, give the dataset a space in {array.dtype}"
            )
            warnings.warn(message, RecordingWarning, stacklevel=2)


@functools.cache
def exact_sources(target: np.dtype[Any]) -> frozenset[np.dtype[Any]]:
    """Returns the dtypes whose every value `target` holds. NumPy counts int64 for float64 too."""
    return frozenset(
        source
        for source in map(np.dtype, DTYPES)
        if np.can_cast(source, target)
        and not (source.kind in "iu" and source.itemsize == 8 and target.kind in "fc")
    )


def plain_label(value: Any) -> Any:
    """Returns one entry as a Python number or text, or as an array of its own."""
    return value.item() if isinstance(value, np.generic) else copy.copy(value)
