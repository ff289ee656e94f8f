"""`RecordDataset` and `RecordImages`, and what they have in common."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Self, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.buffer.replay_buffer import ReplayBuffer
from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.public import public
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.dataset_capture import DatasetCapture, SpaceSelection
from gym_recorders.recorder.destination import Target
from gym_recorders.recorder.group import RecorderGroup
from gym_recorders.recorder.image_capture import ImageCapture
from gym_recorders.recorder.image_sources import make_sources
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Key, Keys, Space
from gym_recorders.spaces.pixels import PixelAxes
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.wrappers.env_wrapper import EnvWrapper
from gym_recorders.wrappers.hooks import Hooks
from gym_recorders.writer.options import WriterOptions


class RecorderOptions(WriterOptions, total=False):
    """The keyword arguments of both recorders."""

    env_indices: Sequence[int] | Array | None
    episode_trigger: Callable[[int], Any] | None
    keep: Callable[[dict[str, Any]], Any] | None
    max_bytes: float | None
    rewards: str | None
    render_fps: float | None
    names: Mapping[str, Sequence[str]] | None


class RecordingWrapper(EnvWrapper):
    """The base of both recorders. It joins the group of one further in that has the same path."""

    def __init__(
        self,
        env: Any,
        autoreset_mode: AutoresetMode | str | None,
        ignore_terminations: bool,
        make_capture: Callable[[VectorAdapter], Capture],
        path: Location | ReplayBuffer,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(env, autoreset_mode, ignore_terminations)
        adapter, capture = self._adapter, make_capture(self._adapter)
        # None means "not given", except for the compression.
        defaults = RecorderOptions.__annotations__.keys() - {"compression"}
        given = {k: v for k, v in options.items() if v is not None or k not in defaults}
        if isinstance(path, ReplayBuffer):
            target = path.as_target(capture.spaces, given, adapter.num_envs)
        else:
            store = open_store(path, given.get("storage_options"))
            target = Target(store.location, store, {})
        given |= target.options
        if "env_indices" in given:
            given["env_indices"] = _check_env_indices(given["env_indices"], adapter.num_envs)
        groups = [
            vars(layer)["_group"] for layer in adapter.layers if isinstance(layer, RecordingWrapper)
        ]
        shared = [group for group in groups if group.location == target.location]
        if shared:
            shared[0].join(capture, given)
        self._group: RecorderGroup = shared[0] if shared else RecorderGroup(target, capture, given)
        self._hooks = Hooks._make([*self._group.outermost_hooks(), self._group.close])

    @property
    def spec(self) -> Any:
        """The env's own spec, so that an env made from it does not record."""
        return self._adapter.env.spec

    def annotate(self, /, **values: Any) -> None:
        """Stores values of your own with the next step, as `extras/<name>`.

        Steps without a name have False in the `_<name>` mask beside it. For a value that holds
        for a whole episode, see `label`.

        Args:
            **values: Numbers, arrays or text of shape `(num_envs, ...)`, or dicts of them.
                For a single env, the values themselves.

        Examples:
            >>> import gymnasium as gym, numpy as np, gym_recorders as gr
            >>> with gr.RecordDataset(gym.make_vec("CartPole-v1", 2), "run.zarr") as envs:
            ...     _ = envs.reset(seed=0)
            ...     envs.annotate(log_prob=[-0.5, -0.25])
            ...     _ = envs.step(np.array([0, 1]))
            >>> gr.open_dataset("run.zarr")[1].extras
            {'log_prob': array([-0.25]), '_log_prob': array([ True])}
        """
        self._group.annotate(values)

    def label(self, /, *, where: Any = None, **values: Any) -> None:
        """Labels the episode of the latest `reset` or `step`, also if that step ended it.

        A later label of the same name replaces an earlier one.

        Args:
            where: The envs to label, as a mask or as indices. The default is all.
            **values: Numbers, bools, text or small arrays, of shape `(num_envs, ...)` or one for
                all. For a single env, the values themselves.

        Examples:
            >>> import gymnasium as gym, gym_recorders as gr
            >>> env = gym.make("CartPole-v1", max_episode_steps=1)
            >>> with gr.RecordDataset(env, "run.zarr") as env:
            ...     _ = env.reset(), env.step(0)
            ...     env.label(task="balance", success=True)
            >>> gr.open_dataset("run.zarr")[0].labels
            {'task': 'balance', 'success': True}
        """
        self._group.label(values, where)

    def discard(self, where: Any = None) -> None:
        """Drops the episode of the latest `reset` or `step`, whether it is under way or has ended.

        It does not reset the env. Steps that were stored already stay on disk until a copy.

        Args:
            where: The envs whose episodes to drop, as a mask or as indices. The default is all.

        Examples:
            >>> import gymnasium as gym, gym_recorders as gr
            >>> with gr.RecordDataset(gym.make_vec("CartPole-v1", 3), "run.zarr") as envs:
            ...     _ = envs.reset(), envs.step(envs.action_space.sample())
            ...     envs.discard(where=[1])
            >>> [episode.env for episode in gr.open_dataset("run.zarr")]
            [0, 2]
        """
        self._group.discard(where)

    def flush(self) -> None:
        """Returns once every finished episode is durable, and visible to readers.

        Examples:
            >>> import gymnasium as gym, gym_recorders as gr
            >>> env = gr.RecordDataset(gym.make("CartPole-v1", max_episode_steps=1), "run.zarr")
            >>> _ = env.reset(), env.step(0)
            >>> env.flush()
            >>> len(gr.open_dataset("run.zarr"))
            1
            >>> env.close()
        """
        self._group.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> Literal[False]:
        self.close()
        return False

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._group.__reduce_ex__(protocol)  # its refusal, ahead of any of the env's own


def _check_env_indices(indices: Any, count: int) -> list[int]:
    array: Array = to_numpy(list(indices) if isinstance(indices, set | range) else indices)
    sound = array.ndim == 1 and array.size and array.dtype.kind in "iu"
    if not sound or array.min() < 0 or array.max() >= count or len(set(array)) < array.size:
        raise ValueError(
            f"env_indices must be distinct integers from 0 to {count - 1}, got {indices!r}"
        )
    return sorted(array.tolist())


@public()
class RecordDataset(RecordingWrapper):
    """Records observations, actions and rewards. The agent gets what the env returned.

    Each leaf is stored unflattened, in its space's dtype, and is never clipped. A value that does
    not fit is a ValueError. Recorders in one stack that have the same path write one recording,
    and share their options.

    Args:
        env: A vector env or a single one.
        path: A folder or URL. An existing dataset is appended to. Or a `ReplayBuffer` to fill,
            whose spaces are then the default ones.
        keys: The observation keys to store. `"a/b"` reaches into nested spaces.
        observation_space: The dataset's own space, for one env. Alone, it stores the keys that it
            names, in its dtypes. With a transform, it describes the result.
        observation_transform: Maps a batch `(num_envs, ...)` of observations to what is stored.
            It also gets final observations. A single env's come as a batch of one.
        action_space: Like `observation_space`, for actions.
        action_transform: Like `observation_transform`, for actions.
        infos: The info keys to store, or True for all that are numbers, arrays or text.
        autoreset_mode: For a vector env that does not state its own.
        ignore_terminations: End episodes only at a truncation or a reset. It is for an env that
            does not reset itself, and holds for the wrappers around this one too.
        **options: See below.

    Keyword Args:
        env_indices: Record only these envs.
        episode_trigger: Record episode `k` only if `episode_trigger(k)`. `k` counts from 0 the
            episodes that begin in the recorded envs.
        keep: Store an episode that has ended only if this returns True. It gets a dict of `env`,
            `length`, `return`, `terminated`, `truncated`, `interrupted`, `labels` and `info`.
        max_bytes: Begin no more episodes once this much is stored.
        keep_last_bytes: Hold the dataset near this size, by dropping its oldest episodes.
        first_step: The `global_step` at which a resumed training starts.
        rewards: An info to store as the reward, such as `"infos/reward"`.
        render_fps: The steps a second. The default is the env's.
        names: For some columns, a name for each entry along the last axis, such as
            `{"actions": ["shoulder", "elbow"]}`.
        part: A name for this writer. The default sorts by start time.
        metadata: A dict to keep with the part. What JSON has no form for becomes text.
        compression: "zstd" (the default), "lz4", "gzip" or None.
        compression_level: The default is 1 for zstd, 5 for lz4 and 4 for gzip.
        frame_codec: How frames are stored: "delta" (lossless), "jpeg" or "h264" (lossy), maybe
            with a level as in "jpeg:85", or a dict of these by column. The default is lossless.
        buffer_bytes: The size of all buffers together, 256 MiB by default, or two rows if that
            is more. When they are full, `step` waits.
        flush_interval: Seconds between commits, 5 by default.
        storage_options: The settings of the object store, for a URL.

    Examples:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> with gr.RecordDataset(gym.make_vec("Pendulum-v1", 4), "run.zarr") as envs:
        ...     _ = envs.reset(seed=0)
        ...     for _ in range(200):
        ...         _ = envs.step(envs.action_space.sample())
        >>> dataset = gr.open_dataset("run.zarr")
        >>> len(dataset), dataset[0].observations.shape, dataset[0].actions.shape
        (4, (201, 3), (200, 1))
    """

    def __init__(
        self,
        env: Any,
        path: Location | ReplayBuffer,
        *,
        keys: Iterable[Key | Keys] | None = None,
        observation_space: Space | None = None,
        observation_transform: Callable[[Any], Any] | None = None,
        action_space: Space | None = None,
        action_transform: Callable[[Any], Any] | None = None,
        infos: Iterable[Key | Keys] | bool = (),
        autoreset_mode: AutoresetMode | str | None = None,
        ignore_terminations: bool = False,
        **options: Unpack[RecorderOptions],
    ) -> None:
        if isinstance(path, ReplayBuffer):
            if observation_space is None:
                observation_space = path.observation_space
            action_space = path.action_space if action_space is None else action_space

        def capture(adapter: VectorAdapter) -> Capture:
            observed = adapter.observation_space, observation_space, observation_transform, keys
            acted = adapter.action_space, action_space, action_transform
            observations = SpaceSelection("observations", adapter, *observed)
            actions = SpaceSelection("actions", adapter, *acted)
            return DatasetCapture(adapter, observations, actions, infos)

        super().__init__(env, autoreset_mode, ignore_terminations, capture, path, options)


@public()
class RecordImages(RecordingWrapper):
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
        downscale: Averages this many by this many pixels. Integers other than uint8, such as
            object ids, and bools take the middle one.
        pixel_axes: The axes of a frame's height and width, such as `(0, 1)`, or a dict of them by
            source. `downscale` needs them only where the shape leaves doubt, and then says so.
        autoreset_mode: For a vector env that does not state its own.
        ignore_terminations: End episodes only at a truncation or a reset. It is for an env that
            does not reset itself, and holds for the wrappers around this one too.
        **options: As for `RecordDataset`.

    Examples:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> envs = gym.make_vec("CartPole-v1", 2, "sync", render_mode="rgb_array")
        >>> with gr.RecordImages(envs, "run.zarr", downscale=4) as envs:
        ...     _ = envs.reset(seed=0)
        ...     _ = envs.step(envs.action_space.sample())
        >>> gr.open_dataset("run.zarr")[0].images["render"].shape
        (2, 100, 150, 3)
    """

    def __init__(
        self,
        env: Any,
        path: Location,
        *,
        sources: Mapping[str, str | Callable[[Any, Any], Any]] | None = None,
        downscale: int = 1,
        pixel_axes: PixelAxes | Mapping[str, PixelAxes] | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        ignore_terminations: bool = False,
        **options: Unpack[RecorderOptions],
    ) -> None:
        if not isinstance(downscale, numbers.Integral) or downscale < 1:
            raise ValueError(f"downscale must be an integer of 1 or more, got {downscale!r}")

        for axes in pixel_axes.values() if isinstance(pixel_axes, Mapping) else [pixel_axes]:
            if axes is not None and (np.shape(axes) != (2,) or np.asarray(axes).dtype.kind != "i"):
                raise ValueError(f"pixel_axes must be two integers, such as (0, 1), got {axes!r}")

        def capture(adapter: VectorAdapter) -> Capture:
            return ImageCapture(adapter, make_sources(adapter, sources), int(downscale), pixel_axes)

        super().__init__(env, autoreset_mode, ignore_terminations, capture, path, options)
