"""The dataset that a replay buffer with a path also is."""

from __future__ import annotations

from typing import Any

import numpy as np

from gym_recorders.buffer.ring import Transitions
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import (
    Episode,
    field,
    missing_finals,
    pieces_of,
    reaches_end,
    read,
)
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.errors import DatasetError
from gym_recorders.format import root
from gym_recorders.spaces.leaves import Keys, Space
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.writer.block_writer import BlockWriter
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.given_steps import EpisodeEnd, Rollout, Stretch
from gym_recorders.writer.options import KEEP_LAST_STEPS

# The key in the metadata that tells a buffer's parts from others.
_MARK = "replay_buffer"


class OnDisk:
    """Writes what `add` and `extend` get. A recorder writes a part of its own, with `options`."""

    def __init__(self, path: Location, spaces: tuple[Space, Space], capacity: int) -> None:
        self.store = open_store(path)
        self.store.require_writable()
        self._spaces, self._capacity = spaces, capacity
        # Opened at the first step, so that a buffer that is only read leaves no trace.
        self._writer: BlockWriter | None = None

    def options(self, metadata: Any = None) -> dict[str, Any]:
        about = {**(metadata or {}), _MARK: {"capacity": self._capacity}}
        return {KEEP_LAST_STEPS: self._capacity, "metadata": about}

    def stored(self) -> Dataset | None:
        if not root.is_dataset(self.store):
            return None
        dataset = open_dataset(self.store.location, unfinished=True)
        if any(_MARK not in part.record.metadata for part in dataset.catalog.parts):
            raise DatasetError(
                f"{self.store.location} is a recording, and a replay buffer drops from its path. "
                "Give the buffer a path of its own, and add the recording with extend()"
            )
        return dataset if len(dataset) else None

    def _new_writer(self, facts: tuple[str, ...]) -> BlockWriter:
        return BlockWriter(self.store.location, *self._spaces, facts=facts, **self.options())

    def add(self, new: Transitions) -> None:
        self._writer = self._writer or self._new_writer(Clock.FACTS)
        batches = new.seen | new.actions | {("rewards",): new.rewards}
        rows = [
            {keys: x[None] for keys, x in leaves.items()} for leaves in (batches, new.following)
        ]
        flags = new.terminated[None], new.truncated[None]
        self._writer.add_rollout(Rollout(rows[0], rows[1], {}, *flags))

    def extend(self, dataset: Dataset, columns: list[Keys]) -> None:
        """Writes those of the last episodes that the buffer can hold steps of."""
        later = np.cumsum(dataset.episodes["length"][::-1] - 1)
        with self._new_writer(("end_time",)) as writer:
            for episode in dataset[-int(later.searchsorted(self._capacity)) - 1 :]:
                for piece in pieces_of(episode, columns):
                    writer.add_stretch(_stretch(piece, [*columns, ("rewards",)]))

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()


def _stretch(piece: Episode, columns: list[Keys]) -> Stretch:
    flags = field(piece, "terminated"), field(piece, "truncated"), piece.interrupted
    end = EpisodeEnd(*flags, None, {}, None) if reaches_end(piece) else None
    short = missing_finals(piece, columns) if end else columns
    batches = {k: read(piece, k).values[: len(piece) if k in short else None] for k in columns}
    return Stretch(batches, {}, end)
