"""The state of an env's `np_random`, with which an episode replays on its own.

It is five uint64: PCG64's state and increment, each as its high and its low half, and its spare
32 bits with a bit above them that says whether there are any. Zeros stand for "unknown".
"""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.quirks import comes_from
from gym_recorders.spaces.leaves import Array

UNKNOWN = (0,) * 5
_LOW = 2**64 - 1


def envs_in_reach(adapter: VectorAdapter) -> list[gym.Env[Any, Any]]:
    """Returns each env, if its generator can be read just before each of its resets."""
    base, envs = adapter.base, []
    if adapter.is_single and not hasattr(base, "num_envs"):
        envs = [base]
    elif isinstance(base, gym.vector.SyncVectorEnv) and adapter.mode is not AutoresetMode.SAME_STEP:
        envs = [env.unwrapped for env in base.envs]
    # An Atari game draws from a generator of its own.
    return [] if envs and comes_from(envs[0], "ale_py") else envs


def state_of(env: gym.Env[Any, Any]) -> tuple[int, ...]:
    generator = getattr(env.np_random, "bit_generator", None)
    if type(generator) is not np.random.PCG64:
        return UNKNOWN
    whole = generator.state
    state, increment = whole["state"]["state"], whole["state"]["inc"]
    spare = whole["has_uint32"] << 32 | whole["uinteger"]
    return state >> 64, state & _LOW, increment >> 64, increment & _LOW, spare


def as_generator(state: Array) -> np.random.Generator | None:
    if not state.any():
        return None
    high, low, high_increment, low_increment, spare = state.tolist()
    generator = np.random.PCG64(0)
    generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": high_increment << 64 | low_increment},
        "has_uint32": spare >> 32 & 1,
        "uinteger": spare & 2**32 - 1,
    }
    return np.random.Generator(generator)
