"""Recording observations, actions, rewards and infos."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.public import public
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.dataset_capture import DatasetCapture, SpaceSelection
from gym_recorders.spaces.leaves import Key, Keys, Space
from gym_recorders.stores.locations import Location
from gym_recorders.wrappers.recorder import RecorderOptions, RecordingWrapper


@public()
class RecordDataset(RecordingWrapper):
    """Records observations, actions and rewards. The agent gets what the env returned.

    Each leaf is stored unflattened, in its space's dtype, and is never clipped. A value that does
    not fit is a ValueError. Recorders in one stack that have the same path write one recording,
    and share their options.

    Args:
        env: A vector env or a single one.
        path: A folder or URL. An existing dataset is appended to.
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
        rewards: An info to store as the reward, such as `"infos/reward"`.
        render_fps: The steps a second. The default is the env's.
        names: For some columns, a name for each entry along the last axis, such as
            `{"actions": ["shoulder", "elbow"]}`.
        part: A name for this writer. The default sorts by start time.
        metadata: A dict of JSON to keep with the part.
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
        path: Location,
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
        def capture(adapter: VectorAdapter) -> Capture:
            observed = adapter.observation_space, observation_space, observation_transform, keys
            acted = adapter.action_space, action_space, action_transform
            observations = SpaceSelection("observations", adapter, *observed)
            actions = SpaceSelection("actions", adapter, *acted)
            return DatasetCapture(adapter, observations, actions, infos)

        super().__init__(env, autoreset_mode, ignore_terminations, capture, path, options)
