"""The replay buffer behind Stable-Baselines3's interface."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.buffer import replay_buffer
from gym_recorders.errors import needs_extra
from gym_recorders.public import public
from gym_recorders.spaces.leaves import Array, Space
from gym_recorders.spaces.trees import map_leaves
from gym_recorders.stores.locations import Location

with needs_extra("sb3"):
    from stable_baselines3.common import buffers, type_aliases


@public("gym_recorders.interop.sb3")
class ReplayBuffer(buffers.BaseBuffer):  # type: ignore[misc]
    """A `replay_buffer_class` for DQN, SAC and TD3. Give the keywords in `replay_buffer_kwargs`.

    Continuous actions are held as Stable-Baselines3 gives them: scaled to [-1, 1].

    Args:
        path: Where the buffer is also a dataset. A model that is loaded fills its buffer from it,
            so make it absolute.
        n_steps: The steps that a transition spans.
        gamma: The model's discount, which more than one step needs.
        handle_timeout_termination: Whether a time limit is told from a termination.

    Attributes:
        buffer: The `gym_recorders.ReplayBuffer` behind it.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=ReplayBuffer).learn(200)
        >>> len(model.replay_buffer.buffer)
        200
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Space,
        action_space: Space,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        *,
        path: Location | None = None,
        n_steps: int = 1,
        gamma: float | None = None,
        handle_timeout_termination: bool = True,
    ) -> None:
        super().__init__(buffer_size, observation_space, action_space, device, n_envs)
        if n_steps > 1 and gamma is None:
            raise ValueError("With n_steps, give the model's gamma in replay_buffer_kwargs too")
        if isinstance(action_space, spaces.Box):
            action_space = spaces.Box(-1, 1, action_space.shape, np.float32)
        self._spans_steps, self._knows_timeouts = n_steps > 1, handle_timeout_termination
        self.buffer = replay_buffer.ReplayBuffer(
            observation_space,
            action_space,
            max(buffer_size, n_envs),
            path=path,
            n_step=n_steps,
            gamma=1.0 if gamma is None else gamma,
            seed=int(np.random.randint(2**31)),
        )
        self._no_timeouts = np.zeros(n_envs, bool)

    def size(self) -> int:
        """Returns the steps of each env."""
        return int(len(self.buffer) // self.n_envs)

    def add(
        self, obs: Any, next_obs: Any, action: Array, reward: Array, done: Array, infos: list[Any]
    ) -> None:
        """Adds one step of all envs."""
        truncated = self._no_timeouts
        if self._knows_timeouts:
            for env in done.nonzero()[0].tolist():
                if infos[env].get("TimeLimit.truncated", False):
                    done, truncated = done.astype(bool), truncated.copy()
                    done[env], truncated[env] = False, True
        if action.dtype.kind == "f":  # as Stable-Baselines3's own buffers do
            action = action.astype(np.float32, copy=False)
        self.buffer.add(obs, action, reward, done, truncated, next_obs)

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Returns tensors, normalized by `env` if that is a `VecNormalize`."""
        batch = self.buffer.sample(batch_size)
        as_tensor = functools.partial(self.to_torch, copy=False)

        def observations(name: str) -> Any:
            values = map_leaves(lambda x: x[:, None] if x.ndim == 1 else x, batch[name])
            return map_leaves(as_tensor, self._normalize_obs(values, env))

        has_dicts = isinstance(self.observation_space, spaces.Dict)
        kind = (
            type_aliases.DictReplayBufferSamples if has_dicts else type_aliases.ReplayBufferSamples
        )
        return kind(
            observations("observations"),
            as_tensor(batch["actions"].reshape(batch_size, -1)),
            observations("next_observations"),
            as_tensor(batch["terminations"][:, None].astype(np.float32)),
            as_tensor(self._normalize_reward(batch["rewards"][:, None], env)),
            *([as_tensor(batch["discounts"][:, None])] if self._spans_steps else []),
        )

    def _get_samples(self, batch_inds: Array, env: Any = None) -> Any:
        raise NotImplementedError("This buffer has no positions. Use sample()")

    def reset(self) -> None:
        """Refuses, as the steps may be on disk too."""
        raise NotImplementedError("This buffer cannot be emptied. Make a new one")
