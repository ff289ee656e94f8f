"""The way into a ring from a dataset."""

from __future__ import annotations

import numpy as np

from gym_recorders.buffer.ring import NO_STEP, Ring, Transitions
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.reader.steps import StepIndex, pieces
from gym_recorders.spaces.leaves import Array


def load(ring: Ring, dataset: Dataset, *, by_time: bool) -> None:
    """Adds the last transitions that fit, as `Dataset.transitions` has them.

    They come episode by episode, or `by_time` in the order in which their writers got them.
    """
    catalog, table, ids = dataset.catalog, dataset.episodes, dataset.ids
    columns = {keys: catalog.columns[keys] for keys in ring.observations}
    finals = catalog.locate(ids, table["length"])
    lacks_final = np.logical_or.reduce([x.missing_finals(finals) for x in columns.values()])
    lengths = table["length"] - (lacks_final & ~table["terminated"])
    index = StepIndex(np.arange(len(ids)), lengths)
    numbers = np.arange(0 if by_time else max(index.total - ring.capacity, 0), index.total)
    owners, steps = index.locate(numbers)
    order = np.arange(len(numbers))
    if by_time:
        rows = table["start"][owners] + steps
        parts = catalog.table["part"][ids][owners]
        order = np.lexsort((table["env"][owners], rows, parts, _times(dataset, parts, rows)))
    order = order[-ring.capacity :]
    new_ids = np.full(len(numbers) + 1, NO_STEP)
    new_ids[order] = ring.stop + np.arange(len(order))
    for span in pieces(len(order), (2 * column.entry_bytes for column in columns.values())):
        at = order[span]
        episodes, is_last = owners[at], steps[at] == lengths[owners[at]] - 1
        here = catalog.locate(ids[episodes], steps[at])
        both = catalog.locate(np.tile(ids[episodes], 2), np.append(steps[at], steps[at] + 1))
        states = {keys: np.split(x.read(both).values, 2) for keys, x in columns.items()}
        is_cut = table["truncated"][episodes] | ~table["terminated"][episodes]
        new = Transitions(
            seen={keys: x[0] for keys, x in states.items()},
            actions={keys: catalog.columns[keys].read(here).values for keys in ring.actions},
            rewards=catalog.columns["rewards",].read(here).values,
            terminated=is_last & table["terminated"][episodes],
            truncated=is_last & is_cut,
            following={keys: x[1] for keys, x in states.items()},
            missing=is_last & lacks_final[episodes] & table["terminated"][episodes],
        )
        previous = np.where(steps[at] > 0, new_ids[at - 1], NO_STEP)
        ring.append(new, previous, table["env"][episodes].tolist())


def _times(dataset: Dataset, parts: Array, rows: Array) -> Array:
    """Returns when each row was written at the latest: by the next ending in its part."""
    table, times = dataset.episodes, np.zeros(len(rows))
    for number in np.unique(parts).tolist():
        ended = (dataset.catalog.table["part"][dataset.ids] == number) & ~table["unfinished"]
        rolling, own = dataset.catalog.parts[number].record.rolling, parts == number
        stops = np.maximum.accumulate((table["start"] + table["length"])[ended])
        known = np.append(table["end_time"][ended], rolling.time if rolling else 0)
        times[own] = np.fmax.accumulate(known)[stops.searchsorted(rows[own], "right")]
    return times
