"""Opening datasets: as they are now, or as a snapshot says they were."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from gym_recorders.dataset.catalog_loader import Opening, load_catalog
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.snapshots import parse_snapshot
from gym_recorders.dataset.unions import union
from gym_recorders.reader.decoded import DEFAULT_CACHE_BYTES
from gym_recorders.stores.credentials import StorageOptions
from gym_recorders.stores.locations import Location, is_url


def open_dataset(
    path: Dataset | Location | Sequence[Dataset | Location],
    *,
    snapshot: Mapping[str, Any] | str | None = None,
    unfinished: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
    skip_damaged: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Opens the episodes that are committed at this moment. It reads no frames.

    Args:
        path: A folder, a zip or a URL, or a whole `Dataset` to open its paths again. A list of
            paths, datasets or views gives their union, in that order, with each episode once.
        snapshot: A `Dataset.snapshot`, or its JSON text, to open exactly that state again.
        unfinished: Also include the episodes that a running or killed writer still had open.
            They are interrupted, and their final entries are missing.
        storage_options: The settings of the object store, for URLs.
        cache_bytes: The most memory for shard indexes and decoded chunks of small columns,
            256 MiB by default. Frames are not cached.
        skip_damaged: Leave out, with a warning, the parts whose record or table is damaged.
        cache_dir: Where windows keep the decoded columns that do not fit into `cache_bytes`, in
            files without a name. The default is the system's temporary folder.

    Raises:
        FileNotFoundError: If there is nothing at a path.
        DatasetError: If a path holds something else, or the parts have different spaces.
        DamagedDataError: If a part's record or table is damaged.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> dataset.total_episodes, dataset.total_steps
        (8, 72)
        >>> len(gr.open_dataset("cartpole.zarr", snapshot=dataset.snapshot))
        8
    """
    if isinstance(path, Dataset) and path.catalog.is_all(path.ids):
        path, storage_options = paths_of(path, storage_options)
    paths: list[Any] = [path] if isinstance(path, Dataset | str | os.PathLike) else list(path)
    if not paths:
        raise ValueError("The list of paths is empty")
    if not isinstance(cache_bytes, int) or cache_bytes < 0:
        raise ValueError(f"cache_bytes must be an integer of 0 or more, got {cache_bytes!r}")
    folder = None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir))
    options = StorageOptions(storage_options or {})
    opening = Opening(paths, bool(unfinished), options, cache_bytes, folder, skip_damaged)
    if any(isinstance(source, Dataset) for source in paths):
        are_views = all(isinstance(source, Dataset) for source in paths)
        if snapshot is not None or (are_views and (unfinished or skip_damaged)):
            raise ValueError(
                "snapshot, unfinished and skip_damaged are for paths. A view keeps its episodes"
            )
        return _agreeing(union([_opened(source, opening) for source in paths], folder))
    pinned = None
    if snapshot is not None:
        pinned, was_unfinished = parse_snapshot(snapshot, len(paths))
        opening = opening._replace(unfinished=opening.unfinished or was_unfinished)
    return _agreeing(Dataset(load_catalog(opening, pinned)))


def _agreeing(dataset: Dataset) -> Dataset:
    """Refuses a union whose names differ. One dataset always opens, whatever it holds."""
    if len(set(dataset.catalog.locations)) > 1:
        dataset.catalog.require_same_names(dataset.ids, dataset.catalog.columns)
    return dataset


def _opened(source: Dataset | Location, opening: Opening) -> Dataset:
    if isinstance(source, Dataset):
        return source
    options = opening.options if is_url(source) else {}
    return Dataset(load_catalog(opening._replace(paths=[source], options=options), None))


def as_dataset(
    dataset: Dataset | Location | Sequence[Dataset | Location],
    storage_options: Mapping[str, Any] | None = None,
    skip_damaged: bool = False,
) -> Dataset:
    """Returns a dataset as it is, or opens a path or a union. The options are only for URLs."""
    if isinstance(dataset, Dataset):
        return dataset
    if isinstance(dataset, list | tuple):
        return open_dataset([as_dataset(x, storage_options, skip_damaged) for x in dataset])
    if not isinstance(dataset, str | os.PathLike):
        hint = ". dataset[[3]] is a view of one" if isinstance(dataset, Episode) else ""
        raise TypeError(
            f"Expected a Dataset or the path of one, got {type(dataset).__name__}{hint}"
        )
    options = storage_options if is_url(dataset) else None
    return open_dataset(dataset, storage_options=options, skip_damaged=skip_damaged)


def paths_of(
    dataset: Dataset | Location, storage_options: Mapping[str, Any] | None
) -> tuple[list[Location], Mapping[str, Any] | None]:
    """Returns where a dataset or path is, and the settings that reach it."""
    if not isinstance(dataset, Dataset):
        return [dataset], storage_options
    stores = dataset.catalog.stores
    own = next((store.options for store in stores if store.options), None)
    return list(dict.fromkeys(store.location for store in stores)), storage_options or own
