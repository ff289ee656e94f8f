"""For Stable-Baselines3: the three wrappers around a `VecEnv`, and the replay buffer."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import Seeds, VectorAdapter, layers_of
from gym_recorders.errors import needs_extra
from gym_recorders.interop.sb3_buffer import ReplayBuffer
from gym_recorders.spaces.leaves import Array, Space
from gym_recorders.spaces.trees import flatten_tree
from gym_recorders.wrappers import episode_statistics, recorders
from gym_recorders.wrappers.env_wrapper import EnvWrapper
from gym_recorders.wrappers.recorders import RecordingWrapper

with needs_extra("sb3"):
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

__all__ = ["RecordDataset", "RecordEpisodeStatistics", "RecordImages", "ReplayBuffer"]

_FINAL = "terminal_observation"


class _VecEnvAdapter(VectorAdapter):
    """Makes a Stable-Baselines3 `VecEnv` look like a vector env that resets in the same step."""

    def _describe(self) -> tuple[int, Space, Space]:
        return self.env.num_envs, self.env.observation_space, self.env.action_space

    def reset_infos(self) -> Any:
        """Isaac Lab's `Sb3VecEnvWrapper` has none, as its `unwrapped` is the simulator."""
        return getattr(self.base, "reset_infos", None) or [{}] * self.num_envs

    def _stated_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP

    def steps_of_trainer(self) -> int:
        """A `VecEnv` is not told of its model, so this looks among the callers."""
        for frame, _ in traceback.walk_stack(None):
            if frame.f_code.co_name == "collect_rollouts":
                model = frame.f_locals.get("self")
                if isinstance(model, BaseAlgorithm) and self.env in layers_of(model.env):
                    return int(model.num_timesteps)
        return 0

    def infos(self, infos: Any) -> Any:
        """The info of an env that ended is its final one, and the reset's is kept elsewhere."""
        pairs = zip(infos, self.reset_infos(), strict=True)
        return [
            after_reset if info.get(_FINAL) is not None else info for info, after_reset in pairs
        ]

    def batched_infos(self, infos: Any) -> Any:
        return self.infos(infos)

    def finals(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        finals = [info.get(_FINAL) for info in infos]
        if observations is not None and not isinstance(self.base, VecEnv):
            # Without a real final observation, Isaac Lab gives the one from after the reset.
            firsts = flatten_tree(observations)
            for env, final in enumerate(finals):
                own = flatten_tree(final).items()
                if final is not None and all(
                    np.array_equal(x, firsts[k][env], True) for k, x in own
                ):
                    finals[env] = None
        return finals, list(infos)

    def seeds(self, seed: Any, options: Mapping[str, Any] | None) -> Seeds:
        """A `VecEnv` keeps both until its next reset."""
        given = zip(*(getattr(self.base, x, ()) for x in ("_seeds", "_options")), strict=True)
        return [None if own_options else own_seed for own_seed, own_options in given] or None

    def render(self, envs: Array | None) -> Any:
        return self._of_envs(self.env.get_images(), envs)


class _VecEnvWrapper(EnvWrapper, VecEnvWrapper):  # type: ignore[misc]
    """Calls a wrapper's hooks around the methods of a `VecEnv`."""

    step = VecEnvWrapper.step

    def _wrap(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> VectorAdapter:
        if not isinstance(env, VecEnv):
            raise TypeError(
                f"This wraps a Stable-Baselines3 VecEnv, got {type(env)}. For a Gymnasium env, "
                f"use gym_recorders.{type(self).__name__}"
            )
        VecEnvWrapper.__init__(self, env)
        self.metadata = getattr(env, "metadata", {})
        adapter = _VecEnvAdapter(env, autoreset_mode)
        self._reset_infos = adapter.reset_infos
        for layer in adapter.layers if isinstance(self, RecordingWrapper) else ():
            if isinstance(layer, VecNormalize | VecFrameStack):
                adapter.warn_once(
                    f"A recorder outside {type(layer).__name__} stores its output, not the env's. "
                    "For the env's own values, put the recorder inside it"
                )
        return adapter

    def reset(self) -> Any:  # type: ignore[override]
        """Resets all envs, and returns what they returned."""
        self._hooks.before_reset(None, None)
        observations = self.venv.reset()
        self._hooks.after_reset(observations, self._reset_infos())
        return observations

    def step_async(self, actions: Any) -> None:
        """Starts a step."""
        self._hooks.before_step(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        """Finishes the step, and returns what the envs returned."""
        result = observations, rewards, dones, infos = self._hooks.around(self.venv.step_wait)
        truncated = np.zeros(self.num_envs, bool)
        for env in np.flatnonzero(dones):
            truncated[env] = infos[env].get("TimeLimit.truncated", False)
        self._hooks.after_step(
            observations, rewards, np.logical_xor(dones, truncated), truncated, infos
        )
        return result


class RecordEpisodeStatistics(episode_statistics.RecordEpisodeStatistics, _VecEnvWrapper):
    """`gym_recorders.RecordEpisodeStatistics` for a `VecEnv`. It takes the place of `Monitor`.

    An env that ends gets `infos[env]["episode"] = {"r", "l", "t"}`, as Python numbers.

    Examples:
        >>> import gymnasium as gym
        >>> from stable_baselines3.common.vec_env import DummyVecEnv
        >>> envs = DummyVecEnv([lambda: gym.make("CartPole-v1", max_episode_steps=1)])
        >>> envs = RecordEpisodeStatistics(envs)
        >>> _ = envs.reset()
        >>> envs.step([0])[3][0]["episode"]["r"]
        1.0
    """


class RecordDataset(recorders.RecordDataset, _VecEnvWrapper):
    """`gym_recorders.RecordDataset` for a `VecEnv`.

    A step that both terminates and truncates is stored as terminated, as a `VecEnv` reports it.

    Examples:
        >>> import gym_recorders as gr
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> with RecordDataset(make_vec_env("CartPole-v1", 2), "run.zarr") as envs:
        ...     _ = envs.reset(), envs.step([0, 1])
        >>> gr.open_dataset("run.zarr")[0].observations.shape
        (2, 4)
    """


class RecordImages(recorders.RecordImages, _VecEnvWrapper):
    """`gym_recorders.RecordImages` for a `VecEnv`. A source function gets a list of infos.

    Examples:
        >>> import gym_recorders as gr
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> with RecordImages(make_vec_env("CartPole-v1", 2), "run.zarr", downscale=4) as envs:
        ...     _ = envs.reset(), envs.step([0, 1])
        >>> gr.open_dataset("run.zarr")[0].images["render"].shape
        (2, 100, 150, 3)
    """
