"""From the episodes and steps of some items to a batch of their windows."""

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from gym_recorders.hashing import Stream, scramble, uniform
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.columns import Column, ColumnReader
from gym_recorders.spaces.flattening import flatten_batch
from gym_recorders.spaces.leaves import Array, Keys, Shape
from gym_recorders.spaces.trees import map_leaves
from gym_recorders.training.batches import Batch, Needs, Picks
from gym_recorders.training.normalization import Normalization
from gym_recorders.training.window_spec import (
    Field,
    Future,
    Last,
    Offsets,
    UpTo,
    WindowOptions,
    draw_future,
)

# Columns, each with the fields that have it.
_Uses: TypeAlias = list[tuple[Column, list[Field]]]


class _Items(NamedTuple):
    """Where the items of a batch are, and how far ahead each of their goals is."""

    episodes: Array
    steps: Array
    lengths: Array
    goals: dict[Future | Last, Array]


class _Read(NamedTuple):
    """One leaf for one field, in the shape of the batch."""

    values: Array
    present: Array | None
    is_pad: Array


class WindowReader:
    """Reads the fields of a `Windows`, each column once however many fields have it.

    Attributes:
        lengths: The steps that count of each episode in the catalog's table.
    """

    def __init__(
        self,
        catalog: Catalog,
        episodes: Array,
        fields: list[Field],
        scalings: dict[Keys, Normalization],
        options: WindowOptions,
    ) -> None:
        self._catalog = catalog
        self._fields = fields
        self._scalings = scalings
        self._options = options
        self.lengths = catalog.table["length"]
        if options.are_transitions:
            self._leave_out_steps_to_nowhere(episodes)
        for keys in scalings:
            is_choice = isinstance(catalog.space_at(keys), spaces.Discrete | spaces.MultiDiscrete)
            if is_choice and options.flatten:
                name = catalog.columns[keys].name
                raise ValueError(f"{name} cannot be both normalized and one-hot")
        uses: dict[Column, list[Field]] = {}
        self._goals: dict[Future | Last, list[Column]] = {}
        for field in fields:
            for column in field.columns:
                uses.setdefault(column, []).append(field)
            if isinstance(field.offsets, Future | Last):
                self._goals.setdefault(field.offsets, []).extend(field.columns)
        # Columns that are read at the same offsets share the arithmetic.
        self._groups: dict[tuple[bool, tuple[Offsets, ...]], _Uses] = {}
        for column, of_column in uses.items():
            if isinstance(column, ColumnReader):
                column.expect_sampling()
            key = (column.is_state, tuple(field.offsets for field in of_column))
            self._groups.setdefault(key, []).append((column, of_column))

    def _leave_out_steps_to_nowhere(self, episodes: Array) -> None:
        """Without its next observation, a step can be learned from only if it terminated."""
        episodes = episodes[~self._catalog.table["terminated"].take(episodes)]
        lengths, observations = self.lengths.take(episodes), self._catalog.under(("observations",))
        usable = self._last_existing(observations, episodes, lengths)
        if (usable < lengths).any():
            self.lengths = self.lengths.copy()
            self.lengths[episodes] = usable

    @property
    def needs(self) -> Needs:
        read = [(column, field) for field in self._fields for column in field.columns]
        size = sum((column.entry_bytes + 1) * math.prod(field.axis) for column, field in read)
        return Needs(
            is_remote=any(part.store.read_threads > 1 for part in self._catalog.parts),
            has_frames=any(column.info.is_image for column, _ in read),
            item_bytes=size if all(column.has_one_form for column, _ in read) else None,
        )

    def unpadded(self, episodes: Array) -> tuple[int, Array]:
        """Returns the first step whose window needs no padding, and how many each episode has."""
        lengths = self._catalog.table["length"].take(episodes)
        first, last = 0, lengths - 1
        for field in self._fields:
            existing = self._last_existing(field.columns, episodes, lengths)
            if isinstance(field.offsets, tuple):
                first = max(first, -min(field.offsets))
                last = np.minimum(last, existing - max(field.offsets))
            elif isinstance(field.offsets, Future):
                last = np.minimum(last, existing - 1)
        return first, np.maximum(last - first + 1, 0)

    def _last_existing(self, columns: list[Column], episodes: Array, lengths: Array) -> Array:
        """Returns the last step at which all of some columns have an entry of their own."""
        if not all(column.is_state for column in columns):
            return lengths - 1
        finals, missing = self._catalog.locate(episodes, lengths), np.zeros(len(episodes), bool)
        for column in columns:
            missing |= column.missing_finals(finals)
        return lengths - missing

    def read(self, episodes: Array, steps: Array, picks: Picks) -> Batch:
        items = _Items(episodes, steps, self.lengths.take(episodes), {})
        for stream, (goal, columns) in enumerate(self._goals.items(), Stream.FIRST_GOAL):
            later = self._last_existing(columns, episodes, items.lengths) - steps
            if isinstance(goal, Future):
                draws = uniform(scramble(picks.numbers, picks.keys), stream)
                later = draw_future(goal, later, draws)
            items.goals[goal] = later
        reads: dict[str, dict[Keys, _Read]] = {field.name: {} for field in self._fields}
        for (is_state, offsets), uses in self._groups.items():
            self._read_group(items, is_state, offsets, uses, reads)
        batch: Batch = {}
        for field in self._fields:
            self._assemble(field, reads[field.name], (len(steps), *field.axis), batch)
            if field.is_goal:
                is_state = all(column.is_state for column in field.columns)
                batch[f"{field.name}_offset"] = _reach(items, is_state, field.offsets)[1] - steps
        if lookahead := self._options.lookahead:
            lookahead.fold(batch)
        if self.lengths is not (stored_lengths := self._catalog.table["length"]):
            reaches_end = items.lengths - steps <= (lookahead.n_step if lookahead else 1)
            batch["truncations"] |= reaches_end & (items.lengths < stored_lengths.take(episodes))
        if self._options.dtype is not None:
            batch = map_leaves(self._cast, batch)
        return batch | {"episode_id": episodes, "step": steps}

    def _cast(self, leaf: Any) -> Any:
        is_float = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"
        return leaf.astype(self._options.dtype, copy=False) if is_float else leaf

    def _read_group(
        self,
        items: _Items,
        is_state: bool,
        offsets: tuple[Offsets, ...],
        uses: _Uses,
        reads: dict[str, dict[Keys, _Read]],
    ) -> None:
        pieces = [_reach(items, is_state, of_field) for of_field in offsets]
        episodes, steps, outside = (
            pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        )
        located = self._catalog.locate(episodes, steps)
        for column, fields in uses:
            values, present = column.read(located)
            if column.keys in self._scalings:
                values = self._scalings[column.keys].apply(values)
            is_pad = (
                outside | column.missing_finals(located) if located.ends.size else outside.copy()
            )
            start = 0
            for field in fields:
                shape = (len(items.steps), *field.axis)
                span = slice(start, start + math.prod(shape))
                start = span.stop
                reads[field.name][column.keys] = _Read(
                    values[span].reshape(shape + values.shape[1:]),
                    None if present is None else present[span].reshape(shape),
                    is_pad[span].reshape(shape),
                )

    def _assemble(self, field: Field, reads: dict[Keys, _Read], shape: Shape, batch: Batch) -> None:
        leaf = reads.get(field.keys)
        pads = (read.is_pad for read in reads.values())
        is_pad = (
            leaf.is_pad if leaf else functools.reduce(np.logical_or, pads, np.zeros(shape, bool))
        )
        value = leaf.values if leaf else self._catalog.nest(field.keys, lambda k: reads[k][:2])
        if self._options.flatten and (space := self._catalog.space_at(field.keys)) is not None:
            value = flatten_batch(space, value, shape)

        def finish(values: Array) -> Any:
            if self._options.padding == "zeros":
                values[is_pad] = "" if values.dtype == object else 0
            return values.tolist() if values.dtype == object else values

        batch[field.name] = map_leaves(finish, value)
        if leaf and leaf.present is not None:
            batch[f"_{field.name}"] = finish(leaf.present)
        batch[f"{field.name}_is_pad"] = is_pad


def _reach(items: _Items, is_state: bool, offsets: Offsets) -> tuple[Array, Array, Array]:
    """Returns the episode and step of each entry of each window, and which lay outside."""
    episodes, steps = items.episodes, items.steps
    none_outside = np.zeros(len(steps), bool)
    if offsets == (0,):
        return episodes, steps, none_outside
    last = items.lengths if is_state else items.lengths - 1
    if isinstance(offsets, UpTo):
        return episodes, np.minimum(steps + offsets.most, last), none_outside
    ahead = offsets if isinstance(offsets, tuple) else items.goals[offsets][:, None]
    wanted = steps[:, None] + ahead
    inside = np.minimum(wanted, last[:, None])
    if isinstance(offsets, tuple) and min(offsets) < 0:
        np.maximum(inside, 0, out=inside)
    return episodes.repeat(wanted.shape[1]), inside.ravel(), (inside != wanted).ravel()
