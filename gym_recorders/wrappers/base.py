"""What lets one wrapper class go around a vector env or a single one."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.choosing import adapter_for
from gym_recorders.envs.simulator import SimulatorAdapter

# The real base comes with the env, so type checkers must let a wrapper pass for any of them.
_Base: Any = object


class Hooks(NamedTuple):
    """A wrapper's own work, which `EnvWrapper` calls around the env's methods."""

    before_reset: Callable[[Any, Any], None]
    after_reset: Callable[[Any, Any], None]
    before_step: Callable[[Any], None]
    after_step: Callable[[Any, Any, Any, Any, Any], None]
    before_close: Callable[[], None] | None = None


class EnvWrapper(_Base):  # type: ignore[misc]
    """The base of the three wrappers. It returns what the env returns, and calls their `Hooks`.

    Gymnasium has one base class for wrappers of vector envs and another for single envs, and
    tells the two apart by `isinstance`. So `__init__` moves each wrapper to a subclass of the
    class that was called, which has the same name and the right one of these bases.
    """

    _hooks: Hooks  # each wrapper's `__init__` sets them

    def __init__(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        self._adapter = self._wrap(env, autoreset_mode)
        self._env_is_closed = False

    def _wrap(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> VectorAdapter:
        if not isinstance(env, VectorEnv | gym.Env):
            raise TypeError(
                f"{type(self).__name__} wraps a Gymnasium env or vector env, got {type(env)}. "
                "For a Stable-Baselines3 VecEnv, see gym_recorders.interop.sb3"
            )
        base: Any = VectorWrapper if isinstance(env, VectorEnv) else gym.Wrapper
        self.__class__ = _with_base(_called_class(self), base)
        base.__init__(self, env)
        adapter = adapter_for(env, autoreset_mode)
        if isinstance(adapter, SimulatorAdapter):
            self.num_envs = adapter.num_envs
            self.single_observation_space = adapter.observation_space
            self.single_action_space = adapter.action_space
        return adapter

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the env, and returns what it returned."""
        self._hooks.before_reset(seed, options)
        if options and "reset_mask" in options:
            options = dict(options)  # the env pops the mask, and outer wrappers still need it
        result = self.env.reset(seed=seed, options=options)
        self._hooks.after_reset(*result)
        return result

    def step(self, actions: Any) -> Any:
        """Steps the env, and returns what it returned."""
        self._hooks.before_step(actions)
        result = self.env.step(actions)
        self._hooks.after_step(*result)
        return result

    def close(self, **kwargs: Any) -> None:
        """Finishes the wrapper's work and closes the env. A second call does nothing."""
        try:
            if self._hooks.before_close:
                self._hooks.before_close()
        finally:
            if not self._env_is_closed:
                self._env_is_closed = True
                self._adapter.env.close(**kwargs)

    def __del__(self) -> None:
        """Older Gymnasiums close here, so a refused wrapper would end the recording inside it."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if _called_class(self) is type(self):
            return super().__reduce_ex__(protocol)
        base = gym.Wrapper if isinstance(self, gym.Wrapper) else VectorWrapper
        return _blank, (_called_class(self), base), self.__getstate__()


class _SingleStep(EnvWrapper):
    """Gives `step` the name that its argument has in a `gymnasium.Env`."""

    def step(self, action: Any) -> Any:
        """Steps the env, and returns what it returned."""
        return super().step(action)


def _called_class(wrapper: EnvWrapper) -> type:
    called: type = vars(type(wrapper)).get("_called", type(wrapper))
    return called


@functools.cache
def _with_base(called: type, base: type) -> Any:
    bases = (called, _SingleStep, base) if base is gym.Wrapper else (called, base)
    names = {name: getattr(called, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(called.__name__, bases, {**names, "_called": called})


def _blank(called: type, base: type) -> Any:
    return object.__new__(_with_base(called, base))
