"""Steps on their way to a part: flat columns that a `Schema` has checked."""

import dataclasses
import numbers
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gym_recorders.envs.adapter import NOBODY
from gym_recorders.format.edits import Edit
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys

# An info, extra or label has a column for each dtype that it comes in. Others have None here.
ColumnKey: TypeAlias = tuple[Keys, np.dtype[Any] | None]
# Values of varying length are object arrays of bytes.
Columns: TypeAlias = dict[ColumnKey, Values]

REWARDS: ColumnKey = (("rewards",), None)
# A field of the episode table, which a writer sets as it sets labels.
SEED: Keys = ("seed",)


class Endings(NamedTuple):
    """Episodes that end, in their order. Each array has an entry for each of them.

    Attributes:
        stops: The row after each one's last.
        finals: The states that they end in. An observation or image that is not present here
            is stored as missing.
        facts: Optional fields of the part's table.
    """

    stops: int | Array
    envs: Array
    terminated: Array
    truncated: Array
    interrupted: bool | Array
    finals: Columns
    facts: Mapping[str, Any] = types.MappingProxyType({})


class Block(NamedTuple):
    """Rows of all envs of a part. Rows are counted from the block's first.

    Attributes:
        steps: Values of shape `(rows, envs, ...)`.
        following: For each env, the state after the last row, where that is known.
        edits: Their `starts` may be any row of the episodes that they mean.
        idle: The envs whose rows belong to no episode.
    """

    rows: int
    steps: Columns
    endings: Endings | None
    following: Columns
    edits: list[Edit]
    idle: Array = NOBODY


@dataclasses.dataclass(slots=True)
class Step:
    """One call of an env: a row that says which envs it has. A reset has only states.

    Envs are counted among the recorded ones, in ascending order. None stands for all.

    Attributes:
        acting: The envs of `actions`, which also holds the extras.
        stepping: The envs of `rewards`. In a pool, their actions came with an earlier call.
        rewards: None if the call has no outcome.
        seen: The envs of `states`, which are what the call returned.
        idle: The envs that the call only reset.
        begun: The envs whose state is the first of an episode that is recorded.
        delayed: The envs of a reset whose recorded episode begins only with the next step.
        ended: The envs whose recorded episode ends, with their flags.
        finals: Their last states, if a reset in the same step has replaced those.
        infos_of: Returns the whole info of each of some envs, for `keep`.
    """

    acting: Array | None = None
    actions: Columns = dataclasses.field(default_factory=dict)
    stepping: Array | None = None
    rewards: Array | None = None
    seen: Array | None = None
    states: Columns = dataclasses.field(default_factory=dict)
    idle: Array = dataclasses.field(default_factory=lambda: NOBODY)
    begun: Array = dataclasses.field(default_factory=lambda: NOBODY)
    delayed: Array = dataclasses.field(default_factory=lambda: NOBODY)
    ended: Array = dataclasses.field(default_factory=lambda: NOBODY)
    flags: tuple[Array, Array] = (NOBODY, NOBODY)
    finals: Columns | None = None
    infos_of: Callable[[Array], list[dict[Any, Any]]] | None = None


def take(columns: Columns, index: Any) -> Columns:
    """Indexes every column."""
    return {key: values.at(index) for key, values in columns.items()}


def copied(columns: Columns) -> Columns:
    return {key: values.copy() for key, values in columns.items()}


def size_of(columns: Columns) -> int:
    return sum([values.nbytes for values in columns.values()])


def concatenated(arrays: Sequence[Array]) -> Array:
    """Joins arrays of one dtype and shape of entry, without letting go of the GIL.

    NumPy lets go for each array, and winning it back holds up the stepping thread each time.
    """
    first = arrays[0]
    if len(arrays) == 1 or first.dtype.kind == "O" or not first.size:
        return first if len(arrays) == 1 else np.concatenate(arrays)
    data = bytearray().join(map(np.ascontiguousarray, arrays))  # type: ignore[arg-type]
    return np.frombuffer(data, first.dtype).reshape(-1, *first.shape[1:])


def join(counts: Sequence[int], pieces: Sequence[Columns]) -> Columns:
    """Puts pieces with these counts of entries one after another.

    A column is absent where a piece lacks it. An info or extra that no entry has is left out.
    """
    found: dict[ColumnKey, dict[int, Values]] = {}
    for number, columns in enumerate(pieces):
        for key, column in columns.items():
            found.setdefault(key, {})[number] = column
    joined = {}
    for key, own in found.items():
        values, present = concatenated([x.values for x in own.values()]), None
        if any(x.present is not None for x in own.values()):
            present = concatenated([x.mask() for x in own.values()])
        column = Values(values, present)
        if len(own) < len(pieces):
            column = _spread(column, np.isin(np.arange(len(pieces)), list(own)).repeat(counts))
        if key[1] is None or column.present is None or column.present.any():
            joined[key] = column
    return joined


def _spread(column: Values, places: Array) -> Values:
    values, present = (
        np.zeros((len(places), *column.values.shape[1:]), column.values.dtype),
        places.copy(),
    )
    if values.dtype.kind == "O":
        values.fill(b"")
    values[places], present[places] = column.values, column.mask()
    return Values(values, present)


def is_storable_seed(seed: Any) -> bool:
    return isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64
