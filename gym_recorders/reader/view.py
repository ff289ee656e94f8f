"""Some episodes of an opened dataset, in some order."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.envs.specs.recovering import transformed_kinds
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.format.record import TABLE
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.computed import ComputedColumn
from gym_recorders.reader.episode import EpisodeReader
from gym_recorders.spaces.json_values import copy_of_json
from gym_recorders.spaces.leaves import Array


class ViewReader:
    """Chosen episodes of a catalog. A `Dataset` has one, which windows and tools read through."""

    def __init__(self, catalog: Catalog, ids: range | Array | None = None) -> None:
        self.catalog = catalog
        self._ids = range(len(catalog.table["env"])) if ids is None else ids

    def __reduce__(self) -> tuple[Any, ...]:
        ids = self._ids
        if not isinstance(ids, range):
            ids = ids.astype(np.min_scalar_type(len(self.catalog.table["env"])))
        return ViewReader, (self.catalog, ids)

    def __len__(self) -> int:
        return len(self._ids)

    @cached_property
    def ids(self) -> Array:
        """Each episode's position in the catalog's table."""
        ids = self._ids
        if isinstance(ids, range):
            return np.arange(ids.start, ids.stop, ids.step)
        return ids.astype(int)

    @property
    def is_whole(self) -> bool:
        """Whether it is all that some paths held, with nothing chosen, joined or computed."""
        everything = np.arange(len(self.catalog.table["env"]))
        return self.catalog.refresh is not None and np.array_equal(self.ids, everything)

    @cached_property
    def members(self) -> Array:
        """A mask of the catalog's episodes that are in the view."""
        mask = np.zeros(len(self.catalog.table["env"]), bool)
        mask[self.ids] = True
        return mask

    def episode(self, position: int) -> EpisodeReader:
        return EpisodeReader(self.catalog, int(self._ids[position]))

    def positions_of(self, key: EpisodeKey) -> list[int]:
        """Returns where the view has an episode. That may be nowhere, or several times."""
        table = self.catalog.table
        ids = [
            index
            for index in np.flatnonzero(table["start"] == key.start).tolist()
            if EpisodeReader(self.catalog, index).key == key
        ]
        return list(np.flatnonzero(np.isin(self.ids, ids)).tolist())

    def select(self, positions: slice | Array) -> ViewReader:
        ids = self._ids[positions] if isinstance(positions, slice) else self.ids[positions]
        return ViewReader(self.catalog, ids)

    def field(self, name: str) -> Array:
        """Returns the episodes' values in a field of the catalog's table."""
        return self.catalog.table[name].take(self.ids)

    @property
    def complete(self) -> Array:
        """A mask of the episodes to rank: those that ran to their end, or all if none did."""
        whole: Array = ~self.field("interrupted")
        return whole if whole.any() else ~whole

    @cached_property
    def table(self) -> dict[str, Array]:
        """The table as `Dataset.episodes` shows it."""
        catalog, owners = self.catalog, self.field("part")
        table = {"id": self.ids.copy(), "part": np.array(catalog.part_names, object)[owners]}
        table |= {name: self.field(name) for name in TABLE}
        table["unfinished"] = self.field("final") < 0
        table["env"] = self.field("vector_env")
        for values in table.values():
            values.flags.writeable = False
        return table

    def of_parts(self, field: str) -> list[Any]:
        """Returns a field of the commit record of each part that the episodes lie in."""
        parts = [self.catalog.parts[index] for index in np.unique(self.field("part"))]
        if not parts and self.catalog.template:
            parts = [self.catalog.template]
        return [getattr(part.record, field) for part in parts]

    def common(self, field: str) -> Any:
        """Returns a field of the commit records if all of these parts agree on it, or None."""
        values = self.of_parts(field)
        return values[0] if values and all(value == values[0] for value in values) else None

    def exported_spec(self) -> Any:
        """Returns the env's spec for a copy, in which a computed column is no longer the env's."""
        spec = copy_of_json(self.common("env_spec"))
        computed = {k[0] for k, x in self.catalog.columns.items() if isinstance(x, ComputedColumn)}
        kinds = [kind for kind in ("observations", "actions", "rewards") if kind in computed]
        if kinds and isinstance(spec, dict):
            spec["transformed"] = list(dict.fromkeys([*transformed_kinds(spec), *kinds]))
        return spec

    def names(self) -> dict[str, list[str]]:
        """Returns the names of each column for which the parts that have any agree."""
        found: dict[str, set[tuple[str, ...]]] = {}
        for of_part in self.of_parts("names"):
            for column, names in of_part.items():
                found.setdefault(column, set()).add(tuple(names))
        for column in self.catalog.columns.values():
            if isinstance(column, ComputedColumn) and not column.keeps_shape:
                found.pop(column.name, None)
        return {column: list(names.pop()) for column, names in found.items() if len(names) == 1}

    def merged_metadata(self) -> dict[str, Any]:
        """Returns the metadata of the episodes' parts if they agree, and else that of each."""
        names = [self.catalog.part_names[index] for index in np.unique(self.field("part"))]
        by_part = dict(zip(names, self.of_parts("metadata"), strict=False))
        first: dict[str, Any] = next(iter(by_part.values()), {})
        return first if all(other == first for other in by_part.values()) else {"parts": by_part}
