"""The buffers of arrays with a lossy codec, each of whose chunks is one stream of pictures."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.row_buffer import Plan, RowBuffer, ValueType


class PictureBuffer(RowBuffer):
    """Frames that are yet to be encoded.

    Attributes:
        restarts: By row, the envs that begin an episode there. Each gets a key frame, so that an
            episode can be copied without the frames before it.
    """

    def __init__(self, path: str, plan: Plan, wait: Callable[[], None]) -> None:
        super().__init__(path, plan, wait)
        self.restarts: dict[int, Array] = {}

    def encode(self, codec: PictureCodec, rows: range, envs: range) -> Iterator[bytes]:
        """Yields the chunks of some rows, which begin with a chunk. Any thread may call it."""
        for top in rows[:: self.layout.chunk_rows]:
            number, offset = divmod(top, self.page_rows)
            frames = self._pages[number][offset:][: min(self.layout.chunk_rows, rows.stop - top)]
            for env in envs:
                own = frames if self.layout.envs is None else frames[:, env]
                yield self._chunk(codec, own, top, env)

    def _chunk(self, codec: PictureCodec, frames: Array, top: int, env: int) -> bytes:
        cuts = [at for at in range(1, len(frames)) if env in self.restarts.get(top + at, ())]
        return b"".join(map(codec.encode_frames, np.split(frames, cuts)))

    def release(self, stop: int) -> None:
        super().release(stop)
        for row in list(self.restarts):
            if row < stop:
                self.restarts.pop(row, None)


class PacketBuffer(PictureBuffer):
    """Frames that a copy has taken over as they were encoded. Empty bytes are a black frame."""

    def _zeros(self) -> Array:
        envs = () if self.layout.envs is None else (self.layout.envs,)
        return np.full((self.page_rows, *envs), b"", object)

    def _chunk(self, codec: PictureCodec, frames: Array, top: int, env: int) -> bytes:
        return b"".join(packet or _black(codec) for packet in frames)


@functools.lru_cache(64)
def _black(codec: PictureCodec) -> bytes:
    return codec.encode_frames(np.zeros((1, *codec.shape), np.uint8))


def buffer_class(value: ValueType) -> type[RowBuffer]:
    if not value.frame_codec.is_lossy:
        return RowBuffer
    return PacketBuffer if value.is_encoded else PictureBuffer
