"""Random changes to frames, as a `transform` of `Windows.batches`.

Each takes the names of the batch's frames first. Each item gets its own draw, which all frames of
its window share, and all names that are given together. The dtype stays as it is.
"""

import abc
import numbers
import reprlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gym_recorders.arguments import check_integer
from gym_recorders.errors import needs_extra
from gym_recorders.hashing import below
from gym_recorders.public import public
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.pixels import channels_come_last

__all__ = ["ColorJitter", "RandomCrop", "RandomShift", "Resize"]


def _opencv() -> ModuleType:
    with needs_extra("augment"):
        import cv2
    return cv2


class _Augmentation(abc.ABC):
    """Changes the named frames of a batch. A subclass says how."""

    # The uniform numbers that each item draws.
    _draws = 0

    def __init__(self, keys: str | Sequence[str]) -> None:
        self._keys = [keys] if isinstance(keys, str) else keys
        is_list = isinstance(self._keys, list | tuple) and self._keys
        if not (is_list and all(isinstance(key, str) for key in self._keys)):
            raise TypeError(
                f'{type(self).__name__} takes the names of the frames first, such as ["obs"]; '
                f"got {reprlib.repr(keys)}"
            )

    def __call__(self, batch: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        """Returns a new batch with the frames changed."""
        drawn: list[Array] = []

        def change(name: str, values: Any) -> Array:
            if not isinstance(values, np.ndarray) or values.ndim < 3:
                raise ValueError(
                    f"{name} holds no frames of shape (batch, ..., H, W) or (batch, ..., H, W, C). "
                    f"Give {type(self).__name__} the name of each camera, such as 'obs/rgb'"
                )
            if not drawn:
                drawn.append(rng.random((len(values), self._draws)))
            return self._change(name, values, drawn[0])

        for key in dict.fromkeys(self._keys):
            if not any(key.startswith(f"{other}/") for other in self._keys):
                batch = _changed(batch, key, key, change)
        return batch

    def _change(self, name: str, values: Array, draws: Array) -> Array:
        has_channels = channels_come_last(values.shape[1:])
        frames = values if has_channels else values[..., None]
        changed = self._apply(name, frames.reshape(len(values), -1, *frames.shape[-3:]), draws)
        changed = changed.reshape(*frames.shape[:-3], *changed.shape[-3:])
        return changed if has_channels else changed[..., 0]

    @abc.abstractmethod
    def _apply(self, name: str, frames: Array, draws: Array) -> Array:
        """Takes `(items, frames, H, W, C)`, and a row of draws for each item."""


def _changed(tree: Any, path: str, name: str, change: Callable[[str, Any], Array]) -> Any:
    """Returns a copy of a nested batch with all leaves under a path changed."""
    if not isinstance(tree, dict | tuple):
        if path:
            raise KeyError(
                f"The batch has no {name!r}: it has nothing below {name[: -len(path)]!r}"
            )
        return change(name, tree)
    inner = dict(tree) if isinstance(tree, dict) else dict(enumerate(tree))
    if path:
        matches = [key for key in inner if f"{path}/".startswith(f"{key}/")]
        if not matches:
            raise KeyError(f"The batch has no {name!r}. At that level it has {list(inner)}")
        key = max(matches, key=lambda key: len(str(key)))
        inner[key] = _changed(inner[key], path[len(str(key)) + 1 :], name, change)
    else:
        inner = {key: _changed(x, "", f"{name}/{key}", change) for key, x in inner.items()}
    return inner if isinstance(tree, dict) else tuple(inner.values())


@public("gym_recorders.augment")
class RandomCrop(_Augmentation):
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
            _opencv()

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
class RandomShift(_Augmentation):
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
class Resize(_Augmentation):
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
        _opencv()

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
    cv2 = _opencv()
    # Halving averages four pixels, so none is skipped. It is far faster than INTER_AREA.
    while frame.shape[0] > 2 * height or frame.shape[1] > 2 * width:
        halved = max(-(-frame.shape[1] // 2), width), max(-(-frame.shape[0] // 2), height)
        frame = cv2.resize(frame, halved, interpolation=cv2.INTER_LINEAR)
    return np.asarray(cv2.resize(frame, (width, height), interpolation=cv2.INTER_LINEAR))


# From RGB to the grey level Y, and to I and Q, whose length is the saturation and angle the hue.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


@public("gym_recorders.augment")
class ColorJitter(_Augmentation):
    """Changes each item's colours by random amounts. It needs the extra `augment`.

    uint8 is rounded and kept within 0 to 255; floats are not limited. Grey frames and stacks of
    them change only in brightness and contrast.

    Args:
        keys: As for `RandomCrop`. Frames are uint8, float32 or float64.
        brightness: All values are multiplied by a factor from `1 - brightness` to `1 + brightness`.
        contrast: Likewise, for their distance from the item's mean grey.
        saturation: Likewise, for their distance from each pixel's grey.
        hue: Colours turn by up to this share of the colour wheel, at most 0.5, either way.

    Examples:
        >>> import numpy as np
        >>> from gym_recorders.augment import ColorJitter
        >>> batch = {"obs": np.full((8, 84, 84, 3), 100, np.uint8)}
        >>> frames = ColorJitter(["obs"], brightness=0.2)(batch, np.random.default_rng(0))["obs"]
        >>> bool(80 <= frames.min() < frames.max() <= 120)
        True
    """

    _draws = 4

    def __init__(
        self,
        keys: str | Sequence[str],
        brightness: float = 0.0,
        contrast: float = 0.0,
        saturation: float = 0.0,
        hue: float = 0.0,
    ) -> None:
        super().__init__(keys)
        amounts = dict(brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)
        for name, amount in amounts.items():
            most = 0.5 if name == "hue" else 1
            if not (isinstance(amount, numbers.Real) and 0 <= amount <= most):
                raise ValueError(f"{name} must be a number from 0 to {most}, got {amount!r}")
        self._amounts = np.array(list(amounts.values()), np.float64)
        _opencv()

    def _change(self, name: str, values: Array, draws: Array) -> Array:
        may_be_colours = values.ndim > 3 and values.shape[-3] == 3
        if may_be_colours and self._amounts[2:].any() and not channels_come_last(values.shape[1:]):
            raise ValueError(
                f"{name}, of shape {values.shape}, may be three grey frames or colours with "
                "channels first. Saturation and hue need (batch, ..., H, W, 3)"
            )
        return super()._change(name, values, draws)

    def _apply(self, name: str, frames: Array, draws: Array) -> Array:
        channels = frames.shape[4]
        if frames.dtype not in (np.uint8, np.float32, np.float64) or channels not in (1, 3):
            raise ValueError(
                f"ColorJitter takes RGB or grey frames of uint8, float32 or float64, but {name} "
                f"is {frames.dtype} with {channels} channels"
            )
        cv2, out = _opencv(), np.empty(frames.shape, frames.dtype)
        # An item's frames are one tall picture, so each takes one call.
        tall = (len(frames), -1, *frames.shape[3:])
        changes = (2 * draws - 1) * self._amounts
        for target, source, change in zip(
            out.reshape(tall), frames.reshape(tall), changes, strict=True
        ):
            brightness, contrast, saturation = change[:3] + 1
            means = np.array(cv2.mean(source)[:channels]) if contrast != 1 else np.zeros(channels)
            grey = _TO_YIQ[0] @ means if channels == 3 else means[0]
            matrix = np.empty((channels, channels + 1))
            matrix[:, :-1] = contrast * (_recoloured(saturation, change[3]) if channels == 3 else 1)
            matrix[:, -1] = (1 - contrast) * grey
            cv2.transform(source, brightness * matrix, target)
        return out


def _recoloured(saturation: float, turns: float) -> Array:
    cosine, sine = saturation * np.cos(2 * np.pi * turns), saturation * np.sin(2 * np.pi * turns)
    turned = np.array([[1, 0, 0], [0, cosine, -sine], [0, sine, cosine]])
    return np.asarray(_FROM_YIQ @ turned @ _TO_YIQ)
