"""Where particular vector envs depart from Gymnasium's API. docs/environments.md lists them."""

from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from gym_recorders.spaces.leaves import Array, Keys

_LIFE_LOSS = (
    "ALE's life_loss_info=True reports `terminated` for an env that plays on without a reset, "
    "so its episodes have no boundaries. Use episodic_life=True, or neither"
)


def comes_from(env: Any, package: str) -> bool:
    """Says whether an env's class, or one that it inherits from, is from a package."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(env).__mro__)


def is_ales_vector_env(base: Any) -> bool:
    return hasattr(base, "num_envs") and comes_from(base, "ale_py")


class Quirks:
    """What one unwrapped env does differently from Gymnasium's API. Each adapter has one."""

    def __init__(self, base: Any, mode: AutoresetMode) -> None:
        self._base = base
        self._is_envpool = comes_from(base, "envpool")
        # Isaac Lab declares float32 for all observations, also for cameras that give uint8.
        self.misstates_frames = comes_from(base, "isaaclab")
        self.is_ale = is_ales_vector_env(base)
        # Gymnasium's native vector envs reset every env, whatever the mask says.
        self._ignores_mask = comes_from(base, "gymnasium.envs")
        is_async = isinstance(base, AsyncVectorEnv)
        self.shares_memory = is_async and base.shared_memory
        # Its workers forget to cancel the autoreset, so the next step resets once more.
        self.autoreset_survives_reset = is_async and not base.shared_memory
        self.seeds_each_env = is_async or isinstance(base, SyncVectorEnv)
        self._watches_buffers = isinstance(base, SyncVectorEnv) and mode is AutoresetMode.SAME_STEP
        self._before: list[Any] = []
        self._game_starts: Array = np.full(base.num_envs if self.is_ale else 0, -1)
        if self.is_ale and getattr(base.spec, "kwargs", {}).get("life_loss_info"):
            raise ValueError(_LIFE_LOSS)

    def really_reset(self, mask: Array) -> Array:
        """Returns the envs that a reset with this mask will reset."""
        if self._is_envpool and not mask.all():
            raise ValueError(
                "envpool answers a reset_mask with only the envs that it reset, which cannot be "
                "recorded. Reset all envs, or let them reset themselves"
            )
        return np.ones_like(mask) if self._ignores_mask else mask

    def check_ale_restarted(self, infos: Any, envs: Array) -> None:
        """Catches `life_loss_info` in an env that has no spec, by the frame its game began at."""
        if isinstance(infos, dict) and "episode_frame_number" in infos:
            starts = np.asarray(infos["frame_number"] - infos["episode_frame_number"])
            before, ids = self._game_starts[envs], infos["env_id"]
            self._game_starts[ids] = starts
            if envs.size and (self._game_starts[envs] == before).any():
                raise ValueError(_LIFE_LOSS)

    def before_step(self) -> None:
        if self._watches_buffers:
            self._before = list(self._base._env_obs)  # noqa: SLF001 (Gymnasium has no other way)

    def reuses_buffer(self, env: int, keys: Keys) -> bool | None:
        """Says whether a sub-env writes each observation over the last, or None if unknown."""
        if self._watches_buffers:
            return _overlap(self._before[env], self._base._env_obs[env], keys)  # noqa: SLF001
        if isinstance(self._base, AsyncVectorEnv):
            return self._base.call("has_wrapper_attr", "nethack")[env] or None
        if hasattr(self._base, "env_method"):  # Stable-Baselines3
            return self._base.env_method("has_wrapper_attr", "nethack", indices=[env])[0] or None
        return comes_from(self._base, "isaaclab")  # which does not clone its `final_obs`


def _overlap(first: Any, second: Any, keys: Keys) -> bool:
    if isinstance(first, dict | tuple):
        inner = list(first) if isinstance(first, dict) else list(range(len(first)))
        # A vector wrapper may have renamed the keys, and then any of them may be meant.
        wanted: Any = keys[:1] if keys and keys[0] in inner else inner
        return any(_overlap(first[key], second[key], keys[1:]) for key in wanted)
    return isinstance(first, np.ndarray) and np.may_share_memory(first, second)
