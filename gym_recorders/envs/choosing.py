"""Choosing the adapter for a Gymnasium env."""

import numbers
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.pools import PoolAdapter, pool_batch_size
from gym_recorders.envs.simulator import OneEnvSimulatorAdapter, SimulatorAdapter
from gym_recorders.envs.single import SingleAdapter
from gym_recorders.envs.supersuit import SuperSuitAdapter
from gym_recorders.spaces.leaves import leaves


def adapter_for(env: Any, autoreset_mode: AutoresetMode | str | None) -> VectorAdapter:
    return _adapter_class(env)(env, autoreset_mode)


def _adapter_class(env: Any) -> type[VectorAdapter]:
    base = env.unwrapped
    if isinstance(env, VectorEnv):
        if pool_batch_size(base) not in (None, env.num_envs):
            return PoolAdapter
        if not isinstance(base, VectorEnv):  # such as ManiSkillVectorEnv
            return SimulatorAdapter
        return VectorAdapter if hasattr(env, "single_action_space") else SuperSuitAdapter
    count = getattr(base, "num_envs", None)
    if not isinstance(count, numbers.Integral):
        return SingleAdapter
    # A wrapper may present a simulator's only env without the batch axis.
    single_actions = getattr(base, "single_action_space", env.action_space)
    if count != 1 or env is base or env.action_space != single_actions:
        return SimulatorAdapter
    return OneEnvSimulatorAdapter if _observations_keep_batch_axis(env) else SingleAdapter


def _observations_keep_batch_axis(env: Any) -> bool:
    shapes = [leaf.shape for leaf in leaves(env.observation_space).values()]
    single = getattr(env.unwrapped, "single_observation_space", env.observation_space)
    return env.observation_space != single and all(shape and shape[0] == 1 for shape in shapes)
