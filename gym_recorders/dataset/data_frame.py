"""The table, the labels and the metadata of some episodes, as one table for pandas."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gym_recorders.errors import needs_extra
from gym_recorders.reader.catalog import Catalog, numbered
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.spaces.serialization import copy_of_json
from gym_recorders.spaces.trees import flatten_tree

if TYPE_CHECKING:
    import pandas as pd


def labels_and_metadata(catalog: Catalog, ids: Array) -> dict[str, Array]:
    """Returns each label and metadata key, by its full name, with a value or None for each id."""
    found = {}
    for keys, label in catalog.labels.items():
        values, present = label.of_episodes(ids)
        if present is not None and present.any():
            found[name_of(keys)] = _objects(values, present)
    numbers = catalog.metadata_numbers(ids)
    _, firsts, owners = np.unique(numbers, return_index=True, return_inverse=True)
    documents = [flatten_tree(copy_of_json(catalog.metadata_of(ids[at]))) for at in firsts]
    for keys in dict.fromkeys(keys for document in documents for keys in document):
        distinct = np.fromiter((document.get(keys) for document in documents), object)
        found[name_of(("metadata", *keys))] = distinct[owners]
    return found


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
    columns: dict[str, Any] = catalog.table_of(ids) | {"run": run_names(catalog, ids)}
    # Nearly every sweep has a "seed" in its metadata, and that is the one to group by.
    columns["reset_seed"] = pd.arrays.IntegerArray(columns.pop("seed"), ~columns.pop("seeded"))
    for name, values in labels_and_metadata(catalog, ids).items():
        short = name.partition("/")[2]
        columns[name if short in columns else short] = values
    return pd.DataFrame(columns).infer_objects()
