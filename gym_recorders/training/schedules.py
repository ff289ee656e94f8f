"""Which items batch k has: epochs that visit each once, or draws with replacement."""

import dataclasses
import functools
from typing import NamedTuple, Protocol

import numpy as np

from gym_recorders.spaces.leaves import Array
from gym_recorders.training.arguments import check_integer
from gym_recorders.training.hashing import key_of, permute, scramble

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
