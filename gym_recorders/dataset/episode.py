"""One episode, read on first use, and the functions through which tools read it."""

import contextlib
import functools
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.dataset.display import counted, ending
from gym_recorders.envs.randomness import as_generator
from gym_recorders.format.edits import SPANS, Edit
from gym_recorders.format.held import FIRST_START
from gym_recorders.format.kinds import kind_of
from gym_recorders.format.paths import REWARDS_ARRAY, Tree
from gym_recorders.format.record import CommitRecord
from gym_recorders.format.runs import Run
from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.columns import Column, ColumnReader
from gym_recorders.reader.part import LARGE_BYTES
from gym_recorders.reader.slots import EntryLocator
from gym_recorders.reader.spans import StoredSpan
from gym_recorders.reader.steps import pieces
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.casting import plain_label
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.serialization import copy_of_json
from gym_recorders.spaces.trees import nest_masked


@public()
class Span(NamedTuple):
    """A label of the steps `episode[start:stop]`.

    Examples:
        >>> import gym_recorders as gr
        >>> gr.label_episodes(gr.open_dataset("cartpole.zarr")[0][2:5], subtask="grasp")
        >>> gr.open_dataset("cartpole.zarr")[0].spans
        [Span(name='subtask', start=2, stop=5, value='grasp')]
    """

    name: str
    start: int
    stop: int
    value: Any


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

    def __init__(self, catalog: Catalog, id: int, steps: range | None = None) -> None:
        # These three are for the package's own tools, and are not public.
        self.catalog = catalog
        self.steps = range(catalog.table["length"].item(id)) if steps is None else steps
        self.is_slice = steps is not None
        self.id = id
        self.part: str = catalog.part_names[field(self, "part")]
        self.env: int = field(self, "vector_env")
        is_seeded = field(self, "seeded") and self.steps.start == 0
        self.seed: int | None = field(self, "seed") if is_seeded else None
        self.interrupted: bool = field(self, "interrupted")

    def __len__(self) -> int:
        return len(self.steps)

    def __contains__(self, name: object) -> bool:
        """Says whether `episode[name]` gives a column, a subtree or a mask."""
        with contextlib.suppress(KeyError):
            return isinstance(name, str | tuple) and bool(self.catalog.find_with_mask(name))
        return False

    def __getitem__(self, key: Name | slice) -> Any:
        """Returns one column or subtree by name, or a lazy stretch of steps by slice."""
        if isinstance(key, slice):
            steps = self.steps[key]
            if steps.step != 1:
                raise ValueError(f"A stretch of an episode cannot skip steps, got step={key.step}")
            return Episode(self.catalog, self.id, range(steps.start, max(steps.stop, steps.start)))
        if not isinstance(key, str | tuple):
            raise TypeError(f"An episode takes a column's name or a slice of steps, got {key!r}")
        keys, wants_mask = self.catalog.find_with_mask(key)
        if wants_mask:
            masks: list[Any] = [read(self, c.keys).present for c in self.catalog.under(keys)]
            return np.logical_or.reduce(masks)
        return self.catalog.nest(keys, functools.partial(read, self))

    @cached_property
    def observations(self) -> Any:
        """`(T + 1, ...)` for each leaf, nested like the space. None if none were recorded."""
        return self["observations"] if "observations" in self.catalog.spaces else None

    @cached_property
    def actions(self) -> Any:
        """`(T, ...)` for each leaf, nested like the space. None if none were recorded."""
        return self["actions"] if "actions" in self.catalog.spaces else None

    @cached_property
    def rewards(self) -> Array:
        """`(T,)`, float64."""
        return read(self, ("rewards",)).values

    @cached_property
    def terminations(self) -> Array:
        """`(T,)`. Only the episode's last can be True."""
        return read(self, ("terminations",)).values

    @cached_property
    def truncations(self) -> Array:
        """`(T,)`. Only the episode's last can be True, as it is for an interrupted one."""
        return read(self, ("truncations",)).values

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
        return str(self.catalog.key_of(self.id))

    @cached_property
    def labels(self) -> dict[Any, Any]:
        """The values that hold for the whole episode, by name: Python's numbers, text or arrays."""
        found = {keys[1:]: (plain_label(x[0]), None) for keys, x in labels_of(self).items()}
        labels: dict[Any, Any] = nest_masked(found)[0]
        return labels

    @cached_property
    def spans(self) -> list[Span]:
        """The labels of some of its steps, in their order. Those of one name never overlap."""
        first, stop = self.steps.start, self.steps.stop
        spans = [
            Span(
                name_of(keys[1:]),
                max(span.start, first) - first,
                min(span.stop, stop) - first,
                plain_label(span.value[0]),
            )
            for keys, span in spans_of(self)
            if span.start < stop and span.stop > first
        ]
        return sorted(spans, key=lambda span: span.start)

    @property
    def np_random(self) -> np.random.Generator | None:
        """The env's generator as it was before the reset, if that had no seed and this is known."""
        is_known = self.steps.start == 0
        return as_generator(self.catalog.random_state_of(self.id)) if is_known else None

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The `metadata` that it was recorded with, also if this is a copy."""
        return copy_of_json(self.catalog.metadata_of(self.id))

    @cached_property
    def missing_finals(self) -> tuple[str, ...]:
        """The observation and image columns whose last entry only repeats the one before it."""
        return tuple(map(name_of, missing_finals(self, self.catalog.columns)))

    def __repr__(self) -> str:
        table = self.catalog.table
        length, covered = field(self, "length"), self.steps
        steps = counted(length, "step")
        if len(self) < length:
            steps = f"steps {covered.start}:{covered.stop} of {length}"
        seed = "" if self.seed is None else f", seed {self.seed}"
        outcome = f"return {table['return'][self.id]:g}, {ending(table, self.id)}"
        return (
            f"<Episode {self.id}: {steps}, {outcome}; env {self.env} of part {self.part!r}{seed}>"
        )

    def _tree(self, kind: str) -> dict[Any, Any]:
        tree: dict[Any, Any] = self.catalog.nest((kind,), functools.partial(read, self))
        return tree


def field(episode: Episode, name: str) -> Any:
    """Returns an episode's value in a field of the catalog's table."""
    return episode.catalog.table[name].item(episode.id)


def record_of(episode: Episode) -> CommitRecord:
    return episode.catalog.parts[int(field(episode, "part"))].record


def run_of(episode: Episode) -> Run:
    return episode.catalog.runs[int(episode.catalog.run_numbers[episode.id])]


def fps_of(episode: Episode) -> float | None:
    """Returns the steps a second, if a usable rate was stored."""
    fps = run_of(episode).render_fps
    return fps if fps and 0 < fps < math.inf else None


def labels_of(episode: Episode) -> dict[Keys, Array]:
    """Returns the labels that an episode has, each as an array of one entry."""
    found = {keys: label.of_episode(episode.id) for keys, label in episode.catalog.labels.items()}
    return {keys: values for keys, values in found.items() if values is not None}


def spans_of(episode: Episode) -> list[tuple[Keys, StoredSpan]]:
    """Returns the spans of the whole episode, with their labels' keys."""
    labels = episode.catalog.labels.items()
    return [(keys, span) for keys, label in labels for span in label.spans_of(episode.id)]


def span_edits(episode: Episode) -> list[Edit]:
    """Returns its spans as edits that have yet to be given an episode."""
    nowhere = np.zeros(1, np.int64)
    return [
        Edit((SPANS, *keys[1:]), nowhere, nowhere, span.value, steps=(span.start, span.stop))
        for keys, span in spans_of(episode)
    ]


def reaches_end(stretch: Episode) -> bool:
    return bool(stretch.steps.stop == field(stretch, "length"))


def pieces_of(episode: Episode, columns: Iterable[Keys]) -> list[Episode]:
    """Returns stretches of which these columns fit into memory."""
    sizes = (episode.catalog.column(keys).entry_bytes for keys in columns)
    return [episode[span] for span in pieces(len(episode), sizes)]


def read(episode: Episode, keys: Keys) -> Values:
    """Returns a column's entry for each step, and for a state the one after them too."""
    column = episode.catalog.column(keys)
    count = len(episode) + column.is_state
    if count * max(column.entry_bytes, 8) > LARGE_BYTES:
        _check_claim(episode, column)
    return read_at(episode, keys, np.arange(count))


def read_at(episode: Episode, keys: Keys, steps: Array) -> Values:
    """Returns a column's entries at some steps, counted from the start of the stretch."""
    return episode.catalog.column(keys).read(_locate(episode, steps))


def existing_steps(episode: Episode, keys: Keys, wanted: Array) -> Array:
    """Returns those of some steps at which a column has an entry of its own."""
    has_final = kind_of(keys).has_final and not missing_finals(episode, [keys])
    return wanted[wanted < len(episode) + has_final]


def missing_finals(episode: Episode, among: Iterable[Keys]) -> list[Keys]:
    """Returns the observations and images whose last entry only repeats the one before."""
    last, columns = _locate(episode, np.array([len(episode)])), episode.catalog.columns
    return [x for x in among if kind_of(x).is_seen and columns[x].missing_finals(last)[0]]


def _locate(episode: Episode, steps: Array) -> EntryLocator:
    return episode.catalog.locate(np.full(len(steps), episode.id), steps + episode.steps.start)


def _check_claim(episode: Episode, column: Column) -> None:
    owner, env, start = (field(episode, name) for name in ("part", "env", "start"))
    if start >= FIRST_START:
        return  # its rewards were read when it was opened
    start += field(episode, "skipped")
    stored = column.stored if isinstance(column, ColumnReader) else []
    arrays = [Tree.STEPS.of(paths[owner]) for _, paths in stored if owner in paths]
    for array in (REWARDS_ARRAY, *arrays):
        chunks = episode.catalog.parts[owner].array(array).chunks
        chunks.check_claim(start + episode.steps.start, start + episode.steps.stop, env)
