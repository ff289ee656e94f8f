"""A part's own log of edits: the labels and discards that its writer was given."""

import collections
import sys
from collections.abc import Callable

import numpy as np

from gym_recorders.format import edits
from gym_recorders.format.edits import DELETED, Edit
from gym_recorders.format.paths import LOG_ARRAY
from gym_recorders.writer.planning import Plan, ValueType, plan
from gym_recorders.writer.row_buffer import RowBuffer

_WAKE_EDITS = 1024


class EditLog:
    """Takes edits on any thread, and lets the background thread put them into a buffer.

    Attributes:
        buffer: None until there is an edit, so that a part without any has no such array.
        discards: Whether an edit in the buffer deletes an episode.
    """

    def __init__(
        self,
        allowance: float,
        wake: Callable[[], None],
        make_buffer: Callable[[str, Plan], RowBuffer],
    ) -> None:
        self.buffer: RowBuffer | None = None
        self.discards = False
        self.waiting: collections.deque[Edit] = collections.deque()
        self._allowance = allowance
        self._wake = wake
        self._make_buffer = make_buffer

    def add(self, edit: Edit) -> None:
        self.waiting.append(edit)
        if len(self.waiting) % _WAKE_EDITS == 0:
            self._wake()

    def collect(self) -> None:
        taken = [self.waiting.popleft() for _ in range(len(self.waiting))]
        if not taken:
            return
        if self.buffer is None:
            planned = plan(ValueType(np.dtype(np.uint8), ()), None, 0, self._allowance)
            # The thread that fills it also empties it, so it must never wait for room.
            self.buffer = self._make_buffer(LOG_ARRAY, planned._replace(max_blocks=sys.maxsize))
        self.buffer.extend(self.buffer.settled, np.frombuffer(edits.to_lines(taken), np.uint8))
        self.discards |= any(edit.field == DELETED for edit in taken)

    @property
    def size(self) -> int:
        return self.buffer.settled if self.buffer else 0
