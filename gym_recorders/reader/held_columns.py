"""A stored column in a catalog that also has held episodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_recorders.errors import DamagedDataError
from gym_recorders.reader.columns import ColumnReader
from gym_recorders.reader.slots import EntryLocator
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Shape
from gym_recorders.spaces.packing import unpack


class ColumnWithHeld(ColumnReader):
    """Reads each entry from the part's arrays or from its held episodes, wherever it lies."""

    def read(self, located: EntryLocator) -> Values:
        is_held = located.is_held
        if not is_held.any():
            return super().read(located)
        steps = located.recorded_steps.copy()
        if not self.is_masked:  # a missing final repeats the step before it
            steps[self.missing_finals(located)] -= 1
        pieces = [x for x in self._held_entries(located, steps) if x[0].size]
        if not is_held.all():
            stored = super().read(located.only(~is_held))
            pieces.append((np.flatnonzero(~is_held)[stored.mask()], stored.values[stored.mask()]))
        found: dict[tuple[np.dtype[Any], Shape], Values] = {}
        for at, values in pieces:
            if (form := (values.dtype, values.shape[1:])) not in found:
                blank = np.zeros((located.count, *form[1]), form[0])
                found[form] = Values(blank, np.zeros(located.count, bool))
            found[form].values[at], found[form].mask()[at] = values, True
        merged = self._merge(list(found.values()), located.count)
        if self.is_masked:
            if merged.values.dtype == object:
                merged.values[~merged.mask()] = ""
            return merged
        if not merged.mask().all():
            raise DamagedDataError(f"The held episodes are damaged: they lack steps of {self.name}")
        return Values(merged.values)

    def missing_finals(self, located: EntryLocator) -> Array:
        missing, is_held = np.zeros(located.count, bool), located.is_held
        if not is_held.all():
            missing[~is_held] = super().missing_finals(located.only(~is_held))
        if (is_final := located.ends[is_held[located.ends]]).size:
            finals = located.only(is_final)
            lacks = np.ones(finals.count, bool)
            for at, _ in self._held_entries(finals, finals.recorded_steps):
                lacks[at] = False
            missing[is_final] = lacks
        return missing

    def _held_entries(self, located: EntryLocator, steps: Array) -> Iterator[tuple[Array, Array]]:
        """Yields positions and their values. An open episode has no final."""
        for episode in np.unique(located.episodes[located.is_held]).tolist():
            part, place = (located.table[name].item(episode) for name in ("part", "place"))
            held = self._parts[part].held
            assert held
            listed = held.listed[place]
            count = listed.length + 1 if listed.terminated or listed.truncated else listed.length
            own = np.flatnonzero((located.episodes == episode) & (steps < count))
            for at, (values, _) in held.entries(self.keys, place, steps[own]):
                if (values.dtype, values.shape[1:]) not in [form for form, _ in self.stored]:
                    raise held.damaged(f"{self.name} is not stored as its part says")
                if values.dtype == object:
                    with self._parts[part].store.blaming(self._parts[part].folder):
                        for index, data in enumerate(values):
                            values[index] = unpack(self.packed_as, data)
                yield own[at], values
