"""Catching final observations that are really the next episode's first."""

import collections
from collections.abc import Callable

import numpy as np

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.recorder.capture import Final
from gym_recorders.spaces.leaves import Array, Keys

_ADVICE = (
    "The env reuses its observation buffers, so its reset overwrites `final_obs`. "
    "Use AutoresetMode.NEXT_STEP to keep the final observations"
)
# Where the env's memory is out of sight, this many suspects and no counter-example are a warning.
_SUSPECTS = 3


class FinalCheck:
    """Tells the `Recorder` which final observations a reset has overwritten."""

    def __init__(self, adapter: VectorAdapter) -> None:
        self._adapter = adapter
        self._overwritten: set[Keys] = set()
        self._sound: set[Keys] = set()
        self._suspects: collections.Counter[Keys] = collections.Counter()

    def missing(
        self, finals: Finals, final: Final, values: Array, before: Callable[[], Array], after: Array
    ) -> Array:
        """Returns which finals are not to be trusted, given the entries before and after them."""
        is_next = _equal(values, after)
        unknown: Array = ~finals.known
        if final.may_be_next:
            return np.asarray(unknown | is_next)
        keys = final.observation_keys
        if keys is None:
            return np.zeros(len(values), bool)
        if values.ndim < 2:  # a number is never overwritten
            return unknown
        if (finals.known & ~is_next).any():
            self._sound.add(keys)
        # An entry that never changes equals the next episode's too, and is right all the same.
        if keys not in self._overwritten and (finals.known & is_next).any():
            for index in np.flatnonzero(finals.known & is_next & ~_equal(values, before())):
                if keys not in self._overwritten:
                    self._look_into(keys, int(finals.envs[index]))
        return np.asarray(unknown | (is_next & (keys in self._overwritten)))

    def _look_into(self, keys: Keys, env: int) -> None:
        reuses = self._adapter.quirks.reuses_buffer(env, keys)
        if reuses:
            self._overwritten.add(keys)
            self._adapter.warn_once(f"{_ADVICE}; here they are marked as missing")
        elif reuses is None and keys not in self._sound:
            self._suspects[keys] += 1
            if self._suspects[keys] == _SUSPECTS:
                self._adapter.warn_once(
                    f"Each final observation so far equals the next episode's first. If that is "
                    f"not how the env works: {_ADVICE}"
                )


def _equal(first: Array, second: Array) -> Array:
    same = (first == second) | ((first != first) & (second != second))
    return np.asarray(same.reshape(len(first), -1).all(axis=1))
