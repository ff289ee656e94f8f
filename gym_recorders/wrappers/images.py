"""Recording frames, one Zarr chunk each."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import EnvView
from gym_recorders.envs.finals import Finals
from gym_recorders.recording.capture import Final, Tap
from gym_recorders.recording.downscaling import downscale, downscaled_shape
from gym_recorders.recording.sources import Source, make_sources
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of
from gym_recorders.stores.locations import Location
from gym_recorders.wrappers.base import SingleShell, VectorShell
from gym_recorders.wrappers.recorder import Recorder, RecorderOptions
from gym_recorders.writing.planning import ValueType


class _ImagesTap(Tap):
    def __init__(self, view: EnvView, sources: dict[Keys, Source], factor: int) -> None:
        super().__init__(view)
        self._sources = {("images", *name): source for name, source in sources.items()}
        self._factor = factor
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
                self._raw[name + keys] = (dtype, shape, Caster(name_of(name + keys)))
                known[name_of(name[1:] + keys)] = (dtype.name, downscaled_shape(shape, factor))
        self.schema = {"some_images": known}

    def types(self, states: dict[Keys, Any]) -> dict[Keys, ValueType]:
        return {
            keys: ValueType(dtype, downscaled_shape(shape, self._factor), is_frame=True)
            for keys, (dtype, shape, _) in self._raw.items()
        }

    def states(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        count = self.view.num_envs if envs is None else len(envs)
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
        return downscale(cast(frames, dtype, (count, *shape)), self._factor)


class ImagesLogic(Recorder):
    def __init__(
        self,
        env: Any,
        path: Location,
        *,
        sources: Mapping[str, str | Callable[[Any, Any], Any]] | None = None,
        downscale: int = 1,
        autoreset_mode: AutoresetMode | str | None = None,
        **options: Unpack[RecorderOptions],
    ) -> None:
        self._wrap(env, autoreset_mode)
        if not isinstance(downscale, numbers.Integral) or downscale < 1:
            raise ValueError(f"downscale must be an integer of 1 or more, got {downscale!r}")
        view = self._view
        self._join(_ImagesTap(view, make_sources(view, sources), int(downscale)), path, options)


class SingleRecordImages(ImagesLogic, SingleShell):
    """`RecordImages` around a `gymnasium.Env`."""


class RecordImages(ImagesLogic, VectorShell):
    """Records frames without loss and in their own dtype, with one Zarr chunk for each.

    With the path of a `RecordDataset` in the same stack, it adds `images` to that recording.
    Alone, it writes images, rewards and episodes.

    Args:
        env: A vector env or a single one.
        path: A folder or URL. An existing dataset is appended to.
        sources: Maps a name to `"render"`, `"observations"`, `"observations/<key>"`,
            `"infos/<key>"`, or a function from `(observations, infos)` to frames of shape
            `(num_envs, H, W, ...)`. The default is `{"render": "render"}` for an env that renders
            `rgb_array`, and otherwise the observation's images under their keys.
        downscale: Averages this many by this many pixels.
        autoreset_mode: For a vector env that does not state its own.
        **options: As for `RecordDataset`.

    Example:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> envs = gym.make_vec("CartPole-v1", 2, "sync", render_mode="rgb_array")
        >>> with gr.RecordImages(envs, "run.zarr", downscale=4) as envs:
        ...     _ = envs.reset(seed=0)
        ...     _ = envs.step(envs.action_space.sample())
        >>> gr.open_dataset("run.zarr")[0].images["render"].shape
        (2, 100, 150, 3)
    """

    _single = SingleRecordImages
