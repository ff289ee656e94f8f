"""The codecs that frames can have: their names, and what the lossy ones have in common."""

import abc
import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gym_recorders.format.codecs.compression import with_checksum
from gym_recorders.spaces.leaves import Array, Shape

# For each lossy codec: its default level, all levels, and what a level means.
_LEVELS = {"jpeg": (90, range(1, 101), "quality"), "h264": (21, range(1, 52), "crf")}
_LONGEST_SIDE = 8192
# A reader decodes up to this many frames of H.264 to get one.
VIDEO_CHUNK_FRAMES = 8


@dataclasses.dataclass(frozen=True)
class FrameCodec:
    """A choice of codec, such as "jpeg:90". "plain" is the part's compression and nothing else.

    Attributes:
        was_lossy: Whether the frames have been through a lossy codec before, as a copy's may have.
    """

    name: str = "plain"
    level: int | None = None
    was_lossy: bool = False

    @classmethod
    def parse(cls, text: Any) -> Self:
        match = re.fullmatch(r"(plain|delta)|(jpeg|h264)(?::(\d{1,3}))?", str(text))
        if not (isinstance(text, str) and match):
            raise ValueError(
                'A frame codec is "plain", "delta", "jpeg", "jpeg:<quality>", "h264" or '
                f'"h264:<crf>", got {text!r}'
            )
        if match[1]:
            return cls(match[1])
        default, levels, meaning = _LEVELS[match[2]]
        level = default if match[3] is None else int(match[3])
        if level not in levels:
            raise ValueError(
                f"The {meaning} of {match[2]} is from {levels[0]} to {levels[-1]}, got {level}"
            )
        return cls(match[2], level)

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name}:{self.level}"

    @property
    def is_lossy(self) -> bool:
        return self.name in _LEVELS

    @property
    def is_exact(self) -> bool:
        """Whether the frames read back as the env gave them."""
        return not (self.is_lossy or self.was_lossy)

    def can_hold(self, dtype: np.dtype[Any], shape: Shape) -> bool:
        if not self.is_lossy:
            return self.name == "plain" or (len(shape) >= 2 and all(shape))
        is_picture = len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
        return dtype == np.uint8 and is_picture and all(0 < side <= _LONGEST_SIDE for side in shape)


PLAIN = FrameCodec()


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

    @abc.abstractmethod
    def packets(self, data: bytes, start: int, stop: int) -> list[bytes]:
        """Returns some frames of a chunk, encoded, with the same values and nothing of the others.

        Joined, they are a chunk. So are several chunks, joined.
        """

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
