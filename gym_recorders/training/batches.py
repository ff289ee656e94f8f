"""Batches as a sequence: each is a pure function of its index."""

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from gym_recorders.concurrency.tasks import run_in_order
from gym_recorders.spaces.leaves import Array
from gym_recorders.training.hashing import key_of, permute

Batch: TypeAlias = dict[str, Any]
# The shuffle is worked out this many items at a time, as a small batch would pay mostly for calls.
_PAGE = 8192


def _check_integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be an integer of {least} or more, got {value!r}")
    return int(value)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Which items batch k has. An epoch's order is dealt out to the ranks in turn."""

    items: int
    batch_size: int
    shuffle: bool
    seed: int
    epochs: int
    drop_last: bool
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        for name, least in dict(batch_size=1, seed=0, epochs=1, rank=0, world_size=1).items():
            object.__setattr__(self, name, _check_integer(name, getattr(self, name), least))
        if self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size={self.world_size}, got {self.rank}")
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

    def numbers(self, index: int) -> Array:
        epoch, batch = divmod(index, self.per_epoch)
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
def _page(schedule: Schedule, epoch: int, number: int) -> Array:
    own = np.arange(number * _PAGE, min((number + 1) * _PAGE, schedule.own_items))
    positions = own * schedule.world_size + schedule.rank
    return permute(positions, schedule.items, key_of("shuffle", schedule.seed, epoch))


class Batches(Sequence[Any]):
    """The batches of `Windows.batches`. They are the same whatever reads them, and however often.

    `batches[k]` reads one, `batches[k:]` resumes from it, and iteration reads ahead on threads.
    It works in a PyTorch `DataLoader` with `batch_size=None`.

    Example:
        >>> import gym_recorders as gr
        >>> batches = gr.open_dataset("cartpole.zarr").transitions().batches(4, epochs=2)
        >>> resumed = batches[30:]
        >>> len(resumed), bool((resumed[0]["step"] == batches[30]["step"]).all())
        (6, True)
    """

    def __init__(
        self,
        read: Callable[[Array], Batch],
        schedule: Schedule,
        transform: Callable[[Batch, np.random.Generator], Any] | None,
        workers: int,
        indices: range | None = None,
    ) -> None:
        self._read = read
        self._schedule = schedule
        self._transform = transform
        self._workers = _check_integer("workers", workers, 0)
        self._indices = range(schedule.per_epoch * schedule.epochs) if indices is None else indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            indices = self._indices[index]
            return Batches(self._read, self._schedule, self._transform, self._workers, indices)
        if not -len(self) <= index < len(self):
            raise IndexError(f"Index {index} is out of range for {len(self)} batches")
        return self._make(self._indices[index])

    def __iter__(self) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            pool = None
            if self._workers:
                pool = stack.enter_context(ThreadPoolExecutor(self._workers, "gym-recorders-read"))
            yield from run_in_order(self._make, self._indices, pool, self._workers + 2)

    def __repr__(self) -> str:
        return f"<Batches: {len(self):,} of up to {self._schedule.batch_size} items>"

    def _make(self, index: int) -> Any:
        schedule = self._schedule
        batch = self._read(schedule.numbers(index))
        if self._transform is None:
            return batch
        seeds = np.random.SeedSequence(schedule.seed, spawn_key=(schedule.rank, index))
        return self._transform(batch, np.random.Generator(np.random.PCG64(seeds)))
