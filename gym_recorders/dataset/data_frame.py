"""The table, the labels and the metadata of some episodes, as one table for pandas."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gym_recorders.errors import needs_extra
from gym_recorders.reader.catalog import Catalog, numbered
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.spaces.serialization import copy_of_json
from gym_recorders.spaces.trees import flatten_tree

if TYPE_CHECKING:
    import pandas as pd


def facts_by_name(catalog: Catalog, ids: Array) -> dict[str, Array]:
    """Returns each label and metadata key, with a value or None for each episode.

    Its name has "labels/" or "metadata/" before it only where it would be taken without.
    """
    found: dict[str, dict[str, Array]] = {"labels": {}, "metadata": {}}
    for keys, label in catalog.labels.items():
        values, present = label.of_episodes(ids)
        if present is not None and present.any():
            found["labels"][name_of(keys[1:])] = _objects(values, present)
    numbers = catalog.metadata_numbers(ids)
    _, firsts, owners = np.unique(numbers, return_index=True, return_inverse=True)
    documents = [flatten_tree(copy_of_json(catalog.metadata_of(ids[at]))) for at in firsts]
    for keys in dict.fromkeys(keys for document in documents for keys in document):
        distinct = np.fromiter((document.get(keys) for document in documents), object)
        found["metadata"][name_of(keys)] = distinct[owners]
    named: dict[str, Array] = {}
    taken = {"run", *catalog.table_of(ids[:0])}
    for kind, own in found.items():
        for name, values in own.items():
            named[f"{kind}/{name}" if name in taken or name in named else name] = values
    return named


def _objects(values: Array, present: Array) -> Array:
    objects = np.fromiter(values if values.ndim > 1 else values.tolist(), object, len(values))
    objects[~present] = None
    return objects


def run_names(catalog: Catalog, ids: Array) -> Array:
    """Returns the name of the part that each episode was first recorded in."""
    # The parts of one copy may share a run, and two datasets may have parts of one name.
    runs = [(run.name, run.salt) for run in catalog.runs]
    distinct = list(dict.fromkeys(runs))
    names = dict(zip(distinct, numbered(name for name, _ in distinct), strict=True))
    return np.asarray(np.array([names[run] for run in runs], object)[catalog.run_numbers[ids]])


def to_pandas(catalog: Catalog, ids: Array) -> pd.DataFrame:
    with needs_extra("pandas"):
        import pandas as pd
    columns = catalog.table_of(ids) | {"run": run_names(catalog, ids)} | facts_by_name(catalog, ids)
    return pd.DataFrame(columns).infer_objects()
