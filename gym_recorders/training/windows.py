"""An item for each step, with columns at offsets from it."""

import dataclasses
import functools
import operator
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_recorders.arguments import check_weights
from gym_recorders.hashing import Stream, below, choose, uniform
from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.decoded import Handle
from gym_recorders.reader.steps import StepIndex
from gym_recorders.spaces.arrays import as_indices, is_one_index, packed, unpacked
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.spaces.trees import map_leaves
from gym_recorders.training.batches import (
    Batch,
    Batches,
    Draws,
    Epochs,
    Picks,
    Transform,
    epoch_key,
)
from gym_recorders.training.normalization import ByColumn, Normalization, resolve
from gym_recorders.training.window_reader import WindowReader
from gym_recorders.training.window_spec import Future, WindowOptions, parse_spec


@public()
class Windows:
    """One item for each step of a dataset, in episode order. `Dataset.windows` makes these.

    An integer gives one item, a dict. A list of integers, a mask or a slice gives a batch, with a
    leading axis on each array and lists for values of varying length. Offsets never leave the
    episode: there it is padded, and `<name>_is_pad` is True, as it is at a missing final entry.
    Each item also has its `episode_id` and `step`.

    It works as the dataset of a PyTorch `DataLoader`.

    Attributes:
        normalization: The `Normalization` of each normalized column, with its statistics.
            A name of the spec finds that of its column.

    Examples:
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
        catalog: Catalog,
        ids: range | Array,
        spec: Mapping[Any, Any],
        options: WindowOptions,
        shared: Mapping[Hashable, Handle] | None = None,
    ) -> None:
        if not len(ids):
            hint = " that have ended; see unfinished=True" if catalog.left_out else ""
            raise ValueError(f"The dataset is empty: it has no episodes to take windows from{hint}")
        catalog.joined.handles.update(shared or {})
        self._catalog, self._ids = catalog, unpacked(ids)
        self._fields = parse_spec(catalog, spec)
        catalog.require_same_names(self._ids, [x.keys for f in self._fields for x in f.columns])
        aliases = {field.name: field.keys for field in self._fields}
        scalings = resolve(catalog, self._ids, options.normalize or {}, aliases)
        self._options = dataclasses.replace(options, normalize=dict(scalings.items()))
        self.normalization: dict[Name, Normalization] = ByColumn(catalog, scalings, aliases)
        # The reader is not public.
        self.reader = WindowReader(catalog, self._ids, self._fields, scalings, options)
        self._first_step, self._counts = 0, self.reader.lengths.take(self._ids)
        if not self._counts.any():
            raise ValueError("No step has its next observation, so there are no transitions")
        if options.padding == "skip":
            self._first_step, self._counts = self.reader.unpadded(self._ids)
            if not self._counts.any():
                raise ValueError('No episode is long enough for a window with padding="skip"')
        self._index = StepIndex(self._ids, self._counts)

    def __reduce__(self) -> tuple[Any, ...]:
        spec = {field.name: field.as_given for field in self._fields}
        shared = self._catalog.joined.shared()
        return Windows, (self._catalog, packed(self._ids), spec, self._options, shared)

    def _entry_names(self) -> dict[str, list[str]]:
        """Returns the `names=` of its columns, by what they are called in an item."""
        records = self._catalog.records_of(self._ids)
        names = {column: x for record in records for column, x in record.names.items()}
        return {
            name_of((field.name, *column.keys[len(field.keys) :])): names[column.name]
            for field in self._fields
            for column in field.columns
            if column.name in names
        }

    def __len__(self) -> int:
        return self._index.total

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Batch:
        loading = sys.modules.get("torch.utils.data")
        is_loader = bool(loading and loading.get_worker_info())
        if is_one_index(index):
            return _items_of(self._at([operator.index(index)], is_loader))[0]
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        return self._at(index, is_loader)

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Returns a list of items that are read together, as a PyTorch `DataLoader` wants it."""
        return _items_of(self._at(indices, is_loader=True))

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
        transform: Transform | Sequence[Transform] | None = None,
        workers: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        weights: ArrayLike | None = None,
        num_batches: int | None = None,
    ) -> Batches:
        """Returns a sequence of batches that depends only on the snapshot and the arguments.

        Args:
            batch_size: The items in a batch of one rank.
            shuffle: Give each epoch an order of its own.
            seed: Chooses the orders, and the generators of `transform`.
            epochs: The number of passes. Each visits every step once.
            drop_last: Leave out what does not fill a batch on every rank.
            transform: Called with each batch and a generator made from seed, rank and the batch's
                index. It runs on the worker threads; what it returns is the batch. Those of a list
                run in order.
            workers: The threads that read ahead during iteration. The default is none for small
                local columns without a transform, and otherwise one a core, up to 8.
            rank: This process, from 0 to `world_size - 1`.
            world_size: Ranks get disjoint items, and equally many batches.
            weights: One for each episode of the dataset, `(episodes,)`. Items are then drawn with
                replacement, each in proportion to its episode's weight.
            num_batches: Draw this many batches with replacement, for each rank. With `weights`
                alone, there are as many as `epochs` would give.

        Examples:
            >>> import gym_recorders as gr
            >>> batches = gr.open_dataset("cartpole.zarr").transitions().batches(32, seed=7)
            >>> [len(batch["actions"]) for batch in batches]
            [32, 32, 8]
        """
        needs = self.reader.needs
        if num_batches is None:
            passes = Epochs(
                len(self), batch_size, shuffle, seed, epochs, drop_last, rank, world_size
            )
            if weights is None:
                return Batches(self._batch, needs, passes, transform, workers)
            if not len(passes):
                raise ValueError(
                    f"{len(self)} steps do not fill a batch of {batch_size}. Give num_batches="
                )
            num_batches, epochs = len(passes), 1
        if epochs != 1 or not shuffle:
            raise ValueError(
                "Draws with replacement have no order and no passes. Leave shuffle= out, and give "
                "num_batches= or epochs=, not both"
            )
        read = self._drawn
        if weights is not None:
            shares = check_weights(weights, len(self._ids), "episodes") * self._counts
            if not shares.any():
                raise ValueError("No episode with a weight above 0 is long enough for a window")
            read = functools.partial(self._drawn_by_weight, np.cumsum(shares))
        draws = Draws(batch_size, num_batches, seed, rank, world_size)
        return Batches(read, needs, draws, transform, workers)

    def _drawn(self, picks: Picks) -> Batch:
        """Returns an item for each key, all being equally likely. A `Mixture` calls it too."""
        return self._batch(Picks(below(len(self), uniform(picks.keys, Stream.ITEM)), picks.keys))

    def _drawn_by_weight(self, cumulative: Array, picks: Picks) -> Batch:
        positions = choose(cumulative, uniform(picks.keys, Stream.ITEM))
        steps = (
            below(self._counts.take(positions), uniform(picks.keys, Stream.STEP)) + self._first_step
        )
        return self.reader.read(self._ids.take(positions), steps, picks)

    def _at(self, indices: object, is_loader: bool) -> Batch:
        """A `DataLoader` does not say which epoch it is in, so its generator draws the goals."""
        numbers, seed = as_indices(indices, len(self), "windows"), 0
        has_future = any(isinstance(field.offsets, Future) for field in self._fields)
        if is_loader and has_future and (torch := sys.modules.get("torch")):
            seed = int(torch.randint(2**62, (), device="cpu"))
        return self._batch(Picks(numbers, np.full(len(numbers), epoch_key(seed, 0))))

    def _batch(self, picks: Picks) -> Batch:
        episodes, steps = self._index.locate(picks.numbers)
        return self.reader.read(episodes, steps + self._first_step, picks)


def _items_of(batch: Batch) -> list[Batch]:
    return [map_leaves(functools.partial(_item, at), batch) for at in range(len(batch["step"]))]


def _item(at: int, leaf: Any) -> Any:
    """PyTorch collates uint64 only as arrays."""
    return leaf[at, ...] if getattr(leaf, "dtype", None) == np.uint64 else leaf[at]
