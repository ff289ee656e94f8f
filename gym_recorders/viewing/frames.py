"""Any image column of an episode as RGB pictures."""

import math
from collections.abc import Iterator

import numpy as np

from gym_recorders.reading.catalog import Catalog, Name
from gym_recorders.reading.columns import ColumnReader
from gym_recorders.reading.episode import EpisodeReader
from gym_recorders.reading.pieces import pieces
from gym_recorders.spaces.leaves import Array

# Values that all stay below this are labels, such as MiniGrid's, and would look black.
_DARKEST = 32


def image_column(catalog: Catalog, name: Name | None) -> ColumnReader | None:
    """Returns the named column, or by default the first image. Rendered frames come first."""
    drawable = [
        column
        for column in catalog.columns.values()
        if len(column.info.shape) >= 2
        and all(column.info.shape)
        and column.info.dtype.kind in "biuf"
    ]
    if name is None:
        images = [column for column in drawable if column.info.is_image]
        return min(images, key=lambda column: column.keys[0] != "images", default=None)
    below = [column for column in catalog.under(catalog.find(name)) if column in drawable]
    if len(below) != 1:
        choices = [column.name for column in below or drawable]
        advice = f"Choose one of {choices}" if choices else "No column has two or more axes"
        raise ValueError(f"{name!r} is not one image. {advice}")
    return below[0]


class Frames:
    """Some entries of a column, each as `(H, W, 3)` uint8, read a few at a time.

    Attributes:
        steps: Those of the wanted steps that the column has. A missing final is not among them.
    """

    def __init__(self, episode: EpisodeReader, column: ColumnReader, wanted: Array) -> None:
        self._episode, self._column = episode, column
        self.steps = episode.existing_steps(column.keys, wanted)

    def __iter__(self) -> Iterator[Array]:
        limits = None
        for batch in self._batches():
            if limits is None:  # settled once, so that the frames do not flicker
                has_alpha = bool((batch[..., -1] == 255).all())
                limits = self._limits(_as_tiles(batch[0], has_alpha).shape[-1] == 3)
            for frame in batch:
                yield _side_by_side(_to_bytes(_as_tiles(frame, has_alpha), *limits))

    def _batches(self) -> Iterator[Array]:
        # Scaling takes several times a batch's own memory.
        for span in pieces(len(self.steps), [2 * self._column.entry_bytes]):
            yield self._episode.read_at(self._column.keys, self.steps[span]).values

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
            if _DARKEST <= high <= 255:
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
