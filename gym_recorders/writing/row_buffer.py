"""One array's newest rows, held in reused blocks between two threads.

The stepping thread adds blocks and fills them; the background thread reads settled rows and takes
blocks away. They need no lock, which a Ctrl-C could leave held.
"""

from collections.abc import Callable

import numpy as np

from gym_recorders.spaces.leaves import Array
from gym_recorders.writing.planning import Plan


class RowBuffer:
    """The rows of one array that a `ColumnWriter` has filled and no shard has yet."""

    def __init__(self, path: str, plan: Plan, wait: Callable[[], None]) -> None:
        self.path = path
        self.layout, self.block_rows, self._max_blocks = plan
        # The rows before this one have come through `extend`, and will not change.
        self.settled = self.layout.first
        self._wait = wait
        self._blocks: dict[int, Array] = {}
        self._spare: list[Array] = []
        self._add_block(self.layout.first // self.block_rows)

    def row(self, index: int) -> Array:
        """Returns a row of shape `(envs, ...)` to fill. Waits while the buffer is full."""
        number, offset = divmod(index, self.block_rows)
        block = self._blocks[number] if number in self._blocks else self._add_block(number)
        return block[offset]  # type: ignore[no-any-return]

    def extend(self, start: int, values: Array, picks: Array | None = None) -> None:
        """Writes `values[picks]` from row `start` on. After an interrupt, a repeat finishes it."""
        stop = start + len(values if picks is None else picks)
        while (row := self.settled) < stop:
            number, offset = divmod(row, self.block_rows)
            block = self._blocks[number] if number in self._blocks else self._add_block(number)
            count = min(stop - row, self.block_rows - offset)
            span = slice(row - start, row - start + count)
            piece = values[span] if picks is None else values.take(picks[span], 0)
            block[offset : offset + count] = piece
            self.settled = row + count

    def _add_block(self, number: int) -> Array:
        while len(self._blocks) >= self._max_blocks:
            self._wait()
        if self._spare:
            block = self._spare.pop()
        else:
            envs = () if self.layout.envs is None else (self.layout.envs,)
            block = np.zeros((self.block_rows, *envs, *self.layout.item), self.layout.dtype)
        self._blocks[number] = block
        return block

    def pieces(self, start: int, stop: int) -> list[Array]:
        """Returns rows as views of shape `(rows, envs, bytes)`, one for each block."""
        size = self.block_rows
        pieces = []
        for number in range(start // size, -(-stop // size)):
            rows = self._blocks[number][max(start - number * size, 0) : stop - number * size]
            pieces.append(rows.reshape(len(rows), self.layout.width, -1).view(np.uint8))
        return pieces

    def discard(self) -> None:
        self._blocks, self._spare = {}, []

    def release(self, stop: int) -> None:
        """Frees the blocks that lie wholly before row `stop`."""
        for number in list(self._blocks):
            if (number + 1) * self.block_rows <= stop:
                self._spare.append(self._blocks[number])
                del self._blocks[number]
