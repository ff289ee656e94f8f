"""Ending episodes at their last real observation, for formats that want one after each step."""

import dataclasses
from collections.abc import Collection

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.interop.notes import Note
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
    catalog, ids = dataset.catalog, np.unique(dataset.ids[chosen])
    if not ids.size:
        return dataset
    table = {name: values.copy() for name, values in catalog.table.items()}
    table["length"][ids] -= 1
    table["is_cut"][ids], table["terminated"][ids], table["truncated"][ids] = True, False, True
    last_steps = catalog.locate(ids, table["length"][ids])
    table["return"][ids] -= catalog.columns["rewards",].read(last_steps).values
    shortened = dataclasses.replace(catalog, table=table, refresh=None)
    return Dataset(shortened, dataset.ids[table["length"][dataset.ids] > 0])


def with_real_endings(
    dataset: Dataset, kinds: Collection[str], choice: str | None, notes: list[Note]
) -> Dataset:
    """Applies an export's `missing_finals`."""
    lacking = lacking_finals(dataset, kinds)
    if choice == "repeat" or not lacking.any():
        return dataset
    if choice is None and (count := int(dataset.episodes["terminated"][lacking].sum())):
        raise ValueError(
            f"This format wants an observation after each step, and {count:,} episodes that "
            'terminated lack their last. Give missing_finals="drop" (--missing-finals) to leave '
            'out their last step with its reward, or "repeat" to let the observation before it '
            "stand in"
        )
    notes.append(
        f"{lacking.sum():,} episodes lack a final observation, so they end a step earlier, as "
        "truncated"
    )
    if not len(dataset := without_last_steps(dataset, lacking)):
        raise ValueError("No step has its next observation, so there is nothing to export")
    return dataset
