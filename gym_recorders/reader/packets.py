"""An episode's lossy frames as they are encoded, so that a copy need not encode them again."""

from __future__ import annotations

import numpy as np

from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.format.paths import Tree
from gym_recorders.reader.catalog import Catalog
from gym_recorders.spaces.leaves import Array, Keys


class EncodedFrames:
    """One episode's frames in a column that its part stores as JPEG or H.264."""

    def __init__(self, catalog: Catalog, episode: int, keys: Keys) -> None:
        names = ("part", "env", "start", "skipped", "length", "final", "lost_end")
        owner, self._env, start, skipped, length, self._final, self._lost_end = (
            catalog.table[name].item(episode) for name in names
        )
        self._rows = range(start + skipped, start + skipped + length)
        self._part = catalog.parts[owner]
        self._path = next(column.path for column in self._part.columns if column.keys == keys)

    def read(self, steps: range, *, with_final: bool) -> Array:
        """Returns a packet for each step. They decode at rows that lie as far into their chunks."""
        wanted, stop = self._rows[steps.start : steps.stop], self._rows.stop
        packets = self._packets(Tree.STEPS, self._env, self._rows, wanted)
        if with_final and self._lost_end:
            packets += self._one(Tree.STEPS, self._env, stop)
        elif with_final:
            packets += self._one(Tree.FINALS, 0, self._final)
        return np.array(packets, object)

    def _one(self, tree: Tree, env: int, row: int) -> list[bytes]:
        return self._packets(tree, env, range(row, row + 1), range(row, row + 1))

    def _packets(self, tree: Tree, env: int, allowed: range, wanted: range) -> list[bytes]:
        """Returns the packets of the wanted rows, which depend on none but the allowed ones."""
        chunks = self._part.array(tree.of(self._path)).chunks
        assert isinstance(chunks.codec, PictureCodec)
        height, packets = chunks.layout.chunk_rows, []
        cells = [(row, env) for row in range(wanted.start // height, wanted[-1] // height + 1)]
        fetched = chunks.fetch(cells)
        for cell in cells:
            top = cell[0] * height
            start, stop = max(allowed.start, top), min(wanted.stop, top + height)
            try:
                found = chunks.codec.packets(bytes(fetched[cell]), start - top, stop - top)
            except ValueError as error:
                raise chunks.damaged(cell, error) from error
            packets += found[max(wanted.start - start, 0) :]
        return packets
