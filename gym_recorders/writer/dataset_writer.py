"""Writing episodes that come from somewhere other than a running env."""

import dataclasses
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, Unpack

import numpy as np

from gym_recorders.format.record import CommitRecord
from gym_recorders.format.schema import schema_of
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.json_values import plain_json
from gym_recorders.spaces.leaves import Keys, Space, leaves, name_of
from gym_recorders.spaces.serialization import storable, to_json
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.writer.appender import Appender, EpisodeEnd
from gym_recorders.writer.cursor import is_storable_seed
from gym_recorders.writer.given_rollout import check_rollout, rollout_shape
from gym_recorders.writer.given_steps import GivenSteps, check_steps
from gym_recorders.writer.guard import GuardedWriter
from gym_recorders.writer.labels import check_labels
from gym_recorders.writer.options import (
    Options,
    WriterOptions,
    check_fps,
    check_metadata,
    check_names,
)
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.planning import ValueType


class DatasetWriter(GuardedWriter):
    """Writes episodes to a dataset without an env, in the same format as the recorders.

    Args:
        path: A folder or URL. An existing dataset is appended to.
        observation_space: The space of one observation, or None to store none.
        action_space: The space of one action, or None to store none.
        env_spec: What `Dataset.env_spec` gives back, such as `{"id": "CartPole-v1"}`.
        render_fps: The frame rate of the images, if it is known.
        names: For some columns, a name for each entry along the last axis.
        **options: `part`, `metadata`, `compression`, `compression_level`, `frame_codec`,
            `buffer_bytes`, `flush_interval` and `storage_options`, as for `RecordDataset`.

    Examples:
        >>> import gym_recorders as gr
        >>> from gymnasium.spaces import Discrete
        >>> with gr.DatasetWriter("walk.zarr", Discrete(9), Discrete(2)) as writer:
        ...     writer.add_episode([4, 5, 6], [1, 1], [0.0, 1.0], terminated=True, truncated=False)
        >>> gr.open_dataset("walk.zarr")[0].observations
        array([4, 5, 6])
    """

    def __init__(
        self,
        path: Location,
        observation_space: Space | None,
        action_space: Space | None,
        *,
        env_spec: Mapping[str, Any] | None = None,
        render_fps: float | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        **options: Unpack[WriterOptions],
    ) -> None:
        self._options = Options.check(options)
        given = {"observations": observation_space, "actions": action_space}
        self._spaces = {
            kind: storable(space, kind) for kind, space in given.items() if space is not None
        }
        self._options.frame_codecs.check_spaces(self._spaces)
        documents = {kind: to_json(space) for kind, space in self._spaces.items()}
        self._record = CommitRecord(
            self._options.codec,
            documents.get("observations"),
            documents.get("actions"),
            env_spec=None if env_spec is None else plain_json(dict(env_spec)),
            render_fps=check_fps(render_fps),
            metadata=self._options.metadata,
            env_indices=[0],
            names=check_names(names, self._spaces),
        )
        self._appender: Appender | None = None
        self._last_was_rollout = False
        self._part_folder = PartFolder(
            open_store(path, options.get("storage_options")), self._options.part
        )
        schema = {"observation_space": None, "action_space": None} | schema_of(self._record)
        self._part_folder.join(self._record, schema, None)
        super().__init__()

    def add_episode(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminated: bool,
        truncated: bool,
        images: Mapping[str, Any] | None = None,
        infos: Any = None,
        extras: Any = None,
        seed: int | None = None,
        interrupted: bool = False,
        missing_finals: Collection[str] = (),
        labels: Mapping[str, Any] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Adds an episode of T steps, or the last T steps of one begun with `add_steps`.

        If a value does not fit, nothing is added.

        Args:
            observations: `(T + 1, ...)` for each leaf, nested like the space.
            actions: `(T, ...)` for each leaf.
            rewards: `(T,)`, or None for zeros.
            terminated: Whether the last step terminated.
            truncated: Whether the last step was truncated.
            images: `(T + 1, H, W, ...)` by name. The first steps settle their shapes and dtypes.
            infos: A dict of `(T + 1, ...)` with optional `_key` masks, or a list of T + 1 dicts.
                A single value stands for every step.
            extras: Like `infos`, with T entries.
            seed: What a single env would be reset with to replay the episode.
            interrupted: Whether the episode was cut short. That sets its last truncation, as
                does an episode with neither flag.
            missing_finals: The columns, such as `"observations"` or `"images/wrist"`, whose last
                entry does not exist. Give these T entries.
            labels: Values for the whole episode: numbers, bools, text or small arrays.
            metadata: JSON for `Episode.metadata`, where it differs from the writer's.
        """
        terminated = _flag("terminated", terminated)
        truncated, interrupted = _flag("truncated", truncated), _flag("interrupted", interrupted)
        if interrupted and terminated:
            raise ValueError("An episode cannot be both terminated and interrupted")
        if seed is not None and not is_storable_seed(seed):
            raise ValueError(f"seed must be None or an integer from 0 to 2**64 - 1, got {seed!r}")
        interrupted = interrupted or not (terminated or truncated)
        entries = [] if labels is None else check_labels(labels, None)
        own = None if metadata is None else check_metadata(metadata)
        own = None if own == self._options.metadata else own
        end = EpisodeEnd(terminated, truncated or interrupted, interrupted, seed, entries, own)
        given = GivenSteps(observations, actions, rewards, images, infos, extras)
        self._begin(self._add, given, end, missing_finals)

    def add_steps(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        images: Mapping[str, Any] | None = None,
        infos: Any = None,
        extras: Any = None,
    ) -> None:
        """Adds T steps to an episode that `add_episode` will end, for one too large for memory.

        The arguments are those of `add_episode`, with T entries each.

        Examples:
            >>> import gym_recorders as gr
            >>> from gymnasium.spaces import Discrete
            >>> with gr.DatasetWriter("walk.zarr", Discrete(9), Discrete(2)) as writer:
            ...     writer.add_steps([4, 5], [1, 1], [0.0, 0.0])
            ...     writer.add_episode([6, 7], [1], [1.0], terminated=True, truncated=False)
            >>> gr.open_dataset("walk.zarr")[0].observations
            array([4, 5, 6, 7])
        """
        given = GivenSteps(observations, actions, rewards, images, infos, extras)
        self._begin(self._add, given, None, None)

    def add_rollout(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        *,
        next_observations: Any = None,
        images: Mapping[str, Any] | None = None,
        infos: Mapping[str, Any] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Adds T steps of N envs, as a JAX or GPU training loop produces them.

        Row t is an observation, the action taken at it, and the outcome. After an ending, the next
        row begins a new episode. Episodes continue across calls, so N must stay the same. The
        arrays may be NumPy's, JAX's or torch's. If a value does not fit, nothing is added.

        Args:
            observations: `(T, N, ...)` for each leaf, nested like the space.
            actions: `(T, N, ...)` for each leaf.
            rewards: `(T, N)`, or None for zeros.
            terminated: `(T, N)`.
            truncated: `(T, N)`.
            next_observations: What each action led to, *before* any reset. Final observations come
                from here. Without it they are marked as missing, as those of images always are.
            images: `(T, N, H, W, ...)` by name, of the same moment as the observations.
            infos: A dict of `(T, N, ...)` that came with the observations, with optional `_key`
                masks.
            extras: Like `infos`, for values that belong to the action or its outcome.

        Examples:
            >>> import numpy as np, gym_recorders as gr
            >>> from gymnasium.spaces import Discrete
            >>> states = np.array([[0, 5], [1, 6], [0, 7]])
            >>> then, ends, zeros = states + 1, states == 1, np.zeros((3, 2), int)
            >>> with gr.DatasetWriter("walk.zarr", Discrete(9), Discrete(2)) as writer:
            ...     writer.add_rollout(states, zeros, None, ends, zeros, next_observations=then)
            >>> [episode.observations.tolist() for episode in gr.open_dataset("walk.zarr")]
            [[0, 1, 2], [0, 1], [5, 6, 7, 8]]
        """
        given = GivenSteps(observations, actions, rewards, images, infos, extras)
        self._begin(self._add_rollout, given, (terminated, truncated), next_observations)

    def flush(self) -> None:
        """Returns once every episode added so far is durable."""
        self._check_open()
        if self._appender and self._has_started():
            self._appender.part.commit(folding=True)

    def close(self) -> None:
        """Commits and stops. An episode that was not ended is kept as interrupted."""
        super().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _has_started(self) -> bool:
        return self._appender is not None and self._appender.part.started

    def _finish(self) -> None:
        if self._appender and self._has_started():
            self._appender.part.close(self._appender.interrupt)
        else:
            self._part_folder.close_empty(self._record)

    def _add(
        self, given: GivenSteps, end: EpisodeEnd | None, missing_finals: Collection[str] | None
    ) -> None:
        batches = given.leaves(self._spaces)
        batches["rewards",] = given.rewards_of(batches, missing_finals)
        appender = self._appender_for(batches)
        self._refuse_mixing(appender, is_rollout=False)
        part = appender.part
        part.get_ready()
        steps, finals = check_steps(
            part, given, batches, missing_finals, appender.has_open_episodes
        )
        part.start()
        appender.add_stretch(steps, finals, end)

    def _add_rollout(
        self, given: GivenSteps, flags: tuple[Any, Any], next_observations: Any
    ) -> None:
        shape = rollout_shape(flags[0])
        batches = given.leaves(self._spaces)
        batches["rewards",] = np.zeros(shape) if given.rewards is None else given.rewards
        appender = self._appender_for(batches, envs=shape[1])
        self._refuse_mixing(appender, is_rollout=True)
        appender.part.get_ready()
        rollout = check_rollout(appender.part, given, batches, flags, next_observations)
        if shape[0]:
            appender.part.start()
            appender.add_rollout(rollout)

    def _refuse_mixing(self, appender: Appender, *, is_rollout: bool) -> None:
        if appender.has_open_episodes and is_rollout != self._last_was_rollout:
            opener = "add_rollout" if self._last_was_rollout else "add_steps"
            raise ValueError(
                f"{opener} has left an episode open, which these steps would be joined to. End it "
                "first, or use another DatasetWriter; it can have the same path"
            )
        self._last_was_rollout = is_rollout

    def _appender_for(self, batches: dict[Keys, Any], envs: int | None = None) -> Appender:
        """Sets the part up for its first steps, or checks that these are of the same kind.

        `envs` is the size of the batches' second axis, if they have one for envs.
        """
        leading_axes = 1 if envs is None else 2
        images = {keys: batch for keys, batch in batches.items() if keys[0] == "images"}
        if self._appender is None or not self._has_started():
            declared = {
                keys: ValueType.of_space(leaf)
                for kind, space in self._spaces.items()
                for keys, leaf in leaves(space, (kind,)).items()
            }
            declared |= {
                keys: ValueType(x.dtype, x.shape[leading_axes:], True) for keys, x in images.items()
            }
            record = dataclasses.replace(self._record, env_indices=list(range(envs or 1)))
            part = PartWriter(self._part_folder, record, declared, self._options)
            self._appender = Appender(part)
        if (envs or 1) != self._appender.part.envs:
            raise ValueError(
                f"This writer has steps of {self._appender.part.envs} envs, and got those of "
                f"{envs or 1}. Use another DatasetWriter for them; it can have the same path"
            )
        known = [keys for keys in self._appender.part.declared if keys[0] == "images"]
        if images.keys() != set(known):
            raise ValueError(
                f"Got the images {[name_of(keys[1:]) for keys in images]}, "
                f"but earlier steps had {[name_of(keys[1:]) for keys in known]}"
            )
        return self._appender


def _flag(name: str, value: Any) -> bool:
    array = to_numpy(value)
    if value is not None and (array.size != 1 or array.dtype.kind not in "biuf"):
        raise ValueError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(array.any())
