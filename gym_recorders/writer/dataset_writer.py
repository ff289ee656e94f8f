"""Writing episodes that come from somewhere other than a running env."""

import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn, Self, Unpack

import numpy as np

from gym_recorders.format.kinds import kind_of
from gym_recorders.public import public
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import Keys, Shape, Space, leaves, name_of, pick
from gym_recorders.spaces.trees import KeyIndex, flatten_tree
from gym_recorders.stores.locations import Location
from gym_recorders.writer.block import Columns, is_storable_seed
from gym_recorders.writer.block_writer import BlockWriter, EpisodeEnd, Rollout, Stretch
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.flattener import flatten_all
from gym_recorders.writer.labels import LabelKinds, check_labels
from gym_recorders.writer.options import WriterOptions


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
        checked = {} if labels is None else self._label_kinds.fit(check_labels(labels, None))
        end = EpisodeEnd(terminated, truncated, interrupted, seed, checked, metadata)
        batches = self._leaves(observations, actions, images)
        states = {keys for keys in [*batches, ("infos",)] if kind_of(keys).has_final}
        with_final = states - _columns_under(missing_finals, states)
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
        batches = self._leaves(observations, actions, images)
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
        batches = self._leaves(observations, actions, images)
        batches["rewards",] = np.zeros(shape) if rewards is None else rewards
        following = {}
        for keys, batch in batches.items():
            _exactly(name_of(keys), batch, shape)
            if keys[0] == "observations" and next_observations is not None:
                leaf = pick(next_observations, keys[1:], "next_observations")
                following[keys] = _exactly(f"next_{name_of(keys)}", leaf, shape)
        flags = [
            Caster(name)(_exactly(name, flag, shape), np.dtype(bool), shape)
            for name, flag in {"terminated": terminated, "truncated": truncated}.items()
        ]
        masked: Columns = {}
        for kind, values in {"infos": infos, "extras": extras}.items():
            if values is not None:
                masked |= flatten_all(kind, _one_axis(kind, values, shape), shape[0] * shape[1])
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

    def _leaves(self, observations: Any, actions: Any, images: Any) -> dict[Keys, Any]:
        """Returns the values of each observation, action and image."""
        self._blocks.check_open()
        found: dict[Keys, Any] = {}
        for kind, value in {"observations": observations, "actions": actions}.items():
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


def _columns_under(names: Collection[str] | None, columns: set[Keys]) -> set[Keys]:
    found: set[Keys] = set()
    index = KeyIndex(columns if names else ())
    for name in [names] if isinstance(names, str) else names or ():
        if (prefix := index.find(name)) is None:
            raise ValueError(f"missing_finals names {name!r}, which is no observation or image")
        found.update(index.under(prefix))
    return found


def _exactly(name: str, batch: Any, shape: Shape) -> Any:
    """Refuses `(N, T)` for `(T, N)` also where one of them is 1, which casting would let pass."""
    found = tuple(getattr(batch, "shape", shape))
    if found[:2] != shape:
        raise ValueError(
            f"{name} has shape {found}, but terminated has {shape[0]} steps of {shape[1]} envs"
        )
    return batch


def _one_axis(name: str, values: Any, shape: Shape) -> Any:
    """Returns infos or extras with steps and envs as one axis. A single value stands for all."""
    if isinstance(values, Mapping):
        return {key: _one_axis(f"{name}/{key}", inner, shape) for key, inner in values.items()}
    array = to_numpy(values)
    if not array.ndim:
        return values
    return _exactly(name, array, shape).reshape(shape[0] * shape[1], *array.shape[2:])


def _flag(name: str, value: Any) -> bool:
    array = to_numpy(value)
    if value is not None and (array.size != 1 or array.dtype.kind not in "biuf"):
        raise ValueError(f"{name} must be True or False, got {reprlib.repr(value)}")
    return bool(array.any())
