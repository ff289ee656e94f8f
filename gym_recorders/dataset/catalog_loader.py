"""Reading the records and tables of all parts into a catalog, as they are or as in a snapshot."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.concurrency import run_all
from gym_recorders.dataset.snapshots import Pinned, pin, snapshot_json
from gym_recorders.errors import DamagedDataError, DatasetError, DroppedDataError, RecordingWarning
from gym_recorders.format import root, roster
from gym_recorders.format.edit_files import edit_files, read_edit_file
from gym_recorders.format.edits import Edit
from gym_recorders.format.horizon import Mark, dropped, read_horizon
from gym_recorders.format.paths import HORIZON, PARTS, base_name, metadata_of
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.catalog_builder import build_catalog
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.held import MovedOnError
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.part_table import as_shown, read_table
from gym_recorders.reader.steps import StepIndex, pieces
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location, open_stores
from gym_recorders.stores.store import Store


class PartPlace(NamedTuple):
    """One part to load, with its dataset's snapshot if there is one, and its edits by part."""

    store: Store
    folder: str
    pinned: Pinned | None
    edits: dict[str | None, list[Edit]]


class LoadedPart(NamedTuple):
    """A part and its table."""

    part: PartReader
    table: dict[str, Array]


# A writer with `keep_last_bytes` may drop what is just being opened.
_TRIES_WHILE_DROPPING = 10


class Opening(NamedTuple):
    """The checked arguments of `open_dataset`, other than the snapshot."""

    paths: Sequence[Location]
    unfinished: bool
    options: dict[str, Any]
    cache_bytes: int
    cache_dir: str | None
    skip_damaged: bool
    root_may_be_damaged: bool = False


def load_catalog(
    opening: Opening, pinned: list[Pinned] | None, before: Catalog | None = None
) -> Catalog:
    """Does the work of `open_dataset`. What is known from `before` is not read again."""
    for _ in range(_TRIES_WHILE_DROPPING if pinned is None else 0):
        with contextlib.suppress(DroppedDataError):
            return _load(opening, pinned, before)
    return _load(opening, pinned, before)


def _load(opening: Opening, pinned: list[Pinned] | None, before: Catalog | None) -> Catalog:
    stores, unfinished = open_stores(opening.paths, opening.options), opening.unfinished
    skip_damaged = opening.skip_damaged
    known = {
        (part.store.location, part.folder): LoadedPart(part, part.recorded or table)
        for part, table in (zip(before.parts, before.tables, strict=True) if before else ())
    }
    places, edit_names = [], []
    for index, store in enumerate(stores):
        state = pinned[index] if pinned else None
        try:
            root.require_dataset(store)
        except DamagedDataError as error:
            if skip_damaged:  # each part states its format itself
                _warn(f"Reading the parts all the same: {error}")
            elif not opening.root_may_be_damaged:
                raise
        names, edits = read_edits(store, state, _warn_of_edit if skip_damaged else None)
        edit_names.append(names)
        places += [PartPlace(store, folder, state, edits) for folder in _folders(store, state)]
    cache = Cache(opening.cache_bytes)

    def load(place: PartPlace) -> LoadedPart | DamagedDataError | None:
        try:
            found = load_part(
                place, cache, unfinished, known.get((place.store.location, place.folder))
            )
            return found and found._replace(table=as_shown(*found))
        except DamagedDataError as error:
            if not skip_damaged:
                error.add_note("open_dataset(..., skip_damaged=True) opens the other parts.")
                raise
            return error

    loaded = []
    threads = max(store.read_threads for store in stores)
    for result in run_all(load, places, threads):
        if isinstance(result, DamagedDataError):
            _warn(f"Skipping a part: {result}")
        elif result:
            loaded.append(result)
            if result.part.record.has_nameless_column:
                _warn(
                    f"The part {result.part.name!r} was given infos or extras that were no dict. "
                    "They have no name, so it opens without them"
                )
    candidates = [part for part, _ in loaded]
    template = max(candidates, key=lambda part: (part.has_steps, bool(part.columns)), default=None)
    parts = [part for part, _ in loaded if part.columns]
    tables = [table for part, table in loaded if part.columns]
    states = [
        pin([part for part in parts if part.store is store], names)
        for store, names in zip(stores, edit_names, strict=True)
    ]
    # A relative path would mean something else after a change of directory.
    opening = opening._replace(paths=[store.location for store in stores])
    snapshot = snapshot_json(states, unfinished)
    reopen = (_reopen, (opening, states))
    catalog = build_catalog(
        parts, tables, template, stores, snapshot, reopen, cache, opening.cache_dir
    )
    _sum_trimmed_returns(catalog, skip_damaged)
    if before:
        catalog.joined.inherit_decoded(before.joined)
    return dataclasses.replace(catalog, refresh=functools.partial(load_catalog, opening, None))


def _sum_trimmed_returns(catalog: Catalog, skip_damaged: bool) -> None:
    table = catalog.table
    if not any(part.recorded for part in catalog.parts):
        return
    ids = np.flatnonzero((table["skipped"] > 0) | table["lost_end"])
    index, returns = StepIndex(ids, table["length"][ids]), table["return"].copy()
    returns[ids] = 0
    for span in pieces(index.total, [8]):
        owners, steps = index.locate(np.arange(span.start, span.stop))
        try:
            rewards = catalog.columns["rewards",].read(catalog.locate(owners, steps)).values
        except DamagedDataError as error:
            if not skip_damaged:
                raise
            _warn(f"The returns of trimmed episodes are unknown: {error}")
            rewards = np.array(np.nan)
        with np.errstate(all="ignore"):  # in order, as the writer does
            np.add.at(returns, owners, rewards)
    table["return"] = returns


def _reopen(opening: Opening, states: list[Pinned]) -> Catalog:
    """Opens a pickled catalog. It must not leave out what its episodes' ids count."""
    strict = opening._replace(skip_damaged=False, root_may_be_damaged=opening.skip_damaged)
    return dataclasses.replace(
        load_catalog(strict, states),
        refresh=functools.partial(load_catalog, opening, None),
        reopen=(_reopen, (opening, states)),
    )


def _folders(store: Store, pinned: Pinned | None) -> list[str]:
    if pinned is None:
        return roster.all_parts(store)
    folders = root.part_folders(store)
    if not pinned.counts:  # even then, one of them may give the spaces
        return folders
    if lost := pinned.counts.keys() - set(map(base_name, folders)):
        if min(lost) in pinned.horizons:
            raise dropped(store, f"{PARTS}/{min(lost)}")
        raise DatasetError(f"The snapshot has the part {min(lost)!r}; {store.location} has not")
    return [folder for folder in folders if base_name(folder) in pinned.counts]


def read_edits(
    store: Store, pinned: Pinned | None, skip: Callable[[DamagedDataError], None] | None
) -> tuple[list[str], dict[str | None, list[Edit]]]:
    """Returns a dataset's edit files, and their edits by part. `skip` is told of damaged ones."""
    names = edit_files(store)
    if pinned:
        if lost := set(pinned.edit_files) - set(names):
            raise DatasetError(f"The snapshot has the edit {min(lost)!r}; {store.location} has not")
        names = sorted(pinned.edit_files)

    def read(name: str) -> list[Edit] | None:
        try:
            return read_edit_file(store, name)
        except DamagedDataError as error:
            if skip is None:
                raise
            skip(error)
            return None

    files = dict(zip(names, run_all(read, names, store.read_threads), strict=True))
    by_part: dict[str | None, list[Edit]] = {}
    for edit in (edit for of_file in files.values() for edit in of_file or ()):
        by_part.setdefault(edit.part, []).append(edit)
    return [name for name in names if files[name] is not None], by_part


def _warn_of_edit(error: DamagedDataError) -> None:
    _warn(f"Skipping an edit, so its labels are lost and what it deleted is back: {error}")


def load_part(
    place: PartPlace, cache: Cache, unfinished: bool = False, known: LoadedPart | None = None
) -> LoadedPart | None:
    """Returns a part with its table as it was recorded, or None if it has no record yet."""
    while True:
        try:
            return _load_part(place, cache, unfinished, known)
        except (DroppedDataError, MovedOnError):  # its writer has been faster
            if place.pinned:
                raise


def _load_part(
    place: PartPlace, cache: Cache, unfinished: bool, known: LoadedPart | None
) -> LoadedPart | None:
    store, folder, pinned, edits = place
    name, horizon = base_name(folder), Mark()
    record = roster.read_part(store, folder, known.part.record if known else None)
    if record and record.rolling:
        horizon = read_horizon(store, folder)
        record = roster.read_part(store, folder, record)  # which is then the later of the two
    if pinned and name in pinned.horizons:
        is_gone = record is None or (record.rolling and not record.started)
        if is_gone or horizon.number > pinned.horizons[name]:
            raise dropped(store, folder)
    if record is None:
        if pinned and any(pinned.counts.get(name, ())):
            raise store.damaged(metadata_of(folder), "it is missing")
        return None
    horizon = horizon if record.started else Mark()
    if horizon.rows > record.rows or horizon.episodes > record.episodes:
        raise store.damaged(f"{folder}/{HORIZON}", "it lies beyond the part's end")
    part = PartReader(store, folder, record, horizon, cache)
    if pinned:
        part.rewind(
            pinned.counts.get(name, [0, 0, 0]), pinned.ids.get(name), pinned.logs.get(name, 0)
        )
    part.later_edits = edits.get(part.identity, [])
    ended = None
    if known and _has_only_grown(known.part, part):
        part.inherit_log(known.part)
        count = known.part.episodes
        if np.array_equal(known.table["final"][:count], np.arange(count)):
            ended = {field: values[:count] for field, values in known.table.items()}
    held_files = range(*pinned.held.get(name, [0])) if pinned else record.held.files
    return LoadedPart(part, read_table(part, held_files if unfinished else None, ended))


def _has_only_grown(before: PartReader, now: PartReader) -> bool:
    if before.record.id is None:
        return before.record is now.record
    is_same = (before.record.id, before.horizon) == (now.record.id, now.horizon)
    return is_same and before.episodes <= now.episodes


def _warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, stacklevel=4)
