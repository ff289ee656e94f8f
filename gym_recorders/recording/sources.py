"""The places that `RecordImages` takes frames from."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import FINAL_KEYS, EnvView
from gym_recorders.envs.finals import Finals, take
from gym_recorders.recording.capture import Final
from gym_recorders.recording.selection import read_only
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Shape, array_type, is_image, leaves, name_of
from gym_recorders.spaces.subsets import find_in_space
from gym_recorders.writing.entries import Flattener

_CHOICES = (
    '"render", "observations", "observations/<key>", "infos/<key>" '
    "or a function of (observations, infos)"
)


class Source(abc.ABC):
    """Gives batches of frames, by their keys below the source's name.

    Attributes:
        types: The dtype and shape of the frames, where they are known in advance.
    """

    def __init__(self, view: EnvView) -> None:
        self.view = view
        self.types: dict[Keys, tuple[np.dtype[Any], Shape]] = {}

    @abc.abstractmethod
    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]: ...

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        return {}


class _Render(Source):
    def __init__(self, view: EnvView) -> None:
        super().__init__(view)
        self._mode = view.env.render_mode
        if self._mode not in ("rgb_array", "depth_array", "rgbd_tuple"):
            raise ValueError(
                f'The source "render" needs an env made with render_mode="rgb_array" (or '
                f'"depth_array" or "rgbd_tuple"), but its render_mode is {self._mode!r}'
            )

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        try:
            frames = self.view.render(envs)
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
    def __init__(self, view: EnvView, root: Keys) -> None:
        super().__init__(view)
        self._root = root
        for keys, leaf in leaves(view.observation_space).items():
            kind = array_type(leaf)
            is_named = keys == root and kind and len(kind[1]) >= 2
            if kind and keys[: len(root)] == root and (is_named or is_image(*kind)):
                self.types[keys[len(root) :]] = kind
        if not self.types:
            raise ValueError(
                f"{name_of(('observations', *root))} holds no image, which is a leaf with two or "
                "more axes and at least 4 KiB. Name a smaller one by its key"
            )

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        view, name = self.view, "observations"
        return {
            keys: take(view.leaf(observations, self._root + keys, name), envs, view.num_envs, name)
            for keys in self.types
        }

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        if not finals.known.any():
            return {}
        return {k: Final(finals.leaf(self._root + k), self._root + k) for k in self.types}


class _Info(Source):
    def __init__(self, view: EnvView, key: str) -> None:
        super().__init__(view)
        self._key = key

    def _find(self, infos: Any, envs: Array | None) -> Array | None:
        for entry in Flattener(infos, self.view.num_envs, {self._key}, FINAL_KEYS).entries:
            # A partial reset reports only its own envs, and only those are stored.
            if self.view.resetting is not None:
                entry = entry._replace(present=entry.mask() | ~self.view.resetting)
            entry = entry if envs is None else entry.select(envs)
            if name_of(entry.keys) == self._key and entry.mask().all():
                return entry.values
        return None

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        frames = self._find(self.view.infos(infos), envs)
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
    def __init__(self, view: EnvView, function: Callable[[Any, Any], Any]) -> None:
        super().__init__(view)
        self._function = function

    def _call(self, batch: Any, infos: Any, envs: Array | None) -> Any:
        frames = self._function(read_only(batch), read_only(infos))
        if self.view.is_single and to_numpy(frames).shape[:1] != (1,):
            frames = [frames]
        return take(frames, envs, self.view.num_envs, "The frames of a source function")

    def frames(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        batch = self.view.batch(observations, self.view.observation_space, "observations")
        return {(): self._call(batch, self.view.batched_infos(infos), envs)}

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        if not finals.known.any():
            return {}
        try:
            frames = self._call(finals.batch, finals.batched_infos, finals.envs)
        except KeyError:  # it needs an info that the env has no final value of
            return {}
        return {(): Final(frames, may_be_next=True)}


def make_sources(view: EnvView, sources: Mapping[str, Any] | None) -> dict[Keys, Source]:
    """Returns each source by the keys of its name below "images"."""
    if sources is None:
        return _default_sources(view)
    if not isinstance(sources, Mapping) or not sources or {type(name) for name in sources} != {str}:
        raise ValueError(f"sources must map names to {_CHOICES}, got {sources!r}")
    made: dict[Keys, Source] = {}
    render = _Render(view) if "render" in sources.values() else None
    for name, source in sources.items():
        kind, slash, key = source.partition("/") if isinstance(source, str) else (None, "", "")
        if callable(source):
            made[name,] = _Function(view, source)
        elif render and source == "render":
            made[name,] = render
        elif kind == "observations":
            root = find_in_space(key, view.observation_space) if slash else ()
            made[name,] = _Observations(view, root)
        elif kind == "infos" and slash:
            made[name,] = _Info(view, key)
        else:
            raise ValueError(f"The source of {name!r} must be {_CHOICES}, got {source!r}")
    return made


def _default_sources(view: EnvView) -> dict[Keys, Source]:
    if getattr(view.env, "render_mode", None) == "rgb_array":
        return {("render",): _Render(view)}
    images = [
        keys
        for keys, leaf in leaves(view.observation_space).items()
        if (kind := array_type(leaf)) and is_image(*kind)
    ]
    if not images:
        raise ValueError(
            'There is nothing to record: the env was not made with render_mode="rgb_array", and '
            f"its observation has no image. Set that mode, or map names in sources= to {_CHOICES}"
        )
    return {keys or ("observations",): _Observations(view, keys) for keys in images}
