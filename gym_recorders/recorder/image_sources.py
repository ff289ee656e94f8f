"""The places that `RecordImages` takes frames from."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.recorder.capture import Final
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Shape, array_type, is_image, leaves, name_of
from gym_recorders.spaces.trees import find_in_space, read_only
from gym_recorders.writer.flattener import Flattener

_CHOICES = (
    '"render", "observations", "observations/<key>", "infos/<key>" '
    "or a function of (observations, infos)"
)


class Source(abc.ABC):
    """Gives batches of frames, by their keys below the source's name.

    Attributes:
        types: The dtype and shape of the frames, where they are known in advance.
        observation_leaves: The leaves of the observation that the frames are.
    """

    def __init__(self, adapter: VectorAdapter) -> None:
        self.adapter = adapter
        self.types: dict[Keys, tuple[np.dtype[Any], Shape]] = {}
        self.observation_leaves: list[Keys] = []

    @abc.abstractmethod
    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]: ...

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        return {}


class _Render(Source):
    """Frames from the env's `render()`."""

    def __init__(self, adapter: VectorAdapter) -> None:
        super().__init__(adapter)
        self._mode = adapter.render_mode
        if self._mode not in ("rgb_array", "depth_array", "rgbd_tuple"):
            raise ValueError(
                f'The source "render" needs an env made with render_mode="rgb_array" (or '
                f'"depth_array" or "rgbd_tuple"), but its render_mode is {self._mode!r}'
            )

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        try:
            frames = self.adapter.render(envs)
        except NotImplementedError as error:
            raise ValueError(f"The env cannot render. Choose a source from {_CHOICES}") from error
        if self._mode == "rgbd_tuple":
            if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in frames):
                raise ValueError("render() must return (rgb, depth) for each env")
            return {("rgb",): [rgb for rgb, _ in frames], ("depth",): [d for _, d in frames]}
        if self._mode == "rgb_array" and np.ndim(frames[0]) == 2 and np.shape(frames[0])[1] <= 4:
            raise ValueError("render() returned one frame, not a frame for each env")
        return {(): frames}


class _Observations(Source):
    """The images in the observation, or below one key of it."""

    def __init__(self, adapter: VectorAdapter, root: Keys) -> None:
        super().__init__(adapter)
        self._root = root
        for keys, leaf in leaves(adapter.observation_space).items():
            value_type = array_type(leaf)
            is_named = keys == root and value_type and len(value_type[1]) >= 2
            if value_type and keys[: len(root)] == root and (is_named or is_image(*value_type)):
                self.types[keys[len(root) :]] = value_type
                self.observation_leaves.append(keys)
        if not self.types:
            raise ValueError(
                f"{name_of(('observations', *root))} holds no image, which is a leaf with two or "
                "more axes and at least 4 KiB. Name a smaller one by its key"
            )

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        adapter, name = self.adapter, "observations"
        return {
            keys: adapter.take(adapter.leaf(observations, self._root + keys, name), envs, name)
            for keys in self.types
        }

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        if not finals.known.any():
            return {}
        return {k: Final(finals.leaf(self._root + k), self._root + k) for k in self.types}


class _Info(Source):
    """Frames from an info that every step has."""

    def __init__(self, adapter: VectorAdapter, key: str) -> None:
        super().__init__(adapter)
        self._key = key

    def _find(self, infos: Any, envs: Array | None) -> Array | None:
        flat = Flattener("infos", infos, self.adapter.batch_size, {self._key}, FINAL_KEYS)
        for (keys, _), column in flat.columns.items():
            column = column if envs is None else column.at(self.adapter.positions(envs))
            if name_of(keys[1:]) == self._key and column.mask().all():
                return column.values
        return None

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        frames = self._find(self.adapter.infos(infos), envs)
        if frames is None:
            raise ValueError(
                f"The infos do not have a frame under {self._key!r} for every env. For a key that "
                "comes and goes, use RecordDataset(infos=...), which stores a mask beside it"
            )
        return {(): frames}

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        frames = None if finals.infos is None else self._find(finals.infos, finals.envs)
        return {} if frames is None else {(): Final(frames)}


class _Function(Source):
    """Frames from a user's function of the observations and infos."""

    def __init__(self, adapter: VectorAdapter, function: Callable[[Any, Any], Any]) -> None:
        super().__init__(adapter)
        self._function = function

    def _call(self, batch: Any, infos: Any, envs: Array | None) -> Any:
        frames = self._function(read_only(batch), read_only(infos))
        if self.adapter.is_single and to_numpy(frames).shape[:1] != (1,):
            frames = [frames]
        return self.adapter.take(frames, envs, "The frames of a source function")

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        batch = self.adapter.batch(observations, self.adapter.observation_space, "observations")
        return {(): self._call(batch, self.adapter.batched_infos(infos), envs)}

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        if not finals.known.any():
            return {}
        try:
            frames = self._call(finals.batch, finals.batched_infos, finals.envs)
        except KeyError:  # it needs an info that the env has no final value of
            return {}
        return {(): Final(frames, may_be_next=True)}


def make_sources(adapter: VectorAdapter, sources: Mapping[str, Any] | None) -> dict[Keys, Source]:
    """Returns each source by the keys of its name below "images"."""
    if sources is None:
        return _default_sources(adapter)
    if not isinstance(sources, Mapping) or not sources or {type(name) for name in sources} != {str}:
        raise ValueError(f"sources must map names to {_CHOICES}, got {sources!r}")
    made: dict[Keys, Source] = {}
    render = _Render(adapter) if "render" in sources.values() else None
    for name, source in sources.items():
        kind, slash, key = source.partition("/") if isinstance(source, str) else (None, "", "")
        if callable(source):
            made[name,] = _Function(adapter, source)
        elif render and source == "render":
            made[name,] = render
        elif kind == "observations":
            root = find_in_space([key], adapter.observation_space)[0] if slash else ()
            made[name,] = _Observations(adapter, root)
        elif kind == "infos" and slash:
            made[name,] = _Info(adapter, key)
        else:
            raise ValueError(f"The source of {name!r} must be {_CHOICES}, got {source!r}")
    return made


def _default_sources(adapter: VectorAdapter) -> dict[Keys, Source]:
    if adapter.render_mode == "rgb_array":
        return {("render",): _Render(adapter)}
    images = [
        keys
        for keys, leaf in leaves(adapter.observation_space).items()
        if (value_type := array_type(leaf)) and is_image(*value_type)
    ]
    if not images:
        raise ValueError(
            'There is nothing to record: the env was not made with render_mode="rgb_array", and '
            f"its observation has no image. Set that mode, or map names in sources= to {_CHOICES}"
        )
    return {keys or ("observations",): _Observations(adapter, keys) for keys in images}
