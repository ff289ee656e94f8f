"""Entries of columns, with their masks, and the indices that pick among them."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.spaces.leaves import Array

_FEW_NUMBERS = 16


class Values(NamedTuple):
    """Entries of one column, and which of them are present. None means all."""

    values: Array
    present: Array | None = None

    @classmethod
    def of_masked(cls, values: np.ma.MaskedArray[Any, Any]) -> Values:
        """An entry is absent if any of its numbers is masked."""
        absent = np.ma.getmaskarray(values).any(axis=tuple(range(1, values.ndim)))
        return cls(np.asarray(values.data), np.asarray(~absent))

    def as_masked(self) -> np.ma.MaskedArray[Any, Any]:
        absent = np.zeros(self.values.shape, bool)
        absent[~self.mask()] = True
        return np.ma.MaskedArray(self.values, absent)

    def at(self, index: Any) -> Values:
        """Indexes the values and their mask alike."""
        values, present = self
        if type(index) is np.ndarray and index.dtype.kind == "i":  # `take` is three times faster
            return Values(
                values.take(index, 0), None if present is None else present.take(index, 0)
            )
        return Values(values[index], None if present is None else present[index])

    def only(self, keep: Array) -> Values:
        return Values(self.values, keep if self.present is None else self.present & keep)

    def mask(self) -> Array:
        return np.ones(len(self.values), bool) if self.present is None else self.present

    def copy(self) -> Values:
        return Values(self.values.copy(), None if self.present is None else self.present.copy())

    @property
    def nbytes(self) -> int:
        """The size of the values, with the text or bytes that an array of objects refers to."""
        values = self.values
        return values.nbytes + (sum(map(len, values.flat)) if values.dtype.kind == "O" else 0)


def same_entries(first: Array, second: Array, leading_axes: int = 1) -> Array:
    """Says which entries are equal. Here, NaN equals NaN."""
    differs = first != second
    if first.dtype.kind in "fc" and (is_nan := first != first).any():
        differs &= ~(is_nan & (second != second))
    size = math.prod(differs.shape[leading_axes:])
    flat = differs.reshape(*differs.shape[:leading_axes], size)
    if 0 < size <= _FEW_NUMBERS:  # NumPy reduces a short axis several times slower than this
        return np.asarray(~functools.reduce(np.logical_or, np.moveaxis(flat, -1, 0)))
    return np.asarray(~flat.any(axis=-1))


def is_one_index(selection: Any) -> bool:
    """Says whether it is an integer, also one of NumPy's, or an array or a tensor without axes."""
    return hasattr(selection, "__index__") and not getattr(selection, "ndim", 0)


def as_indices(selection: object, size: int, owner: str) -> Array:
    """Returns integers, negative ones too, or a mask as indices from 0 to `size - 1`."""
    if isinstance(selection, np.ma.MaskedArray):  # labels, of which some may be unknown
        if selection.dtype != bool:
            raise TypeError(
                f"A label of {selection.dtype} selects no {owner}. Compare it, as in "
                'dataset.labels["success"] == 1'
            )
        selection = selection.filled(False)
    array = np.asarray(selection)
    if array.dtype == bool:
        if array.shape != (size,):
            raise IndexError(f"A mask of shape {array.shape} does not fit {size} {owner}")
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"{owner.capitalize()} take an integer, a slice, a list of integers or a mask, "
            f"got {selection!r}"
        )
    if not array.size:
        return np.zeros(0, np.int64)
    least, most = int(array.min()), int(array.max())
    if least < -size or most >= size:
        wrong = most if most >= size else least
        raise IndexError(f"Index {wrong} is out of range for {size} {owner}")
    array = array.astype(np.int64)
    return array % size if least < 0 else array


def refuse_repeats(indices: Array, owner: str) -> None:
    """Catches a mask of zeros and ones, which NumPy's rules take for indices."""
    if len(np.unique(indices)) < len(indices):
        raise ValueError(
            f"Some {owner} are named twice, so nothing was changed. If you meant a mask, it must "
            "hold bools: use .astype(bool)"
        )


def packed(indices: Array) -> range | Array:
    """Returns indices in a form that pickles small."""
    steps = np.diff(indices)
    if steps.size and steps[0] and (steps == steps[0]).all():
        return range(indices[0], indices[-1] + steps[0], steps[0])
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))


def unpacked(indices: range | Array) -> Array:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    return indices.astype(np.int64, copy=False)
