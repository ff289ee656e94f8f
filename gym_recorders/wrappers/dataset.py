"""Recording observations, actions, rewards and infos."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Unpack

from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import EnvView
from gym_recorders.envs.finals import Finals
from gym_recorders.recording.capture import Final, Tap
from gym_recorders.recording.selection import Selection
from gym_recorders.spaces.leaves import Array, Key, Keys, Space, leaves, name_of
from gym_recorders.spaces.serialization import to_json
from gym_recorders.stores.locations import Location
from gym_recorders.wrappers.base import SingleShell, VectorShell
from gym_recorders.wrappers.recorder import Recorder, RecorderOptions
from gym_recorders.writing.planning import ValueType


class _DatasetTap(Tap):
    def __init__(
        self, view: EnvView, observations: Selection, actions: Selection, infos: Any
    ) -> None:
        super().__init__(view)
        self._observations, self._actions = observations, actions
        self._both = {"observations": observations, "actions": actions}
        self.names = [(kind,) for kind in self._both]
        self.transforms = tuple(kind for kind, part in self._both.items() if part.is_transformed)
        self.schema = {
            "observation_space": to_json(observations.space),
            "action_space": to_json(actions.space),
        }
        infos = [infos] if isinstance(infos, str) else infos or ()
        self.infos = infos is True or [name_of(k if isinstance(k, tuple) else [k]) for k in infos]
        if view.quirks.shares_memory:
            self._warn_of_garbage()

    def _warn_of_garbage(self) -> None:
        stored = self._observations.origins.values()
        for keys, leaf in leaves(self.view.observation_space).items():
            if isinstance(leaf, spaces.Text | spaces.OneOf) and keys in stored:
                self.view.warn_once(
                    f"AsyncVectorEnv can garble a {type(leaf).__name__} space such as "
                    f"{name_of(('observations', *keys))} in shared memory. "
                    "Make it with shared_memory=False"
                )

    def types(self, states: dict[Keys, Any]) -> dict[Keys, ValueType]:
        return {
            keys: ValueType.of_space(leaf)
            for kind, part in self._both.items()
            for keys, leaf in leaves(part.space, (kind,)).items()
        }

    def states(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        return self._observations.batches(observations, envs)

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        return self._observations.finals(finals) if finals.known.any() else {}

    def actions(self, actions: Any, envs: Array | None) -> dict[Keys, Any]:
        return self._actions.batches(actions, envs)


class DatasetLogic(Recorder):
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
        **options: Unpack[RecorderOptions],
    ) -> None:
        self._wrap(env, autoreset_mode)
        view = self._view
        observations = Selection(
            "observations",
            view,
            view.observation_space,
            observation_space,
            observation_transform,
            keys,
        )
        actions = Selection("actions", view, view.action_space, action_space, action_transform)
        self._join(_DatasetTap(view, observations, actions, infos), path, options)


class SingleRecordDataset(DatasetLogic, SingleShell):
    """`RecordDataset` around a `gymnasium.Env`."""


class RecordDataset(DatasetLogic, VectorShell):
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
        **options: See below.

    Keyword Args:
        env_indices: Record only these envs.
        part: A name for this writer. The default sorts by start time.
        metadata: A dict of JSON to keep with the part.
        compression: "zstd" (the default), "lz4", "gzip" or None.
        compression_level: The default is 1 for zstd, 5 for lz4 and 4 for gzip.
        buffer_bytes: The size of all buffers together, 256 MiB by default, or two rows if that
            is more. When they are full, `step` waits.
        flush_interval: Seconds between commits, 5 by default.
        storage_options: The settings of the object store, for a URL.

    Example:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> with gr.RecordDataset(gym.make_vec("Pendulum-v1", 4), "run.zarr") as envs:
        ...     _ = envs.reset(seed=0)
        ...     for _ in range(200):
        ...         _ = envs.step(envs.action_space.sample())
        >>> dataset = gr.open_dataset("run.zarr")
        >>> len(dataset), dataset[0].observations.shape, dataset[0].actions.shape
        (4, (201, 3), (200, 1))
    """

    _single = SingleRecordDataset
