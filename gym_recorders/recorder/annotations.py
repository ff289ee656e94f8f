"""The values of `annotate`, from that call to the next step."""

import collections
import copy
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.pools import PoolAdapter
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.writer.entries import Entry, Flattener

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
        self._waiting: collections.deque[tuple[str, list[Entry]]] = collections.deque()
        # In an asynchronous pool: the envs that each name's rows were given for.
        self._envs_of: dict[str, Array] = {}
        self._previous_names: set[str] = set()
        self._has_warned = False

    def add(self, values: dict[str, Any]) -> None:
        adapter = self._adapter
        flat = Flattener("extras", [values] if adapter.is_single else values, adapter.batch_size)
        if flat.problems:
            causes = [f"{name_of(keys[1:])} ({cause})" for keys, cause in flat.problems.items()]
            raise ValueError(f"Cannot annotate with {', '.join(causes)}")
        self.were_given = True
        if isinstance(adapter, PoolAdapter):
            self._envs_of |= dict.fromkeys(values, adapter.received)
        entries = copy.deepcopy(flat.entries)
        self._waiting.extend([(name, [e for e in entries if e.keys[1] == name]) for name in values])

    def take(self, only_resetting: Array) -> list[Entry]:
        """Returns the entries of a step, in which some envs may do nothing but reset."""
        latest = dict(self._waiting.popleft() for _ in range(len(self._waiting)))
        if isinstance(self._adapter, PoolAdapter):
            latest = {name: self._in_order_sent(name, of) for name, of in latest.items()}
        if only_resetting.size:
            # What comes at every step is bound to meet such steps, and is not about the episode.
            for name in latest.keys() - self._previous_names:
                given = np.flatnonzero(np.logical_or.reduce([x.mask() for x in latest[name]]))
                if given.size and np.isin(given, only_resetting).all():
                    self._warn([name])
        self._previous_names = set(latest)
        return [entry for entries in latest.values() for entry in entries]

    def _in_order_sent(self, name: str, entries: list[Entry]) -> list[Entry]:
        envs, adapter = self._envs_of[name], self._adapter
        rows = adapter.positions(envs)
        if len(envs) != adapter.batch_size or (rows < 0).any():
            raise ValueError(
                f"annotate() had {name} for the envs {envs.tolist()}, but others get actions. Call "
                "it between recv() and send(), and send actions to as many envs as it had values "
                "for"
            )
        return [entry.select(rows.argsort()) for entry in entries]

    def warn_if_waiting(self, envs: Array | None = None) -> None:
        """Call it when the episodes of some envs, by a mask, or of all get no further step."""
        reach = slice(None) if envs is None or envs.all() else envs
        waiting = dict(self._waiting.copy())
        self._warn([name for name, of in waiting.items() if any(e.mask()[reach].any() for e in of)])

    def _warn(self, names: list[str]) -> None:
        if names and not self._has_warned:
            self._has_warned = True
            self._adapter.warn_once(_ASTRAY.format(names=", ".join(names)))
