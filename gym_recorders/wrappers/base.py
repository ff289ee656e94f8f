"""The thin shells that put a wrapper's logic around a vector env or a single one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gym_recorders.envs.adapter import VectorAdapter, adapter_for


class Listener:
    """The logic of a wrapper. A shell calls it around the env's own calls."""

    # The shell provides these two.
    _adapter: VectorAdapter
    close: Callable[..., None]
    _env_is_closed = False

    def _wrap(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        """Initialises the shell, and sets `_adapter`."""
        raise NotImplementedError

    def _before_reset(self, seed: Any, options: dict[str, Any] | None) -> None:
        raise NotImplementedError

    def _after_reset(self, observations: Any, infos: Any) -> None:
        raise NotImplementedError

    def _before_step(self, actions: Any) -> None:
        raise NotImplementedError

    def _after_step(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        """Runs before the env is closed, on each call of `close`."""

    def _close_once(self, close_env: Callable[[], None]) -> None:
        try:
            self._finish()
        finally:
            if not self._env_is_closed:
                self._env_is_closed = True
                close_env()


class _GymnasiumShell(Listener):
    env: Any

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the env, and returns what it returned."""
        self._before_reset(seed, options)
        if options and "reset_mask" in options:
            options = dict(options)  # the env pops the mask, and outer wrappers still need it
        result = self.env.reset(seed=seed, options=options)
        self._after_reset(*result)
        return result

    def step(self, actions: Any) -> Any:
        """Steps the env, and returns what it returned."""
        self._before_step(actions)
        result = self.env.step(actions)
        self._after_step(*result)
        return result

    def close(self, **kwargs: Any) -> None:
        """Finishes the wrapper's work and closes the env. A second call does nothing."""
        self._close_once(lambda: self.env.close(**kwargs))


class SingleShell(_GymnasiumShell, gym.Wrapper[Any, Any, Any, Any]):
    """For a `gymnasium.Env`, also one that steps a whole batch."""

    def _wrap(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        gym.Wrapper.__init__(self, env)
        self._adapter = adapter = adapter_for(env, autoreset_mode)
        if not adapter.is_single:
            self.num_envs = adapter.num_envs
            self.single_observation_space = adapter.observation_space
            self.single_action_space = adapter.action_space

    def step(self, action: Any) -> Any:
        """Steps the env, and returns what it returned."""
        return super().step(action)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """The env's own spec, so that an env made from it does not record."""
        return self.env.spec


class VectorShell(_GymnasiumShell, VectorWrapper):
    """For a vector env. Given a `gymnasium.Env`, it makes a `_single` in its place."""

    _single: ClassVar[type[Any]]

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, gym.Env) and not isinstance(env, VectorEnv) and "_single" in vars(cls):
            return cls._single(env, *args, **kwargs)
        return super().__new__(cls)

    def __del__(self) -> None:
        """Older Gymnasiums close here, so a refused wrapper would end the recording inside it."""

    def _wrap(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"{type(self).__name__} wraps a Gymnasium env or vector env, got {type(env)}. "
                "For a Stable-Baselines3 VecEnv, see gym_recorders.interop.sb3"
            )
        VectorWrapper.__init__(self, env)
        self._adapter = adapter_for(env, autoreset_mode)
