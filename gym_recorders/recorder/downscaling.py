"""Averaging k by k pixels."""

import numpy as np

from gym_recorders.spaces.leaves import Array, Shape
from gym_recorders.spaces.pixels import PixelAxes


def downscaled_shape(shape: Shape, factor: int, axes: PixelAxes) -> Shape:
    sizes = list(shape)
    for axis in axes:
        sizes[axis] = -(-sizes[axis] // factor)
    return tuple(sizes)


def downscale(frames: Array, factor: int, axes: PixelAxes) -> Array:
    """Shrinks `(frames, ...)`, keeping the dtype. A block at the edge averages what it has."""
    # float32 holds these sums exactly, and divides them finely enough to round rightly.
    exact_in_float32 = frames.dtype.itemsize == 1 and factor <= 64
    total = frames
    counts: Array = np.ones((), np.float32 if exact_in_float32 else np.float64)
    for axis in axes:
        moved = np.moveaxis(total, axis, 0)
        sums = moved[::factor].astype(counts.dtype)
        for offset in range(1, min(factor, len(moved))):
            piece = moved[offset::factor]
            sums[: len(piece)] += piece
        along = np.minimum(len(moved) - np.arange(0, len(moved), factor), factor)
        counts = counts * along.astype(counts.dtype).reshape(-1, *(1,) * (-axis - 1))
        total = np.moveaxis(sums, 0, axis)
    total /= counts
    return (total if frames.dtype.kind == "f" else np.rint(total, out=total)).astype(frames.dtype)
