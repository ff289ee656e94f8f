"""Recording a registered env under a random or given policy."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import gymnasium as gym

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.envs.specs import find_env
from gym_recorders.stores.locations import Location
from gym_recorders.wrappers.recorders import RecordDataset, RecordImages
from gym_recorders.writer.options import WriterOptions


def record_rollouts(
    env_id: str,
    path: Location,
    *,
    envs: int = 1,
    steps: int = 1000,
    keys: Iterable[str] | None = None,
    render: bool = False,
    policy: Callable[[Any], Any] | None = None,
    seed: int | None = None,
    progress: bool = True,
    **options: Unpack[WriterOptions],
) -> Dataset:
    """Records an env so that `replay_dataset` can check every episode, and opens the dataset.

    Args:
        env_id: A registered id, or `"module:Id"`. Atari and MiniGrid are found if installed.
        path: A folder or URL. An existing dataset is appended to.
        envs: The number of envs, which run in a `SyncVectorEnv`.
        steps: The number of steps of that vector env.
        keys: The observation keys to store, or None for all.
        render: Also store the rendered frames, as `images/render`.
        policy: Maps a batch of observations to a batch of actions. The default is random.
        seed: Seeds the envs and the random policy. The default is a new one, which is stored.
        progress: Whether to show a bar on a terminal.
        **options: As for `DatasetWriter`.

    Examples:
        >>> import gym_recorders as gr
        >>> gr.record_rollouts("Pendulum-v1", "run.zarr", envs=2, steps=200).total_steps
        400
    """
    for name, value, least in [("envs", envs, 1), ("steps", steps, 1), ("seed", seed or 0, 0)]:
        if value < least:
            raise ValueError(f"{name} must be {least} or more, got {value!r}")
    seed = secrets.randbelow(2**30) if seed is None else seed
    find_env(env_id)
    arguments: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
    with contextlib.ExitStack() as stack:
        vector: Any = stack.enter_context(contextlib.closing(_make(env_id, envs, arguments)))
        vector = stack.enter_context(RecordDataset(vector, path, keys=keys, **options))
        if render:
            vector = stack.enter_context(
                RecordImages(vector, path, sources={"render": "render"}, **options)
            )
        # Env i takes `seed + i`, and no env should share the policy's random numbers.
        vector.action_space.seed(seed + envs)
        observations, _ = vector.reset(seed=seed)
        bar = stack.enter_context(progress_bar("Recording", steps, "step", progress))
        for _ in range(steps):
            actions = vector.action_space.sample() if policy is None else policy(observations)
            observations = vector.step(actions)[0]
            bar.update()
    return open_dataset(path, storage_options=options.get("storage_options"))


def _make(
    env_id: str, count: int, arguments: dict[str, Any]
) -> gym.vector.VectorEnv[Any, Any, Any]:
    try:
        # Unlike an env's own vector env, this one seeds each env, which a replay needs.
        return gym.make_vec(env_id, count, "sync", **arguments)
    except gym.error.UnregisteredEnv as error:
        raise ValueError(
            f"{error} Check the id, install the env's package, or name its module as module:Id"
        ) from error
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
        raise ValueError(f"{env_id} cannot render. Record it without rendering") from error
