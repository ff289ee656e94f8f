"""Taking frames from their sources at each call, for `RecordImages`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.recorder.capture import Capture, Final
from gym_recorders.recorder.image_sources import Source
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of
from gym_recorders.spaces.pixels import PixelAxes, pixel_axes
from gym_recorders.writer.row_buffer import ValueType


def downscaled_shape(shape: Shape, factor: int, axes: PixelAxes) -> Shape:
    sizes = list(shape)
    for axis in axes:
        sizes[axis] = -(-sizes[axis] // factor)
    return tuple(sizes)


def downscale(frames: Array, factor: int, axes: PixelAxes) -> Array:
    """Shrinks `(frames, ...)`, keeping the dtype. A block at the edge averages what it has."""
    if frames.dtype.kind != "f" and frames.dtype != np.uint8:  # a mean of ids would be no id
        for axis in axes:
            size = frames.shape[axis]
            frames = frames.take(np.arange(0, size, factor) + factor // 2, axis, mode="clip")
        return frames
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


class ImageCapture(Capture):
    """What a `RecordImages` adds to its recording: the frames of each source."""

    def __init__(
        self,
        adapter: VectorAdapter,
        sources: dict[Keys, Source],
        factor: int,
        axes: PixelAxes | Mapping[str, PixelAxes] | None,
    ) -> None:
        super().__init__(adapter)
        self._sources = {("images", *name): source for name, source in sources.items()}
        self._factor = factor
        self._stated_axes = axes
        if isinstance(axes, Mapping) and (unknown := axes.keys() - {name[0] for name in sources}):
            raise ValueError(f"pixel_axes names {sorted(unknown)}, which are no sources")
        # Several names may share the one source that renders.
        self._names_of = {
            source: [name for name, other in self._sources.items() if other is source]
            for source in sources.values()
        }
        # Each column's frames as they come, settled by the space or by the first of them.
        self._raw: dict[Keys, tuple[np.dtype[Any], Shape, Caster]] = {}
        self.names = list({name[:2] for name in self._sources})
        known: dict[str, Any] = {}
        for name, source in self._sources.items():
            if not source.types:
                known[name_of(name[1:])] = None
            for keys, (dtype, shape) in source.types.items():
                if adapter.quirks.misstates_frames:
                    known[name_of(name[1:] + keys)] = None
                    continue
                self._raw[name + keys] = (dtype, shape, Caster(name_of(name + keys)))
                known[name_of(name[1:] + keys)] = (dtype.name, self._stored_shape(name + keys))
        if factor == 1:
            self.observation_leaves = {
                keys for x in sources.values() for keys in x.observation_leaves
            }
        self.schema = {"some_images": known}

    def types(self) -> dict[Keys, ValueType]:
        return {
            keys: ValueType(dtype, self._stored_shape(keys), is_frame=True)
            for keys, (dtype, _, _) in self._raw.items()
        }

    def states(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        count = self.adapter.num_envs if envs is None else len(envs)
        states = {}
        for source, names in self._names_of.items():
            for keys, frames in source.frames(observations, infos, envs).items():
                for name in names:
                    states[name + keys] = self._prepare(name + keys, frames, count)
        return states

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        count = len(finals.envs)
        return {
            name + keys: final._replace(values=self._prepare(name + keys, final.values, count))
            for name, source in self._sources.items()
            for keys, final in source.finals(finals).items()
        }

    def _prepare(self, keys: Keys, frames: Any, count: int) -> Any:
        if keys not in self._raw:
            first = to_numpy(frames[0] if hasattr(frames, "__len__") and len(frames) else frames)
            if first.ndim < 2 or first.dtype.kind not in "biuf" or first.dtype.itemsize > 8:
                raise ValueError(
                    f"{name_of(keys)} must get a frame of numbers with two or more axes for each "
                    f"env, got {first.dtype} of shape {first.shape}: {first.ravel()[:1].tolist()}"
                )
            self._raw[keys] = (np.dtype(first.dtype.name), first.shape, Caster(name_of(keys)))
        dtype, shape, cast = self._raw[keys]
        if self._factor == 1:
            return frames
        return downscale(cast(frames, dtype, (count, *shape)), self._factor, self._axes(keys))

    def _axes(self, keys: Keys) -> PixelAxes:
        stated = self._stated_axes
        stated = stated.get(str(keys[1])) if isinstance(stated, Mapping) else stated
        return pixel_axes(name_of(keys), self._raw[keys][1], stated)

    def _stored_shape(self, keys: Keys) -> Shape:
        shape = self._raw[keys][1]
        return (
            shape if self._factor == 1 else downscaled_shape(shape, self._factor, self._axes(keys))
        )
