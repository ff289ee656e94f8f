"""Which episodes are recorded and kept: `episode_trigger`, `keep` and `max_bytes`."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from gym_recorders.envs.adapter import NOBODY
from gym_recorders.recorder.destination import Destination
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.array_writer import Tally
from gym_recorders.writer.episode_queue import EpisodeQueue
from gym_recorders.writer.part_writer import PartWriter


@dataclasses.dataclass(frozen=True)
class Rules:
    """The options that choose episodes, checked."""

    episode_trigger: Callable[[int], Any] | None = None
    keep: Callable[[dict[str, Any]], Any] | None = None
    max_bytes: float | None = None

    @classmethod
    def check(cls, given: Mapping[str, Any]) -> Self:
        rules = cls(**{name: given.get(name) for name in RULE_NAMES})
        for name in ("episode_trigger", "keep"):
            if name in given and not callable(given[name]):
                raise TypeError(f"{name} must be a function, got {given[name]!r}")
        limit = rules.max_bytes
        if limit is not None and not (isinstance(limit, numbers.Real) and limit > 0):
            raise ValueError(f"max_bytes must be a number above 0, got {limit!r}")
        if limit is not None and "keep_last_bytes" in given:
            raise ValueError(
                "max_bytes keeps the first bytes, and keep_last_bytes the last. Give one"
            )
        return rules


RULE_NAMES = tuple(field.name for field in dataclasses.fields(Rules))


class _Measurement(NamedTuple):
    """The bytes on disk at some moment, and how much had been given and compressed by then."""

    given_bytes: float
    tally: Tally
    stored_bytes: int


class Chooser:
    """Says which episodes a `Recorder` records. Envs are counted among the recorded ones.

    Args:
        rules: The trigger and the limit. A queue applies `keep`, as only it has whole episodes.
        count: The number of envs.
        queues: Whether the steps go to a queue, which must always be told their envs.
        warn: Warns once.

    Attributes:
        is_open: Which envs have a recorded episode open. None while all episodes are recorded.
        open: The same as indices.
    """

    def __init__(self, rules: Rules, count: int, queues: bool, warn: Callable[[str], None]) -> None:
        self.is_open: Array | None = np.zeros(count, bool) if queues else None
        self.open: Array | None = NOBODY if queues else None
        self.tracks_beginnings = queues or rules.max_bytes is not None
        self._rules = rules
        self._count = count
        self._warn = warn
        self._begun = 0
        self._is_full = False
        self._error: Exception | None = None
        self._measured = _Measurement(0, Tally(), 0)

    def choose(self, envs: Array, between: Array, destination: Destination | None) -> Array:
        """Returns those of the beginning episodes to record. The envs `between` have none open."""
        if self._rules.max_bytes and destination and not self._is_full:
            assert isinstance(destination, PartWriter | EpisodeQueue)
            self._check_size(self._rules.max_bytes, between, destination)
        if self._is_full:
            return NOBODY
        first, trigger = self._begun, self._rules.episode_trigger
        self._begun += len(envs)
        if trigger is None:
            return envs
        try:
            chosen = [number - first for number in filter(trigger, range(first, self._begun))]
        except Exception as error:  # the env has stepped, and its caller must get the results
            error.add_note("This came from episode_trigger=. The episode is being recorded.")
            self._error = self._error or error
            return envs
        return envs[chosen] if chosen else NOBODY

    def raise_triggers_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def note(self, ended: Array = NOBODY, begun: Array = NOBODY) -> None:
        """Takes note of a call that has been published."""
        if self.is_open is not None and (ended.size or begun.size):
            self.is_open[ended], self.is_open[begun] = False, True
            self.open = self.is_open.nonzero()[0]

    def _check_size(
        self, limit: float, between: Array, destination: PartWriter | EpisodeQueue
    ) -> None:
        """Measures the part only when it could be full, as that means waiting for a flush."""
        then, tally, given = self._measured, destination.tally, destination.given_bytes
        uncompressed = max(given - then.given_bytes - (tally.raw - then.tally.raw), 0)
        added = tally.compressed - then.tally.compressed + tally.overhead - then.tally.overhead
        if given == then.given_bytes or then.stored_bytes + added + uncompressed < limit:
            return
        destination.thread.commit(folding=True)
        stored = destination.stored_bytes()
        self._measured = _Measurement(given, copy.copy(tally), stored)
        if stored >= limit:
            if self.is_open is None:
                self.is_open = np.isin(np.arange(self._count), between, invert=True)
                self.open = self.is_open.nonzero()[0]
            self._is_full = True
            self._warn(
                f"The recorder has stored {stored:,} bytes, and max_bytes is {int(limit):,}. "
                "It finishes its open episodes and begins no more"
            )
