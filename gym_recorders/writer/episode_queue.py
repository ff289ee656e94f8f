"""Holding the steps of each episode back until it is kept, and then appending it whole.

The rows of a part suit recording everything, as all of its envs advance together. Chosen episodes
and asynchronous pools do not, so their part holds one episode after another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.edits import LABELS, Edit
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.block import REWARDS, ColumnKey, Columns, Step, join, take
from gym_recorders.writer.episode_log import Tagged
from gym_recorders.writer.episode_sorter import Ended, EpisodeSorter, Message
from gym_recorders.writer.part_writer import PartWriter

# The number of an episode that is not recorded.
_NONE = -1
_TOO_LATE = (
    "label() came too late: keep= has rejected that episode, as a flush() asked it first. Label "
    "an episode before you flush"
)


class _Position(NamedTuple):
    """How far the queue is. Each call replaces it whole, so no signal handler sees half of one.

    Attributes:
        numbers: For each env, the number of its open episode.
        latest: For each env, the number of the episode that labels are for.
        lengths: For each env, the steps of its open episode.
        undecided: The episodes that have ended, and may yet be rejected.
        begun: How many episodes have had a number.
        messages: How many the sorter has been sent, with their `nbytes` and `states`.
    """

    numbers: Array
    latest: Array
    lengths: Array
    returns: Array
    undecided: tuple[Ended, ...] = ()
    begun: int = 0
    messages: int = 0
    nbytes: int = 0
    states: int = 0


class EpisodeQueue:
    """Stands in front of a `PartWriter` of one env, and has its methods for steps.

    It tags each entry with the number of its episode, and an `EpisodeSorter` does the rest on the
    part's thread. An episode waits for the call after its end, as it can be labelled until then.

    Args:
        part: Where the kept episodes go.
        sorter: What appends them there.
        keep: The user's function of an episode's summary, if there is one.
        waits: Whether an episode waits also without `keep`, in case it is discarded.
        warn: Warns once.

    Attributes:
        given_bytes: About the raw size of the kept episodes.
    """

    def __init__(
        self,
        part: PartWriter,
        sorter: EpisodeSorter,
        keep: Callable[[dict[str, Any]], Any] | None,
        waits: bool,
        warn: Callable[[str], None],
    ) -> None:
        self.given_bytes = 0.0
        self.thread, self.tally, self.stored_bytes = part.thread, part.tally, part.stored_bytes
        self._part = part
        self._sorter = sorter
        self._keep = keep
        self._waits = waits
        self._warn = warn
        count = len(sorter.vector_envs)
        none = np.full(count, _NONE)
        self._position = _Position(none, none, np.zeros(count, np.int64), np.zeros(count))
        self._rejected = none.copy()
        # The `Step` that each env's last states came with.
        self._last_steps = np.full(count, None)
        part.thread.feed = self._feed

    def _feed(self, commits: bool) -> None:
        position = self._position
        self._sorter.feed(position.messages, position.numbers, commits)

    @property
    def has_steps(self) -> bool:
        return self._position.states > self._position.begun

    def last_states(self, envs: Array, key: ColumnKey | None = None) -> Columns:
        """Returns what some envs saw last, in all columns or in one."""
        pieces = [
            take(step.states if key is None else {key: step.states[key]}, step.seen == env)
            for env, step in zip(envs, self._last_steps[envs], strict=True)
        ]
        return join([1] * len(envs), pieces)

    def get_ready(self) -> None:
        """Comes before each call. It raises whatever has stopped the recording."""
        self._part.thread.check()
        self.settle()

    def begin(self, step: Step) -> None:
        self.add(step)

    def add(self, step: Step) -> None:
        """A queue's steps always name their envs, so here None stands for none."""
        before, stepping = self._position, step.stepping
        lengths, returns = before.lengths.copy(), before.returns.copy()
        batches = {}
        if step.acting is not None:
            batches["actions"] = Tagged(before.numbers[step.acting], step.actions)
        if stepping is not None and step.rewards is not None:
            batches["rewards"] = Tagged(before.numbers[stepping], {REWARDS: Values(step.rewards)})
            lengths[stepping] += 1
            if self._keep:
                with np.errstate(all="ignore"):
                    returns[stepping] += step.rewards
        ended = None
        if (envs := step.ended).size:
            infos = step.infos_of(envs) if step.infos_of else []
            facts = before.numbers[envs], lengths[envs], returns[envs]
            ended = Ended(envs, *facts, *step.flags, False, self._part.clock.now(), infos)
            if step.finals is not None:
                batches["finals"] = Tagged(ended.numbers, step.finals)
        numbers, new = before.numbers.copy(), before.begun + np.arange(len(step.begun))
        numbers[step.begun], lengths[step.begun], returns[step.begun] = new, 0, 0
        if step.seen is not None:
            batches["states"] = Tagged(numbers[step.seen], step.states)
            self._last_steps[step.seen] = step
        numbers[step.ended] = _NONE
        numbers[step.begun] = new
        latest = (before.latest if step.rewards is None else before.numbers).copy()
        latest[step.idle] = numbers[step.idle]
        after = _Position(numbers, latest, lengths, returns, begun=before.begun + len(new))
        self._publish(before, after, batches, ended)

    def pass_over(self) -> None:
        """Takes a step that has nothing of any recorded episode."""
        if (position := self._position).latest is not position.numbers:
            self._position = position._replace(latest=position.numbers)

    def cut(self, mask: Array | None = None) -> None:
        """Ends the open episodes of some envs, or of all, as interrupted."""
        before = self._position
        envs = np.flatnonzero((before.numbers != _NONE) & (True if mask is None else mask))
        if envs.size:
            infos: list[dict[Any, Any]] = [
                step.infos_of(envs[at : at + 1])[0] if step.infos_of else {}
                for at, step in enumerate(self._last_steps[envs] if self._keep else ())
            ]
            cut, numbers = np.ones(len(envs), bool), before.numbers.copy()
            facts = numbers[envs], before.lengths[envs], before.returns[envs]
            numbers[envs] = _NONE
            ended = Ended(envs, *facts, ~cut, cut, True, self._part.clock.now(), infos)
            self._publish(before, before._replace(numbers=numbers), {}, ended)

    def _publish(
        self, before: _Position, after: _Position, batches: dict[str, Tagged], ended: Ended | None
    ) -> None:
        sized = {name: (x, x.nbytes) for name, x in batches.items() if x.episodes.size}
        undecided = [x for x in (*before.undecided, ended) if x and x.kept is None]
        self._sorter.inbox[before.messages] = Message(sized, ended)
        self._position = after = after._replace(
            undecided=tuple(undecided),
            messages=before.messages + 1,
            nbytes=before.nbytes + sum(size for _, size in sized.values()),
            states=before.states + (len(batches["states"].episodes) if "states" in batches else 0),
        )
        # No label can reach an episode that a reset has cut.
        if ended and not self._keep and (ended.interrupted or not self._waits):
            self.settle()
        self._sorter.make_room(after.nbytes)

    def edit(self, field: Keys, envs: Array, values: Array) -> None:
        """Sets a field of each env's latest episode. A signal handler may call it at any moment."""
        numbers = self._position.latest[envs]
        is_recorded = numbers != _NONE
        if field[0] == LABELS and (is_recorded & (numbers == self._rejected[envs])).any():
            self._warn(_TOO_LATE)
        if is_recorded.any():
            edit = Edit(field, envs, numbers, values).at(is_recorded)
            self.given_bytes += Values(edit.values).nbytes
            self._sorter.edit(edit)

    def settle(self) -> None:
        """Decides on the episodes that have ended. If `keep` raises, the episode is kept."""
        position, errors = self._position, []
        for ended in position.undecided:
            if ended.kept is None:
                kept = ended.lengths > 0
                if self._keep:
                    errors += ended.ask(self._keep, self._sorter.vector_envs, self._sorter.fields)
                    is_rejected = ended.rejected()
                    self._rejected[ended.envs[is_rejected]] = ended.numbers[is_rejected]
                    kept &= ~is_rejected
                entries = int(ended.lengths @ kept) + len(kept)
                self.given_bytes += entries * position.nbytes / position.states
                ended.kept = kept if ended.kept is None else ended.kept
                ended.forget_infos()
        if errors:
            errors[0].add_note("This came from keep=. The episode has been kept.")
            raise errors[0]

    def close(self) -> None:
        """Ends the open episodes, commits, and raises an error that the caller has not seen."""

        def end_open_episodes() -> None:
            self.cut()
            self.settle()

        try:
            self._part.close_after(end_open_episodes)
        finally:
            self._sorter.free()
