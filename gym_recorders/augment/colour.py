"""Brightness, contrast, saturation and hue, as one affine map of each pixel."""

import numbers
from collections.abc import Sequence

import numpy as np

from gym_recorders.augment.base import Augmentation, opencv
from gym_recorders.public import public
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.pixels import channels_come_last

# From RGB to the grey level Y, and to I and Q, whose length is the saturation and angle the hue.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


@public("gym_recorders.augment")
class ColorJitter(Augmentation):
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
        opencv()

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
        cv2, out = opencv(), np.empty(frames.shape, frames.dtype)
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
