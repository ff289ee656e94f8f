"""Collecting each env's episode apart, and appending it whole to a part once it is kept.

The rows of a part suit recording everything, as all of its envs advance together. Chosen episodes
and asynchronous pools do not, so their part holds one episode after another.
"""

import collections
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.edits import DELETED, Edit
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.background import BackgroundThread
from gym_recorders.writer.cursor import ONLY_ENV
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.stretches import Spill, Spilled, Stretch, join
from gym_recorders.writer.table import Ending

# The most bytes, and the most stretches, that are joined or compressed in one go.
_GROUP_BYTES = 2**22
_GROUP_STRETCHES = 256
_LARGE_STEP_BYTES = 2**17


@dataclasses.dataclass(eq=False)
class ChosenEpisode:
    """An episode that is being recorded. The stepping thread fills it in, for a `Collector`.

    Attributes:
        number: Tells its steps from the others'.
        fields: Its labels and whether it is deleted, each as an array of one entry.
        is_kept: None until that is decided.
        start: Its first row in the part, once the collector has written it.
    """

    number: int
    env: int
    seed: int | None
    fields: dict[Keys, Array] = dataclasses.field(default_factory=dict)
    length: int = 0
    total_reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    interrupted: bool = False
    is_kept: bool | None = None
    start: int | None = None


class Message(NamedTuple):
    """What one call adds: a step for some episodes, and the finals of those that it ends."""

    numbers: Array
    steps: Stretch
    ended: list[ChosenEpisode]
    finals: Stretch


class _Held:
    """The steps so far of one episode, in order: first those on disk, then those in memory."""

    def __init__(self) -> None:
        self.spilled: list[Spilled] = []
        self.stretches: list[Stretch] = []
        self.nbytes = 0


class Collector:
    """Sorts steps by episode on a thread of its own, and is the only one to write to its part.

    Args:
        part: A part of one env.
        buffer_bytes: The most memory for steps that wait. More of them go to disk.
        interval: The most seconds that a kept episode waits to be appended.
        spill_folder: Where steps go that wait on disk.

    Attributes:
        inbox: Messages by their number, from 0 on. Unlike a queue, it is safe to fill twice.
        edited: Episodes whose fields changed after they had ended.
    """

    def __init__(
        self, part: PartWriter, buffer_bytes: int, interval: float, spill_folder: str | None
    ) -> None:
        self.part = part
        self.inbox: dict[int, Message] = {}
        self.edited: collections.deque[ChosenEpisode] = collections.deque()
        self.seconds_waited = 0.0
        self.is_behind = False  # its part's thread is the one that watches the time
        self._thread = BackgroundThread(interval)
        self._most_unread = buffer_bytes // 8
        self._group_bytes = min(max(buffer_bytes // 8, _GROUP_BYTES // 16), _GROUP_BYTES)
        self._most_held = buffer_bytes // 2
        self._spill = Spill(spill_folder)
        self._held: dict[int, _Held] = collections.defaultdict(_Held)
        self._held_bytes = 0
        self._ended: collections.deque[tuple[ChosenEpisode, Stretch]] = collections.deque()
        self._read_messages = self._read_bytes = self._woken_at = 0
        self._is_closed = False
        self._error_was_raised = False
        self._thread.start(self)

    # What the stepping thread calls.

    def make_room(self, sent_bytes: int) -> None:
        """Waits until few enough of the bytes that have been sent are unread."""
        if sent_bytes - self._woken_at > min(self._most_unread // 4, _GROUP_BYTES):
            self._woken_at = sent_bytes
            self._thread.wake()
        while sent_bytes - self._read_bytes > self._most_unread and not self._is_closed:
            self.raise_error()
            started = time.perf_counter()
            self._thread.wait_for_room()
            self.seconds_waited += time.perf_counter() - started

    def raise_error(self) -> None:
        if self._thread.error:
            self._error_was_raised = True
            raise self._thread.error

    def flush(self) -> None:
        self._thread.commit(folding=True)
        self.raise_error()
        self.part.commit(folding=True)

    def close(self, end_open_episodes: Callable[[], None]) -> None:
        """Commits and ends both threads. An error that the caller has not seen yet is raised."""
        try:
            if not (self._is_closed or self._thread.error):
                end_open_episodes()
        finally:
            self._thread.close()
            self._is_closed = True
            self.part.close(lambda: None)
        if not self._error_was_raised:
            self.raise_error()

    # What its own thread calls.

    def commit(self, *, folding: bool, closing: bool) -> None:
        self.drain(0)

    def finish(self) -> None:
        self._held.clear()
        self._ended.clear()
        self._spill = Spill(None)

    def drain(self, deadline: float) -> None:
        stop = self._read_messages + len(self.inbox)
        while messages := self._read(stop):
            self._sort(messages)
            self._append_decided()
            self._spill_largest()
            self._read_bytes += sum(m.steps.nbytes + m.finals.nbytes for m in messages)
            self._thread.made_room()
        self._append_decided()
        while self.edited:
            self._log_fields(self.edited.popleft())

    def _read(self, stop: int) -> list[Message]:
        messages: list[Message] = []
        size = 0
        while (
            self._read_messages < stop
            and self._read_messages in self.inbox
            and size < self._group_bytes
        ):
            messages.append(self.inbox.pop(self._read_messages))
            self._read_messages += 1
            size += messages[-1].steps.nbytes
        return messages

    def _sort(self, messages: list[Message]) -> None:
        stepped = [message for message in messages if message.steps.length]
        # Joining small steps saves work for each episode. Frames would only be copied once more.
        are_large = any(m.steps.nbytes > m.steps.length * _LARGE_STEP_BYTES for m in stepped[:1])
        for together in [[message] for message in stepped] if are_large else [stepped]:
            if together:
                self._hold(together)
        for message in messages:
            for index, episode in enumerate(message.ended):
                self._ended.append((episode, message.finals.take(np.array([index]))))

    def _hold(self, stepped: list[Message]) -> None:
        steps = join([message.steps for message in stepped])
        numbers = np.concatenate([message.numbers for message in stepped])
        order = np.argsort(numbers, kind="stable")
        distinct, firsts = np.unique(numbers[order], return_index=True)
        for number, picks in zip(distinct.tolist(), np.split(order, firsts[1:]), strict=True):
            stretch = steps if len(distinct) == 1 else steps.take(picks)
            held, size = self._held[number], stretch.nbytes
            held.stretches.append(stretch)
            held.nbytes += size
            self._held_bytes += size

    def _spill_largest(self) -> None:
        if self._held_bytes <= self._most_held:
            return
        for held in sorted(self._held.values(), key=lambda held: -held.nbytes):
            held.spilled += map(self._spill.write, self._groups(held.stretches))
            self._held_bytes -= held.nbytes
            held.stretches, held.nbytes = [], 0
            if self._held_bytes <= self._most_held * 3 // 4:
                break

    def _append_decided(self) -> None:
        kept: list[tuple[ChosenEpisode, Stretch, _Held]] = []
        while self._ended and self._ended[0][0].is_kept is not None:
            episode, finals = self._ended.popleft()
            held = self._held.pop(episode.number)
            self._held_bytes -= held.nbytes
            if episode.is_kept and DELETED not in episode.fields:
                kept.append((episode, finals, held))
        if not kept:
            return
        # Nothing is published before the end, so that a kill leaves no half of an episode.
        before = self.part.cursor
        row = before.rows
        for group in self._groups(stretch for *_, held in kept for stretch in self._steps_of(held)):
            is_large = any(x.nbytes > _LARGE_STEP_BYTES for x in group[:1])
            for length, columns in group if is_large else [join(group)]:
                self.part.write_rows(
                    row, {key: x.at((slice(None), None)) for key, x in columns.items()}
                )
                row += length
        episodes = [episode for episode, *_ in kept]
        ending = _ending(episodes, before.rows)
        self.part.write_ending(before.episodes, ending, join([x for _, x, _ in kept]).columns)
        for episode, start in zip(episodes, ending.starts.tolist(), strict=True):
            episode.start = start
            self._log_fields(episode)
        self.part.publish(
            before._replace(rows=row, episodes=before.episodes + len(kept), starts=np.array([row]))
        )

    def _steps_of(self, held: _Held) -> Iterator[Stretch]:
        for spilled in held.spilled:
            yield from self._spill.read(spilled)
        yield from held.stretches

    def _groups(self, stretches: Iterable[Stretch]) -> Iterator[list[Stretch]]:
        group: list[Stretch] = []
        size = 0
        for stretch in stretches:
            size += (nbytes := stretch.nbytes)
            if group and (size > self._group_bytes or len(group) == _GROUP_STRETCHES):
                yield group
                group, size = [], nbytes
            group.append(stretch)
        if group:
            yield group

    def _log_fields(self, episode: ChosenEpisode) -> None:
        if episode.start is not None:
            for field, values in episode.fields.copy().items():
                self.part.log.add(Edit(field, ONLY_ENV, np.array([episode.start]), values))


def _ending(episodes: list[ChosenEpisode], first_row: int) -> Ending:
    def field(name: str) -> Array:
        return np.array([getattr(episode, name) for episode in episodes])

    stops = first_row + np.cumsum(field("length"))
    starts = stops - field("length")
    seeds: Any = [episode.seed for episode in episodes]
    return Ending(
        row=stops,
        interrupted=field("interrupted"),
        envs=np.zeros(len(episodes), np.intp),
        starts=starts,
        returns=field("total_reward"),
        terminated=field("terminated"),
        truncated=field("truncated"),
        seeds=np.array([seed or 0 for seed in seeds], np.uint64),
        seeded_starts=np.where([seed is None for seed in seeds], -1, starts),
        vector_envs=field("env"),
    )
