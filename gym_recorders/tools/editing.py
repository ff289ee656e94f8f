"""Labelling, deleting and restoring episodes in place. No recorded file changes."""

import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import as_dataset, open_dataset
from gym_recorders.errors import DatasetError
from gym_recorders.format import root
from gym_recorders.format.edit_files import add_edit_file
from gym_recorders.format.edits import DELETED, Edit
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.reader.catalog import Catalog, NotFoundError
from gym_recorders.reader.part import PartReader
from gym_recorders.spaces.arrays import Values, refuse_repeats
from gym_recorders.stores.locations import Location
from gym_recorders.stores.store import Store
from gym_recorders.writer.block import Columns
from gym_recorders.writer.labels import LabelKinds, check_labels

# An open dataset does not see its own edits, so the kinds that they gave are kept here.
_label_kinds: weakref.WeakKeyDictionary[Catalog, LabelKinds] = weakref.WeakKeyDictionary()


def label_episodes(view: Dataset | Episode | Location, /, **values: Any) -> None:
    """Sets labels of episodes, in their dataset. Open it again to see them.

    Args:
        view: A dataset, a view, one episode, or the path of a dataset.
        **values: Numbers, bools, text or small arrays, of shape `(len(view), ...)` or one for
            all. For one episode, the values themselves. A label keeps its kind: for one of bools,
            `1` and `"no"` are taken as bools, and `0.5` is refused.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> gr.label_episodes(dataset, task="balance", success=dataset.episodes["return"] >= 10)
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> len(dataset[dataset.labels["success"]])
        4
    """
    chosen = _view_of(view)
    labels = check_labels(values, None if isinstance(view, Episode) else len(chosen))
    if (catalog := chosen.catalog) not in _label_kinds:
        known = ((keys, x.pieces[0].values.dtype) for keys, x in catalog.labels.items())
        _label_kinds[catalog] = LabelKinds(known)
    _edit(chosen, _label_kinds[catalog].fit(labels))


def delete_episodes(view: Dataset | Episode | Location) -> list[str]:
    """Hides episodes from whoever opens their dataset from now on. A copy frees their space.

    Args:
        view: A dataset, a view, one episode, or the path of a dataset.

    Returns:
        Their keys, which `restore_episodes` takes.

    Examples:
        >>> import gym_recorders as gr
        >>> keys = gr.delete_episodes(gr.open_dataset("cartpole.zarr")[:3])
        >>> len(gr.open_dataset("cartpole.zarr"))
        5
    """
    chosen = _view_of(view)
    _edit(chosen, {(DELETED, None): Values(np.ones(len(chosen), bool))})
    return [episode.key for episode in chosen]


def restore_episodes(
    path: Dataset | Location,
    keys: Iterable[str] | str,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Brings deleted or discarded episodes back. If a key is unknown, nothing changes.

    Args:
        path: A folder or URL, or a dataset that was opened from it.
        keys: What `delete_episodes` returned, or some of `Dataset.deleted_keys`.
        storage_options: The settings of the object store, for a URL.

    Examples:
        >>> import gym_recorders as gr
        >>> keys = gr.delete_episodes(gr.open_dataset("cartpole.zarr")[:3])
        >>> gr.restore_episodes("cartpole.zarr", keys[:2])
        >>> len(gr.open_dataset("cartpole.zarr"))
        7
    """
    dataset = open_dataset(path, unfinished=True, storage_options=storage_options)
    parts = {key: part for part in dataset.catalog.parts for key in part.deleted}
    changes: dict[PartReader, list[EpisodeKey]] = {}
    for key in map(EpisodeKey.parse, [keys] if isinstance(keys, str) else keys):
        if key in parts:
            changes.setdefault(parts[key], []).append(key)
        elif not dataset.catalog.ids_of(key):
            raise NotFoundError(f"The dataset has no episode {key}, so nothing was restored")
    edits = {}
    for part, restored in changes.items():
        envs, starts = np.array([key[1:] for key in restored]).T
        edits[part] = [Edit(DELETED, envs, starts, np.zeros(len(envs), bool))]
    _write(edits)


def _view_of(view: Dataset | Episode | Location) -> Dataset:
    if isinstance(view, Episode):
        return Dataset(view.catalog, np.array([view.id]))
    if isinstance(view, str) and EpisodeKey.looks_like(view) and not os.path.exists(view):
        raise TypeError(f"{view!r} is a key. Give its episode instead: dataset.episode(key)")
    dataset = as_dataset(view)
    refuse_repeats(dataset.ids, "episodes")
    return dataset


def _edit(view: Dataset, fields: Columns) -> None:
    owners, envs, starts = (view.catalog.table[name][view.ids] for name in ("part", "env", "start"))
    edits = {}
    for owner in np.unique(owners):
        own = np.flatnonzero(owners == owner)
        edits[view.catalog.parts[owner]] = [
            Edit(keys, envs, starts, x.values).at(own[x.mask()[own]])
            for (keys, _), x in fields.items()
        ]
    _write(edits)


def _write(edits: dict[PartReader, list[Edit]]) -> None:
    by_store: dict[Store, list[Edit]] = {}
    for part, of_part in edits.items():
        record = root.read_record(part.store, part.folder)
        if record is None or record.id != part.record.id:
            raise DatasetError(
                f"The part {part.name!r} of {part.store.location} has been removed or replaced "
                "since it was opened, so nothing was changed. Open the dataset again"
            )
        by_store.setdefault(part.store, []).extend(e._replace(part=part.identity) for e in of_part)
    for store, of_store in by_store.items():
        if of_store:
            add_edit_file(store, of_store)
