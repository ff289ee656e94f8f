"""Finding the frames in a batch, and giving them one layout."""

import abc
import reprlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gym_recorders.optional import needs_extra
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.pixels import channels_come_last


def opencv() -> ModuleType:
    with needs_extra("augment"):
        import cv2
    return cv2


class Augmentation(abc.ABC):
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
