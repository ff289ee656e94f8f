"""The half of an `EpisodeQueue` that runs on the part's thread: from tagged entries to blocks."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gym_recorders.format.edits import DELETED, LABELS, Edit
from gym_recorders.format.held import FIRST_START, HeldEpisode
from gym_recorders.format.table import FACTS, place_of
from gym_recorders.spaces.casting import plain_label
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.trees import nest_tree
from gym_recorders.stores.local import LocalStore
from gym_recorders.writer.block import SEED, Block, Columns, Endings, take
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.episode_log import EpisodeLog, Tagged, TakenEpisodes
from gym_recorders.writer.held_writer import HeldWriter
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.part_writer import PartWriter

# The least and the most bytes that are sorted, or appended, in one go.
_RUN_BYTES = (2**18, 2**22)
_NOT_STORED = -1

# By an episode's number: its labels, its seed and whether it is deleted, each as one entry.
Fields: TypeAlias = dict[int, dict[Keys, Array]]


@dataclasses.dataclass(slots=True)
class Ended:
    """The episodes that one call has ended. Each array has an entry for each of them.

    Attributes:
        moment: When they ended, by the `Clock`.
        infos: Their last infos, if there is a `keep`.
        kept: None until that is decided.
    """

    envs: Array
    numbers: Array
    lengths: Array
    returns: Array
    terminated: Array
    truncated: Array
    interrupted: bool
    moment: dict[str, Any]
    infos: list[dict[Any, Any]]
    kept: Array | None = None
    _answers: dict[int, bool] = dataclasses.field(default_factory=dict)

    def ask(
        self, keep: Callable[[dict[str, Any]], Any], vector_envs: Array, fields: Fields
    ) -> list[Exception]:
        """Asks `keep` about each episode once, and returns what it has raised."""
        errors, answers = [], self._answers
        flags = self.terminated.astype(bool), self.truncated.astype(bool)
        facts = (self.numbers, vector_envs[self.envs], self.lengths, self.returns, *flags)
        for number, env, length, total, terminated, truncated, info in zip(
            *(values.tolist() for values in facts), self.infos, strict=False
        ):
            if number in answers:
                continue
            # This stands if `keep` raises, or if a flush or a close interrupts it.
            answers[number] = True
            own = fields.get(number)
            if not length or (own and DELETED in own):
                continue
            summary = {
                "env": env,
                "length": length,
                "return": total,
                "terminated": terminated,
                "truncated": truncated,
                "interrupted": self.interrupted,
                "labels": _labels_in(own.copy()) if own else {},
                "info": info,
            }
            try:
                answers[number] = bool(keep(summary))
            except Exception as error:
                errors.append(error)
        return errors

    def forget_infos(self) -> None:
        """Spares Python's garbage collector, which would visit them until they are appended."""
        self.infos = []

    def rejected(self) -> Array:
        return ~np.array(list(self._answers.values()))


class Message(NamedTuple):
    """What one call adds: "actions", "rewards", "finals" and "states" with their sizes."""

    batches: dict[str, tuple[Tagged, int]]
    ended: Ended | None


class EpisodeSorter:
    """Sorts entries by episode, and appends the kept episodes in the order of their ends.

    Args:
        part: A part of one env.
        vector_envs: The index in the vector env of each recorded env.
        folder: The part's.
        holds: Whether each commit saves the episodes that wait.

    Attributes:
        inbox: Messages by their number, from 0 on. Unlike a queue, it is safe to fill twice.
        fields: Those of the episodes that have not been appended or dropped yet.
    """

    def __init__(
        self,
        part: PartWriter,
        vector_envs: Array,
        folder: PartFolder,
        holds: bool,
    ) -> None:
        self.vector_envs = vector_envs
        self.inbox: dict[int, Message] = {}
        self.fields: Fields = {}
        self._part = part
        # The steps that wait get as much memory as the part's buffers. More of them go to disk.
        buffer_bytes = part.buffer_bytes
        self._most_unread, self._most_held = buffer_bytes // 8, buffer_bytes // 2
        self._run_bytes = int(np.clip(buffer_bytes // 8, *_RUN_BYTES))
        # The system's temporary folder may be in memory.
        store = folder.store
        spill = f"{store.location}/{folder.folder}" if isinstance(store, LocalStore) else None
        self._logs = {
            name: EpisodeLog(self._run_bytes, spill) for name in ("states", "actions", "rewards")
        }
        self._held = HeldWriter(folder, part.declare, self._run_bytes) if holds else None
        self._edits: collections.deque[Edit] = collections.deque()
        self._ended: collections.deque[Ended] = collections.deque()
        self._read_messages = self._read_bytes = self._woken_at = 0
        # For each env, the last episode that was appended or dropped, and its first row.
        self._last_numbers = np.full(len(vector_envs), _NOT_STORED)
        self._last_starts = self._last_numbers.copy()
        self._decided = np.zeros(len(vector_envs), np.int64)

    # What the caller's thread calls.

    def make_room(self, sent_bytes: int) -> None:
        """Waits until few enough of the bytes that have been sent are unread."""
        thread = self._part.thread
        if sent_bytes - self._woken_at > self._most_unread // 2:
            self._woken_at = sent_bytes
            thread.wake()
        while sent_bytes - self._read_bytes > self._most_unread and not thread.is_closed:
            self._woken_at = sent_bytes
            thread.wait_for_room()

    def edit(self, edit: Edit) -> None:
        """Takes an edit whose `starts` are the numbers of episodes."""
        for at, number in enumerate(edit.starts.tolist()):
            self.fields.setdefault(number, {})[edit.field] = edit.values[at : at + 1].copy()
        self._edits.append(edit)

    def free(self) -> None:
        self._logs.clear()

    # What the part's thread calls.

    def feed(self, sent_messages: int, open_numbers: Array, commits: bool) -> None:
        """Reads the messages before a number, and appends the episodes that are decided.

        `open_numbers` has the episode that each env is in after those messages.
        """
        if not commits and self._read_bytes >= self._woken_at:
            return  # few messages take nearly as long as many
        size = 0
        for number in range(self._read_messages, sent_messages):
            batches, ended = self.inbox.pop(number)
            for name, (batch, nbytes) in batches.items():
                self._logs["states" if name == "finals" else name].add(batch, nbytes)
                size += nbytes
            if ended:
                self._ended.append(ended)
        self._read_messages = sent_messages
        decided = []
        while self._ended and self._ended[0].kept is not None:
            decided.append(self._ended.popleft())
        # This comes first, as each env's last episode is about to become another.
        for _ in range(len(self._edits)):
            self._log_if_late(self._edits.popleft())
        if decided:
            self._append(decided)
        if commits and self._held:
            self._part.hold(self._held.save(*self._waiting(open_numbers)))
        if sum(log.memory_bytes for log in self._logs.values()) > self._most_held:
            for log in self._logs.values():
                log.spill()
        self._read_bytes += size
        self._part.thread.made_room()

    def _waiting(
        self, open_numbers: Array
    ) -> tuple[list[HeldEpisode], list[Edit], dict[str, TakenEpisodes]]:
        """Returns the episodes that have steps and are not appended yet, with all they have."""
        facts: dict[int, tuple[int, bool, bool]] = {}
        for x in self._ended:
            columns = (values.tolist() for values in (x.envs, x.terminated, x.truncated))
            facts |= zip(x.numbers.tolist(), zip(*columns, strict=True), strict=True)
        facts |= {n: (env, False, False) for env, n in enumerate(open_numbers.tolist()) if n >= 0}
        lengths = self._logs["rewards"].peek(np.array(list(facts), np.int64)).counts.tolist()
        episodes, labels, earlier = [], [], self._decided.copy()
        for (number, (env, *flags)), length in zip(facts.items(), lengths, strict=True):
            own = self.fields.get(number, {}).copy()
            if length and DELETED not in own:
                seed = own.pop(SEED).item() if SEED in own else None
                where = self.vector_envs.item(env), earlier.item(env)
                episodes.append(HeldEpisode(number, *where, length, seed, *map(bool, flags)))
                address = self.vector_envs[[env]], FIRST_START + earlier[[env]]
                labels += [Edit(field, *address, values) for field, values in own.items()]
            earlier[env] += 1
        numbers = np.array([episode.number for episode in episodes], np.int64)
        return episodes, labels, {name: log.peek(numbers) for name, log in self._logs.items()}

    def _log_if_late(self, edit: Edit) -> None:
        """Passes on what an edit sets for episodes that have been appended already."""
        edit = edit.at(edit.starts == self._last_numbers[edit.envs])
        for number in edit.starts.tolist():
            self.fields.pop(number, None)
        starts = self._last_starts[edit.envs]
        if (is_stored := starts != _NOT_STORED).any():
            self._part.log(edit._replace(envs=np.zeros_like(starts), starts=starts).at(is_stored))

    def _append(self, decided: list[Ended]) -> None:
        table = {
            name: np.concatenate([getattr(ended, name) for ended in decided])
            for name in ("envs", "numbers", "lengths", "terminated", "truncated", "kept")
        }
        counts = [len(x.envs) for x in decided]
        table["interrupted"] = np.repeat([x.interrupted for x in decided], counts)
        for field in Clock.FACTS:
            table[field] = np.repeat([x.moment[field] for x in decided], counts)
        envs, numbers, kept = table["envs"], table["numbers"], table["kept"]
        edited = np.flatnonzero(np.isin(numbers, list(self.fields))).tolist()
        fields = {at: self.fields.pop(numbers.item(at)).copy() for at in edited}
        kept[[at for at, own in fields.items() if DELETED in own]] = False
        lengths = table["lengths"] * kept
        starts = lengths.cumsum() - lengths
        self._last_numbers[envs] = numbers
        self._last_starts[envs] = np.where(kept, self._part.rows + starts, _NOT_STORED)
        only_env = np.zeros(1, np.intp)
        edits = [
            Edit(field, only_env, starts[at : at + 1], values)
            for at, own in fields.items()
            for field, values in (own.items() if kept[at] else ())
        ]
        table |= {"vector_env": self.vector_envs[envs], "place": self._places(envs)}
        self._decided += np.bincount(envs, minlength=len(self._decided))
        self._append_rows({name: x[kept] for name, x in table.items()}, numbers[~kept], edits)

    def _places(self, envs: Array) -> Array:
        """Counts on each env's episodes. Unlike rows, that is the same in every rerun."""
        order, earlier = envs.argsort(kind="stable"), np.empty_like(envs)
        earlier[order] = np.arange(len(envs)) - envs[order].searchsorted(envs[order])
        return place_of(self.vector_envs[envs], self._decided[envs] + earlier)

    def _append_rows(self, table: dict[str, Array], dropped: Array, edits: list[Edit]) -> None:
        """Appends episodes in as many blocks as memory calls for. No commit comes between them."""
        taken = {name: log.take(table["numbers"], dropped) for name, log in self._logs.items()}
        lengths, stops = table["lengths"], table["lengths"].cumsum()
        total, states = int(lengths.sum()), taken["states"]
        window = max(int(self._run_bytes / max(sum(x.entry_bytes for x in taken.values()), 1)), 1)
        for first in range(0, total, window):
            stop = min(first + window, total)
            ranks = np.arange(stops.searchsorted(first, "right"), stops.searchsorted(stop) + 1)
            starts = stops[ranks] - lengths[ranks]
            skipped = np.maximum(first - starts, 0)
            counts = np.minimum(stop - starts, lengths[ranks]) - skipped
            columns: Columns = {}
            for entries in taken.values():
                columns |= entries.read(entries.starts[ranks] + skipped, counts)
            endings = None
            if (ends := ranks[stops[ranks] <= stop]).size:
                flags = {x: table[x][ends] for x in ("terminated", "truncated", "interrupted")}
                finals = states.read(states.starts[ends] + lengths[ends], np.ones_like(ends))
                facts = {field: table[field][ends] for field in table.keys() & FACTS.keys()}
                endings = Endings(
                    stops[ends] - first, np.zeros_like(ends), **flags, finals=finals, facts=facts
                )
            steps = take(columns, (slice(None), None))
            block = Block(stop - first, steps, endings, {}, [] if first else edits)
            self._part.append_in_background(block)


def _labels_in(fields: dict[Keys, Array]) -> dict[Any, Any]:
    return nest_tree({k[1:]: plain_label(x[0]) for k, x in fields.items() if k[0] == LABELS})
