"""Which columns are shown as cameras and which as curves, and cameras as RGB pictures."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gym_recorders.dataset.episode import Episode, existing_steps, read_at, record_of
from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.columns import Column
from gym_recorders.reader.steps import pieces
from gym_recorders.spaces.leaves import Array, Shape
from gym_recorders.spaces.pixels import depth_unit

# For a dataset that does not say its frame rate.
DEFAULT_FPS = 30
_SMALLEST_SIDE = 16


def _is_camera(column: Column) -> bool:
    """A small colour picture is not stored as an image, but it should be shown as one."""
    info = column.info
    if info.dtype == np.uint8 and len(info.shape) == 3:
        channels, side, _ = sorted(info.shape)
        return info.is_image or (channels == 3 and side >= _SMALLEST_SIDE)
    return info.is_image


def cameras(catalog: Catalog, names: Name | list[Name] | None) -> list[Column]:
    """Returns the named columns or subtrees, or by default all images, rendered ones first."""
    drawable = [
        column
        for column in catalog.columns.values()
        if len(column.info.shape) >= 2
        and all(column.info.shape)
        and column.info.dtype.kind in "biuf"
    ]
    if names is None:
        images = [column for column in drawable if _is_camera(column)]
        return sorted(images, key=lambda column: column.keys[0] != "images")
    if names == []:
        raise ValueError("column is an empty list. Name a column, or leave it out")
    found, can_draw = [], set(drawable)
    for name in names if isinstance(names, list) else [names]:
        below = [column for column in catalog.under(catalog.find(name)) if column in can_draw]
        if not below:
            choices = [column.name for column in drawable]
            advice = f"Choose one of {choices}" if choices else "No column has two or more axes"
            raise ValueError(f"{name!r} holds no image. {advice}")
        found += below
    return found


def curves(catalog: Catalog, kinds: Sequence[str]) -> list[Column]:
    """Returns the columns of real numbers, other than images, under some kinds."""
    columns = [column for kind in kinds for column in catalog.under((kind,))]
    return [
        x for x in columns if x.info.dtype.kind in "biuf" and not _is_camera(x) and x.entry_bytes
    ]


def line_names(episode: Episode, column: Column) -> list[str]:
    """Returns a name for each number of an entry: from `names`, or else its index."""
    shape, names = column.info.shape or (1,), record_of(episode).names.get(column.name)
    if not names or len(names) != shape[-1]:
        if not column.info.shape:
            return [""]
        names = [f"[{index}]" for index in range(shape[-1])]
    return ["".join(f"[{x}]" for x in at[:-1]) + names[at[-1]] for at in np.ndindex(shape)]


def unit_of_depth(episode: Episode, column: Column) -> str | None:
    names = record_of(episode).names.get(column.name)
    return depth_unit(column.name, column.info.dtype, depth_shape(column), names)


def depth_shape(column: Column) -> Shape:
    """Returns the shape without a single channel that comes first or last."""
    shape = column.info.shape
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        return shape[:2] if shape[2] == 1 else shape[1:]
    return shape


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
