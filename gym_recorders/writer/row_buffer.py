"""One array's newest rows, held in reused blocks between two threads.

The stepping thread adds blocks and fills them; the background thread reads settled rows and takes
blocks away. They need no lock, which a Ctrl-C could leave held.
"""

import sys
from collections.abc import Callable

import numpy as np

from gym_recorders.format import paths
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.planning import Plan


class RowBuffer:
    """The rows of one array that a `ColumnWriter` has filled and no shard has yet.

    Infos and extras are sparse: they have blocks only where they were written, and are zeros
    elsewhere. So a key that no longer comes costs the stepping thread nothing.
    """

    def __init__(self, path: str, plan: Plan, wait: Callable[[], None]) -> None:
        self.path = path
        self.layout, self.block_rows, self._max_blocks = plan
        # The rows before this one have come through `extend`, and will not change.
        self.settled = self.layout.first
        self.is_sparse = paths.is_sparse(path)
        self._wait = wait
        self._blocks: dict[int, Array] = {}
        self._spare: list[Array] = []
        if not self.is_sparse:
            self._add_block(self.layout.first // self.block_rows)

    def row(self, index: int) -> Array:
        """Returns a row of shape `(envs, ...)` to fill. Waits while the buffer is full."""
        number, offset = divmod(index, self.block_rows)
        block = self._blocks.get(number)
        if block is None:
            block = self._add_block(number)
        return block[offset]  # type: ignore[no-any-return]

    def extend(self, start: int, values: Array) -> None:
        """Writes values from row `start` on. After an interrupt, a repeat finishes it."""
        stop = start + len(values)
        while (row := max(self.settled, start)) < stop:
            number, offset = divmod(row, self.block_rows)
            block = self._blocks.get(number)
            if block is None:
                block = self._add_block(number)
            count = min(stop - row, self.block_rows - offset)
            block[offset : offset + count] = values[row - start : row - start + count]
            self.settled = row + count

    def _add_block(self, number: int) -> Array:
        while len(self._blocks) >= self._max_blocks:
            self._wait()
        spare = self._spare
        block = self._blocks[number] = spare.pop() if spare else self._zeros()
        return block

    def _zeros(self) -> Array:
        envs = () if self.layout.envs is None else (self.layout.envs,)
        return np.zeros((self.block_rows, *envs, *self.layout.item), self.layout.dtype)

    @property
    def blank_from(self) -> int:
        """The first row from which all are zeros, as no block holds them."""
        return (max(self._blocks.copy(), default=-1) + 1) * self.block_rows

    def pieces(self, start: int, stop: int) -> list[Array]:
        """Returns rows as views of shape `(rows, envs, bytes)`, one for each block."""
        size = self.block_rows
        pieces = []
        for number in range(start // size, -(-stop // size)):
            block = self._blocks.get(number) if self.is_sparse else self._blocks[number]
            block = self._zeros() if block is None else block
            rows = block[max(start - number * size, 0) : stop - number * size]
            pieces.append(rows.reshape(len(rows), self.layout.width, -1).view(np.uint8))
        return pieces

    def discard(self) -> None:
        """Frees all memory. A write that a signal handler interrupted then runs on, unheard."""
        self._blocks, self._spare, self._max_blocks = {}, [], sys.maxsize

    def release(self, stop: int) -> None:
        """Frees the blocks that lie wholly before row `stop`."""
        for number in list(self._blocks):
            if (number + 1) * self.block_rows <= stop:
                if not self.is_sparse:
                    self._spare.append(self._blocks[number])
                del self._blocks[number]
