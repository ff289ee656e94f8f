"""The values of `annotate`, from that call to the next step."""

import collections
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.pools import PoolAdapter
from gym_recorders.spaces.leaves import Array, Key
from gym_recorders.writer.block import Columns, copied, take
from gym_recorders.writer.flattener import Flattener, listed

_ASTRAY = (
    "annotate() stores values with the next step, but {names} reached no step of the same episode. "
    "For a value about a whole episode, also one that has just ended, use label()"
)


class Annotations:
    """Holds what `annotate` was given. Any thread or signal handler may add at any moment.

    Attributes:
        were_given: Whether there ever were any.
    """

    def __init__(self, adapter: VectorAdapter) -> None:
        self.were_given = False
        self._adapter = adapter
        self._waiting: collections.deque[tuple[str, Columns]] = collections.deque()
        # In an asynchronous pool: the envs that each name's rows were given for.
        self._envs_of: dict[str, Array] = {}
        self._previous_names: set[str] = set()
        self._has_warned = False

    def add(self, values: dict[str, Any]) -> None:
        adapter = self._adapter
        flat = Flattener("extras", [values] if adapter.is_single else values, adapter.batch_size)
        if flat.problems:
            raise ValueError(f"Cannot annotate with {listed(flat.problems, 1)}")
        self.were_given = True
        if isinstance(adapter, PoolAdapter):
            self._envs_of |= dict.fromkeys(values, adapter.received)
        by_name: dict[Key, Columns] = {}
        for key, given in copied(flat.columns).items():
            by_name.setdefault(key[0][1], {})[key] = given
        self._waiting.extend([(name, by_name.get(name, {})) for name in values])

    def take(self, only_resetting: Array) -> Columns:
        """Returns the extras of a step, in which some envs may do nothing but reset."""
        latest = dict(self._waiting.popleft() for _ in range(len(self._waiting)))
        if isinstance(self._adapter, PoolAdapter):
            latest = {name: self._in_order_sent(name, of) for name, of in latest.items()}
        if only_resetting.size:
            # What comes at every step is bound to meet such steps, and is not about the episode.
            for name in latest.keys() - self._previous_names:
                given = np.flatnonzero(
                    np.logical_or.reduce([x.mask() for x in latest[name].values()])
                )
                if given.size and np.isin(given, only_resetting).all():
                    self._warn([name])
        self._previous_names = set(latest)
        return {key: values for columns in latest.values() for key, values in columns.items()}

    def _in_order_sent(self, name: str, columns: Columns) -> Columns:
        envs, adapter = self._envs_of[name], self._adapter
        rows = adapter.positions(envs)
        if len(envs) != adapter.batch_size or (rows < 0).any():
            raise ValueError(
                f"annotate() had {name} for the envs {envs.tolist()}, but others get actions. Call "
                "it between recv() and send(), and send actions to as many envs as it had values "
                "for"
            )
        return take(columns, rows.argsort())

    def warn_if_waiting(self, envs: Array | None = None) -> None:
        """Call it when the episodes of some envs, by a mask, or of all get no further step."""
        reach = slice(None) if envs is None or envs.all() else envs
        waiting = dict(self._waiting.copy())
        self._warn(
            [
                name
                for name, of in waiting.items()
                if any(x.mask()[reach].any() for x in of.values())
            ]
        )

    def _warn(self, names: list[str]) -> None:
        if names and not self._has_warned:
            self._has_warned = True
            self._adapter.warn_once(_ASTRAY.format(names=", ".join(names)))
