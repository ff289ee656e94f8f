"""One view of the episodes of several."""

import functools
import json

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode, read
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.catalog_builder import build_catalog
from gym_recorders.reader.computed import ComputedColumn
from gym_recorders.spaces.leaves import Array, Keys, name_of

_TWO_VERSIONS = (
    "These views share episodes, but have other computed columns, and a union has each episode "
    "once. To keep both versions, use gr.mix, or save_dataset each of them first"
)


def without_repeats(views: list[Dataset]) -> list[Dataset]:
    """Leaves each episode in the first view that has it, as a union does, but joins nothing."""
    places: dict[tuple[str, str], int] = {}
    rows = np.concatenate([_identities(view.catalog, view.ids, places) for view in views])
    is_first = np.zeros(len(rows), bool)
    is_first[_first_of_each(rows)] = True
    masks = np.split(is_first, np.cumsum(list(map(len, views)))[:-1])
    catalogs = {view.catalog for view in views}
    is_shared = is_first.sum() < sum(len(np.unique(view.ids)) for view in views)
    if is_shared and len(catalogs) > 1 and any(catalog.underlying for catalog in catalogs):
        raise ValueError(_TWO_VERSIONS)
    return [view[mask] for view, mask in zip(views, masks, strict=True)]


def union(views: list[Dataset], cache_dir: str | None) -> Dataset:
    """Keeps their order. An episode that several have comes once, from the first."""
    if all(view.catalog is views[0].catalog for view in views):
        ids = np.concatenate([view.ids for view in views])
        return Dataset(views[0].catalog, ids[_first_of_each(ids)])
    stored = [view.catalog.underlying or view.catalog for view in views]
    # Two openings of one state number their episodes alike.
    by_state = {json.dumps([x.locations, x.snapshot], sort_keys=True): x for x in reversed(stored)}
    stored = [by_state[json.dumps([x.locations, x.snapshot], sort_keys=True)] for x in stored]
    distinct = list(dict.fromkeys(stored))
    catalog = distinct[0] if len(distinct) == 1 else _join(distinct, cache_dir)
    offsets = np.cumsum([0, *(len(other.table["env"]) for other in distinct)])
    shifts = [int(offsets[distinct.index(other)]) for other in stored]
    ids = np.concatenate([view.ids + shift for view, shift in zip(views, shifts, strict=True)])
    kept = _first_of_each(_identities(catalog, ids, {}))
    joined = Dataset(catalog, ids[kept])
    computed = [
        keys
        for view in views
        for keys, column in view.catalog.columns.items()
        if isinstance(column, ComputedColumn)
    ]
    if not computed:
        return joined
    if len(kept) < sum(len(np.unique(view.ids)) for view in views):
        raise ValueError(_TWO_VERSIONS)
    owners = np.repeat(np.arange(len(views)), list(map(len, views)))[kept].tolist()
    origins = {
        index: Episode(views[owner].catalog, index - shifts[owner])
        for index, owner in zip(joined.ids.tolist(), owners, strict=True)
    }
    return joined.with_columns({k: functools.partial(_as_before, origins, k) for k in computed})


def _as_before(origins: dict[int, Episode], keys: Keys, episode: Episode) -> Array:
    origin = origins[episode.id]
    if keys not in origin.catalog.columns:
        raise ValueError(
            f"Only some of these views have {name_of(keys)}. Call with_columns on each of them, or "
            "on their union"
        )
    entries = read(origin, keys)
    return entries.values if entries.present is None else entries.as_masked()


def _first_of_each(values: Array) -> Array:
    return np.sort(np.unique(values, return_index=True, axis=0)[1])


def _identities(catalog: Catalog, ids: Array, numbers: dict[tuple[str, str], int]) -> Array:
    """Returns a row for each episode that is the same in every opening. It adds to `numbers`."""
    places = [(part.store.location, part.identity) for part in catalog.parts]
    parts = np.array([numbers.setdefault(place, len(numbers)) for place in places], np.int64)
    table = catalog.table
    return np.stack([parts[table["part"][ids]], table["env"][ids], table["start"][ids]], axis=1)


def _join(catalogs: list[Catalog], cache_dir: str | None) -> Catalog:
    first = catalogs[0]
    templates = [catalog.template for catalog in catalogs if catalog.template]
    snapshot = {
        section: [state for catalog in catalogs for state in catalog.snapshot[section]]
        for section in first.snapshot.keys() - {"unfinished"}
    }
    return build_catalog(
        [part for catalog in catalogs for part in catalog.parts],
        [table for catalog in catalogs for table in catalog.tables],
        max(templates, key=lambda part: part.has_steps, default=None),
        [store for catalog in catalogs for store in catalog.stores],
        snapshot | {"unfinished": any(catalog.snapshot["unfinished"] for catalog in catalogs)},
        (_join, (catalogs, cache_dir)),
        first.joined.cache,
        cache_dir or first.joined.folder,
    )
