"""Which episodes are recorded and kept: `episode_trigger`, `keep` and `max_bytes`."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from gym_recorders.format.edits import DELETED
from gym_recorders.spaces.casting import plain_label
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.trees import nest_tree
from gym_recorders.writer.array_writer import Tally
from gym_recorders.writer.collector import ChosenEpisode, Collector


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
        return rules


RULE_NAMES = tuple(field.name for field in dataclasses.fields(Rules))


@dataclasses.dataclass
class _Question:
    """An episode that has ended, and that `keep` is to be asked about."""

    episode: ChosenEpisode
    info: dict[Any, Any]
    times_asked: int = 0


class _Measurement(NamedTuple):
    """The bytes on disk at some moment, and how much had been kept and compressed by then."""

    kept_bytes: float
    tally: Tally
    stored_bytes: int


class Chooser:
    """Applies the rules for a `ChosenWriter`.

    Attributes:
        step_bytes: The raw size of one step, which the writer keeps up to date.
    """

    def __init__(self, rules: Rules, warn: Callable[[str], None]) -> None:
        self.asks_keep = rules.keep is not None
        self.step_bytes = 0.0
        self._rules = rules
        self._warn = warn
        self._begun = 0
        self._questions: dict[ChosenEpisode, _Question] = {}
        self._is_full = False
        self._kept_bytes = 0.0
        self._measured = _Measurement(0.0, Tally(), 0)

    def choose(self, envs: Array, collector: Collector | None) -> list[tuple[int, int]]:
        """Takes the envs whose episodes begin, and returns `(number, env)` of those to record."""
        if self._rules.max_bytes and collector and not self._is_full:
            self._check_size(self._rules.max_bytes, collector)
        if self._is_full:
            return []
        first, trigger = self._begun, self._rules.episode_trigger
        self._begun += len(envs)
        begun = range(first, self._begun)
        chosen = begun if trigger is None else filter(trigger, begun)
        return [(number, int(envs[number - first])) for number in chosen]

    def note_ended(self, episode: ChosenEpisode, info: dict[Any, Any]) -> None:
        if self.asks_keep:
            self._questions.setdefault(episode, _Question(episode, info))
        else:
            self._decide(episode, True)

    def ask(self) -> None:
        """Asks `keep` about the episodes that have ended. If it raises, the episode is kept."""
        errors = []
        for question in list(self._questions.values()):
            episode = question.episode
            question.times_asked += 1
            try:
                # A signal handler may ask again, but a `keep` that flushes must not ask for ever.
                if episode.is_kept is None and question.times_asked <= 2:
                    self._decide(episode, self._answer(question))
            except Exception as error:
                errors.append(error)
            if episode.is_kept is None:  # keep has raised, or has been asked too often
                self._decide(episode, True)
            self._questions.pop(episode, None)
        if errors:
            errors[0].add_note("This came from keep=. The episode has been kept.")
            raise errors[0]

    def _answer(self, question: _Question) -> bool:
        episode = question.episode
        if DELETED in episode.fields or self._rules.keep is None:
            return False
        labels = {
            keys[1:]: plain_label(values[0]) for keys, values in episode.fields.copy().items()
        }
        summary = {
            "env": episode.env,
            "length": episode.length,
            "return": episode.total_reward,
            "terminated": episode.terminated,
            "truncated": episode.truncated,
            "interrupted": episode.interrupted,
            "labels": nest_tree(labels),
            "info": question.info,
        }
        return bool(self._rules.keep(summary))

    def _decide(self, episode: ChosenEpisode, is_kept: bool) -> None:
        if episode.is_kept is None:
            episode.is_kept = is_kept
            self._kept_bytes += is_kept * (episode.length + 1) * self.step_bytes

    def _check_size(self, limit: float, collector: Collector) -> None:
        """Measures the part only when it could be full, as that means waiting for a flush."""
        then, tally = self._measured, collector.part.tally
        new_bytes = self._kept_bytes - then.kept_bytes
        uncompressed = max(new_bytes - (tally.raw - then.tally.raw), 0)
        at_most = then.stored_bytes + tally.compressed - then.tally.compressed + uncompressed
        if not new_bytes or (then.stored_bytes and at_most < limit):
            return
        collector.flush()
        stored = collector.part.stored_bytes()
        self._measured = _Measurement(self._kept_bytes, copy.copy(tally), stored)
        self._is_full = stored >= limit
        if self._is_full:
            self._warn(
                f"The recorder has stored {stored:,} bytes, and max_bytes is {int(limit):,}. "
                "It finishes its open episodes and begins no more"
            )
