"""Frames as JPEG, through libjpeg-turbo."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import simplejpeg

from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.spaces.leaves import Array


@dataclasses.dataclass(frozen=True)
class Jpeg(PictureCodec):
    """A chunk is one baseline JPEG file: 4:2:0 for colour, or grey."""

    @property
    def name(self) -> str:
        return "jpeg"

    @property
    def _colours(self) -> str:
        return "RGB" if self.shape[2:] == (3,) else "GRAY"

    def encode_frames(self, frames: Array) -> bytes:
        (frame,) = np.ascontiguousarray(frames).reshape(len(frames), *self.shape[:2], -1)
        sampling = "420" if self._colours == "RGB" else "Gray"
        return bytes(
            simplejpeg.encode_jpeg(frame, self.level, self._colours, sampling, fastdct=True)
        )

    def count(self, data: bytes) -> int:
        return 1

    def packets(self, data: bytes, start: int, stop: int) -> list[bytes]:
        return [data]

    def decode_frames(self, data: bytes, wanted: Sequence[int], outs: Sequence[Array]) -> None:
        if list(wanted) != [0] or not data:
            raise ValueError("a chunk lacks a frame")
        size = tuple(simplejpeg.decode_jpeg_header(data)[:2])
        if size != self.shape[:2]:
            raise ValueError(f"a chunk holds a picture of {size}, expected {self.shape[:2]}")
        simplejpeg.decode_jpeg(data, self._colours, buffer=outs[0], strict=True)
