"""One part's table: as it was recorded, and as its deletions and trims leave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gym_recorders import limits
from gym_recorders.concurrency import run_all
from gym_recorders.format.edits import DELETED, TRIM_START, TRIM_STOP, resolve
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.format.paths import REWARDS_ARRAY, Tree, metadata_of
from gym_recorders.format.record import CommitRecord
from gym_recorders.format.table import FACTS, TABLE, place_of, unpacked_table
from gym_recorders.reader.part import LARGE_BYTES, PartReader
from gym_recorders.spaces.leaves import Array, Keys

Table: TypeAlias = dict[str, Array]

# Every table in memory has these fields, each with its usual value. A `random_state` is read only
# when it is wanted.
FIELDS: Table = (
    {field: np.zeros((), dtype) for field, dtype in TABLE.items()}
    | {field: unknown for field, unknown in FACTS.items() if not unknown.ndim}
    | {
        # An episode's index in its part's finals, or -1.
        "final": np.array(-1, np.int64),
        # The steps that a trim has taken from its start. `start` stays, as its key has it.
        "skipped": np.array(0, np.int64),
        # Whether its last entries are those of an ordinary step, and not its finals.
        "lost_end": np.array(False),
    }
)
_PATHS = {field: Tree.TABLE.of(field) for field in FIELDS}


def read_table(part: PartReader, held_files: range | None, known: Table | None) -> Table:
    """Returns a part's episodes as they were recorded. A field may lack if it is as usual.

    With `held_files`, it also has the unfinished episodes: the open ones and the held ones.
    `known` has the first ended episodes, which are then not read again.
    """
    record, horizon = part.record, part.horizon
    stored = stored_fields(record)
    if record.table is None:
        table = table_in_arrays(part, stored, known)
    else:
        with part.store.blaming(metadata_of(part.folder)):
            table = unpacked_table(record.table, stored, record.episodes)
        table = _only(table, slice(horizon.episodes, None)) if horizon.episodes else table
    _check(part, table)
    table["final"] = np.arange(horizon.episodes, record.episodes)
    if horizon.rows:
        table = _only(table, table["start"] >= horizon.rows)
    still_open = _open_episodes(part, table)
    part.open_count = len(still_open) + record.held.episodes
    if part.episodes < record.episodes:
        table = _only(table, table["final"] < part.episodes)
    if "unfinished" in table and held_files is None:
        part.open_count += int(table["unfinished"].sum())
        table = _only(table, ~table["unfinished"])
    if "vector_env" not in table:
        table["vector_env"] = np.array(record.env_indices, np.int32).take(table["env"])
    if "place" not in table:
        table["place"] = place_of(table["env"], table["start"])
    if held_files is not None and still_open:
        table = joined_tables([table, _table_of_open(part, still_open)])
    if held_files:
        table = joined_tables([table, part.open_held(held_files).table()])
    return table


def stored_fields(record: CommitRecord) -> list[str]:
    return [field for field in FIELDS if _PATHS[field] in record.arrays] or list(TABLE)


def table_in_arrays(part: PartReader, fields: list[str], known: Table | None) -> Table:
    """Reads the ended episodes from a part's horizon on. `known` has the first of them."""

    def read(field: str) -> Array:
        earlier = known[field] if known else np.zeros(0, FIELDS[field].dtype)
        first = part.horizon.episodes + len(earlier)
        if first == part.record.episodes:
            return earlier
        new = part.array(_PATHS[field]).stretch(first, part.record.episodes, cached=False)
        return np.concatenate([earlier, new]) if len(earlier) else new

    return dict(zip(fields, run_all(read, fields, part.store.read_threads), strict=True))


def joined_tables(tables: Sequence[Mapping[str, Any]]) -> Table:
    """Puts tables one after another, with all fields."""
    edges = np.cumsum([0, *(len(table["env"]) for table in tables)]).tolist()
    joined = {}
    for field, usual in FIELDS.items():
        if len(tables) == 1 and field in tables[0]:
            joined[field] = np.asarray(tables[0][field], usual.dtype)
            continue
        # Zeros take no memory until they are written.
        joined[field] = values = np.zeros(edges[-1], usual.dtype)
        for table, start, stop in zip(tables, edges, edges[1:], strict=False):
            if field in table or usual:
                values[start:stop] = table.get(field, usual)
    return joined


def edited(part: PartReader, table: Table) -> tuple[Table, Array]:
    """Returns a table with its trims but their old returns, and a mask of the deleted episodes."""
    # The log may be long with labels, which can wait until someone wants them.
    candidates = part.edits if part.record.discards else part.later_edits
    if not candidates:
        return table, np.zeros(len(table["env"]), bool)
    fields = (DELETED, TRIM_START, TRIM_STOP)
    found = resolve((edit for edit in candidates if edit.field in fields), table)

    def of(field: Keys, usual: Any) -> Array:
        values = np.full(len(table["env"]), usual)
        for episodes, own in found.get(field, ()):
            values[episodes] = own
        return values

    is_deleted = of(DELETED, False)
    if found.keys() - {DELETED}:
        table = joined_tables([table])
        # Two trims that knew nothing of each other may leave no step. Then one stays.
        starts = of(TRIM_START, 0).clip(0, table["length"] - 1)
        stops = of(TRIM_STOP, limits.MAX_ROWS).clip(starts + 1, table["length"])
        lost_end = stops < table["length"]
        table |= {
            "skipped": starts,
            "length": stops - starts,
            "lost_end": lost_end,
            "trimmed_end": table["trimmed_end"] | lost_end,
            "terminated": table["terminated"] & ~lost_end,
            "truncated": table["truncated"] | lost_end,
            "seeded": table["seeded"] & (starts == 0),
            "seed": table["seed"] * (starts == 0),
        }
    return table, is_deleted


def as_shown(part: PartReader, recorded: Table) -> Table:
    """Returns what readers see of a table, and lets the part keep the rest."""
    table, is_deleted = edited(part, recorded)
    places = (table[field][is_deleted].tolist() for field in ("env", "start"))
    part.deleted = [EpisodeKey(part.identity, *place) for place in zip(*places, strict=True)]
    if part.deleted or table is not recorded:
        part.recorded = recorded
    return _only(table, ~is_deleted) if part.deleted else table


def _only(table: Table, mask: Array | slice) -> Table:
    return {field: values[mask] for field, values in table.items()}


def _check(part: PartReader, table: Table) -> None:
    env, start, length = table["env"], table["start"], table["length"]
    rows, envs = part.record.rows, len(part.record.env_indices)
    sound = (env >= 0) & (env < envs) & (start >= 0) & (length > 0) & (length <= rows - start)
    if not sound.all() or length.sum(dtype=np.float64) > rows * envs * (1 + 1e-9):
        cause = f"episode {np.argmin(sound)} does not lie within {rows} rows of {envs} envs"
        raise part.damaged_table(cause)
    if "run" in table and not ((table["run"] >= 0) & (table["run"] < len(part.runs))).all():
        raise part.damaged_table("it names a run that its record lacks")


def _open_episodes(part: PartReader, table: Table) -> list[list[Any]]:
    """Returns `[env, start, seed]` of those that were open at the part's rows, if ended since."""
    candidates = list(part.record.open_episodes)
    if part.episodes < part.record.episodes:
        later = _only(table, (table["final"] >= part.episodes) & (table["start"] < part.rows))
        ended = zip(*(later[x].tolist() for x in ("env", "start", "seed", "seeded")), strict=True)
        candidates += [[env, start, seed if seeded else None] for env, start, seed, seeded in ended]
    kept = (entry for entry in candidates if part.horizon.rows <= entry[1] < part.rows)
    return sorted(kept, key=lambda entry: entry[0])


def _table_of_open(part: PartReader, episodes: list[list[Any]]) -> dict[str, Any]:
    envs, starts, seeds = zip(*episodes, strict=True)
    rewards, returns = part.array(REWARDS_ARRAY), []
    for env, start in zip(envs, starts, strict=True):
        if (part.rows - start) * 8 > LARGE_BYTES:
            rewards.chunks.check_claim(start, part.rows, env)
        with np.errstate(all="ignore"):  # summed in order, as the writer does
            returns.append(np.cumsum(rewards.take(np.arange(start, part.rows), env))[-1])
    return dict.fromkeys(("truncated", "interrupted", "unfinished"), True) | {
        "env": envs,
        "start": starts,
        "length": [part.rows - start for start in starts],
        "return": returns,
        "seed": np.array([seed or 0 for seed in seeds], np.uint64),
        "seeded": [seed is not None for seed in seeds],
        "vector_env": [part.record.env_indices[env] for env in envs],
        "place": place_of(envs, starts),
    }
