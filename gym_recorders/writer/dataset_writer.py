"""Writing episodes that come from somewhere other than a running env."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self, Unpack

import numpy as np

from gym_recorders.format.kinds import kind_of
from gym_recorders.public import public
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import Keys, Space, leaves, name_of, pick
from gym_recorders.spaces.trees import flatten_tree
from gym_recorders.stores.locations import Location
from gym_recorders.writer.block import Columns, is_storable_seed
from gym_recorders.writer.block_writer import BlockWriter
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.flattener import flatten_all
from gym_recorders.writer.given_steps import EpisodeEnd, Rollout, Stretch
from gym_recorders.writer.labels import LabelKinds, check_labels
from gym_recorders.writer.options import WriterOptions
from gym_recorders.writer.row_buffer import types_of
from gym_recorders.writer.step_arguments import (
    check_flag,
    columns_under,
    of_one_step,
    on_one_axis,
    with_leading_shape,
)


@public()
class DatasetWriter:
    """Writes episodes to a dataset without an env, in the same format as the recorders.

    Args:
        path: A folder or URL. An existing dataset is appended to.
        observation_space: The space of one observation, or None to store none.
        action_space: The space of one action, or None to store none.
        env_spec: What `Dataset.env_spec` gives back, such as `{"id": "CartPole-v1"}`.
        render_fps: The frame rate of the images, if it is known.
        names: For some columns, a name for each entry along the last axis.
        **options: `part`, `metadata`, `compression`, `compression_level`, `frame_codec`,
            `buffer_bytes`, `flush_interval`, `keep_last_bytes`, `first_step` and
            `storage_options`, as for `RecordDataset`.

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
        about: dict[str, Any] = {"env_spec": env_spec, "render_fps": render_fps, "names": names}
        about["facts"] = Clock.FACTS
        self._blocks = BlockWriter(path, observation_space, action_space, **about, **options)
        self._label_kinds = LabelKinds()
        self._packed = {
            k for k, x in types_of(self._blocks.spaces).items() if x.packed_as is not None
        }

    def add_step(
        self,
        observation: Any,
        action: Any,
        reward: float | None = None,
        *,
        images: Mapping[str, Any] | None = None,
        infos: Mapping[str, Any] | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Adds one step to the open take, or begins one. If a value does not fit, nothing is added.

        Args:
            observation: What was seen before the action.
            action: What was done.
            reward: What that earned, or None for 0.
            images: `(H, W, ...)` by name, of the same moment as the observation.
            infos: Further values of that moment.
            extras: Values that belong to the action, such as its time.

        Examples:
            >>> import gym_recorders as gr
            >>> from gymnasium.spaces import Discrete
            >>> with gr.DatasetWriter("walk.zarr", Discrete(9), Discrete(2)) as writer:
            ...     writer.label(task="walk right")
            ...     writer.add_step(4, 1)
            ...     writer.end_episode(5, labels={"success": True})
            >>> gr.open_dataset("walk.zarr")[0].labels
            {'task': 'walk right', 'success': True}
        """
        given = {"observations": observation, "actions": action}
        batches = self._as_one_step(self._leaves(given, images))
        batches["rewards",] = to_numpy(0.0 if reward is None else reward)[None]
        masked = of_one_step("infos", infos) | of_one_step("extras", extras)
        try:
            self._blocks.add_stretch(Stretch(batches, masked, None))
        except ValueError as error:
            error.add_note("The take is as it was. A shape's first 1 stands for this one step.")
            raise

    def end_episode(
        self,
        observation: Any = None,
        *,
        images: Mapping[str, Any] | None = None,
        infos: Mapping[str, Any] | None = None,
        terminated: bool | None = None,
        truncated: bool = False,
        labels: Mapping[str, Any] | None = None,
    ) -> None:
        """Ends the open take, and starts a commit without waiting for it.

        Args:
            observation: What the last action led to. Without it, that is marked as missing.
            images: The frames of that moment. Those that are not given are marked as missing.
            infos: Further values of that moment.
            terminated: Whether the task came to its end. By default it did, unless `truncated`.
            truncated: Whether something else, such as a time limit, ended it.
            labels: As for `label`.
        """
        truncated = check_flag("truncated", truncated)
        terminated = not truncated if terminated is None else check_flag("terminated", terminated)
        given = {} if observation is None else {"observations": observation}
        batches = self._as_one_step(self._leaves(given, images)) | {("rewards",): np.zeros(0)}
        with self._checked(labels) as checked:
            end = EpisodeEnd(terminated, truncated, False, None, checked, None)
            self._blocks.add_stretch(Stretch(batches, of_one_step("infos", infos), end))
        self._blocks.start_commit()

    def label(self, **labels: Any) -> None:
        """Labels the open take, or else the next one, with numbers, bools, text or small arrays."""
        with self._checked(labels) as checked:
            self._blocks.label(checked)

    def discard(self) -> None:
        """Drops the open take with its labels. It is hidden as a deleted episode is."""
        self._blocks.discard()
        self._blocks.start_commit()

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
        terminated = check_flag("terminated", terminated)
        truncated, interrupted = (
            check_flag("truncated", truncated),
            check_flag("interrupted", interrupted),
        )
        if interrupted and terminated:
            raise ValueError("An episode cannot be both terminated and interrupted")
        if seed is not None and not is_storable_seed(seed):
            raise ValueError(f"seed must be None or an integer from 0 to 2**64 - 1, got {seed!r}")
        batches = self._leaves({"observations": observations, "actions": actions}, images)
        states = {keys for keys in [*batches, ("infos",)] if kind_of(keys).has_final}
        with_final = states - columns_under(missing_finals, states)
        with self._checked(labels) as checked:
            end = EpisodeEnd(terminated, truncated, interrupted, seed, checked, metadata)
            self._add(batches, rewards, {"infos": infos, "extras": extras}, with_final, end)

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
        batches = self._leaves({"observations": observations, "actions": actions}, images)
        self._add(batches, rewards, {"infos": infos, "extras": extras}, set(), None)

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
                Where it differs from the next row's observation, the episode is interrupted.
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
        shape = tuple(map(int, np.shape(terminated)))
        if len(shape) != 2 or not shape[1]:
            raise ValueError(f"terminated must have the shape (steps, envs), got {shape}")
        batches = self._leaves({"observations": observations, "actions": actions}, images)
        batches["rewards",] = np.zeros(shape) if rewards is None else rewards
        following = {}
        for keys, batch in batches.items():
            with_leading_shape(name_of(keys), batch, shape)
            if keys[0] == "observations" and next_observations is not None:
                leaf = pick(next_observations, keys[1:], "next_observations")
                following[keys] = with_leading_shape(f"next_{name_of(keys)}", leaf, shape)
        flags = [
            Caster(name)(with_leading_shape(name, flag, shape), np.dtype(bool), shape)
            for name, flag in {"terminated": terminated, "truncated": truncated}.items()
        ]
        masked: Columns = {}
        for kind, values in {"infos": infos, "extras": extras}.items():
            if values is not None:
                masked |= flatten_all(kind, on_one_axis(kind, values, shape), shape[0] * shape[1])
        self._blocks.add_rollout(Rollout(batches, following, masked, *flags))

    def flush(self) -> None:
        """Returns once every episode added so far is durable."""
        self._blocks.flush()

    def close(self) -> None:
        """Commits and stops. An episode that was not ended is kept as interrupted."""
        self._blocks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self._blocks.__reduce_ex__(protocol)  # its refusal, which a shallow copy would miss

    @contextlib.contextmanager
    def _checked(self, labels: Mapping[str, Any] | None) -> Iterator[Columns]:
        """Only a call that succeeds settles the kind of a label."""
        kinds = self._label_kinds.copy()
        yield {} if labels is None else kinds.fit(check_labels(labels, None))
        self._label_kinds = kinds

    def _as_one_step(self, values: dict[Keys, Any]) -> dict[Keys, Any]:
        """Gives each leaf an axis of steps. Values of varying length are no arrays."""
        for keys, frame in values.items():
            if keys[0] == "images" and frame.ndim < 2:
                raise ValueError(
                    f"{name_of(keys)} must be a frame of (H, W, ...), got {frame.shape}"
                )
        return {
            keys: [value] if keys in self._packed else to_numpy(value)[None]
            for keys, value in values.items()
        }

    def _leaves(self, given: dict[str, Any], images: Any) -> dict[Keys, Any]:
        """Returns each leaf of the images, and of the "observations" and "actions"."""
        self._blocks.check_open()
        found: dict[Keys, Any] = {}
        for kind, value in given.items():
            if (space := self._blocks.spaces.get(kind)) is not None:
                found |= {(kind, *keys): pick(value, keys, kind) for keys in leaves(space)}
            elif value is not None:
                raise ValueError(f"{kind} were given, but the writer has no space for them")
        frames = flatten_tree({} if images is None else images, ("images",))
        return found | {keys: to_numpy(values) for keys, values in frames.items()}

    def _add(
        self,
        batches: dict[Keys, Any],
        rewards: Any,
        masked: dict[str, Any],
        with_final: set[Keys],
        end: EpisodeEnd | None,
    ) -> None:
        """Checks that each column has an entry for each step, and `with_final` one more."""
        measure = "steps" if rewards is None else "rewards"
        if rewards is None:
            if not batches:
                raise ValueError(
                    "rewards cannot be None, as no other column says how many steps there are"
                )
            keys = min(batches, key=lambda keys: keys[0] != "actions")
            rewards = np.zeros(max(len(batches[keys]) - (keys in with_final), 0))
        elif not (rewards := to_numpy(rewards)).ndim:
            raise ValueError("rewards must have an entry for each step, or be None for zeros")
        length = len(rewards)
        for keys, batch in batches.items():
            count = length + (keys in with_final)
            if hasattr(batch, "__len__") and len(batch) != count:
                hint = f" (or {length}, with missing_finals=)" if count > length else ""
                raise ValueError(
                    f"{name_of(keys)} has {len(batch)} entries, but {length} {measure} "
                    f"call for {count}{hint}"
                )
        columns: Columns = {}
        for kind, values in masked.items():
            if values is not None:
                columns |= flatten_all(kind, values, length + ((kind,) in with_final))
        self._blocks.add_stretch(Stretch(batches | {("rewards",): rewards}, columns, end))
