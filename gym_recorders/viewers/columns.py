"""Which columns are shown as cameras and which as curves, and what the curves are called."""

from collections.abc import Sequence

import numpy as np

from gym_recorders.dataset.episode import Episode, record_of
from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.columns import Column
from gym_recorders.spaces.leaves import Shape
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
