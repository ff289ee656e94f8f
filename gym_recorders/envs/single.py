"""A single env as a batch of one."""

import numbers
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_recorders.envs.adapter import Seeds, VectorAdapter, batch_leaf
from gym_recorders.spaces.leaves import Array, Keys, Space, leaves, nest, pick


class SingleAdapter(VectorAdapter):
    """A plain `gymnasium.Env`, as a batch of one."""

    is_single = True

    def _describe(self) -> tuple[int, Space, Space]:
        return 1, self.env.observation_space, self.env.action_space

    def _stated_mode(self) -> AutoresetMode:
        resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in self.layers)
        return AutoresetMode.NEXT_STEP if resets_itself else AutoresetMode.DISABLED

    def leaf(self, value: Any, keys: Keys, owner: str) -> Any:
        value = pick(value, keys, owner)
        return value[None] if type(value) is np.ndarray else [value]

    def batch(self, value: Any, space: Space, owner: str) -> Any:
        inner = leaves(space)
        return nest(space, lambda keys: batch_leaf([pick(value, keys, owner)], inner[keys], owner))

    def infos(self, infos: Any) -> Any:
        return [infos]

    def batched_infos(self, infos: Any) -> Any:
        return _BatchOfOne().batch(infos or {})

    def reset_mask(self, options: Mapping[str, Any] | None) -> Array:
        return np.ones(1, bool)

    def seeds(self, seed: Any) -> Seeds:
        return [int(seed)] if isinstance(seed, numbers.Integral) else None

    def render(self, envs: Array | None) -> Any:
        return [self.env.render()]


class _BatchOfOne(VectorEnv):
    """Lends `SingleAdapter` the way in which Gymnasium batches infos."""

    num_envs = 1

    def batch(self, info: dict[str, Any]) -> dict[str, Any]:
        return self._add_info({}, info, 0)
