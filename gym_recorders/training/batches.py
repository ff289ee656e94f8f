"""Batches as a sequence: each is a pure function of its index."""

import contextlib
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gym_recorders.arguments import check_integer
from gym_recorders.concurrency import CORES, run_in_order
from gym_recorders.hashing import key_of, permute, scramble
from gym_recorders.public import public
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.trees import map_leaves

# The shuffle is worked out this many items at a time, as a small batch would pay mostly for calls.
_PAGE = 8192


class Picks(NamedTuple):
    """The items of a batch."""

    # Under `Epochs` the items' numbers, and under `Draws` those of the draws.
    numbers: Array
    # A uint64 for each item, which with its number decides its random goals.
    keys: Array


class Schedule(Protocol):
    """What `Batches` follows. Each answer is a pure function of the arguments and the index."""

    @property
    def batch_size(self) -> int: ...

    @property
    def seed(self) -> int: ...

    @property
    def rank(self) -> int: ...

    def __len__(self) -> int: ...

    def picks(self, index: int) -> Picks: ...


def _check_counts(schedule: "Epochs | Draws", **others: int) -> None:
    for name, least in dict(batch_size=1, seed=0, rank=0, world_size=1, **others).items():
        object.__setattr__(schedule, name, check_integer(name, getattr(schedule, name), least))
    if schedule.rank >= schedule.world_size:
        raise ValueError(
            f"rank must be below world_size={schedule.world_size}, got {schedule.rank}"
        )


@dataclasses.dataclass(frozen=True)
class Epochs:
    """Visits each item once in each epoch. An epoch's order is dealt out to the ranks in turn."""

    items: int
    batch_size: int
    shuffle: bool
    seed: int
    epochs: int
    drop_last: bool
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        _check_counts(self, epochs=1)
        if self.items // self.world_size < max(self.per_epoch, 1):
            raise ValueError(
                f"{self.items} steps cannot give {self.world_size} ranks equally many batches of "
                f"{self.batch_size}. Use drop_last=True, or fewer ranks"
            )

    @functools.cached_property
    def per_epoch(self) -> int:
        per_round = self.batch_size * self.world_size
        return self.items // per_round if self.drop_last else -(-self.items // per_round)

    @functools.cached_property
    def own_items(self) -> int:
        return len(range(self.rank, self.items, self.world_size))

    def __len__(self) -> int:
        return self.per_epoch * self.epochs

    def picks(self, index: int) -> Picks:
        epoch, batch = divmod(index, self.per_epoch)
        numbers = self._numbers(epoch, batch)
        return Picks(numbers, np.full(len(numbers), epoch_key(self.seed, epoch)))

    def _numbers(self, epoch: int, batch: int) -> Array:
        # A rank that is one item short moves one to its last batch, which would else be empty.
        start, stop = (
            min(edge * self.batch_size, self.own_items - (self.per_epoch - edge))
            for edge in (batch, batch + 1)
        )
        if not self.shuffle:
            return np.arange(start, stop) * self.world_size + self.rank
        pages = range(start // _PAGE, -(-stop // _PAGE))
        return np.concatenate(
            [_page(self, epoch, n)[max(start - n * _PAGE, 0) : stop - n * _PAGE] for n in pages]
        )


@functools.lru_cache(maxsize=8)
def _page(schedule: Epochs, epoch: int, number: int) -> Array:
    own = np.arange(number * _PAGE, min((number + 1) * _PAGE, schedule.own_items))
    positions = own * schedule.world_size + schedule.rank
    return permute(positions, schedule.items, key_of("shuffle", schedule.seed, epoch))


@functools.lru_cache(maxsize=8)
def epoch_key(seed: int, epoch: int) -> np.uint64:
    return key_of("goals", seed, epoch)


@dataclasses.dataclass(frozen=True)
class Draws:
    """Draws with replacement. Its picks number the draws, and their keys choose the items."""

    batch_size: int
    num_batches: int
    seed: int
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        _check_counts(self, num_batches=1)

    def __len__(self) -> int:
        return self.num_batches

    def picks(self, index: int) -> Picks:
        first = (index * self.world_size + self.rank) * self.batch_size
        numbers = np.arange(first, first + self.batch_size)
        return Picks(numbers, scramble(numbers, key_of("draws", self.seed)))


Batch: TypeAlias = dict[str, Any]
Transform: TypeAlias = Callable[[Batch, np.random.Generator], Any]

_MAX_WORKERS = 8
# Small batches would pay mostly for calls, so iteration reads them together, up to these sizes.
_TOGETHER_ITEMS = 2**13
_TOGETHER_BYTES = 2**21


class Needs(NamedTuple):
    """What reading some items takes, from which `Batches` chooses how to read ahead."""

    is_remote: bool
    has_frames: bool
    # None if an item's form depends on the others in its batch.
    item_bytes: int | None


@public()
class Batches(Sequence[Any]):
    """The batches of `Windows.batches`. They are the same whatever reads them, and however often.

    `batches[k]` reads one, `batches[k:]` resumes from it, and iteration reads ahead on threads.
    It works in a PyTorch `DataLoader` with `batch_size=None`.

    Examples:
        >>> import gym_recorders as gr
        >>> batches = gr.open_dataset("cartpole.zarr").transitions().batches(4, epochs=2)
        >>> resumed = batches[30:]
        >>> len(resumed), bool((resumed[0]["step"] == batches[30]["step"]).all())
        (6, True)
    """

    def __init__(
        self,
        read: Callable[[Picks], Batch],
        needs: Needs,
        schedule: Schedule,
        transform: Transform | Sequence[Transform] | None,
        workers: int | None,
        indices: range | None = None,
    ) -> None:
        self._read = read
        self._needs = needs
        self._schedule = schedule
        self._transforms = _as_list(transform)
        if workers is None:
            is_heavy = needs.has_frames or self._transforms
            workers = _MAX_WORKERS if needs.is_remote else min(CORES, _MAX_WORKERS) * bool(is_heavy)
        self._workers = check_integer("workers", workers, 0)
        self._indices = range(len(schedule)) if indices is None else indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            indices = self._indices[index]
            return Batches(
                self._read, self._needs, self._schedule, self._transforms, self._workers, indices
            )
        if not -len(self) <= index < len(self):
            raise IndexError(f"Index {index} is out of range for {len(self)} batches")
        return self._make([self._indices[index]])[0]

    def __iter__(self) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            pool = None
            if self._workers:
                pool = stack.enter_context(ThreadPoolExecutor(self._workers, "gym-recorders-read"))
            for batches in run_in_order(self._make, self._runs(), pool, self._workers + 2):
                yield from batches

    def __repr__(self) -> str:
        return f"<Batches: {len(self):,} of up to {self._schedule.batch_size} items>"

    def _runs(self) -> Iterator[range]:
        """Yields the batches to read together. The first come alone, so that they come soon."""
        needs, most = self._needs, 1
        if needs.item_bytes and not (needs.has_frames or needs.is_remote or self._transforms):
            items = min(_TOGETHER_ITEMS, _TOGETHER_BYTES // needs.item_bytes)
            most = items // self._schedule.batch_size
        start = 0
        while start < len(self):
            stop = start + max(min(start // 4, most), 1)
            yield self._indices[start:stop]
            start = stop

    def _make(self, indices: Sequence[int]) -> list[Any]:
        picks = list(map(self._schedule.picks, indices))
        if len(picks) == 1:
            return [self._transform(self._read(picks[0]), indices[0])]
        together = self._read(Picks(*map(np.concatenate, zip(*picks, strict=True))))
        edges = itertools.accumulate((len(of_batch.numbers) for of_batch in picks), initial=0)
        spans = itertools.starmap(slice, itertools.pairwise(edges))
        return [map_leaves(operator.itemgetter(span), together) for span in spans]

    def _transform(self, batch: Any, index: int) -> Any:
        if self._transforms:
            seeds = np.random.SeedSequence(
                self._schedule.seed, spawn_key=(self._schedule.rank, index)
            )
            generator = np.random.Generator(np.random.PCG64(seeds))
            for transform in self._transforms:
                batch = transform(batch, generator)
        return batch


def _as_list(transform: Any) -> list[Transform]:
    is_list = isinstance(transform, list | tuple) and not callable(transform)
    transforms = [] if transform is None else list(transform) if is_list else [transform]
    if not all(map(callable, transforms)):
        raise TypeError(
            f"transform must be a function of (batch, rng), or a list of them, got {transform!r}"
        )
    return transforms
