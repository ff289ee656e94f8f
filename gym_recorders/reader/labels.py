"""A label across all parts, which windows read like a column."""

from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.format.edits import FieldValues
from gym_recorders.format.lazy_rows import LazyRows
from gym_recorders.reader.columns import Column, ColumnInfo, fits, merged_info
from gym_recorders.reader.slots import EntryLocator
from gym_recorders.reader.spans import StoredSpan
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys


class LabelColumn(Column):
    """One label of a catalog's episodes. A step has its span's value, or else its episode's.

    The values are numbered: first one for each episode, and then one for each span.

    Args:
        keys: "labels" and the label's name.
        pieces: The values of whole episodes, by their positions in the catalog's table.
        spans: Its spans, in order. None overlap.
        lengths: The steps of each episode in that table.
    """

    def __init__(
        self, keys: Keys, pieces: list[FieldValues], spans: list[StoredSpan], lengths: Array
    ) -> None:
        super().__init__(keys)
        self.is_masked = True
        self.spans = spans
        self._lengths = lengths
        self._count = len(lengths) + len(spans)
        pieces = pieces + [
            FieldValues(np.array([number]), span.value)
            for number, span in enumerate(spans, len(lengths))
        ]
        numbers = [values for _, values in pieces if values.dtype != bool]
        if 0 < len(numbers) < len(pieces) and all(_has_only_bools(x[:]) for x in numbers):
            # Writers do not read each other's labels, so one may have given 1 for True.
            pieces = [FieldValues(episodes, values[:].astype(bool)) for episodes, values in pieces]
        self.pieces = pieces
        types = {(values.dtype, values.shape[1:]) for _, values in pieces}
        info = merged_info(list(types), False)
        is_exact = all(x.dtype == info.dtype or fits(x[:], info.dtype) for _, x in pieces)
        self.is_large = any(isinstance(values, LazyRows) for _, values in pieces)
        self.info = ColumnInfo(info.dtype if is_exact else np.dtype(object), info.shape)

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """For each episode: which piece has its value or -1, and where."""
        piece, position = np.full((2, self._count), -1)
        for number, (episodes, _) in enumerate(self.pieces):
            piece[episodes], position[episodes] = number, np.arange(len(episodes))
        return piece, position

    @cached_property
    def _all_values(self) -> Array:
        return self._values_of(np.arange(self._count))

    def _values_of(self, numbers: Array) -> Array:
        dtype, shape = self.info.dtype, self.info.shape
        has_text = any(values.dtype == object for _, values in self.pieces)
        merged = np.full((len(numbers), *shape), "" if has_text else 0, dtype)
        owners, positions = (array[numbers] for array in self._index)
        order = owners.argsort(kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            if own.size and (owner := owners[own[0]]) >= 0:
                values = self.pieces[owner].values[positions[own]]
                if values.shape[1:] == shape:
                    merged[own] = values
                else:  # arrays of several shapes, as objects
                    for at, value in zip(own, values, strict=True):
                        merged[at] = value
        return merged

    def is_set(self, episodes: Array) -> Array:
        return np.asarray(self._index[0][episodes] >= 0)

    def of_episodes(self, episodes: Array) -> Values:
        if not self.is_large:
            return Values(self._all_values[episodes], self.is_set(episodes))
        distinct, places = np.unique(episodes, return_inverse=True)
        return Values(self._values_of(distinct)[places], self.is_set(episodes))

    def of_episode(self, episode: int) -> Any:
        """Returns the value in the dtype that it was given in, as an array of one, or None."""
        piece, position = (array[episode] for array in self._index)
        return None if piece < 0 else self.pieces[piece].values[position : position + 1]

    def spans_of(self, episode: int) -> list[StoredSpan]:
        first, stop = self._span_table[0].searchsorted([episode, episode + 1])
        return [
            self.spans[at]._replace(value=self.of_episode(len(self._lengths) + at))
            for at in range(first, stop)
        ]

    @cached_property
    def _span_table(self) -> tuple[Array, Array, Array, Array]:
        """Each span's episode, start and stop, and each episode's start, counted through all."""
        firsts = np.cumsum(self._lengths) - self._lengths
        episodes, starts, stops = np.array([x[:3] for x in self.spans], int).reshape(-1, 3).T
        return episodes.copy(), firsts[episodes] + starts, firsts[episodes] + stops, firsts

    def read(self, located: EntryLocator) -> Values:
        numbers = located.episodes
        if self.spans:
            _, starts, stops, firsts = self._span_table
            steps = firsts.take(numbers) + located.episode_steps
            spans = starts.searchsorted(steps, "right") - 1
            is_inside = (spans >= 0) & (steps < stops[spans])
            numbers = np.where(is_inside, len(self._lengths) + spans, numbers)
        return self.of_episodes(numbers)


def _has_only_bools(values: Array) -> bool:
    return values.dtype != object and bool(((values == 0) | (values == 1)).all())
