"""Checking the indices and masks by which users pick episodes, items or envs."""

import numpy as np

from gym_recorders.spaces.leaves import Array


def as_indices(selection: object, size: int, owner: str) -> Array:
    """Returns integers, negative ones too, or a mask as indices from 0 to `size - 1`."""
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
