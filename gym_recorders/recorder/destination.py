"""Where a `Recorder` hands its steps: a part, a queue before one, or a replay buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.stores.store import Store
from gym_recorders.writer.background import BackgroundThread
from gym_recorders.writer.block import ColumnKey, Columns, Step


class Destination(Protocol):
    """`PartWriter` says what each method does."""

    @property
    def thread(self) -> BackgroundThread | None: ...

    @property
    def has_steps(self) -> bool: ...

    def get_ready(self) -> None: ...

    def begin(self, step: Step) -> None: ...

    def add(self, step: Step) -> None: ...

    def pass_over(self) -> None: ...

    def cut(self, mask: Array | None = None) -> None: ...

    def edit(self, field: Keys, envs: Array, values: Array) -> None: ...

    def last_states(self, envs: Array, key: ColumnKey | None = None) -> Columns: ...

    def settle(self) -> None: ...

    def close(self) -> None: ...


class Target(NamedTuple):
    """What a recorder has been told to write to.

    Attributes:
        location: Its name in messages. Recorders of one stack with the same one are a group.
        store: None for a replay buffer without a path.
        options: Those that it needs of the writer.
        feed: For a replay buffer. Takes the count of envs and the destination on disk, if any.
    """

    location: str
    store: Store | None
    options: dict[str, Any]
    feed: Callable[[int, Destination | None], Destination] | None = None
