"""Opening datasets: as they are now, or as a snapshot says they were."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from gym_recorders.concurrency.threads import run_all
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.errors import DamagedDataError, DatasetError, RecordingWarning
from gym_recorders.format import root
from gym_recorders.format.paths import base_name, metadata_of
from gym_recorders.reading.cache import DEFAULT_CACHE_BYTES, Cache
from gym_recorders.reading.catalog import Catalog
from gym_recorders.reading.part import PartReader
from gym_recorders.reading.view import ViewReader
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location, is_url, open_store
from gym_recorders.stores.store import Store

# Enough to hide the latency of a cold disk or a network file system.
_LOCAL_THREADS = 4


def open_dataset(
    path: Location | Sequence[Location],
    *,
    snapshot: Mapping[str, Any] | str | None = None,
    unfinished: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
    skip_damaged: bool = False,
) -> Dataset:
    """Opens the episodes that are committed at this moment. It reads no frames.

    Args:
        path: A folder or URL. A list of them opens their union, in that order.
        snapshot: A `Dataset.snapshot`, or its JSON text, to open exactly that state again.
        unfinished: Also include the episodes that a running or killed writer still had open.
            They are interrupted, and their final entries are missing.
        storage_options: The settings of the object store, for URLs.
        cache_bytes: The most memory for shard indexes and decoded chunks of small columns,
            256 MiB by default. Frames are not cached.
        skip_damaged: Leave out, with a warning, the parts whose record or table is damaged.

    Raises:
        FileNotFoundError: If there is nothing at a path.
        DatasetError: If a path holds something else, or the parts have different spaces.
        DamagedDataError: If a part's record or table is damaged.

    Example:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> dataset.total_episodes, dataset.total_steps
        (8, 72)
        >>> len(gr.open_dataset("cartpole.zarr", snapshot=dataset.snapshot))
        8
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise ValueError("The list of paths is empty")
    if not isinstance(cache_bytes, int) or cache_bytes < 0:
        raise ValueError(f"cache_bytes must be an integer of 0 or more, got {cache_bytes!r}")
    pinned = None
    if snapshot is not None:
        pinned, was_unfinished = _parse_snapshot(snapshot, len(paths))
        unfinished = unfinished or was_unfinished
    options = dict(storage_options or {})
    catalog = _open(paths, pinned, bool(unfinished), options, cache_bytes, skip_damaged)
    return Dataset(ViewReader(catalog))


def _open(
    paths: Sequence[Location],
    pinned: list[dict[str, list[int]]] | None,
    unfinished: bool,
    options: dict[str, Any],
    cache_bytes: int,
    skip_damaged: bool = False,
) -> Catalog:
    has_url = any(map(is_url, paths))
    stores = [open_store(p, options if is_url(p) or not has_url else None) for p in paths]
    if len({store.location for store in stores}) < len(stores):
        raise ValueError(f"A dataset is listed twice in {[store.location for store in stores]}")
    jobs = []
    for index, store in enumerate(stores):
        try:
            root.require_dataset(store)
        except DamagedDataError as error:
            if not skip_damaged:
                raise
            # Each part states its format itself.
            warnings.warn(
                f"Reading the parts all the same: {error}", RecordingWarning, stacklevel=3
            )
        folders = root.part_folders(store)
        if pinned and pinned[index]:
            if lost := pinned[index].keys() - set(map(base_name, folders)):
                raise DatasetError(
                    f"The snapshot has the part {min(lost)!r}; {store.location} has not"
                )
            folders = [folder for folder in folders if base_name(folder) in pinned[index]]
        jobs += [
            (store, folder, pinned and pinned[index].get(base_name(folder), [0, 0, 0]))
            for folder in folders
        ]
    cache = Cache(cache_bytes)
    whole_bytes = cache_bytes // 3 // max(len(jobs), 1)

    def load(
        job: tuple[Store, str, Any],
    ) -> tuple[PartReader, dict[str, Array]] | DamagedDataError | None:
        store, folder, counts = job
        try:
            record = root.read_record(store, folder)
            if record is None:
                if counts and any(counts):
                    raise store.damaged(metadata_of(folder), "it is missing")
                return None
            part = PartReader(store, folder, record, cache, whole_bytes)
            if counts:
                part.rewind(counts)
            return part, part.read_table(unfinished)
        except DamagedDataError as error:
            if not skip_damaged:
                error.add_note("open_dataset(..., skip_damaged=True) opens the other parts.")
                raise
            return error

    results = run_all(load, jobs, max(_LOCAL_THREADS, *(store.read_threads for store in stores)))
    skipped = [result for result in results if isinstance(result, DamagedDataError)]
    for damage in skipped:
        warnings.warn(f"Skipping a part: {damage}", RecordingWarning, stacklevel=3)
    loaded = [result for result in results if isinstance(result, tuple)]
    candidates = [part for part, _ in loaded]
    template = max(candidates, key=lambda part: (part.rows > 0, bool(part.columns)), default=None)
    loaded = [(part, table) for part, table in loaded if part.columns]
    parts = [part for part, _ in loaded]
    state = [
        {base_name(part.folder): part.counts for part in parts if part.store is store}
        for store in stores
    ]
    # A relative path would mean something else after a change of directory.
    paths = [p if is_url(p) else store.location for p, store in zip(paths, stores, strict=True)]
    reopen = (_open, (paths, state, unfinished, options, cache_bytes))
    snapshot = {"parts": state, "unfinished": unfinished}
    locations = [store.location for store in stores]
    return Catalog(parts, [table for _, table in loaded], template, locations, snapshot, reopen)


def _parse_snapshot(snapshot: Any, paths: int) -> tuple[list[dict[str, list[int]]], bool]:
    try:
        document = json.loads(snapshot) if isinstance(snapshot, str) else snapshot
        pinned = [{name: list(counts) for name, counts in of.items()} for of in document["parts"]]
        unfinished = bool(document["unfinished"])
        for counts in (counts for of in pinned for counts in of.values()):
            if len(counts) != 3 or not all(type(count) is int and count >= 0 for count in counts):
                raise ValueError(f"{counts} are no counts")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"snapshot must be what Dataset.snapshot gave: {error!r}") from None
    if len(pinned) != paths:
        raise ValueError(f"The snapshot is of {len(pinned)} paths, but {paths} were given")
    return pinned, unfinished
