"""How far a recording has got. Each step replaces it whole, so no thread sees half a step."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.paths import Tree
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.row_buffer import RowBuffer
from gym_recorders.writer.table import Ending

# The envs of a part that has only one.
ONLY_ENV = np.zeros(1, np.intp)


class Cursor(NamedTuple):
    """How many rows and episodes a part has, and each env's open episode. It is never changed."""

    rows: int
    episodes: int
    # For each env, the row at which its episode began or will begin, and its return so far.
    starts: Array
    returns: Array
    # For each env, the last seed and the row whose episode it belongs to, or -1.
    seeds: Array
    seeded_starts: Array
    # Where the latest step ended episodes, the starts from before that. Labels go by these.
    latest_starts: Array | None = None

    @classmethod
    def empty(cls, envs: int) -> Cursor:
        zeros = np.zeros(envs, np.int64)
        return cls(0, 0, zeros, np.zeros(envs), np.zeros(envs, np.uint64), zeros - 1)

    def ending(self, envs: Array, terminated: Array, truncated: Array, interrupted: bool) -> Ending:
        """Describes the episodes of some envs as ending here."""
        return Ending(
            self.rows,
            interrupted,
            envs,
            self.starts[envs],
            self.returns[envs],
            terminated,
            truncated,
            self.seeds[envs],
            self.seeded_starts[envs],
        )

    def after_ending(self, envs: Array, next_start: int) -> Cursor:
        starts, returns = self.starts.copy(), self.returns.copy()
        starts[envs] = next_start
        returns[envs] = 0
        episodes = self.episodes + len(envs)
        latest = self.starts if self.latest_starts is None else self.latest_starts
        return Cursor(self.rows, episodes, starts, returns, self.seeds, self.seeded_starts, latest)

    def after_reset(self, reset: Array, delayed: Array, seeds: list[int | None] | None) -> Cursor:
        """Begins episodes here for the mask `reset`, or a row later where `delayed` is set.

        A seed that is too large to store counts as unknown.
        """
        values, seeded_starts = self.seeds.copy(), np.where(reset, -1, self.seeded_starts)
        for env, seed in enumerate(seeds or ()):
            if reset[env] and is_storable_seed(seed):
                values[env], seeded_starts[env] = seed, self.rows
        starts = np.where(reset, self.rows + delayed, self.starts)
        returns = np.where(reset, 0.0, self.returns)
        latest = None if self.latest_starts is None else np.where(reset, starts, self.latest_starts)
        return Cursor(self.rows, self.episodes, starts, returns, values, seeded_starts, latest)

    def open_episodes(self) -> list[list[Any]]:
        envs = np.flatnonzero(self.starts < self.rows)
        starts = self.starts[envs]
        seeds = self.seeds[envs].astype(object)
        seeds[self.seeded_starts[envs] != starts] = None
        return list(np.stack([envs.astype(object), starts.astype(object), seeds], 1).tolist())

    def length_of(self, buffer: RowBuffer) -> int:
        """Returns the rows of a buffer that a commit of this cursor covers."""
        if buffer.layout.envs is not None:
            return self.rows
        is_heap = Tree.BYTES.holds(buffer.path) or Tree.BACKGROUNDS.holds(buffer.path)
        return buffer.settled if is_heap else self.episodes


def is_storable_seed(seed: Any) -> bool:
    return isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64
