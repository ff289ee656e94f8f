"""What each recorder adds to its recording, and the check of the finals that it finds."""

import abc
import collections
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.spaces.arrays import same_entries
from gym_recorders.spaces.leaves import Array, Keys, Space
from gym_recorders.writer.row_buffer import ValueType


class Final(NamedTuple):
    """A column's last entries for the envs that ended, with what is known of their origin."""

    values: Any
    # The keys in the env's observation that they were made from, if they were.
    observation_keys: Keys | None = None
    # Whether a user's function made them, which may have looked at the env after its reset.
    may_be_next: bool = False


class Capture(abc.ABC):
    """Takes one recorder's columns out of what an env is given and returns, for its group.

    In each method, `envs` names the envs that are recorded, or is None for all.

    Attributes:
        names: The subtrees that it records. No two captures of a recording share one.
        schema: The sections of the dataset's schema that are known before the first reset.
        infos: The info keys to store, True for all, or none.
        spaces: Those of its "observations" and "actions".
        settled_spaces: Those of them whose dtypes the first observations cannot change.
        observation_leaves: The leaves of the env's observation that it stores as they are.
        transforms: Which of "observations" and "actions" are not stored as the env has them.
    """

    def __init__(self, adapter: VectorAdapter) -> None:
        self.adapter = adapter
        self.names: list[Keys] = []
        self.schema: dict[str, Any] = {}
        self.infos: Collection[str] | bool = ()
        self.spaces: dict[str, Space] = {}
        self.settled_spaces: dict[str, Space] = {}
        self.observation_leaves: set[Keys] = set()
        self.transforms: tuple[str, ...] = ()

    @abc.abstractmethod
    def types(self) -> dict[Keys, ValueType]:
        """Returns the types of its columns. Some are known only once `states` has been called."""

    @abc.abstractmethod
    def states(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        """Returns a batch for each column that has an entry before each action."""

    @abc.abstractmethod
    def finals(self, finals: Finals) -> dict[Keys, Final]:
        """Returns the last entries of those columns for which they exist."""

    def actions(self, actions: Any, envs: Array | None) -> dict[Keys, Any]:
        return {}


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
        is_next = same_entries(values, after)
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
            for index in np.flatnonzero(finals.known & is_next & ~same_entries(values, before())):
                unknown[index] = keys in self._overwritten or self._is_suspect(
                    keys, int(finals.envs[index])
                )
        return np.asarray(unknown | (is_next & (keys in self._overwritten)))

    def _is_suspect(self, keys: Keys, env: int) -> bool:
        """Says whether a final that equals the next episode's first may have been overwritten."""
        reuses = self._adapter.quirks.reuses_buffer(env, keys)
        if reuses:
            self._overwritten.add(keys)
            self._adapter.warn_once(f"{_ADVICE}; here they are marked as missing")
        elif reuses is None and keys not in self._sound:
            self._suspects[keys] += 1
            if self._suspects[keys] == _SUSPECTS:
                self._adapter.warn_once(
                    "Each final observation so far equals the next episode's first, so they are "
                    f"marked as missing. {_ADVICE}"
                )
            return True
        return bool(reuses)
