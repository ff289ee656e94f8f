"""An array with a mask, as both the writer and the reader pass columns around."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gym_recorders.spaces.leaves import Array


class Values(NamedTuple):
    """Entries of one column, and which of them are present. None means all."""

    values: Array
    present: Array | None = None

    def at(self, index: Any) -> Values:
        """Indexes the values and their mask alike."""
        values, present = self
        if type(index) is np.ndarray and index.dtype.kind == "i":  # `take` is three times faster
            return Values(
                values.take(index, 0), None if present is None else present.take(index, 0)
            )
        return Values(values[index], None if present is None else present[index])

    def only(self, keep: Array) -> Values:
        return Values(self.values, keep if self.present is None else self.present & keep)

    def mask(self) -> Array:
        return np.ones(len(self.values), bool) if self.present is None else self.present

    def copy(self) -> Values:
        return Values(self.values.copy(), None if self.present is None else self.present.copy())

    @property
    def nbytes(self) -> int:
        """The size of the values, with the text or bytes that an array of objects refers to."""
        values = self.values
        return values.nbytes + (sum(map(len, values.flat)) if values.dtype.kind == "O" else 0)
