"""What lets one wrapper class go around a vector env or a single one."""

import functools
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.adapters import SimulatorAdapter, adapter_for
from gym_recorders.envs.pools import PoolAdapter, pool_batch_size
from gym_recorders.envs.quirks import comes_from
from gym_recorders.wrappers.hooks import FullBatchCalls, Hooks, PartialBatchCalls

# The real base comes with the env, so type checkers must let a wrapper pass for any of them.
_Base: Any = object
_STABLE_BASELINES = "For a Stable-Baselines3 VecEnv, see gym_recorders.interop.sb3"
_PETTINGZOO = (
    "Make a PettingZoo env a vector env first, with supersuit.pettingzoo_env_to_vec_env_v1(env). "
    "Each agent is then one of its envs"
)


class EnvWrapper(_Base):  # type: ignore[misc]
    """The base of the three wrappers. It returns what the env returns, and calls their `Hooks`.

    Gymnasium has one base class for wrappers of vector envs and another for single envs, and
    tells the two apart by `isinstance`. So `__init__` moves each wrapper to a subclass of the
    class that was called, which has the same name and the right one of these bases.
    """

    _hooks: Hooks  # each wrapper's `__init__` sets them

    def __init__(
        self, env: Any, autoreset_mode: AutoresetMode | str | None, ignore_terminations: bool
    ) -> None:
        self._adapter = self._wrap(env, autoreset_mode)
        if not self._adapter.knows_mode:
            raise ValueError(
                f"{type(self._adapter.base).__name__} does not say how it resets, and a wrong "
                'guess would give wrong episodes. Pass autoreset_mode="same_step" if the step that '
                'ends an episode resets it, "next_step" if the step after that does, or "disabled" '
                "if you reset it yourself"
            )
        if ignore_terminations:
            self._adapter.ignore_terminations()
        self._env_is_closed = False

    def _wrap(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> VectorAdapter:
        if not isinstance(env, VectorEnv | gym.Env):
            raise TypeError(
                f"{type(self).__name__} wraps a Gymnasium env or vector env, got {type(env)}. "
                + (_PETTINGZOO if comes_from(env, "pettingzoo") else _STABLE_BASELINES)
            )
        base: Any = VectorWrapper if isinstance(env, VectorEnv) else gym.Wrapper
        self.__class__ = _with_bases(_called_class(self), self._methods_for(env), base)
        base.__init__(self, env)
        adapter = adapter_for(env, autoreset_mode)
        if isinstance(adapter, SimulatorAdapter) and base is gym.Wrapper:
            self.num_envs = adapter.num_envs
            self.single_observation_space = adapter.observation_space
            self.single_action_space = adapter.action_space
        return adapter

    @staticmethod
    def _methods_for(env: Any) -> type | None:
        """Returns the class with the methods that this kind of env has beyond a vector env's."""
        if not isinstance(env, VectorEnv):
            return _SingleStep
        return None if pool_batch_size(env.unwrapped) is None else _PoolMethods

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
        try:  # not `around`, whose call the statistics would notice
            result = self.env.step(actions)
        except Exception as error:
            self._hooks.after_failed_step(error)
            raise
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
        return _blank, (_called_class(self), self._methods_for(self.env), base), self.__getstate__()


class _SingleStep(EnvWrapper):
    """Gives `step` the name that its argument has in a `gymnasium.Env`."""

    def step(self, action: Any) -> Any:
        """Steps the env, and returns what it returned."""
        return super().step(action)


class _PoolMethods(EnvWrapper):
    """The methods of envpool and of ALE's vector env, which `FullBatchCalls` carries out."""

    @functools.cached_property
    def _calls(self) -> FullBatchCalls:
        if isinstance(self._adapter, PoolAdapter):
            return PartialBatchCalls(self.env, self._adapter, self._hooks)
        return FullBatchCalls(self.env, self._hooks)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Resets the pool, and returns its first batch."""
        if isinstance(self._calls, PartialBatchCalls):
            return self._calls.reset(seed, options)
        return super().reset(seed=seed, options=options)

    def async_reset(self) -> None:
        """Resets an envpool. The first observations come from `recv`."""
        self._calls.async_reset()

    def step(self, actions: Any, env_id: Any = None) -> Any:
        """Sends actions, for envpool to the envs `env_id`, and returns the next batch."""
        return self._calls.step(actions, env_id)

    def send(self, actions: Any, env_id: Any = None) -> None:
        """Sends actions, for envpool to the envs `env_id`."""
        self._calls.send(actions, env_id)

    def recv(self) -> Any:
        """Returns the next batch of results."""
        return self._calls.recv()


def _called_class(wrapper: EnvWrapper) -> type:
    called: type = vars(type(wrapper)).get("_called", type(wrapper))
    return called


@functools.cache
def _with_bases(called: type, methods: type | None, base: type) -> Any:
    bases = (called, methods, base) if methods else (called, base)
    names = {name: getattr(called, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(called.__name__, bases, {**names, "_called": called})


def _blank(called: type, methods: type | None, base: type) -> Any:
    return object.__new__(_with_bases(called, methods, base))
