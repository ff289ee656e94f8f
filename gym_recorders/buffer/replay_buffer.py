"""`ReplayBuffer`, the public face of a ring."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from gym_recorders.arguments import check_gamma, check_integer
from gym_recorders.buffer.batches import BatchReader
from gym_recorders.buffer.loading import load
from gym_recorders.buffer.on_disk import OnDisk
from gym_recorders.buffer.priorities import Priorities
from gym_recorders.buffer.ring import Ring
from gym_recorders.buffer.row_feed import RowFeed
from gym_recorders.buffer.step_feed import StepFeed
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.public import public
from gym_recorders.recorder.destination import Destination, Target
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Keys, Space, array_type, leaves, name_of
from gym_recorders.spaces.serialization import require_space
from gym_recorders.stores.locations import Location

_MOST_CAPACITY = 2**32 - 1
_NOT_FOR_BUFFERS = {"keep", "max_bytes", "keep_last_bytes", "frame_codec", "storage_options"}


@public()
class ReplayBuffer:
    """The newest transitions, exact and compressed in memory, and with a path also on disk.

    A recorder fills it, as `RecordDataset(envs, buffer)`, and so do `add` and `extend`.

    Args:
        observation_space: The space of one env. Its leaves must be arrays.
        action_space: Likewise.
        capacity: The most transitions, over all envs. The oldest go first.
        path: A folder or URL, where the buffer is also a dataset. If that exists, the buffer is
            filled from it.
        n_step: The steps that a sampled transition spans.
        gamma: The discount of their rewards.
        alpha: How much priorities count, from 0 for uniform sampling to 1.
        seed: The same seed and calls give the same samples.

    Examples:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> envs = gym.make_vec("CartPole-v1", 4, "sync")
        >>> buffer = gr.ReplayBuffer(envs.single_observation_space, envs.single_action_space, 1000)
        >>> with gr.RecordDataset(envs, buffer) as envs:
        ...     _ = envs.reset(seed=0), envs.step(envs.action_space.sample())
        >>> len(buffer), buffer.sample(32)["next_observations"].shape
        (4, (32, 4))
    """

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        capacity: int,
        *,
        path: Location | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        alpha: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.capacity = check_integer("capacity", capacity, 1)
        if self.capacity > _MOST_CAPACITY:
            raise ValueError(f"capacity can be at most {_MOST_CAPACITY:,}, got {capacity:,}")
        n_step, gamma = check_integer("n_step", n_step, 1), check_gamma(gamma)
        self._generator = np.random.default_rng(check_integer("seed", seed, 0))
        self._spaces = {"observations": observation_space, "actions": action_space}
        self._types = _types_of(self._spaces)
        self._ring = ring = Ring(self._types, self.capacity)
        self._reader = BatchReader(ring, self._spaces, n_step, gamma)
        self._priorities = Priorities(ring, alpha) if _check_fraction("alpha", alpha) else None
        self._rows: RowFeed | None = None
        self._recorders: weakref.WeakSet[StepFeed] = weakref.WeakSet()
        self._is_closed = False
        spaces = observation_space, action_space
        self._disk = None if path is None else OnDisk(path, spaces, self.capacity)
        if self._disk and (stored := self._disk.stored()):
            self._require_spaces(stored.catalog.spaces, self._disk.store.location)
            load(ring, stored, by_time=True)

    def __len__(self) -> int:
        return self._ring.stop - self._ring.start

    def __repr__(self) -> str:
        return (
            f"<ReplayBuffer: {len(self):,} of {self.capacity:,} transitions, {self.nbytes:,} bytes>"
        )

    @property
    def nbytes(self) -> int:
        """The memory that its transitions take."""
        return self._ring.nbytes + (self._priorities.nbytes if self._priorities else 0)

    def add(
        self,
        observations: Any,
        actions: Any,
        rewards: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        next_observations: Any,
    ) -> None:
        """Adds one step of all envs. If a shape or a dtype does not fit, nothing is added.

        Args:
            observations: `(envs, ...)` for each leaf. With a single env, that axis may be left out.
                Where one is not the env's last `next_observations`, a new episode begins.
            actions: Likewise.
            rewards: `(envs,)`.
            terminated: `(envs,)`.
            truncated: `(envs,)`.
            next_observations: What the actions led to, before any reset.
        """
        self._check_open()
        rewards = to_numpy(rewards)
        with self._ring.lock:
            if not 0 < rewards.size <= self.capacity or (
                self._rows and self._rows.envs != rewards.size
            ):
                most = self._rows.envs if self._rows else f"1 to {self.capacity}"
                raise ValueError(
                    f"add() got a step of {rewards.size} envs, and takes those of {most}"
                )
            rows = self._rows or RowFeed(self._ring, self._types, rewards.size)
            new = rows.checked(
                observations, actions, rewards, terminated, truncated, next_observations
            )
            self._rows = rows
            rows.add(new, self._disk.add if self._disk else None)

    def extend(self, dataset: Dataset | Location) -> None:
        """Adds the `Dataset.transitions` of a dataset, a view or a path, or the last that fit."""
        self._check_open()
        dataset = as_dataset(dataset)
        if len(dataset):
            self._require_spaces(dataset.catalog.spaces, "The dataset")
            if self._disk:
                self._disk.extend(dataset, list(self._types))
            with self._ring.lock:
                load(self._ring, dataset, by_time=False)

    def sample(
        self, batch_size: int, *, beta: float = 0.4, length: int | None = None
    ) -> dict[str, Any]:
        """Draws transitions with replacement, named as in `Dataset.transitions` with `n_step`.

        Args:
            batch_size: How many.
            beta: How far `weights` make up for the priorities, from 0 to 1.
            length: Draw sequences of so many steps of one episode, as `(batch_size, length, ...)`.
                Past its end or the newest step, the last repeats and `<name>_is_pad` is set.

        Returns:
            `observations`, `actions`, `rewards`, `next_observations`, `terminations`,
            `truncations`, each with its `_is_pad`, and `discounts`. Also `id`, for
            `update_priorities`, and `weights`, whose highest is 1. Both are `(batch_size,)`.
        """
        batch_size, ring = check_integer("batch_size", batch_size, 1), self._ring
        _check_fraction("beta", beta)
        with ring.lock:
            if not len(self):
                raise ValueError("The replay buffer is empty. Add a step first")
            if self._priorities:
                ids, weights = self._priorities.draw(batch_size, beta, self._generator)
            else:
                ids = self._generator.integers(ring.start, ring.stop, batch_size)
                weights = np.ones(batch_size, np.float32)
            slots, is_pad = ids % ring.capacity, np.zeros(batch_size, bool)
            if length is not None:
                slots, is_pad = self._reader.sequences(slots, check_integer("length", length, 1))
            return self._reader.at(slots, is_pad) | {"id": ids, "weights": weights}

    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None:
        """Makes each transition's priority `(abs(error) + 1e-6) ** alpha`.

        Args:
            ids: `(n,)`, the `id` of a batch. Those that have been dropped since are ignored.
            errors: `(n,)`, such as the TD errors. They must be finite.
        """
        given, values = to_numpy(ids).ravel(), to_numpy(errors).astype(np.float64).ravel()
        if given.dtype.kind not in "iu" or given.shape != values.shape:
            raise ValueError(
                f"ids must be integers, with one error for each. Got {given.size} of "
                f"{given.dtype}, and {values.size} errors"
            )
        if not np.isfinite(values).all():
            raise ValueError("errors holds NaN or infinity, so no priority was changed")
        if given.size and not 0 <= given.min() <= given.max() < self._ring.stop:
            raise ValueError('ids must be the "id" of a batch of this buffer')
        if self._priorities:
            with self._ring.lock:
                self._priorities.update(given, values)

    def flush(self) -> None:
        """Returns once the steps so far are on disk, but for each env's newest observation."""
        for feed in list(self._recorders):
            if feed.thread and feed.thread.is_running:
                feed.thread.commit(folding=True)
        if self._disk and not self._is_closed:
            self._disk.flush()

    def close(self) -> None:
        """Flushes, and takes no more steps. It can still be sampled."""
        self._is_closed = True
        self.flush()
        if self._disk:
            self._disk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("A replay buffer cannot be pickled. To keep it, give it a path=")

    def as_target(
        self, spaces: Mapping[str, Space], options: Mapping[str, Any], envs: int
    ) -> Target:
        """Not public: what a recorder with these spaces and options writes to."""
        self._check_open()
        self._require_spaces(spaces, "The recorder")
        if envs > self.capacity:
            raise ValueError(f"capacity={self.capacity} does not hold one step of {envs} envs")
        if refused := _NOT_FOR_BUFFERS & options.keys():
            raise TypeError(f"{min(refused)} does not go with a replay buffer")
        if self._disk is None:
            return Target(f"the replay buffer {id(self):x}", None, {}, self._feed)
        store, own = self._disk.store, self._disk.options(options.get("metadata"))
        return Target(store.location, store, own, self._feed)

    def _feed(self, envs: int, part: Destination | None) -> Destination:
        self._recorders.add(feed := StepFeed(self._ring, envs, part, self._check_open))
        return feed

    def _require_spaces(self, spaces: Mapping[str, Space], owner: str) -> None:
        found = {
            k: array_type(x)
            for kind, space in spaces.items()
            for k, x in leaves(space, (kind,)).items()
        }
        for keys, wanted in self._types.items():
            if found.get(keys) != wanted:
                has = "{} of shape {}".format(*own) if (own := found.get(keys)) else "nothing"
                raise ValueError(
                    f"{owner} has {has} as {name_of(keys)}, and the replay buffer needs "
                    f"{wanted[0]} of shape {wanted[1]}"
                )

    def _check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("This replay buffer is closed. To add more, make a new one")


def _types_of(spaces: Mapping[str, Space]) -> dict[Keys, Any]:
    types = {}
    for kind, space in spaces.items():
        require_space(space, f"{kind[:-1]}_space")
        for keys, leaf in leaves(space, (kind,)).items():
            if (found := array_type(leaf)) is None:
                raise ValueError(
                    f"A replay buffer holds only arrays, and {name_of(keys)} is a "
                    f"{type(leaf).__name__}. Give it a space without that"
                )
            # By its name, a dtype is the very object that arrays have, which is quick to check.
            types[keys] = np.dtype(found[0].name), found[1]
    return types


def _check_fraction(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
    return value
