"""What the lossy codecs have in common."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from gym_recorders.format.codecs.checksums import with_checksum
from gym_recorders.spaces.leaves import Array, Shape


@dataclasses.dataclass(frozen=True)
class PictureCodec(abc.ABC):
    """Encodes and decodes the chunks of an array of pictures, in the place of a `Codec`.

    A chunk holds consecutive frames of one env. Its last ones may be absent.
    """

    level: int
    # One frame: (H, W), (H, W, 1) or (H, W, 3) of uint8.
    shape: Shape

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def encode_frames(self, frames: Array) -> bytes:
        """Encodes `(count, *shape)`. No frame's value depends on those after it."""

    @abc.abstractmethod
    def decode_frames(self, data: bytes, wanted: Sequence[int], outs: Sequence[Array]) -> None:
        """Decodes the frames at rising indices into flat arrays. Bad data is a ValueError."""

    @abc.abstractmethod
    def count(self, data: bytes) -> int:
        """Returns how many frames a chunk has."""

    def to_zarr(self) -> list[dict[str, Any]]:
        configuration = {"level": self.level, "frame_shape": list(self.shape)}
        return [{"name": f"gym_recorders.{self.name}", "configuration": configuration}]

    def encode(self, batches: Sequence[Array]) -> list[bytes]:
        chunks = (chunk.reshape(-1, *self.shape) for batch in batches for chunk in batch)
        return [with_checksum(self.encode_frames(frames)) for frames in chunks]

    def decode(self, chunks: Sequence[bytes], out: Array) -> None:
        for data, row in zip(chunks, out, strict=True):
            frames, count = row.reshape(-1, math.prod(self.shape)), self.count(data)
            if not 0 < count <= len(frames):
                raise ValueError(f"a chunk holds {count} frames, expected up to {len(frames)}")
            self.decode_frames(data, range(count), list(frames[:count]))
            frames[count:] = 0
