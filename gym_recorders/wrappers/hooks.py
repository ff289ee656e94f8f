"""What a wrapper does around the calls to its env, also where a pool splits a step in two."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.envs.adapter import NOBODY
from gym_recorders.envs.pools import PoolAdapter, plain_actions


def _ignore(error: Exception) -> None:
    pass


class Hooks(NamedTuple):
    """A wrapper's own work, which `EnvWrapper` calls around the env's methods."""

    before_reset: Callable[[Any, Any], None]
    after_reset: Callable[[Any, Any], None]
    before_step: Callable[[Any], None]
    after_step: Callable[[Any, Any, Any, Any, Any], None]
    after_failed_step: Callable[[Exception], None] = _ignore
    before_close: Callable[[], None] | None = None

    def around(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the env's step, or a half of it, and tells of an error."""
        try:
            return step(*arguments)
        except Exception as error:
            self.after_failed_step(error)
            raise


_NO_RESULTS = (None, np.zeros(0), np.zeros(0, bool), np.zeros(0, bool), None)


class FullBatchCalls:
    """For a pool whose batches have all envs. `send` and `recv` are the two halves of a step."""

    def __init__(self, env: Any, hooks: Hooks) -> None:
        self._env = env
        self._hooks = hooks
        self._awaits_reset = False

    def async_reset(self) -> None:
        reset = self._env.async_reset
        self._hooks.before_reset(None, None)
        reset()
        self._awaits_reset = True

    def step(self, actions: Any, env_id: Any) -> Any:
        result = self._hooks.around(self._env.step, actions, *self._before_sending(actions, env_id))
        self._hooks.after_step(*result)
        return result

    def send(self, actions: Any, env_id: Any) -> None:
        self._env.send(actions, *self._before_sending(actions, env_id))

    def recv(self) -> Any:
        result = self._env.recv()
        if self._awaits_reset:
            self._awaits_reset = False
            self._hooks.after_reset(result[0], result[-1])
        else:
            self._hooks.after_step(*result)
        return result

    def _before_sending(self, actions: Any, env_id: Any) -> tuple[Any, ...]:
        """Returns the arguments that follow the actions."""
        actions, envs = plain_actions(self._env, actions, env_id)
        if envs is not None and not np.array_equal(envs, np.arange(self._env.num_envs)):
            raise ValueError(
                "With batch_size equal to num_envs, env_id must be all envs in order. To step some "
                "of them at a time, make the pool with a smaller batch_size"
            )
        self._hooks.before_step(actions)
        return () if env_id is None else (env_id,)


class PartialBatchCalls(FullBatchCalls):
    """For a pool with smaller batches. To the hooks, each call is a whole step.

    `send` is then a step with no results, and `recv` one with no actions.
    """

    def __init__(self, env: Any, adapter: PoolAdapter, hooks: Hooks) -> None:
        super().__init__(env, hooks)
        self._adapter = adapter

    def reset(self, seed: Any, options: dict[str, Any] | None) -> Any:
        self._hooks.before_reset(seed, options)
        result = self._env.reset(seed=seed, options=options)
        self._adapter.note_sent(to_all=True)
        self._adapter.receive(result[-1])
        self._hooks.after_reset(*result)
        return result

    def async_reset(self) -> None:
        super().async_reset()
        self._adapter.note_sent(to_all=True)
        self._adapter.turn_to(NOBODY)
        self._hooks.after_reset(None, None)

    def step(self, actions: Any, env_id: Any) -> Any:
        result = self._env.step(actions, *self._before_sending(actions, env_id))
        self._adapter.note_sent()
        return self._received(result)

    def send(self, actions: Any, env_id: Any) -> None:
        super().send(actions, env_id)
        self._adapter.note_sent()
        self._adapter.turn_to(NOBODY)
        self._hooks.after_step(*_NO_RESULTS)
        self._adapter.turn_to(self._adapter.received)  # which labels and annotations are for

    def recv(self) -> Any:
        self._adapter.turn_to(NOBODY)
        self._hooks.before_step(None)
        return self._received(self._env.recv())

    def _before_sending(self, actions: Any, env_id: Any) -> tuple[Any, ...]:
        actions, envs = plain_actions(self._env, actions, env_id)
        self._adapter.expect_actions(envs)
        self._hooks.before_step(actions)
        return () if env_id is None else (env_id,)

    def _received(self, result: Any) -> Any:
        self._adapter.receive(result[-1])
        self._hooks.after_step(*result)
        return result
