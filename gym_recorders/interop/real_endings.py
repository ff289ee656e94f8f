"""Ending episodes at their last real observation, for formats that want one after each step."""

import dataclasses
from collections.abc import Collection

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.display import counted
from gym_recorders.interop.notes import Note
from gym_recorders.reader.catalog import Catalog
from gym_recorders.spaces.leaves import Array

CHOICES = (None, "drop", "repeat")


def lacking_finals(dataset: Dataset, kinds: Collection[str]) -> Array:
    """Returns a mask of the episodes that lack a final entry of some kinds of column."""
    catalog, lacking = dataset.catalog, np.zeros(len(dataset), bool)
    ends = catalog.locate(dataset.ids, catalog.table["length"][dataset.ids])
    for keys, column in catalog.columns.items():
        if keys[0] in kinds:
            lacking |= column.missing_finals(ends)
    return lacking


def without_last_steps(dataset: Dataset, chosen: Array) -> Dataset:
    """Returns a view in which some episodes end a step earlier, as truncated, or are left out."""
    ids = np.unique(dataset.ids[chosen])
    if not ids.size:
        return dataset
    catalog = _shortened(dataset.catalog, ids)
    return Dataset(catalog, dataset.ids[catalog.table["length"][dataset.ids] > 0])


def _shortened(catalog: Catalog, ids: Array) -> Catalog:
    table = {name: values.copy() for name, values in catalog.table.items()}
    table["length"][ids] -= 1
    table["lost_end"][ids], table["terminated"][ids], table["truncated"][ids] = True, False, True
    last_steps = catalog.locate(ids, table["length"][ids])
    table["return"][ids] -= catalog.columns["rewards",].read(last_steps).values
    return dataclasses.replace(
        catalog, table=table, reopen=(_shortened, (catalog, ids)), refresh=None
    )


def with_real_endings(
    dataset: Dataset, kinds: Collection[str], choice: str | None, notes: list[Note]
) -> Dataset:
    """Applies an export's `missing_finals`."""
    lacking = lacking_finals(dataset, kinds)
    if choice == "repeat" or not lacking.any():
        return dataset
    if choice is None and (count := int(dataset.episodes["terminated"][lacking].sum())):
        raise ValueError(
            f"This format wants an observation after each step, and the last is missing in "
            f"{counted(count, 'episode')} that terminated. "
            'Give missing_finals="drop" (--missing-finals) to leave '
            'out their last step with its reward, or "repeat" to let the observation before it '
            "stand in"
        )
    notes.append(
        f"Episodes without a final observation end a step earlier, as truncated ({lacking.sum():,})"
    )
    if not len(shortened := without_last_steps(dataset, lacking)):
        raise ValueError("No step has its next observation, so there is nothing to export")
    if emptied := len(dataset) - len(shortened):
        notes.append(f"Those that had only one step are left out ({emptied:,})")
    return shortened
