"""Deriving episodes from rewards and endings, for many rows at once, on the background thread."""

import collections
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format import edits
from gym_recorders.format.edits import DELETED, RANDOM_STATE, Edit
from gym_recorders.format.paths import LOG_ARRAY, Tree
from gym_recorders.format.table import FACTS, TABLE, packed_table
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.block import SEED, Endings, concatenated
from gym_recorders.writer.row_buffer import Budget, RowBuffer, ValueType

# An edit of this field voids the earlier edits of its episodes, which a reset has begun anew.
RESET: Keys = ("reset",)
FEW_EPISODES = 256


class Outcome(NamedTuple):
    """What the table needs of a step or a block.

    Attributes:
        stop: The part's rows, with these.
        rewards: Those of each row, one row after another.
        idle: The envs whose entries in these rows belong to no episode.
    """

    stop: int
    rewards: Array
    idle: Array
    endings: Endings | None


class _Spans:
    """Each env's rows, cut into spans: ended episodes, idle rows, and last the open episode.

    Spans are sorted by env and row. `ended`, `first` and `open` are positions among them.
    """

    def __init__(self, open_starts: Array, rows: range, outcomes: Sequence[Outcome]) -> None:
        endings = [outcome.endings for outcome in outcomes if outcome.endings]
        idling = [outcome for outcome in outcomes if outcome.idle.size]
        everyone = np.arange(len(open_starts))
        groups = [*(x.envs for x in endings), *(x.idle for x in idling), everyone]
        stops = _for_each(
            [*(x.stops for x in endings), *(x.stop for x in idling), rows.stop], groups
        )
        envs = np.concatenate(groups)
        self.rows = rows
        order = self._key(envs, stops).argsort(kind="stable")
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        self.envs, self.stops = envs[order], stops[order]
        self.ended = positions[: sum(len(x.envs) for x in endings)]
        self.open = positions[-len(everyone) :]
        self.first = np.append(0, self.open[:-1] + 1)
        self.starts = np.append(0, self.stops[:-1])
        self.starts[self.first] = open_starts
        self.is_episode = np.zeros(len(order), bool)
        self.is_episode[self.ended] = self.is_episode[self.open] = True
        self._keys = self._key(self.envs, self.stops)

    def _key(self, envs: Array, rows: Array) -> Array:
        key: Array = envs * (len(self.rows) + 2) + np.maximum(rows - self.rows.start, -1)
        return key

    def find(self, envs: Array, rows: Array) -> Array:
        """Returns the span of each env's row, or its first span if the row lies before that."""
        return self._keys.searchsorted(self._key(envs, rows), "right")

    def sums(self, earlier: Array, rewards: Array) -> Array:
        """Adds up each span's rewards in order, so that a return is the same however it is cut."""
        terms = np.empty((len(earlier), 1 + len(self.rows)))
        terms[:, 0], terms[:, 1:] = earlier, rewards.reshape(-1, len(earlier)).T
        counts = self.stops - np.maximum(self.starts, self.rows.start)
        counts[self.first] += 1
        return np.bincount(np.arange(len(counts)).repeat(counts), terms.ravel(), len(counts))


class EpisodeTable:
    """A part's table of ended episodes, its open episodes, and its log of labels and discards.

    Attributes:
        inbox: Edits, which any thread may add. Their `starts` may be any row of an episode.
        rows: The rows that it has taken in.
        episodes: The episodes that have ended in them.
        log: None until there is an edit, so that a part without any has no such array.
        discards: Whether an edit in the log deletes an episode.
        has_spans: Whether one labels a span.
    """

    def __init__(
        self,
        envs: int,
        budget: Budget,
        make_buffer: Callable[[str, ValueType, float], RowBuffer],
        facts: Collection[str],
    ) -> None:
        fields = {field: np.zeros((), dtype) for field, dtype in TABLE.items()}
        fields |= {field: FACTS[field] for field in facts}
        self.buffers = {
            field: make_buffer(Tree.TABLE.of(field), ValueType(x.dtype, x.shape), budget.table)
            for field, x in fields.items()
        }
        self.inbox: collections.deque[Edit] = collections.deque()
        self.rows = self.episodes = 0
        self.log: RowBuffer | None = None
        self.discards = self.has_spans = False
        self._make_log: Callable[[], RowBuffer] = lambda: make_buffer(
            LOG_ARRAY, ValueType(np.dtype("u1"), ()), budget.minor
        )
        # The fields of each env's open episode, and where the episode before it began.
        self._open = {
            field: np.zeros((envs, *fields[field].shape), fields[field].dtype)
            for field in fields.keys() & {"start", "return", "seed", "seeded", "random_state"}
        }
        self._earlier_starts = np.zeros(envs, np.int64)
        # Edits of rows that have not come yet.
        self._early: list[Edit] = []
        # The ended episodes, for as long as they are few.
        self._ended: list[dict[str, Array]] = []

    @property
    def log_bytes(self) -> int:
        return self.log.settled if self.log else 0

    @property
    def oldest_start(self) -> int:
        """The first row of any open episode, or else the number of rows."""
        return int(self._open["start"].min())

    @property
    def newest_ended_start(self) -> int:
        return int(self._earlier_starts.max()) if self.episodes else self.rows

    def take_in(self, outcomes: Sequence[Outcome]) -> None:
        """Adds the episodes that end in these rows, and applies the edits so far."""
        rows = range(self.rows, outcomes[-1].stop if outcomes else self.rows)
        spans = _Spans(self._open["start"], rows, outcomes)
        fields = {
            field: np.zeros((len(spans.envs), *x.shape[1:]), x.dtype)
            for field, x in self._open.items()
        }
        for field, values in fields.items():
            values[spans.first] = self._open[field]
        rewards = concatenated([outcome.rewards for outcome in outcomes] or [np.zeros(0)])
        fields |= {"start": spans.starts, "return": spans.sums(self._open["return"], rewards)}
        self.rows = rows.stop
        self._apply_edits(spans, fields)
        if endings := [outcome.endings for outcome in outcomes if outcome.endings]:
            self._add_episodes(spans, fields, endings)
        self._open = {field: values[spans.open] for field, values in fields.items()}

    def _add_episodes(
        self, spans: _Spans, fields: dict[str, Array], endings: list[Endings]
    ) -> None:
        ended = {field: values[spans.ended] for field, values in fields.items()}
        groups = [x.envs for x in endings]
        ended |= {
            "env": spans.envs[spans.ended],
            "length": spans.stops[spans.ended] - ended["start"],
            "terminated": np.concatenate([x.terminated for x in endings]),
            "truncated": np.concatenate([x.truncated for x in endings]),
            "interrupted": _for_each([x.interrupted for x in endings], groups),
        }
        for field in self.buffers.keys() - ended.keys():
            unknown = FACTS[field].item()
            ended[field] = _for_each([x.facts.get(field, unknown) for x in endings], groups)
        for field, buffer in self.buffers.items():
            buffer.extend(self.episodes, ended[field])
        self.episodes += len(spans.ended)
        self._ended = [*self._ended, ended] if self.episodes <= FEW_EPISODES else []
        np.maximum.at(self._earlier_starts, ended["env"], ended["start"])

    def _apply_edits(self, spans: _Spans, fields: dict[str, Array]) -> None:
        given = self._early + [self.inbox.popleft() for _ in range(len(self.inbox))]
        # There is one for each episode, so they are handled as one.
        if states := [edit for edit in given if edit.field == RANDOM_STATE]:
            given = [edit for edit in given if edit.field != RANDOM_STATE]
            envs, starts, values = map(concatenated, zip(*(x[1:4] for x in states), strict=True))
            given.append(Edit(RANDOM_STATE, envs, starts, values))
        early, logged = [], []
        was_reset = np.zeros(len(spans.envs), bool)
        for edit in reversed(given):  # so that a reset is met before the edits that it voids
            is_due = edit.starts < self.rows
            if not is_due.all():
                early.append(edit.at(~is_due))
                edit = edit.at(is_due)
            found = spans.find(edit.envs, edit.starts)
            is_older = edit.starts < spans.starts[found]
            in_episode = ~is_older & spans.is_episode[found] & ~was_reset[found]
            if edit.field == RESET:
                was_reset[found] = True
            elif edit.field == SEED:
                fields["seed"][found[in_episode]] = edit.values[in_episode]
                fields["seeded"][found[in_episode]] = True
            elif edit.field == RANDOM_STATE:
                fields["random_state"][found[in_episode]] = edit.values[in_episode]
            elif (is_logged := in_episode | is_older).any():
                # A recorder's older row is in the env's last episode. A queue's is a start.
                earlier = np.minimum(edit.starts, self._earlier_starts[edit.envs])
                starts = np.where(is_older, earlier, spans.starts[found])
                logged.append(edit._replace(starts=starts).at(is_logged))
        self._early = early[::-1]
        if logged:
            self.log = self.log or self._make_log()
            self.log.note_floor(spans.rows.start)
            self.log.extend(self.log_bytes, np.frombuffer(edits.to_lines(logged[::-1]), np.uint8))
            self.discards |= any(edit.field == DELETED for edit in logged)
            self.has_spans |= any(edit.steps for edit in logged)

    def packed(self) -> str | None:
        """Returns the record's copy of the table, if it is small."""
        if not self._ended:
            return None
        return packed_table(
            {
                field: np.concatenate([x[field] for x in self._ended]).astype(buffer.layout.dtype)
                for field, buffer in self.buffers.items()
            }
        )

    def open_episodes(self) -> list[list[Any]]:
        """Returns `[env, start, seed or None]` for each episode that has steps and no end."""
        fields = zip(*(self._open[x].tolist() for x in ("start", "seed", "seeded")), strict=True)
        return [
            [env, start, seed if seeded else None]
            for env, (start, seed, seeded) in enumerate(fields)
            if start < self.rows
        ]

    def open_random_states(self) -> list[list[int]]:
        if "random_state" not in self._open:
            return []
        return list(self._open["random_state"][self._open["start"] < self.rows].tolist())


def _for_each(values: Sequence[Any], groups: Sequence[Array]) -> Array:
    """Joins values that each hold for a whole group of envs, or have an entry for each."""
    sizes = list(map(len, groups))
    if np.ndarray in set(map(type, values)):
        return np.concatenate(list(map(np.broadcast_to, values, sizes)))
    return np.repeat(values, sizes)
