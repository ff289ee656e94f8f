"""An item for each step, with columns at offsets from it."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from gym_recorders.concurrency.threads import CORES
from gym_recorders.reading.catalog import Name
from gym_recorders.reading.columns import ColumnReader
from gym_recorders.reading.steps import StepIndex, as_indices
from gym_recorders.reading.view import ViewReader
from gym_recorders.spaces.flattening import flatten_batch
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.trees import map_leaves
from gym_recorders.training.batches import Batch, Batches, Schedule
from gym_recorders.training.normalization import Normalization, resolve
from gym_recorders.training.window_spec import Field, parse_spec

_MAX_WORKERS = 8
# The offsets of each of several fields, and columns with the fields that have them.
_Offsets: TypeAlias = tuple[tuple[int, ...], ...]
_Uses: TypeAlias = list[tuple[ColumnReader, list[Field]]]


class _Read(NamedTuple):
    """One leaf for one field, in the shape of the batch."""

    values: Array
    present: Array | None
    is_pad: Array


class Windows:
    """One item for each step of a dataset, in episode order. `Dataset.windows` makes these.

    An integer gives one item, a dict. A list of integers, a mask or a slice gives a batch, with a
    leading axis on each array and lists for values of varying length. Offsets never leave the
    episode: its edge repeats, and `<name>_is_pad` is True there and at a missing final entry.
    Each item also has its `episode_id` and `step`.

    It works as the dataset of a PyTorch `DataLoader`.

    Attributes:
        normalization: The `Normalization` of each normalized column, with its statistics.

    Example:
        >>> import gym_recorders as gr
        >>> windows = gr.open_dataset("cartpole.zarr").windows({"future": ("rewards", [0, 1])})
        >>> len(windows)
        72
        >>> windows[[6, 7]]["future_is_pad"]
        array([[False, False],
               [False,  True]])
    """

    def __init__(
        self,
        view: ViewReader,
        spec: Mapping[Any, Any],
        flatten: bool,
        normalize: Mapping[Name, Any] | None,
    ) -> None:
        if not len(view):
            raise ValueError("The dataset is empty: it has no episodes to take windows from")
        self._view, self._flatten = view, flatten
        self._catalog = catalog = view.catalog
        self._fields = parse_spec(catalog, spec)
        self._index = StepIndex(view.ids, view.field("length"))
        self._scalings = resolve(catalog, view.ids, normalize or {})
        self.normalization: dict[Name, Normalization] = {
            catalog.name_for(keys): how for keys, how in self._scalings.items()
        }
        for keys in self._scalings if flatten else ():
            if isinstance(catalog.space_at(keys), spaces.Discrete | spaces.MultiDiscrete):
                raise ValueError(
                    f"{catalog.columns[keys].name} cannot be both normalized and one-hot"
                )

        # A column is read once for all fields that have it. Those read alike share the arithmetic.
        uses: dict[ColumnReader, list[Field]] = {}
        for field in self._fields:
            for column in field.columns:
                uses.setdefault(column, []).append(field)
        self._groups: dict[tuple[bool, _Offsets], _Uses] = {}
        for column, fields in uses.items():
            key = (column.is_state, tuple(field.offsets for field in fields))
            self._groups.setdefault(key, []).append((column, fields))

    def __reduce__(self) -> tuple[Any, ...]:
        spec = {f.name: (f.keys, f.offsets if f.axis else f.offsets[0]) for f in self._fields}
        return Windows, (self._view, spec, self._flatten, self._scalings)

    def __len__(self) -> int:
        return self._index.total

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int | np.integer[Any] | slice | Sequence[int] | Array) -> Batch:
        if isinstance(index, numbers.Integral):
            return self.__getitems__([int(index)])[0]
        if isinstance(index, slice):
            return self._batch(np.arange(*index.indices(len(self))))
        return self._batch(as_indices(index, len(self), "windows"))

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Returns a list of items that are read together, as a PyTorch `DataLoader` wants it."""
        batch = self[indices]
        return [map_leaves(lambda leaf, i=i: leaf[i], batch) for i in range(len(batch["step"]))]  # type: ignore[misc]

    def __repr__(self) -> str:
        return f"<Windows: {len(self):,} steps of {[field.name for field in self._fields]}>"

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        epochs: int = 1,
        drop_last: bool = False,
        transform: Callable[[Batch, np.random.Generator], Any] | None = None,
        workers: int | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> Batches:
        """Returns a sequence of batches that depends only on the snapshot and the arguments.

        Args:
            batch_size: The items in a batch of one rank.
            shuffle: Give each epoch an order of its own.
            seed: Chooses the orders, and the generators of `transform`.
            epochs: The number of passes. Each visits every step once.
            drop_last: Leave out what does not fill a batch on every rank.
            transform: Called with each batch and a generator made from seed, rank and the batch's
                index. It runs on the worker threads; what it returns is the batch.
            workers: The threads that read ahead during iteration. The default is none for small
                local columns without a transform, and otherwise one a core, up to 8.
            rank: This process, from 0 to `world_size - 1`.
            world_size: Ranks get disjoint items, and equally many batches.

        Example:
            >>> import gym_recorders as gr
            >>> batches = gr.open_dataset("cartpole.zarr").transitions().batches(32, seed=7)
            >>> [len(batch["actions"]) for batch in batches]
            [32, 32, 8]
        """
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of (batch, rng), got {transform!r}")
        if workers is None:
            is_remote = any(part.store.read_threads > 1 for part in self._catalog.parts)
            has_frames = any(c.info.is_image for field in self._fields for c in field.columns)
            workers = min(CORES, _MAX_WORKERS) if has_frames or transform else 0
            workers = _MAX_WORKERS if is_remote else workers
        schedule = Schedule(
            len(self), batch_size, shuffle, seed, epochs, drop_last, rank, world_size
        )
        return Batches(self._batch, schedule, transform, workers)

    def _batch(self, numbers: Array) -> Batch:
        episodes, steps = self._index.locate(numbers)
        lengths = self._catalog.table["length"].take(episodes)
        reads: dict[str, dict[Keys, _Read]] = {field.name: {} for field in self._fields}
        for (is_state, offsets), uses in self._groups.items():
            self._read_group(episodes, steps, lengths - (not is_state), offsets, uses, reads)
        batch: Batch = {}
        for field in self._fields:
            self._assemble(field, reads[field.name], (len(numbers), *field.axis), batch)
        return batch | {"episode_id": episodes, "step": steps}

    def _read_group(
        self,
        episodes: Array,
        steps: Array,
        last: Array,
        offsets: _Offsets,
        uses: _Uses,
        reads: dict[str, dict[Keys, _Read]],
    ) -> None:
        pieces = [_offset(episodes, steps, last, of_field) for of_field in offsets]
        all_episodes, all_steps, outside = (
            pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        )
        located = self._catalog.locate(all_episodes, all_steps)
        for column, fields in uses:
            values, present = column.read(located)
            if column.keys in self._scalings:
                values = self._scalings[column.keys].apply(values)
            is_pad = (
                outside | column.missing_finals(located) if located.ends.size else outside.copy()
            )
            start = 0
            for field in fields:
                shape = (len(steps), *field.axis)
                span = slice(start, start + math.prod(shape))
                start = span.stop
                reads[field.name][column.keys] = _Read(
                    values[span].reshape(shape + values.shape[1:]),
                    None if present is None else present[span].reshape(shape),
                    is_pad[span].reshape(shape),
                )

    def _assemble(
        self, field: Field, reads: dict[Keys, _Read], shape: tuple[int, ...], batch: Batch
    ) -> None:
        leaf = reads.get(field.keys)
        value = leaf.values if leaf else self._catalog.nest(field.keys, lambda k: reads[k][:2])
        if self._flatten and (space := self._catalog.space_at(field.keys)) is not None:
            value = flatten_batch(space, value, shape)
        batch[field.name] = map_leaves(lambda x: x.tolist() if x.dtype == object else x, value)
        if leaf and leaf.present is not None:
            batch[f"_{field.name}"] = leaf.present
        is_pad = leaf.is_pad if leaf else np.zeros(shape, bool)
        for read in () if leaf else reads.values():
            is_pad |= read.is_pad
        batch[f"{field.name}_is_pad"] = is_pad


def _offset(
    episodes: Array, steps: Array, last: Array, offsets: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Returns the episode and step of each entry of each window, and which lay outside."""
    if offsets == (0,):
        return episodes, steps, np.zeros(len(steps), bool)
    wanted = steps[:, None] + offsets
    inside = np.minimum(wanted, last[:, None])
    if min(offsets) < 0:
        np.maximum(inside, 0, out=inside)
    return episodes.repeat(len(offsets)), inside.ravel(), (inside != wanted).ravel()
