"""What each recorder adds to the recording that it is part of."""

import abc
from collections.abc import Collection
from typing import Any, NamedTuple

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.spaces.leaves import Array, Keys, Space
from gym_recorders.writer.planning import ValueType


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
        observation_leaves: The leaves of the env's observation that it stores as they are.
        transforms: Which of "observations" and "actions" are not stored as the env has them.
    """

    def __init__(self, adapter: VectorAdapter) -> None:
        self.adapter = adapter
        self.names: list[Keys] = []
        self.schema: dict[str, Any] = {}
        self.infos: Collection[str] | bool = ()
        self.spaces: dict[str, Space] = {}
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
