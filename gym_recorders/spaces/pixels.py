"""What a frame's shape and name tell: which axes are its pixels, and whether it is depth."""

from typing import Any, TypeAlias

import numpy as np

from gym_recorders.spaces.leaves import Array, Shape

PixelAxes: TypeAlias = tuple[int, int]

_MOST_COLOURS = 4
_MOST_CHANNELS = 32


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
    if channels_come_last(shape):
        return -3, -2
    if 2 * shape[-3] <= min(shape[-2:]):
        return -2, -1
    raise ValueError(
        f"Cannot tell which axes of {name}, of shape {shape}, are height and width. State them for "
        "downscale, such as pixel_axes=(0, 1) for channels last or (1, 2) for channels first"
    )


def channels_come_last(shape: Shape) -> bool:
    """Says so of a frame or a window of them. Otherwise the last two axes are the pixels."""
    if len(shape) < 3:
        return False
    height, width, last = shape[-3:]
    # Past that many, it is more likely a window of as many grey frames as they have rows.
    return last <= _MOST_COLOURS or (last <= _MOST_CHANNELS and last < min(height, width))


def depth_unit(
    name: str, dtype: np.dtype[Any], shape: Shape, names: list[str] | None
) -> str | None:
    """Returns "m" or "mm" for a depth map. Its name tells that it is one, or its `names` do."""
    is_map = len(shape) > 1 and shape[2:] in ((), (1,))
    if not (is_map and dtype.kind in "iuf" and dtype.itemsize > 1):
        return None
    if names in (["m"], ["mm"]):
        return names[0]
    usual = "m" if dtype.kind == "f" else "mm"
    return usual if "depth" in name.lower() else None


def as_rgb(frames: Array) -> Array:
    """Returns `(frames, H, W, 3)`, given that, `(frames, 3, H, W)`, or a fourth channel to drop."""
    is_first = frames.shape[1] == 3 and frames.shape[3] != 3
    return np.ascontiguousarray(np.moveaxis(frames, 1, 3) if is_first else frames[..., :3])


def from_rgb(frames: Array, shape: Shape) -> Array:
    """Undoes `as_rgb` for opaque frames that had this shape."""
    if shape[0] == 3 and shape[2] != 3:
        return np.moveaxis(frames, 3, 1)
    return np.pad(frames, [(0, 0)] * 3 + [(0, shape[2] - 3)], constant_values=255)
