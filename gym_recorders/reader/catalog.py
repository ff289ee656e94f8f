"""All that an opened dataset holds. Its views, episodes and windows share one of these."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gym_recorders.errors import DatasetError
from gym_recorders.format.agreement import names_difference
from gym_recorders.format.edits import LABELS, OWN_METADATA, RANDOM_STATE, FieldValues, resolve
from gym_recorders.format.held import FIRST_START
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.format.kinds import KINDS, MASKED
from gym_recorders.format.record import CommitRecord
from gym_recorders.format.runs import Run
from gym_recorders.format.table import FACTS, TABLE, place_of
from gym_recorders.reader.columns import Column
from gym_recorders.reader.joined_arrays import JoinedArrays
from gym_recorders.reader.labels import LabelColumn
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.slots import EntryLocator
from gym_recorders.reader.spans import StoredSpan, spans_in, visible_spans
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys, Space, children, name_of, nest
from gym_recorders.spaces.trees import KeyIndex, nest_masked
from gym_recorders.stores.store import Store

# A column or a subtree: "observations/a/b", or its keys one by one.
Name: TypeAlias = str | Keys


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Catalog:
    """The parts of an opened dataset, their joined table and their columns. Views share it.

    An episode's id is its position in the table.

    Attributes:
        template: The part that the spaces come from. It may have no episodes, and be left out
            of `parts`.
        reopen: A function and its arguments that give this catalog again, in another process.
        refresh: Takes this catalog, and gives its paths as they are now. A union of views has none.
        underlying: If it has computed columns, the catalog of what is stored.
    """

    parts: list[PartReader]
    template: PartReader | None
    stores: list[Store]
    snapshot: dict[str, Any]
    table: dict[str, Array]
    joined: JoinedArrays
    spaces: dict[str, Space]
    columns: dict[Keys, Column]
    reopen: tuple[Callable[..., Catalog], tuple[Any, ...]]
    refresh: Callable[[Catalog], Catalog] | None = None
    underlying: Catalog | None = None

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

    @property
    def locations(self) -> list[str]:
        return [store.location for store in self.stores]

    @cached_property
    def part_names(self) -> list[str]:
        return numbered(part.name for part in self.parts)

    def is_all(self, ids: Array) -> bool:
        """Says whether some ids are all that some paths held, with nothing joined or computed."""
        return self.refresh is not None and np.array_equal(ids, np.arange(len(self.table["env"])))

    def table_of(self, ids: Array) -> dict[str, Array]:
        """Returns the table of some episodes as `Dataset.episodes` shows it."""
        names = (*TABLE, "part", "vector_env", "skipped", "unfinished", "global_step", "end_time")
        own = {name: self.table[name].take(ids) for name in names}
        table = {"id": ids.copy(), "part": np.array(self.part_names, object)[own["part"]]}
        table |= {name: own[name] for name in TABLE}
        table |= {
            "env": own["vector_env"],
            "start": own["start"] + own["skipped"],
            "unfinished": own["unfinished"],
            "trimmed": (own["skipped"] > 0) | self.table["lost_end"].take(ids),
            "global_step": np.where(own["global_step"] < 0, np.nan, own["global_step"]),
            "end_time": own["end_time"],
        }
        for values in table.values():
            values.flags.writeable = False
        return table

    def key_of(self, episode: int) -> EpisodeKey:
        part, env, start = (self.table[name].item(episode) for name in ("part", "env", "start"))
        return EpisodeKey(self.parts[part].identity, env, start)

    def ids_of(self, key: EpisodeKey) -> list[int]:
        """Returns the episodes with a key. Only a union of a dataset and its twin has two."""
        candidates = np.flatnonzero(self.table["start"] == key.start).tolist()
        return [episode for episode in candidates if self.key_of(episode) == key]

    def records_of(self, ids: Array) -> list[CommitRecord]:
        """Returns the commit record of each part that some episodes lie in."""
        parts = [self.parts[index] for index in np.unique(self.table["part"][ids])]
        return [part.record for part in parts or filter(None, [self.template])]

    @cached_property
    def runs(self) -> list[Run]:
        return [run for part in self.parts for run in part.runs]

    @cached_property
    def run_numbers(self) -> Array:
        """The index in `runs` of each episode."""
        firsts = np.cumsum([0, *(len(part.runs) for part in self.parts)])
        return np.asarray(firsts[self.table["part"]] + self.table["run"])

    def runs_of(self, ids: Array) -> list[Run]:
        """Returns the runs that some episodes come from."""
        runs = [self.runs[number] for number in np.unique(self.run_numbers[ids])]
        return runs or (self.template.runs if self.template else [])

    def common(self, ids: Array, field: str) -> Any:
        """Returns a field of those runs if they all agree on it, or None."""
        values = [getattr(run, field) for run in self.runs_of(ids)]
        return values[0] if values and all(value == values[0] for value in values) else None

    def random_state_of(self, episode: int) -> Array:
        """Returns the env's `np_random` before an episode's reset, or zeros."""
        part, skipped, *place = (
            self.table[name].item(episode) for name in ("part", "skipped", "final", "env", "start")
        )
        if skipped:
            return FACTS["random_state"]
        held = self._edited_value(RANDOM_STATE, episode) if place[-1] >= FIRST_START else None
        return self.parts[part].random_state(*place) if held is None else np.asarray(held)

    def require_same_names(self, ids: Array, columns: Iterable[Keys]) -> None:
        """Refuses to mix entries that two parts name differently, such as reordered joints."""
        if sum(bool(part.record.names) for part in self.parts) < 2:
            return
        wanted, seen = set(map(name_of, columns)), dict[str, list[str]]()
        for record in self.records_of(ids):
            if difference := names_difference(seen, record.names):
                raise DatasetError(
                    f"These episodes cannot be mixed: in one part {difference} as in another. Take "
                    "a view of the parts that agree, or leave that column out"
                )
            seen |= {name: x for name, x in record.names.items() if name in wanted}

    def locate(self, episodes: Array, steps: Array) -> EntryLocator:
        return EntryLocator(self.table, self.joined.slots, episodes, steps)

    @cached_property
    def _edited(self) -> dict[Keys, list[FieldValues]]:
        found: dict[Keys, list[FieldValues]] = {}
        for part, table, first in self._with_first_ids():
            whole = (edit for edit in part.edits if edit.steps is None)
            for field, pieces in resolve(whole, table).items():
                found.setdefault(field, []).extend(FieldValues(first + at, x) for at, x in pieces)
        return found

    def _with_first_ids(self) -> Iterator[tuple[PartReader, dict[str, Array], int]]:
        first = 0
        for part, table in zip(self.parts, self.tables, strict=True):
            yield part, table, first
            first += len(table["env"])

    def _edited_value(self, field: Keys, episode: int) -> Any:
        for episodes, values in self._edited.get(field, ()):
            at = episodes.searchsorted(episode)
            if at < len(episodes) and episodes[at] == episode:
                return values[at : at + 1][0]
        return None

    @cached_property
    def labels(self) -> dict[Keys, LabelColumn]:
        """Each label that any episode or span has. They are read when they are first wanted."""
        whole = {keys: pieces for keys, pieces in self._edited.items() if keys[0] == LABELS}
        spans: dict[Keys, list[StoredSpan]] = {}
        for part, table, first in self._with_first_ids():
            for keys, span in spans_in(part.edits, table):
                spans.setdefault(keys, []).append(span._replace(episode=first + span.episode))
        spans = {keys: left for keys, x in spans.items() if (left := visible_spans(x, self.table))}
        return {
            keys: LabelColumn(keys, whole.get(keys, []), spans.get(keys, []), self.table["length"])
            for keys in dict.fromkeys([*whole, *spans])
        }

    def metadata_of(self, episode: int) -> dict[str, Any]:
        """Returns what an episode was recorded with, which in a copy may not be its part's."""
        part = self.parts[int(self.table["part"][episode])]
        number = self._edited_value(OWN_METADATA, episode)
        metadata: dict[str, Any] = part.record.metadata
        return metadata if number is None else part.document(int(number))

    def metadata_numbers(self, ids: Array) -> Array:
        """Returns a number for each episode. Those with the same one have the same metadata."""
        numbers = np.full(len(self.table["part"]), -1)
        for episodes, own in self._edited.get(OWN_METADATA, ()):
            numbers[episodes] = own
        return place_of(self.table["part"][ids], numbers[ids] + 1)

    def metadata_by_part(self, ids: Array) -> dict[str, list[dict[str, Any]]]:
        """Returns the distinct metadata of some episodes, by the names of their parts."""
        owners, found = self.table["part"][ids], dict[str, list[dict[str, Any]]]()
        for at in np.unique(self.metadata_numbers(ids), return_index=True)[1]:
            found.setdefault(self.part_names[owners[at]], []).append(self.metadata_of(ids[at]))
        return found

    def column(self, keys: Keys) -> Column:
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

    def under(self, prefix: Keys) -> list[Column]:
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


def numbered(names: Iterable[str]) -> list[str]:
    """Numbers the names that repeat, as they can in a union of datasets."""
    distinct: dict[str, None] = {}
    for name in names:
        unique, copies = name, 1
        while unique in distinct:
            copies += 1
            unique = f"{name} ({copies})"
        distinct[unique] = None
    return list(distinct)


def in_order(columns: dict[Keys, Column]) -> dict[Keys, Column]:
    """Sorts columns by their kinds."""
    return {keys: x for kind in KINDS for keys, x in columns.items() if keys[0] == kind}
