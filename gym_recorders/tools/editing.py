"""Labelling, trimming, deleting and restoring episodes in place. No recorded file changes."""

import collections
import os
import reprlib
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_recorders import limits
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode, field
from gym_recorders.dataset.opening import as_dataset, open_dataset
from gym_recorders.errors import DatasetError
from gym_recorders.format import root
from gym_recorders.format.edit_files import add_edit_file
from gym_recorders.format.edits import DELETED, LABELS, SPANS, TRIM_START, TRIM_STOP, Edit
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.reader.catalog import Catalog, NotFoundError
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.spans import NO_VALUE
from gym_recorders.spaces.arrays import Values, refuse_repeats
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.trees import KeyIndex
from gym_recorders.stores.locations import Location
from gym_recorders.stores.store import Store
from gym_recorders.writer.block import Columns
from gym_recorders.writer.labels import LabelKinds, check_labels

_UNEDITED: dict[Keys, Any] = {
    DELETED: False,
    TRIM_START: np.int64(0),
    TRIM_STOP: np.int64(limits.MAX_ROWS),
}
# An open dataset does not see its own edits, so the kinds that they gave are kept here.
_label_kinds: weakref.WeakKeyDictionary[Catalog, LabelKinds] = weakref.WeakKeyDictionary()


def label_episodes(view: Dataset | Episode | Location, /, **values: Any) -> None:
    """Sets labels of episodes, in their dataset. Open it again to see them.

    Args:
        view: A dataset, a view, one episode, or the path of a dataset. A slice of an episode, as
            `episode[40:90]`, labels only those steps, and there None takes such a label away.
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
    if isinstance(view, Episode) and view.is_slice:
        _label_span(view, values)
        return
    chosen = _view_of(view)
    labels = check_labels(values, None if isinstance(view, Episode) else len(chosen))
    _edit(chosen, _kinds_in(chosen.catalog).fit(labels))


def _label_span(span: Episode, values: dict[str, Any]) -> None:
    if not len(span):
        raise ValueError(f"The slice has no steps. Its episode has {field(span, 'length')}")
    given = check_labels({name: x for name, x in values.items() if x is not None}, None)
    labels = _kinds_in(span.catalog).fit(given)
    index = KeyIndex(_kinds_in(span.catalog).names())
    for name in (name for name, value in values.items() if value is None):
        found = index.find(f"{LABELS}/{name}")
        for keys in index.under(found) if found else [(LABELS, name)]:
            labels[keys, None] = Values(NO_VALUE)
    spans = {((SPANS, *keys[1:]), dtype): x for (keys, dtype), x in labels.items()}
    first = field(span, "skipped") + span.steps.start
    _edit(_view_of(span), spans, (first, first + len(span)))


def _kinds_in(catalog: Catalog) -> LabelKinds:
    if catalog not in _label_kinds:
        known = ((keys, x.pieces[0].values.dtype) for keys, x in catalog.labels.items())
        _label_kinds[catalog] = LabelKinds(known)
    return _label_kinds[catalog]


def trim_episodes(
    view: Dataset | Episode | Location,
    start: ArrayLike | None = None,
    stop: ArrayLike | None = None,
) -> list[str]:
    """Hides the steps outside `[start:stop]` from whoever opens their dataset from now on.

    An episode that loses its end is truncated, and one that loses its start has no seed.

    Args:
        view: A dataset, a view, one episode, or the path of a dataset.
        start: The first step to keep: one integer, or `(len(view),)`. It counts as in a slice of
            the episode as the view has it, so a negative one counts from the end.
        stop: Likewise, the first step after those to keep.

    Returns:
        The keys of the episodes that have lost steps, which `restore_episodes` takes.

    Examples:
        >>> import gym_recorders as gr
        >>> keys = gr.trim_episodes(gr.open_dataset("cartpole.zarr")[:2], start=[1, 3], stop=-1)
        >>> gr.open_dataset("cartpole.zarr").episodes["length"][:3]
        array([ 6,  5, 10])
    """
    if isinstance(view, Episode) and view.is_slice:
        raise TypeError(
            "Give the whole episode and the steps to keep: trim_episodes(episode, 4, 9)"
        )
    if start is None and stop is None:
        raise TypeError("Give start=, stop= or both")
    chosen = _view_of(view)
    lengths, skipped = (chosen.catalog.table[name][chosen.ids] for name in ("length", "skipped"))
    starts = _slice_bounds("start", 0 if start is None else start, lengths)
    stops = _slice_bounds("stop", lengths if stop is None else stop, lengths)
    if (emptied := np.flatnonzero(stops <= starts)).size:
        episode = chosen[int(emptied[0])]
        raise ValueError(
            f"That would leave none of the {len(episode)} steps of episode {episode.id}, so "
            "nothing was trimmed. Leave that episode out, or delete it"
        )
    bounds: Columns = {
        (TRIM_START, None): Values(skipped + starts, starts > 0),
        (TRIM_STOP, None): Values(skipped + stops, stops < lengths),
    }
    _edit(chosen, bounds)
    return [episode.key for episode in chosen[stops - starts < lengths]]


def _slice_bounds(name: str, given: ArrayLike, lengths: Array) -> Array:
    bounds = to_numpy(given)
    is_integer = bounds.dtype.kind in "iu" and not np.ma.is_masked(given)
    if not is_integer or bounds.shape not in ((), lengths.shape):
        raise ValueError(
            f"{name} must be an integer, or one for each of the {len(lengths)} episodes, got "
            f"{reprlib.repr(given)}"
        )
    counted = np.where(bounds < 0, bounds + lengths, bounds)
    return np.asarray(counted.clip(0, lengths), np.int64)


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
    if isinstance(view, Episode) and view.is_slice:
        raise TypeError(
            "Only whole episodes can be deleted. To hide steps at either end, use "
            "trim_episodes(episode, start, stop) with the steps to keep"
        )
    chosen = _view_of(view)
    _edit(chosen, {(DELETED, None): Values(np.ones(len(chosen), bool))})
    return [episode.key for episode in chosen]


def restore_episodes(
    path: Dataset | Location,
    keys: Iterable[str] | str,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Brings deleted or discarded episodes back, and undoes the trims of the others.

    If a key is unknown, nothing changes.

    Args:
        path: A folder or URL, or a dataset that was opened from it.
        keys: What `delete_episodes` or `trim_episodes` returned, or some of `Dataset.deleted_keys`.
        storage_options: The settings of the object store, for a URL.

    Examples:
        >>> import gym_recorders as gr
        >>> keys = gr.delete_episodes(gr.open_dataset("cartpole.zarr")[:3])
        >>> gr.restore_episodes("cartpole.zarr", keys[:2])
        >>> len(gr.open_dataset("cartpole.zarr"))
        7
    """
    dataset = open_dataset(path, unfinished=True, storage_options=storage_options)
    catalog = dataset.catalog
    deleted = {key: part for part in catalog.parts for key in part.deleted}
    changes: dict[tuple[PartReader, Keys], list[EpisodeKey]] = collections.defaultdict(list)
    for key in map(EpisodeKey.parse, [keys] if isinstance(keys, str) else keys):
        if key in deleted:
            changes[deleted[key], DELETED].append(key)
        elif not (ids := catalog.ids_of(key)):
            raise NotFoundError(f"The dataset has no episode {key}, so nothing was restored")
        elif dataset.episodes["trimmed"][ids[0]]:
            for bound in (TRIM_START, TRIM_STOP):
                changes[catalog.parts[catalog.table["part"][ids[0]]], bound].append(key)
    edits: dict[PartReader, list[Edit]] = collections.defaultdict(list)
    for (part, name), restored in changes.items():
        envs, starts = np.array([key[1:] for key in restored]).T
        edits[part].append(Edit(name, envs, starts, np.full(len(envs), _UNEDITED[name])))
    _write(edits)


def _view_of(view: Dataset | Episode | Location) -> Dataset:
    if isinstance(view, Episode):
        return Dataset(view.catalog, np.array([view.id]))
    if isinstance(view, str) and EpisodeKey.looks_like(view) and not os.path.exists(view):
        raise TypeError(f"{view!r} is a key. Give its episode instead: dataset.episode(key)")
    dataset = as_dataset(view)
    refuse_repeats(dataset.ids, "episodes")
    return dataset


def _edit(view: Dataset, fields: Columns, steps: tuple[int, int] | None = None) -> None:
    owners, envs, starts = (view.catalog.table[name][view.ids] for name in ("part", "env", "start"))
    edits = {}
    for owner in np.unique(owners):
        own = np.flatnonzero(owners == owner)
        edits[view.catalog.parts[owner]] = [
            Edit(keys, envs, starts, x.values, steps=steps).at(own[x.mask()[own]])
            for (keys, _), x in fields.items()
            if x.mask()[own].any()
        ]
    _write(edits)


def _write(edits: dict[PartReader, list[Edit]]) -> None:
    by_store: dict[Store, list[Edit]] = {}
    for part, of_part in edits.items():
        record = root.read_record(part.store, part.folder)
        if record is None or record.id != part.record.id:
            raise DatasetError(
                f"The part {part.name!r} of {part.store.location} has been removed or replaced "
                "since it was opened, as keep_last_bytes may do, so nothing was changed. Open the "
                "dataset again"
            )
        by_store.setdefault(part.store, []).extend(e._replace(part=part.identity) for e in of_part)
    for store, of_store in by_store.items():
        if of_store:
            add_edit_file(store, of_store)
