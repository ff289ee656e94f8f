"""One episode, read on first use."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.dataset.text import counted, ending
from gym_recorders.format.paths import Tree
from gym_recorders.reading.catalog import Catalog, Name
from gym_recorders.reading.columns import ColumnReader, Values
from gym_recorders.reading.locator import EntryLocator
from gym_recorders.reading.part import LARGE_BYTES
from gym_recorders.spaces.leaves import Array, Keys, name_of


class Episode:
    """T steps of one env. Each field is read when it is first used, as NumPy arrays.

    Text and other values of varying length come as arrays of objects.

    Attributes:
        id: The episode's index in the dataset as it was opened. Views keep it.
        part: The name of the writer that recorded it.
        env: The index of its env in the vector env.
        seed: What a single env is reset with to replay it, or None if that is not known.
        interrupted: Whether a reset, a close or the writer's end cut it short.

    Example:
        >>> import gym_recorders as gr
        >>> episode = gr.open_dataset("cartpole.zarr")[0]
        >>> len(episode), episode.observations.shape, episode.actions.shape
        (8, (9, 4), (8,))
        >>> episode[2:4]["rewards"]
        array([1., 1.])
    """

    def __init__(self, catalog: Catalog, index: int, steps: range | None = None) -> None:
        table = catalog.table
        owner = table["part"].item(index)
        self.id = index
        self.part: str = catalog.part_names[owner]
        self.env: int = catalog.parts[owner].record.env_indices[table["env"].item(index)]
        self.seed: int | None = table["seed"].item(index) if table["seeded"][index] else None
        self.interrupted: bool = table["interrupted"].item(index)
        self._catalog = catalog
        self._render_fps = catalog.parts[owner].record.render_fps
        self._whole = range(table["length"].item(index))
        self._steps = self._whole if steps is None else steps
        if self._steps.start:
            self.seed = None

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, key: Name | slice) -> Any:
        """Returns one column or subtree by name, or a lazy stretch of steps by slice."""
        if isinstance(key, slice):
            steps = self._steps[key]
            if steps.step != 1:
                raise ValueError(f"A stretch of an episode cannot skip steps, got step={key.step}")
            return Episode(self._catalog, self.id, range(steps.start, max(steps.stop, steps.start)))
        if not isinstance(key, str | tuple):
            raise TypeError(f"An episode takes a column's name or a slice of steps, got {key!r}")
        keys, wants_mask = self._catalog.find_with_mask(key)
        if wants_mask:
            masks: list[Any] = [self._values(c.keys).present for c in self._catalog.under(keys)]
            return np.logical_or.reduce(masks)
        return self._catalog.nest(keys, self._values)

    @cached_property
    def observations(self) -> Any:
        """`(T + 1, ...)` for each leaf, nested like the space. None if none were recorded."""
        return self["observations"] if "observations" in self._catalog.spaces else None

    @cached_property
    def actions(self) -> Any:
        """`(T, ...)` for each leaf, nested like the space. None if none were recorded."""
        return self["actions"] if "actions" in self._catalog.spaces else None

    @cached_property
    def rewards(self) -> Array:
        """`(T,)`, float64."""
        return self._values(("rewards",)).values

    @cached_property
    def terminations(self) -> Array:
        """`(T,)`. Only the episode's last can be True."""
        return self._values(("terminations",)).values

    @cached_property
    def truncations(self) -> Array:
        """`(T,)`. Only the episode's last can be True, as it is for an interrupted one."""
        return self._values(("truncations",)).values

    @cached_property
    def images(self) -> dict[Any, Any]:
        """`(T + 1, H, W, ...)` by name."""
        return self._tree("images")

    @cached_property
    def infos(self) -> dict[Any, Any]:
        """`(T + 1, ...)` by key, each with a `_key` mask beside it."""
        return self._tree("infos")

    @cached_property
    def extras(self) -> dict[Any, Any]:
        """`(T, ...)` by name, each with a `_name` mask beside it."""
        return self._tree("extras")

    @cached_property
    def missing_finals(self) -> tuple[str, ...]:
        """The observation and image columns whose last entry only repeats the one before it."""
        return tuple(map(name_of, self._missing_finals(self._catalog.columns)))

    def _missing_finals(self, among: Iterable[Keys]) -> list[Keys]:
        catalog = self._catalog
        last = catalog.locate(np.array([self.id]), np.array([self._steps.stop]))
        candidates = [keys for keys in among if keys[0] in ("observations", "images")]
        return [keys for keys in candidates if catalog.columns[keys].missing_finals(last)[0]]

    def __repr__(self) -> str:
        table = self._catalog.table
        steps = counted(len(self._whole), "step")
        if self._steps != self._whole:
            steps = f"steps {self._steps.start}:{self._steps.stop} of {len(self._whole)}"
        seed = "" if self.seed is None else f", seed {self.seed}"
        outcome = f"return {table['return'][self.id]:g}, {ending(table, self.id)}"
        return (
            f"<Episode {self.id}: {steps}, {outcome}; env {self.env} of part {self.part!r}{seed}>"
        )

    def _tree(self, kind: str) -> dict[Any, Any]:
        tree: dict[Any, Any] = self._catalog.nest((kind,), self._values)
        return tree

    def _values(self, keys: Keys) -> Values:
        column = self._catalog.columns[keys]
        count = len(self) + column.is_state
        if count * max(column.entry_bytes, 8) > LARGE_BYTES:
            self._check_claim(column)
        return column.read(self._places(count))

    def _places(self, count: int) -> EntryLocator:
        steps = np.arange(self._steps.start, self._steps.start + count)
        return self._catalog.locate(np.full(count, self.id), steps)

    def _check_claim(self, column: ColumnReader) -> None:
        table = self._catalog.table
        owner, env, start = (table[field].item(self.id) for field in ("part", "env", "start"))
        paths = [paths[owner] for paths in column.stored.values() if owner in paths]
        for path in ("rewards", *paths):
            chunks = self._catalog.parts[owner].array(Tree.STEPS.of(path)).chunks
            chunks.check_claim(start + self._steps.start, start + self._steps.stop, env)
