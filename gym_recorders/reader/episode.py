"""Reading the columns of one episode."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gym_recorders.format.identity import EpisodeKey
from gym_recorders.format.paths import REWARDS_ARRAY, Tree
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.columns import ColumnReader
from gym_recorders.reader.locator import EntryLocator
from gym_recorders.reader.part import LARGE_BYTES, PartReader
from gym_recorders.reader.pieces import pieces
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.values import Values


class EpisodeReader:
    """The steps of an episode, or a stretch of them. `Episode` and the tools read through it.

    Attributes:
        index: The episode's position in the catalog's table.
        steps: The steps of the episode that it covers.
        part: The part that holds the episode.
    """

    def __init__(self, catalog: Catalog, index: int, steps: range | None = None) -> None:
        self.catalog = catalog
        self.index = index
        self.steps = range(self.field("length")) if steps is None else steps
        self.part: PartReader = catalog.parts[self.field("part")]

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def key(self) -> EpisodeKey:
        return EpisodeKey(self.part.identity, self.field("env"), self.field("start"))

    @property
    def labels(self) -> dict[Keys, Array]:
        """The labels that it has, each as an array of one entry."""
        found = {keys: label.of_episode(self.index) for keys, label in self.catalog.labels.items()}
        return {keys: values for keys, values in found.items() if values is not None}

    @property
    def fps(self) -> float | None:
        """The steps a second, if a usable rate was stored."""
        fps = self.part.record.render_fps
        return fps if fps and 0 < fps < math.inf else None

    def names_of(self, column: ColumnReader) -> list[str] | None:
        """Returns what its writer called the entries along a column's last axis."""
        return self.part.record.names.get(column.name)

    @property
    def reaches_end(self) -> bool:
        return bool(self.steps.stop == self.field("length"))

    def field(self, name: str) -> Any:
        """Returns the episode's value in a field of the table."""
        return self.catalog.table[name].item(self.index)

    def stretch(self, span: slice) -> EpisodeReader:
        steps = self.steps[span]
        if steps.step != 1:
            raise ValueError(f"A stretch of an episode cannot skip steps, got step={span.step}")
        stop = max(steps.stop, steps.start)
        return EpisodeReader(self.catalog, self.index, range(steps.start, stop))

    def pieces(self, columns: Iterable[Keys]) -> list[EpisodeReader]:
        """Returns stretches of which these columns fit into memory."""
        sizes = (self.catalog.column(keys).entry_bytes for keys in columns)
        return [self.stretch(span) for span in pieces(len(self), sizes)]

    def read(self, keys: Keys) -> Values:
        """Returns a column's entry for each step, and for a state the one after them too."""
        column = self.catalog.column(keys)
        count = len(self) + column.is_state
        if count * max(column.entry_bytes, 8) > LARGE_BYTES:
            self._check_claim(column)
        return self.read_at(keys, np.arange(count))

    def read_at(self, keys: Keys, steps: Array) -> Values:
        """Returns a column's entries at some steps, counted from the start of the stretch."""
        return self.catalog.column(keys).read(self._locate(steps))

    def existing_steps(self, keys: Keys, wanted: Array) -> Array:
        """Returns those of some steps at which a column has an entry of its own."""
        has_final = self.catalog.column(keys).is_state and not self.missing_finals([keys])
        return wanted[wanted < len(self) + has_final]

    def missing_finals(self, among: Iterable[Keys]) -> list[Keys]:
        """Returns the observations and images whose last entry only repeats the one before."""
        last, columns = self._locate(np.array([len(self)])), self.catalog.columns
        candidates = [keys for keys in among if keys[0] in ("observations", "images")]
        return [keys for keys in candidates if columns[keys].missing_finals(last)[0]]

    def _locate(self, steps: Array) -> EntryLocator:
        return self.catalog.locate(np.full(len(steps), self.index), steps + self.steps.start)

    def _check_claim(self, column: ColumnReader) -> None:
        owner, env, start = map(self.field, ("part", "env", "start"))
        paths = [paths[owner] for _, paths in column.stored if owner in paths]
        for array in (REWARDS_ARRAY, *map(Tree.STEPS.of, paths)):
            chunks = self.part.array(array).chunks
            chunks.check_claim(start + self.steps.start, start + self.steps.stop, env)
