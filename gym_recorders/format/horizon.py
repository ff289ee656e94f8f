"""Dropping a part's oldest data, under `keep_last_bytes`.

A *rolling* part's record has *marks*: places at which it can be cut. The one at which it has been
cut is its *horizon*. That lies in a file of its own, so that any writer can move it.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple, Self

from gym_recorders import limits
from gym_recorders.errors import DroppedDataError
from gym_recorders.format import paths
from gym_recorders.format.codecs.compression import with_checksum, without_checksum
from gym_recorders.stores.store import Store


class Mark(NamedTuple):
    """Where a part begins once it is cut here. An episode that starts before `rows` is dropped.

    Attributes:
        number: Counts the part's marks from 1.
        heaps: The first row that is needed of each array of bytes or of backgrounds.
        size: About the bytes of the part's shards before it. For a replay buffer, the steps.
        time: When it was set, in Unix seconds.
    """

    number: int = 0
    rows: int = 0
    episodes: int = 0
    heaps: dict[str, int] = {}  # noqa: RUF012 (nobody changes it)
    size: int = 0
    time: float = 0.0

    @classmethod
    def from_json(cls, document: Any) -> Self:
        mark = cls(*document)
        counts = (mark.number, mark.rows, mark.episodes, mark.size, *mark.heaps.values())
        if not all(type(x) is int and 0 <= x < 2**62 for x in counts):
            raise ValueError("a mark cannot be right")
        return mark._replace(time=float(mark.time))

    def first_row(self, array: str) -> int:
        """Returns the first row of an array that is kept."""
        if paths.is_heap(array):
            return self.heaps.get(array, 0)
        return self.rows if paths.has_envs(array) else self.episodes


class Rolling(NamedTuple):
    """What the record of a rolling part says.

    Attributes:
        marks: The newest ones, in their order.
        size: Its bytes or steps, with those that have been dropped.
        time: That of the commit. A running writer commits every few seconds.
    """

    marks: list[Mark]
    size: int
    time: float

    @classmethod
    def from_json(cls, document: Any) -> Self:
        marks, size, time = document
        return cls(list(map(Mark.from_json, marks)), int(size), float(time))


def horizon_files(store: Store, folder: str) -> list[str]:
    """Returns the keys of a part's horizons, the newest last. An older one is not yet cleared."""
    names = store.names(f"{folder}/{paths.HORIZON}")
    return [f"{folder}/{paths.HORIZON}/{x}" for x in sorted(filter(str.isdigit, names))]


def read_horizon_file(store: Store, key: str) -> Mark:
    data = without_checksum(store.read_tail(key, limits.MAX_METADATA_BYTES).data)
    try:
        return Mark.from_json(json.loads(data))
    except (AttributeError, RecursionError, TypeError) as error:
        raise ValueError(f"it is no mark ({error!r})") from error


def read_horizon(store: Store, folder: str) -> Mark:
    while files := horizon_files(store, folder):
        with store.blaming(files[-1]):
            try:
                return read_horizon_file(store, files[-1])
            except FileNotFoundError:  # a newer one has replaced it
                if horizon_files(store, folder) == files:
                    raise
    return Mark()


def write_horizon(store: Store, folder: str, mark: Mark) -> None:
    key = f"{folder}/{paths.HORIZON}/{mark.number:012}"
    store.write(key, [with_checksum(json.dumps(mark).encode())])
    store.sync_folder(f"{folder}/{paths.HORIZON}")


def dropped(store: Store, folder: str) -> DroppedDataError:
    return DroppedDataError(
        f"keep_last_bytes has dropped these episodes of {store.where(folder)} since they were "
        "opened. Call refresh(), or open the dataset again without a snapshot. To keep episodes, "
        "copy them"
    )
