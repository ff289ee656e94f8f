"""All that an opened dataset holds. Its views, episodes and windows share one of these."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Box

from gym_recorders.errors import DatasetError
from gym_recorders.format.edits import LABELS, OWN_METADATA
from gym_recorders.format.paths import Tree, metadata_of
from gym_recorders.format.record import MASKED, TABLE
from gym_recorders.format.schema import describe_difference, schema_of
from gym_recorders.reader.cache import Cache
from gym_recorders.reader.columns import ColumnReader, FlagReader
from gym_recorders.reader.edited import FieldValues, resolve
from gym_recorders.reader.joined import JoinedArrays
from gym_recorders.reader.labels import LabelReader
from gym_recorders.reader.locator import EntryLocator
from gym_recorders.reader.part import LARGE_BYTES, PartReader
from gym_recorders.reader.slots import Slots
from gym_recorders.spaces.leaves import Array, Keys, Space, children, leaves, name_of, nest
from gym_recorders.spaces.serialization import fixed_bytes, from_json
from gym_recorders.spaces.subsets import KeyIndex
from gym_recorders.spaces.trees import nest_masked
from gym_recorders.spaces.values import Values
from gym_recorders.stores.store import Store

# A column or a subtree: "observations/a/b", or its keys one by one.
Name: TypeAlias = str | Keys
KINDS = ("observations", "actions", "rewards", "terminations", "truncations", "images", *MASKED)
_REWARDS = Box(-np.inf, np.inf, (), np.float64)


class Catalog:
    """The parts of an opened dataset, their joined table and their columns. Views share it.

    Attributes:
        template: The part that the spaces come from. It may have no episodes, and be left out
            of `parts`.
        reopen: A function and its arguments that give this catalog again, in another process.
        underlying: If it has computed columns, the catalog of what is stored.
        refresh: Takes this catalog, and gives its paths as they are now. A union of views has none.
    """

    def __init__(
        self,
        parts: list[PartReader],
        tables: list[dict[str, Array]],
        template: PartReader | None,
        stores: list[Store],
        snapshot: dict[str, Any],
        reopen: tuple[Callable[..., Catalog], tuple[Any, ...]],
        cache: Cache,
        cache_dir: str | None,
    ) -> None:
        self.parts = parts
        self.template = template
        self.stores = stores
        self.locations = [store.location for store in stores]
        self.snapshot = snapshot
        self.reopen = reopen
        self.part_names = _distinct(part.name for part in parts)
        self.table = {
            field: np.concatenate([np.zeros(0, dtype), *(table[field] for table in tables)])
            for field, dtype in {
                **TABLE,
                "final": np.dtype(np.int64),
                "vector_env": TABLE["env"],
            }.items()
        }
        sizes = [len(table["env"]) for table in tables]
        self.table["part"] = np.repeat(np.arange(len(parts), dtype=np.int32), sizes)
        self.joined = JoinedArrays(parts, Slots(parts, self.table), cache, cache_dir)
        self.underlying: Catalog | None = None
        self.refresh: Callable[[Catalog], Catalog] | None = None
        self.spaces: dict[str, Space] = {}
        if template:
            self._check_schemas(template)
            self._read_spaces(template)
        self.columns = self._find_columns()

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reopen

    @property
    def left_out(self) -> int:
        """The number of episodes that writers still had open, and that are not in the table."""
        return 0 if self.snapshot["unfinished"] else sum(part.open_count for part in self.parts)

    @property
    def tables(self) -> list[dict[str, Array]]:
        """The rows of the table that each part has."""
        edges = self.table["part"].searchsorted(np.arange(len(self.parts) + 1)).tolist()
        return [
            {field: values[start:stop] for field, values in self.table.items()}
            for start, stop in itertools.pairwise(edges)
        ]

    def _check_schemas(self, template: PartReader) -> None:
        held = schema_of(template.record)
        for part in self.parts:
            if part.rows and (difference := describe_difference(held, schema_of(part.record))):
                raise DatasetError(
                    f"{template.store.location}/{template.folder} does not go with "
                    f"{part.store.location}/{part.folder}: {difference}. "
                    "Keep them in separate datasets"
                )

    def _read_spaces(self, template: PartReader) -> None:
        record = template.record
        documents = {"observations": record.observation_space, "actions": record.action_space}
        with template.store.blaming(metadata_of(template.folder)):
            for kind, document in documents.items():
                if document is not None:
                    _check_backed(template, kind, fixed_bytes(document))
                    self.spaces[kind] = from_json(document)

    def _find_columns(self) -> dict[Keys, ColumnReader]:
        if self.template is None:
            return {}
        columns = {
            keys: ColumnReader(keys, self.joined, leaf)
            for kind, space in {**self.spaces, "rewards": _REWARDS}.items()
            for keys, leaf in leaves(space, (kind,)).items()
        }
        required = set(columns)
        for index, part in enumerate(self.parts):
            if not part.rows and part is not self.template:
                continue
            for stored in part.columns:
                keys = stored.keys
                if keys not in columns and keys[0] in ("images", *MASKED):
                    columns[keys] = ColumnReader(keys, self.joined, None)
                if keys not in columns:
                    raise part.damaged(f"{name_of(keys)} is not in its spaces")
                columns[keys].add(index, stored)
            if lacking := required - {stored.keys for stored in part.columns}:
                raise part.damaged(f"it lacks the column {min(map(name_of, lacking))}")
            required |= {keys for keys in columns if keys[0] == "images"}
        columns["terminations",] = FlagReader("terminations", self.joined, self.table["terminated"])
        columns["truncations",] = FlagReader("truncations", self.joined, self.table["truncated"])
        return dict(sorted(columns.items(), key=lambda item: KINDS.index(str(item[0][0]))))

    def locate(self, episodes: Array, steps: Array) -> EntryLocator:
        return EntryLocator(self.table, self.joined.slots, episodes, steps)

    @cached_property
    def _edited(self) -> dict[Keys, list[FieldValues]]:
        found: dict[Keys, list[FieldValues]] = {}
        edges = self.table["part"].searchsorted(np.arange(len(self.parts) + 1))
        for part, start, stop in zip(self.parts, edges, edges[1:], strict=False):
            places = self.table["env"][start:stop], self.table["start"][start:stop]
            for field, pieces in resolve(part.edits, *places).items():
                found.setdefault(field, []).extend(FieldValues(start + at, x) for at, x in pieces)
        return found

    @cached_property
    def labels(self) -> dict[Keys, LabelReader]:
        """Each label that any episode has. They are read when they are first wanted."""
        count = len(self.table["env"])
        return {
            k: LabelReader(k, self.joined, pieces, count)
            for k, pieces in self._edited.items()
            if k[0] == LABELS
        }

    def metadata_of(self, episode: int) -> dict[str, Any]:
        """Returns what an episode was recorded with, which in a copy may not be its part's."""
        part = self.parts[int(self.table["part"][episode])]
        for episodes, numbers in self._edited.get(OWN_METADATA, ()):
            at = episodes.searchsorted(episode)
            if at < len(episodes) and episodes[at] == episode:
                return part.document(numbers.item(at))
        metadata: dict[str, Any] = part.record.metadata
        return metadata

    def column(self, keys: Keys) -> ColumnReader:
        """Returns a stored column or a label."""
        return self.labels[keys] if keys[0] == LABELS else self.columns[keys]

    @cached_property
    def _column_index(self) -> KeyIndex:
        return KeyIndex(self.columns)

    @cached_property
    def _label_index(self) -> KeyIndex:
        return KeyIndex(self.labels)

    def _index_for(self, name: Name) -> KeyIndex:
        keys = name if isinstance(name, tuple) else tuple(str(name).split("/"))
        return self._label_index if keys[:1] == (LABELS,) else self._column_index

    def find(self, name: Name) -> Keys:
        """Returns the keys of a column or a subtree, or raises with the names that there are."""
        index = self._index_for(name)
        # A space may have no leaves.
        keys = index.find(name) or KeyIndex((kind,) for kind in self.spaces).find(name)
        if keys is None:
            known = list(map(name_of, dict.fromkeys([*self.columns, *index.under(())])))
            raise NotFoundError(f"The dataset has no column {name!r}. It has {known}")
        return keys

    def name_for(self, keys: Keys) -> Name:
        """Returns a column's name, or its keys if the name would find another column."""
        return name_of(keys) if self.find(name_of(keys)) == keys else keys

    def find_with_mask(self, name: Name) -> tuple[Keys, bool]:
        """Like `find`, but "infos/_lives" also means the mask of "infos/lives"."""
        if isinstance(name, str) and name.startswith((*MASKED, LABELS)):
            index, (head, slash, key) = self._index_for(name), name.rpartition("/_")
            if slash and not index.find(name) and (keys := index.find(f"{head}/{key}")):
                return keys, True
        return self.find(name), False

    def under(self, prefix: Keys) -> list[ColumnReader]:
        return list(map(self.column, self._index_for(prefix).under(prefix)))

    def space_at(self, prefix: Keys) -> Space | None:
        space = self.spaces.get(str(prefix[0]))
        for key in prefix[1:]:
            space = None if space is None else (children(space) or {})[key]
        return space

    def nest(self, prefix: Keys, read: Callable[[Keys], Values | tuple[Any, Any]]) -> Any:
        """Returns a column or subtree nested as it was recorded, with `_key` masks inside."""
        if (space := self.space_at(prefix)) is not None:
            return nest(space, lambda keys: read(keys)[0], prefix)
        if prefix in (self.labels if prefix[0] == LABELS else self.columns):
            return read(prefix)[0]
        found = {column.keys[len(prefix) :]: read(column.keys) for column in self.under(prefix)}
        return nest_masked(found)[0]


class NotFoundError(KeyError, ValueError):
    """An unknown column or episode: a failed look-up to some, and a bad argument to others."""

    def __str__(self) -> str:
        return str(self.args[0])


def _distinct(names: Iterable[str]) -> list[str]:
    """Numbers the names that repeat, as they can in a union of datasets."""
    distinct: dict[str, None] = {}
    for name in names:
        unique, copies = name, 1
        while unique in distinct:
            copies += 1
            unique = f"{name} ({copies})"
        distinct[unique] = None
    return list(distinct)


def _check_backed(part: PartReader, kind: str, claimed: int) -> None:
    """Building a space takes several times the bytes of a step, so the files must have those."""
    if claimed > LARGE_BYTES and part.record.rows:
        columns = [c for c in part.record.columns if c.keys[0] == kind and part.has_files_for(c)]
        held = sum(part.record.arrays[Tree.STEPS.of(c.path)].item_bytes for c in columns)
        if held < claimed:
            raise ValueError(f"its space claims {claimed} bytes a step, but its {kind} have {held}")
