"""Crops, shifts and resizing."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_recorders.augment.base import Augmentation, opencv
from gym_recorders.public import public
from gym_recorders.spaces.leaves import Array
from gym_recorders.training.arguments import check_integer
from gym_recorders.training.hashing import below


@public("gym_recorders.augment")
class RandomCrop(Augmentation):
    """Cuts a random patch out of each item's frames.

    Args:
        keys: Names in the batch, such as `"obs"`, `"obs/rgb"`, or a subtree that holds only frames.
            Frames are `(batch, ..., H, W, C)`, or `(batch, ..., H, W)` for grey ones, stacks and
            channels first.
        size: The patch's `(height, width)`, or one number for both.
        resize: A size to scale the patch to. That needs the extra `augment`.

    Examples:
        >>> import numpy as np
        >>> from gym_recorders.augment import RandomCrop
        >>> batch = {"obs": np.zeros((8, 2, 84, 84, 3), np.uint8)}
        >>> RandomCrop(["obs"], size=(76, 76))(batch, np.random.default_rng(0))["obs"].shape
        (8, 2, 76, 76, 3)
    """

    _draws = 2

    def __init__(
        self,
        keys: str | Sequence[str],
        size: int | Sequence[int],
        resize: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__(keys)
        self._size = _check_size("size", size)
        self._resize = None if resize is None else _check_size("resize", resize)
        if self._resize:
            opencv()

    def _apply(self, name: str, frames: Array, draws: Array) -> Array:
        (height, width), spare = self._size, np.subtract(frames.shape[2:4], self._size)
        if (spare < 0).any():
            raise ValueError(f"Cannot crop {self._size} out of {name}, of size {frames.shape[2:4]}")
        size = self._resize or self._size
        out = np.empty((*frames.shape[:2], *size, frames.shape[4]), frames.dtype)
        for item, (top, left) in enumerate(below(spare + 1, draws).tolist()):
            _resize_into(out[item], frames[item, :, top : top + height, left : left + width])
        return out


@public("gym_recorders.augment")
class RandomShift(Augmentation):
    """Moves each item's frames by whole pixels, and repeats their edge, as DrQ does.

    Args:
        keys: As for `RandomCrop`.
        pad: The most pixels to move by, in each direction.

    Examples:
        >>> import numpy as np
        >>> from gym_recorders.augment import RandomShift
        >>> batch = {"obs": np.zeros((8, 4, 84, 84), np.uint8)}
        >>> RandomShift(["obs"], pad=4)(batch, np.random.default_rng(0))["obs"].shape
        (8, 4, 84, 84)
    """

    _draws = 2

    def __init__(self, keys: str | Sequence[str], pad: int = 4) -> None:
        super().__init__(keys)
        self._pad = check_integer("pad", pad, 0)

    def _apply(self, name: str, frames: Array, draws: Array) -> Array:
        height, width = frames.shape[2:4]
        if self._pad >= min(height, width):
            raise ValueError(
                f"pad={self._pad} would move {name}, of size {height, width}, out of view"
            )
        out = np.empty(frames.shape, frames.dtype)
        shifts = below(2 * self._pad + 1, draws) - self._pad
        for target, source, (down, right) in zip(out, frames, shifts.tolist(), strict=True):
            top, bottom = max(down, 0), height + min(down, 0)
            left, end = max(right, 0), width + min(right, 0)
            rows = target[:, top:bottom]
            rows[:, :, left:end] = source[:, top - down : bottom - down, left - right : end - right]
            rows[:, :, :left] = rows[:, :, left : left + 1]
            rows[:, :, end:] = rows[:, :, end - 1 : end]
            target[:, :top] = rows[:, :1]
            target[:, bottom:] = rows[:, -1:]
        return out


@public("gym_recorders.augment")
class Resize(Augmentation):
    """Scales frames to one size. It needs the extra `augment`.

    uint8 and floats are interpolated. Other integers and bools, such as masks and depth in
    millimetres, take the nearest pixel.

    Args:
        keys: As for `RandomCrop`.
        size: The new `(height, width)`, or one number for both.

    Examples:
        >>> import numpy as np
        >>> from gym_recorders.augment import Resize
        >>> batch = {"obs": np.zeros((8, 96, 128, 3), np.uint8)}
        >>> Resize(["obs"], size=(48, 64))(batch, np.random.default_rng(0))["obs"].shape
        (8, 48, 64, 3)
    """

    def __init__(self, keys: str | Sequence[str], size: int | Sequence[int]) -> None:
        super().__init__(keys)
        self._size = _check_size("size", size)
        opencv()

    def _apply(self, name: str, frames: Array, draws: Array) -> Array:
        out = np.empty((*frames.shape[:2], *self._size, frames.shape[4]), frames.dtype)
        for target, source in zip(out, frames, strict=True):
            _resize_into(target, source)
        return out


def _check_size(name: str, size: Any) -> tuple[int, int]:
    pair = (size, size) if isinstance(size, numbers.Integral) else size
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise ValueError(f"{name} must be (height, width) or one number, got {size!r}")
    return check_integer(name, pair[0], 1), check_integer(name, pair[1], 1)


def _resize_into(out: Array, frames: Array) -> None:
    """Both are `(frames, H, W, C)`."""
    old, new = frames.shape[1:3], out.shape[1:3]
    if old == new:
        out[...] = frames
    elif frames.dtype == np.uint8 or frames.dtype.kind == "f":
        source = frames.astype(np.float32) if frames.dtype == np.float16 else frames
        for target, frame in zip(out, source, strict=True):
            target[...] = _interpolated(frame, *new).reshape(target.shape)
    else:
        rows, columns = (
            (2 * np.arange(n) + 1) * o // (2 * n) for o, n in zip(old, new, strict=True)
        )
        out[...] = frames[:, rows[:, None], columns]


def _interpolated(frame: Array, height: int, width: int) -> Array:
    cv2 = opencv()
    # Halving averages four pixels, so none is skipped. It is far faster than INTER_AREA.
    while frame.shape[0] > 2 * height or frame.shape[1] > 2 * width:
        halved = max(-(-frame.shape[1] // 2), width), max(-(-frame.shape[0] // 2), height)
        frame = cv2.resize(frame, halved, interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR))
