"""Any image column of an episode as RGB pictures."""

import math
from collections.abc import Iterator

import numpy as np

from gym_recorders.dataset.episode import Episode, existing_steps, read_at
from gym_recorders.reader.columns import Column
from gym_recorders.reader.pieces import pieces
from gym_recorders.spaces.leaves import Array
from gym_recorders.viewers.columns import depth_shape, unit_of_depth

# Values that all stay below this are labels, such as MiniGrid's, and would look black.
_LEAST_BRIGHT = 32
# Black is kept for the pixels of a depth map that have no reading.
_NEAREST_SHADE = 32
# The shades of a depth map are settled from this many of its frames.
_DEPTH_SAMPLES = 16


class Frames:
    """Some entries of a column, each as `(H, W, 3)` uint8, read a few at a time.

    Attributes:
        steps: Those of the wanted steps that the column has. A missing final is not among them.
    """

    def __init__(self, episode: Episode, column: Column, wanted: Array) -> None:
        self._episode, self._column = episode, column
        self.steps = existing_steps(episode, column.keys, wanted)

    def __iter__(self) -> Iterator[Array]:
        if unit_of_depth(self._episode, self._column):
            yield from self._depth_maps()
            return
        limits = None
        for batch in self._batches():
            if limits is None:  # settled once, so that the frames do not flicker
                has_alpha = bool((batch[..., -1] == 255).all())
                limits = self._limits(_as_tiles(batch[0], has_alpha).shape[-1] == 3)
            for frame in batch:
                yield _side_by_side(_to_bytes(_as_tiles(frame, has_alpha), *limits))

    def depth_quantiles(self, shares: Array) -> Array:
        """Returns quantiles of the pixels with a reading. Cameras give 0 where they have none."""
        stride = max(math.ceil(len(self.steps) / _DEPTH_SAMPLES), 1)
        steps = self.steps[::stride]
        values = read_at(self._episode, self._column.keys, steps).values
        readings = values[np.isfinite(values) & (values != 0)]
        return np.asarray(np.quantile(readings if readings.size else [1.0], shares))

    def _depth_maps(self) -> Iterator[Array]:
        """Gives each shade to equally many pixels, as a far floor would leave all objects black."""
        distances = np.unique(self.depth_quantiles(np.linspace(0, 1, 64)))
        shades = np.linspace(_NEAREST_SHADE, 255, len(distances))
        for batch in self._batches():
            for frame in batch:
                depth = frame.reshape(*depth_shape(self._column), 1)
                grey = np.where(
                    (depth == 0) | np.isnan(depth), 0, np.interp(depth, distances, shades)
                )
                yield grey.round().astype(np.uint8).repeat(3, 2)

    def _batches(self) -> Iterator[Array]:
        # Scaling takes several times a batch's own memory.
        for span in pieces(len(self.steps), [2 * self._column.entry_bytes]):
            yield read_at(self._episode, self._column.keys, self.steps[span]).values

    def _limits(self, is_colour: bool) -> tuple[float, float]:
        """Returns the values that become black and white."""
        info = self._column.info
        if info.dtype == np.uint8 and info.is_image and is_colour:
            return 0, 255
        low, high = math.inf, -math.inf
        for batch in self._batches():
            if (finite := batch[np.isfinite(batch)]).size:
                low, high = min(low, float(finite.min())), max(high, float(finite.max()))
        if low >= 0 and (is_colour or info.dtype == np.uint8):
            if high <= 1:
                return 0, 1
            if _LEAST_BRIGHT <= high <= 255:
                return 0, 255
        return (low, high) if low < high else (0, max(high, 1))


def _as_tiles(frame: Array, has_alpha: bool) -> Array:
    """Returns `(tiles, H, W, 1 or 3)`. Height and width are the largest two neighbouring axes."""
    shape = frame.shape
    at = max(
        range(len(shape) - 1),
        key=lambda axis: (min(shape[axis : axis + 2]), -max(shape[axis : axis + 2])),
    )
    if shape[at + 2 :] == (4,) and has_alpha:
        frame, shape = frame[..., :3], (*shape[:-1], 3)
    # Any other axis, such as that of a stack of frames, is laid out as tiles.
    colour = [axis for axis in (at + 2, at - 1) if 0 <= axis < len(shape) and shape[axis] == 3][:1]
    axes = [at, at + 1, *colour]
    frame = np.moveaxis(frame, axes, range(-len(axes), 0))
    return frame.reshape(-1, *shape[at : at + 2], 3 if colour else 1)


def _to_bytes(values: Array, low: float, high: float) -> Array:
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values
    with np.errstate(all="ignore"):
        scaled = (values.astype(np.float64) - low) * (255 / (high - low))
    rounded: Array = np.nan_to_num(scaled).clip(0, 255).round()
    return rounded.astype(np.uint8)


def _side_by_side(tiles: Array) -> Array:
    count, height, width, _ = tiles.shape
    columns = count if count <= 3 else math.ceil(count**0.5)
    rows = -(-count // columns)
    sheet = np.zeros((rows * columns, height, width, 3), np.uint8)
    sheet[:count] = tiles
    grid = sheet.reshape(rows, columns, height, width, 3).swapaxes(1, 2)
    return grid.reshape(rows * height, columns * width, 3)
