"""The episode table. A step only notes its endings; the background thread makes columns of many."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.paths import Tree
from gym_recorders.format.record import TABLE
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.planning import ValueType, plan
from gym_recorders.writer.row_buffer import RowBuffer

# The background thread is woken at multiples of the first, and waited for at the second.
_WAKE_ENDINGS = 256
_MAX_ENDINGS = 2048


class Ending(NamedTuple):
    """Episodes that end together. Each array has an entry for each of them."""

    row: int | Array
    interrupted: bool | Array
    envs: Array
    starts: Array
    returns: Array
    terminated: Array
    truncated: Array
    seeds: Array
    seeded_starts: Array
    # Their envs in the vector env, where the part holds those of several one after another.
    vector_envs: Array | None = None


class EpisodeTable:
    """The table of a `PartWriter`, from the endings that steps note to buffers of its fields."""

    def __init__(
        self,
        allowance: float,
        wake: Callable[[], None],
        wait: Callable[[], None],
        keeps_vector_envs: bool,
    ) -> None:
        self.buffers = {}
        for field, dtype in (
            TABLE | ({"vector_env": TABLE["env"]} if keeps_vector_envs else {})
        ).items():
            # The thread that fills these also empties them, so it must never wait for room.
            planned = plan(ValueType(dtype, ()), None, 0, allowance)._replace(
                max_blocks=sys.maxsize
            )
            self.buffers[field] = RowBuffer(Tree.TABLE.of(field), planned, wait)
        self._wake, self._wait = wake, wait
        self._noted: dict[int, Ending] = {}
        self._collected = 0

    def note(self, episode: int, ending: Ending) -> None:
        """Adds episodes from the given index on. It is safe to repeat."""
        while len(self._noted) >= _MAX_ENDINGS:
            self._wait()
        self._noted[episode] = ending
        if not len(self._noted) % _WAKE_ENDINGS:
            self._wake()

    def collect(self, stop: int) -> None:
        """Moves the episodes before `stop`, which are published, into the buffers."""
        start, endings = self._collected, []
        while self._collected < stop:
            endings.append(self._noted.pop(self._collected))
            self._collected += len(endings[-1].envs)
        if not endings:
            return
        by_field = dict(zip(Ending._fields, zip(*endings, strict=True), strict=True))
        sizes = [len(ending.envs) for ending in endings]

        def joined(field: str) -> Array:
            return np.concatenate(by_field[field])

        starts = joined("starts")
        seeded = joined("seeded_starts") == starts
        columns = {
            "env": joined("envs"),
            "start": starts,
            "length": _for_each(by_field["row"], sizes) - starts,
            "return": joined("returns"),
            "terminated": joined("terminated"),
            "truncated": joined("truncated"),
            "interrupted": _for_each(by_field["interrupted"], sizes),
            "seed": joined("seeds") * seeded,
            "seeded": seeded,
        }
        if "vector_env" in self.buffers:
            columns["vector_env"] = joined("vector_envs")
        for field, buffer in self.buffers.items():
            buffer.extend(start, columns[field])


def _for_each(values: Sequence[Any], sizes: list[int]) -> Array:
    """Joins values that each hold for all episodes of an ending, or have an entry for each."""
    if np.ndarray in set(map(type, values)):
        return np.concatenate(list(map(np.broadcast_to, values, sizes)))
    return np.repeat(values, sizes)
