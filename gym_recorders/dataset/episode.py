"""One episode, read on first use."""

import contextlib
from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.dataset.text import counted, ending
from gym_recorders.public import public
from gym_recorders.reader.catalog import Name
from gym_recorders.reader.episode import EpisodeReader
from gym_recorders.spaces.casting import plain_label
from gym_recorders.spaces.json_values import copy_of_json
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.spaces.trees import nest_masked


@public()
class Episode:
    """T steps of one env. Each field is read when it is first used, as NumPy arrays.

    Text and other values of varying length come as arrays of objects.

    Attributes:
        id: The episode's index in the dataset as it was opened. Views keep it. It can differ
            the next time, if others were added or deleted.
        key: A string that finds it again, however the dataset grows or is edited.
        part: The name of the writer that recorded it.
        env: The index of its env in the vector env.
        seed: What a single env is reset with to replay it, or None if that is not known.
        interrupted: Whether a reset, a close or the writer's end cut it short.

    Examples:
        >>> import gym_recorders as gr
        >>> episode = gr.open_dataset("cartpole.zarr")[0]
        >>> len(episode), episode.observations.shape, episode.actions.shape
        (8, (9, 4), (8,))
        >>> episode[2:4]["rewards"]
        array([1., 1.])
    """

    def __init__(self, reader: EpisodeReader) -> None:
        self.reader = reader  # for the package's own tools; it is not public
        self.id = reader.index
        self.part: str = reader.catalog.part_names[reader.field("part")]
        self.env: int = reader.field("vector_env")
        is_seeded = reader.field("seeded") and reader.steps.start == 0
        self.seed: int | None = reader.field("seed") if is_seeded else None
        self.interrupted: bool = reader.field("interrupted")
        self._catalog = reader.catalog

    def __len__(self) -> int:
        return len(self.reader)

    def __contains__(self, name: object) -> bool:
        """Says whether `episode[name]` gives a column, a subtree or a mask."""
        with contextlib.suppress(KeyError):
            return isinstance(name, str | tuple) and bool(self._catalog.find_with_mask(name))
        return False

    def __getitem__(self, key: Name | slice) -> Any:
        """Returns one column or subtree by name, or a lazy stretch of steps by slice."""
        if isinstance(key, slice):
            return Episode(self.reader.stretch(key))
        if not isinstance(key, str | tuple):
            raise TypeError(f"An episode takes a column's name or a slice of steps, got {key!r}")
        keys, wants_mask = self._catalog.find_with_mask(key)
        if wants_mask:
            masks: list[Any] = [self.reader.read(c.keys).present for c in self._catalog.under(keys)]
            return np.logical_or.reduce(masks)
        return self._catalog.nest(keys, self.reader.read)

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
        return self.reader.read(("rewards",)).values

    @cached_property
    def terminations(self) -> Array:
        """`(T,)`. Only the episode's last can be True."""
        return self.reader.read(("terminations",)).values

    @cached_property
    def truncations(self) -> Array:
        """`(T,)`. Only the episode's last can be True, as it is for an interrupted one."""
        return self.reader.read(("truncations",)).values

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

    @property
    def key(self) -> str:
        return str(self.reader.key)

    @cached_property
    def labels(self) -> dict[Any, Any]:
        """The values that hold for the whole episode, by name: Python's numbers, text or arrays."""
        found = {keys[1:]: (plain_label(x[0]), None) for keys, x in self.reader.labels.items()}
        labels: dict[Any, Any] = nest_masked(found)[0]
        return labels

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The `metadata` that it was recorded with, also if this is a copy."""
        return copy_of_json(self._catalog.metadata_of(self.id))

    @cached_property
    def missing_finals(self) -> tuple[str, ...]:
        """The observation and image columns whose last entry only repeats the one before it."""
        return tuple(map(name_of, self.reader.missing_finals(self._catalog.columns)))

    def __repr__(self) -> str:
        table = self._catalog.table
        length, covered = self.reader.field("length"), self.reader.steps
        steps = counted(length, "step")
        if len(self) < length:
            steps = f"steps {covered.start}:{covered.stop} of {length}"
        seed = "" if self.seed is None else f", seed {self.seed}"
        outcome = f"return {table['return'][self.id]:g}, {ending(table, self.id)}"
        return (
            f"<Episode {self.id}: {steps}, {outcome}; env {self.env} of part {self.part!r}{seed}>"
        )

    def _tree(self, kind: str) -> dict[Any, Any]:
        tree: dict[Any, Any] = self._catalog.nest((kind,), self.reader.read)
        return tree
