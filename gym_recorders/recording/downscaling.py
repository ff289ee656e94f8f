"""Averaging k by k pixels."""

from typing import TypeAlias

import numpy as np

from gym_recorders.spaces.leaves import Array, Shape

PixelAxes: TypeAlias = tuple[int, int]

_MOST_COLOURS = 4
_MOST_CHANNELS = 16


def pixel_axes(name: str, shape: Shape, stated: PixelAxes | None) -> PixelAxes:
    """Returns the axes of a frame's height and width, counted from the end."""
    if stated is not None:
        if not all(-len(shape) <= axis < len(shape) for axis in stated):
            raise ValueError(f"pixel_axes={stated} does not fit {name}, of shape {shape}")
        height, width = (axis % len(shape) - len(shape) for axis in stated)
        if height == width:
            raise ValueError(f"pixel_axes={stated} names one axis of {name} twice")
        return height, width
    if len(shape) == 2:
        return -2, -1
    first, middle, last = shape[-3:]
    if last <= _MOST_COLOURS or (first > _MOST_COLOURS and _is_channels(last, first, middle)):
        return -3, -2
    is_small_board = first == middle  # such as (4, 4, 16), which may be channels last
    if not is_small_board and (first <= _MOST_COLOURS or _is_channels(first, middle, last)):
        return -2, -1
    raise ValueError(
        f"Cannot tell which axes of {name}, of shape {shape}, are height and width. State them for "
        "downscale, such as pixel_axes=(0, 1) for channels last or (1, 2) for channels first"
    )


def _is_channels(size: int, height: int, width: int) -> bool:
    is_square = height == width > size
    return is_square or size <= _MOST_CHANNELS < min(height, width)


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
