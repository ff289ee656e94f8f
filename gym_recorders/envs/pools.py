"""envpool and ALE with `batch_size < num_envs`, whose every batch is of other envs."""

import os
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import NOBODY, VectorAdapter
from gym_recorders.envs.quirks import comes_from, is_ales_vector_env
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array

_wrapped_pools: weakref.WeakSet[Any] = weakref.WeakSet()
_inherited_pools: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _inherited_pools.extend(_wrapped_pools))


def keep_alive_in_forks(pool: Any) -> None:
    """Stops a forked process, such as a loader's worker, from freeing its copy of a pool.

    A dropped wrapper holds its pool until the garbage collector runs. A pool that is freed after
    a fork waits for threads that only the parent has, and crashes.
    """
    _wrapped_pools.add(pool)


def pool_batch_size(base: Any) -> int | None:
    """Returns the envs in a batch of envpool or ALE, and None for any other env."""
    if comes_from(base, "envpool"):
        return int(base.config["batch_size"] or base.num_envs)
    return int(base.batch_size) if is_ales_vector_env(base) else None


def plain_actions(env: Any, actions: Any, env_id: Any) -> tuple[Any, Any]:
    """Returns the actions and their envs. envpool also takes both in one dict."""
    if not (isinstance(actions, dict) and comes_from(env.unwrapped, "envpool")):
        return actions, env_id
    own = {key: x for key, x in actions.items() if key not in ("env_id", "players.env_id")}
    is_nested = isinstance(env.single_action_space, spaces.Dict)
    env_id = actions.get("env_id") if env_id is None else env_id
    return own if is_nested or len(own) != 1 else own.popitem()[1], env_id


class PoolAdapter(VectorAdapter):
    """An asynchronous pool. Its wrapper says which envs each batch of actions or results is for.

    Attributes:
        received: The envs of the latest results, in the order of their rows.
    """

    def __init__(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        super().__init__(env, autoreset_mode)
        self.received = self._ids = NOBODY
        self._rows = np.full(self.num_envs, -1)
        self._is_working = np.zeros(self.num_envs, bool)
        self.turn_to(NOBODY)

    def turn_to(self, ids: Array) -> None:
        """Makes the batch at hand that of these envs."""
        self._ids, self.batch_size = ids, len(ids)
        self._rows = np.full(self.num_envs, -1)
        self._rows[ids] = np.arange(len(ids))
        self.present = self._rows >= 0

    def expect_actions(self, env_id: Any) -> None:
        """Turns to the envs that are about to get actions. The default is the latest results'."""
        if env_id is None and comes_from(self.base, "envpool"):
            raise ValueError('An asynchronous envpool needs env_id=info["env_id"] with its actions')
        if env_id is not None and is_ales_vector_env(self.base):
            raise ValueError(
                "ALE takes no env_id: its actions go to the envs of the latest results"
            )
        ids = self.received if env_id is None else to_numpy(env_id).astype(np.intp).ravel()
        if len({env for env in ids.tolist() if 0 <= env < self.num_envs}) < len(ids):
            raise ValueError(
                f"env_id must be distinct envs from 0 to {self.num_envs - 1}, got {ids.tolist()}"
            )
        if self._is_working[ids].any():
            raise ValueError(
                f"The envs {ids[self._is_working[ids]].tolist()} have not returned their last "
                "result yet. Send an env one action for each of its results"
            )
        self.turn_to(ids)

    def note_sent(self, *, to_all: bool = False) -> None:
        """Notes that the envs of the batch at hand, or all, are at work."""
        self._is_working[slice(None) if to_all else self._ids] = True

    def receive(self, infos: Any) -> None:
        self.received = np.array(infos["env_id"], np.intp)
        self._is_working[self.received] = False
        self.turn_to(self.received)

    def reset_mask(self, options: Mapping[str, Any] | None) -> Array:
        if self._is_working.any() or (options and options.get("reset_mask") is not None):
            raise ValueError(
                "An asynchronous pool can only be reset whole, and while none of its envs is at "
                "work, as their results would be mixed with the reset's. Let the envs reset "
                "themselves, or make a new pool"
            )
        return np.ones(self.num_envs, bool)

    def positions(self, envs: Array) -> Array:
        rows: Array = self._rows[envs]
        return rows

    def outcome(self, rewards: Any, terminated: Any, truncated: Any) -> tuple[Array, Array, Array]:
        """Envs that are not in the batch get no reward and no flag."""
        rewards, terminated, truncated = super().outcome(rewards, terminated, truncated)
        return self.spread(rewards), self.spread(terminated), self.spread(truncated)

    def spread(self, values: Array) -> Array:
        spread = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
        spread[self._ids] = values
        return spread

    def render(self, envs: Array | None) -> Any:
        if not comes_from(self.base, "envpool"):
            raise NotImplementedError
        return super().render(envs)
