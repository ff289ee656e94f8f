"""Choosing the adapter for a Gymnasium env."""

import numbers
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.simulator import SimulatorAdapter
from gym_recorders.envs.single import SingleAdapter


def adapter_for(env: Any, autoreset_mode: AutoresetMode | str | None) -> VectorAdapter:
    if isinstance(env, VectorEnv):
        return VectorAdapter(env, autoreset_mode)
    count = getattr(env.unwrapped, "num_envs", None)
    # A wrapper may present a simulator's only env without the batch axis.
    single_space = getattr(env.unwrapped, "single_action_space", env.action_space)
    if not isinstance(count, numbers.Integral) or (
        count == 1 and env is not env.unwrapped and env.action_space == single_space
    ):
        return SingleAdapter(env, autoreset_mode)
    return SimulatorAdapter(env, autoreset_mode)
