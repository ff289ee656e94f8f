"""Joining the tables and columns of parts into a catalog, after checking that they go together."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from gym_recorders.errors import DatasetError
from gym_recorders.format.agreement import describe_difference, schema_of
from gym_recorders.format.kinds import MASKED
from gym_recorders.format.paths import Tree, metadata_of
from gym_recorders.reader.catalog import Catalog, in_order
from gym_recorders.reader.columns import Column, ColumnReader, FlagColumn
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.held_columns import ColumnWithHeld
from gym_recorders.reader.joined_arrays import JoinedArrays
from gym_recorders.reader.part import LARGE_BYTES, PartReader
from gym_recorders.reader.part_table import joined_tables
from gym_recorders.reader.slots import Slots
from gym_recorders.spaces.leaves import Array, Keys, Space, leaves, name_of
from gym_recorders.spaces.serialization import fixed_bytes, from_json
from gym_recorders.stores.store import Store

_REWARDS = Box(-np.inf, np.inf, (), np.float64)


def build_catalog(
    parts: list[PartReader],
    tables: list[dict[str, Array]],
    template: PartReader | None,
    stores: list[Store],
    snapshot: dict[str, Any],
    reopen: tuple[Callable[..., Catalog], tuple[Any, ...]],
    cache: Cache,
    cache_dir: str | None,
) -> Catalog:
    table = joined_tables(tables)
    sizes = [len(own["env"]) for own in tables]
    table["part"] = np.repeat(np.arange(len(parts), dtype=np.int32), sizes)
    slots = Slots(parts, table)
    joined = JoinedArrays(parts, slots, cache, cache_dir)
    spaces: dict[str, Space] = {}
    columns: dict[Keys, Column] = {}
    if template:
        _check_schemas(template, parts)
        spaces = _read_spaces(template)
        columns |= _stored_columns(template, spaces, joined)
        columns["terminations",] = FlagColumn("terminations", "terminated")
        columns["truncations",] = FlagColumn("truncations", "truncated")
    return Catalog(
        parts, template, stores, snapshot, table, joined, spaces, in_order(columns), reopen
    )


def _check_schemas(template: PartReader, parts: list[PartReader]) -> None:
    held = schema_of(template.record)
    for part in parts:
        if part.has_steps and (difference := describe_difference(held, schema_of(part.record))):
            raise DatasetError(
                f"{template.store.location}/{template.folder} does not go with "
                f"{part.store.location}/{part.folder}: {difference}. "
                "A copy can merge them if they differ only in bounds, or if its columns= and "
                "rename= leave them the same columns"
            )


def _read_spaces(template: PartReader) -> dict[str, Space]:
    record, spaces = template.record, {}
    documents = {"observations": record.observation_space, "actions": record.action_space}
    with template.store.blaming(metadata_of(template.folder)):
        for kind, document in documents.items():
            if document is not None:
                _check_backed(template, kind, fixed_bytes(document))
                spaces[kind] = from_json(document)
    return spaces


def _stored_columns(
    template: PartReader, spaces: dict[str, Space], joined: JoinedArrays
) -> dict[Keys, ColumnReader]:
    reader = ColumnWithHeld if any(part.held for part in joined.parts) else ColumnReader
    columns = {
        keys: reader(keys, joined, leaf)
        for kind, space in {**spaces, "rewards": _REWARDS}.items()
        for keys, leaf in leaves(space, (kind,)).items()
    }
    required = set(columns)
    for index, part in enumerate(joined.parts):
        if not part.has_steps and part is not template:
            continue
        own = {stored.keys for stored in part.columns}
        for stored in part.columns:
            keys = stored.keys
            if keys not in columns and keys[0] in ("images", *MASKED):
                columns[keys] = reader(keys, joined, None)
            if keys not in columns:
                raise part.damaged(f"{name_of(keys)} is not in its spaces")
            columns[keys].add(index, stored)
        if lacking := required - own:
            raise part.damaged(f"it lacks the column {min(map(name_of, lacking))}")
        required |= {keys for keys in own if keys[0] == "images"}
    return columns


def _check_backed(part: PartReader, kind: str, claimed: int) -> None:
    """Building a space takes several times the bytes of a step, so the files must have those."""
    if claimed > LARGE_BYTES and part.record.rows:
        columns = [c for c in part.record.columns if c.keys[0] == kind and part.has_files_for(c)]
        held = sum(part.record.arrays[Tree.STEPS.of(c.path)].item_bytes for c in columns)
        if held < claimed:
            raise ValueError(f"its space claims {claimed} bytes a step, but its {kind} have {held}")
