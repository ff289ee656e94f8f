"""The fields of a part's table, which has a row for each ended episode."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gym_recorders import limits
from gym_recorders.spaces.leaves import Array

TABLE: dict[str, np.dtype[Any]] = {
    "env": np.dtype(np.int32),
    "start": np.dtype(np.int64),
    "length": np.dtype(np.int64),
    "return": np.dtype(np.float64),
    "terminated": np.dtype(bool),
    "truncated": np.dtype(bool),
    "interrupted": np.dtype(bool),
    "seed": np.dtype(np.uint64),
    "seeded": np.dtype(bool),
}
# The fields that only some parts have, each with the value that stands for "unknown".
FACTS: dict[str, Array] = {
    # Where the episodes of several envs lie one after another: the env of each.
    "vector_env": np.array(0, np.int32),
    # What decides an episode's side of a split, if its env and its start do not: see `place_of`.
    "place": np.array(0, np.int64),
    "global_step": np.array(-1, np.int64),
    "end_time": np.array(np.nan),
    # The env's `np_random` before the episode's reset: see `envs.randomness`.
    "random_state": np.zeros(5, np.uint64),
    # Only copies have the rest. The first is an index in the record's runs.
    "run": np.array(0, np.int32),
    "unfinished": np.array(False),
    "trimmed_end": np.array(False),
}
_SCALARS = TABLE | {field: unknown.dtype for field, unknown in FACTS.items() if not unknown.ndim}


def place_of(envs: Any, positions: Any) -> Array:
    """Returns one number for an env and a position in it, such as a row."""
    return np.asarray(np.asarray(envs, np.int64) * limits.MAX_ROWS + positions)


def packed_table(table: Mapping[str, Array]) -> str:
    """Returns the copy of a small table that a record holds: its fields in the order of names."""
    fields = (table[field].tobytes() for field in sorted(table) if field in _SCALARS)
    return base64.b64encode(b"".join(fields)).decode()


def unpacked_table(text: str, fields: Iterable[str], count: int) -> dict[str, Array]:
    data, table, offset = bytearray(base64.b64decode(text)), {}, 0
    for field in sorted(fields):
        table[field] = np.frombuffer(data, _SCALARS[field], count, offset)
        offset += table[field].nbytes
    if offset != len(data):
        raise ValueError("its copy of the table is too long")
    return table
