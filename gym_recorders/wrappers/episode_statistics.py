"""Returns, lengths and durations of episodes, for any number of envs at once."""

import time
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import DTypeLike

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.boundaries import boundaries_of
from gym_recorders.envs.pools import PoolAdapter
from gym_recorders.public import public
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array
from gym_recorders.wrappers.env_wrapper import EnvWrapper
from gym_recorders.wrappers.hooks import Hooks

_LENGTH_DTYPES = {np.dtype(np.float32): np.int32, np.dtype(np.float64): np.int64}
# NumPy takes twice as long over a Python number as over an array without axes, such as these.
_ZERO, _NO_STEPS, _ONE_STEP = np.zeros(()), np.zeros((), np.int64), np.ones((), np.int64)
_FALSE = np.zeros((), bool)
_NEEDS_MASKS = gym.__version__.startswith(("1.1.", "1.2.0", "1.2.1"))


class _SelfMasking(dict[str, Array]):
    """Has no further keys, yet gives the masks that `DictInfoToList` needed before 1.2.2."""

    def __missing__(self, key: str) -> Array:
        if key not in ("_r", "_l", "_t"):
            raise KeyError(key)
        mask: Array = self["l"] > 0
        return mask


class _VectorStep(EnvWrapper):
    """Does the hooks' work in one method for the usual vector env, where calls cost the most."""

    def step(self, actions: Any) -> Any:
        """Steps the env, and returns what it returned."""
        boundaries = self._boundaries
        if not self._is_usual or boundaries.refusal:
            return super().step(actions)
        result = _, rewards, terminated, truncated, infos = self.env.step(actions)
        if infos is self._reported or not (
            type(rewards) is type(terminated) is type(truncated) is np.ndarray
            and rewards.shape == terminated.shape == truncated.shape == self._shape
        ):
            self._after_step(*result)
            return result
        done, idle = np.logical_or(terminated, truncated), boundaries.ended
        self._lengths += _ONE_STEP
        self._returns += rewards
        self._now[()] = time.perf_counter()
        if len(idle):
            done[idle] = _FALSE
            self._restart(idle, self._now)
        boundaries.done = done
        boundaries.ended = ended = done.nonzero()[0]
        if len(ended):
            self._report(ended, infos)
        return result


@public()
class RecordEpisodeStatistics(EnvWrapper, gym.utils.RecordConstructorArgs):
    """Adds each finished episode's return, length and duration to the info.

    At a step that ends episodes, `info["episode"]` is `{"r", "l", "t"}`, each of shape
    `(num_envs,)`, and `info["_episode"]` says which envs they hold for. A single env gets
    Python numbers and no mask. Sums and clocks run in float64.

    Args:
        env: A vector env or a single one.
        buffer_length: How many episodes the queues keep.
        stats_key: The key in the info. If the env uses it too, that is a ValueError.
        dtype: float32 gives float32 and int32 arrays; float64 gives float64 and int64.
        autoreset_mode: For a vector env that does not state its own.
        ignore_terminations: End episodes only at a truncation or a reset. It is for an env that
            does not reset itself, and holds for the wrappers around this one too.

    Attributes:
        episode_count: How many episodes have ended.
        episode_start_times: `time.perf_counter()` at the start of each env's episode.
        return_queue: The returns of the newest episodes.
        length_queue: Their lengths.
        time_queue: Their durations in seconds.

    Examples:
        >>> import gymnasium as gym, numpy as np, gym_recorders as gr
        >>> envs = gr.RecordEpisodeStatistics(gym.make_vec("MountainCar-v0", 2))
        >>> _ = envs.reset(seed=0)
        >>> for _ in range(200):
        ...     *_, info = envs.step(np.array([0, 1]))
        >>> info["episode"]["r"], info["_episode"]
        (array([-200., -200.], dtype=float32), array([ True,  True]))
    """

    def __init__(
        self,
        env: Any,
        buffer_length: int | None = 100,
        stats_key: str = "episode",
        *,
        dtype: DTypeLike = np.float32,
        autoreset_mode: AutoresetMode | str | None = None,
        ignore_terminations: bool = False,
    ) -> None:
        super().__init__(env, autoreset_mode, ignore_terminations)
        self._dtype: np.dtype[Any] = np.dtype(dtype)
        if self._dtype not in _LENGTH_DTYPES:
            raise ValueError(f"dtype must be float32 or float64, got {self._dtype}")
        # For `env.spec`, as JSON can hold them. A subclass need take only Gymnasium's two.
        arguments: dict[str, Any] = {"buffer_length": buffer_length, "stats_key": stats_key}
        if self._dtype != np.float32:
            arguments["dtype"] = self._dtype.name
        if autoreset_mode is not None:
            arguments["autoreset_mode"] = self._adapter.mode.value
        if ignore_terminations:
            arguments["ignore_terminations"] = True
        gym.utils.RecordConstructorArgs.__init__(self, **arguments)
        self._hooks = Hooks(
            self._before_reset, self._after_reset, self._before_step, self._after_step
        )
        self._length_dtype = _LENGTH_DTYPES[self._dtype]
        self._stats_key = stats_key
        self._mask_key = f"_{stats_key}"
        self._boundaries = boundaries_of(self._adapter)
        self._is_usual = type(self._adapter) is VectorAdapter and bool(self._boundaries.gap)
        self._shape = (count := self._adapter.num_envs,)
        self._returns: Array = np.zeros(count)
        self._now = np.zeros(())
        self._lengths = np.zeros(count, np.int64)
        self._resetting = np.ones(count, bool)
        self._reported: Any = None
        self._newest = slice(-buffer_length if buffer_length else 0, None)
        self.episode_count = 0
        self.episode_start_times = np.zeros(count)
        self.return_queue: deque[Any] = deque(maxlen=buffer_length)
        self.length_queue: deque[Any] = deque(maxlen=buffer_length)
        self.time_queue: deque[Any] = deque(maxlen=buffer_length)

    @staticmethod
    def _methods_for(env: Any) -> type | None:
        return EnvWrapper._methods_for(env) or _VectorStep  # noqa: SLF001

    @property
    def episode_returns(self) -> Any:
        """The return so far of each env's episode, `(num_envs,)`; a float for a single env."""
        if not self._adapter.is_single:
            return self._returns
        return self._returns.item() if self._returns.ndim == 1 else self._returns[0]

    @episode_returns.setter
    def episode_returns(self, returns: Any) -> None:
        values = self._single_reward(returns) if self._adapter.is_single else returns
        self._returns[...] = values

    @property
    def episode_lengths(self) -> Any:
        """The steps so far of each env's episode, `(num_envs,)`; an int for a single env."""
        return self._lengths.item() if self._adapter.is_single else self._lengths

    @episode_lengths.setter
    def episode_lengths(self, lengths: Any) -> None:
        self._lengths[...] = lengths

    @property
    def episode_start_time(self) -> float:
        """When the first env's episode began, under Gymnasium's name for it in a single env."""
        return float(self.episode_start_times[0])

    @episode_start_time.setter
    def episode_start_time(self, seconds: float) -> None:
        self.episode_start_times[0] = seconds

    def _before_reset(self, seed: Any, options: dict[str, Any] | None) -> None:
        self._resetting = self._adapter.reset_mask(options)

    def _after_reset(self, observations: Any, infos: Any) -> None:
        self._take_back(infos)
        self._boundaries.reset(self._resetting, infos)
        self._restart(self._resetting, time.perf_counter())

    def _restart(self, envs: Array, now: float | Array) -> None:
        self._returns[envs] = _ZERO
        self._lengths[envs] = _NO_STEPS
        self.episode_start_times[envs] = now

    def _before_step(self, actions: Any) -> None:
        self._boundaries.check_ready()

    def _after_step(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> None:
        boundaries = self._boundaries
        if self._adapter.is_single:
            rewards = self._single_reward(rewards)
            _, terminated, truncated = self._adapter.outcome(0, terminated, truncated)
        else:
            rewards, terminated, truncated = self._adapter.outcome(rewards, terminated, truncated)
        if infos is self._reported:
            self._take_back(infos)
        finished = boundaries.ended
        if finished.size and not (boundaries.gap or boundaries.resets_in_step):
            self._restart(finished, self._now)  # which is still the time that they ended at
        ended = boundaries.step(terminated, truncated, infos)
        present = self._adapter.present
        self._lengths += _ONE_STEP if present is None else present
        self._now[()] = time.perf_counter()
        self._returns += rewards
        if boundaries.idle.size:
            self._restart(boundaries.idle, self._now)
        if ended.size:
            self._report(ended, infos)

    def _single_reward(self, reward: Any) -> Array:
        """Returns a reward as a batch of one. If it is a vector, so is the return from now on."""
        rewards = to_numpy(reward)[None]
        if rewards.size == 1:
            return rewards.reshape(1)
        if self._returns.ndim == 1:
            self._returns = np.full(rewards.shape, self._returns.item())
        return rewards

    def _take_back(self, infos: Any) -> None:
        """Removes the last statistics from an env that reuses its info dict, as Isaac Lab does."""
        if infos is self._reported and isinstance(infos, dict):
            infos.pop(self._stats_key, None)
            infos.pop(self._mask_key, None)
        self._reported = None

    def _report(self, ended: Array, infos: Any) -> None:
        returns = self._returns[ended]
        lengths = self._lengths[ended]
        times = self._now - self.episode_start_times[ended]
        if self._boundaries.resets_in_step:
            self._restart(ended, self._now)
        self.episode_count += ended.size
        # A memoryview yields Python's numbers, and faster than an array yields NumPy's.
        each_return = returns.data if returns.ndim == 1 else returns
        if isinstance(infos, dict) and not self._adapter.is_single:
            self._check_clash(infos)
            shape, dtype = self._shape, self._dtype
            r, t = np.zeros(shape, dtype), np.zeros(shape, dtype)
            l = np.zeros(shape, self._length_dtype)  # noqa: E741
            # Casting first is twice as fast as leaving it to the assignment.
            r[ended], t[ended] = returns.astype(dtype), times.astype(dtype)
            l[ended] = lengths.astype(l.dtype)
            statistics, mask = {"r": r, "l": l, "t": t}, self._boundaries.done
            if isinstance(self._adapter, PoolAdapter):  # its infos have a row for only some envs
                ids = self._adapter.received
                statistics, mask = {key: x[ids] for key, x in statistics.items()}, mask[ids]
            infos[self._stats_key] = _SelfMasking(statistics) if _NEEDS_MASKS else statistics
            infos[self._mask_key] = mask
        else:
            # A dict for each env, which holds Python's numbers.
            for env, *values in zip(ended.data, each_return, lengths.data, times.data, strict=True):
                info = infos if self._adapter.is_single else infos[env]
                self._check_clash(info)
                info[self._stats_key] = dict(zip("rlt", values, strict=True))
        self._reported = infos
        newest = self._newest
        self.return_queue.extend(each_return[newest])
        self.length_queue.extend(lengths.data[newest])
        self.time_queue.extend(times.data[newest])

    def _check_clash(self, info: dict[str, Any]) -> None:
        if self._stats_key in info or self._mask_key in info:
            raise ValueError(
                f"The info already has the key {self._stats_key!r} or {self._mask_key!r}. "
                "Remove the other statistics wrapper, or pass another stats_key"
            )
