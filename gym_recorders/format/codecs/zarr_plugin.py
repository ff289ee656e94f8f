"""The lossy codecs as zarr-python finds them, through the entry points in pyproject.toml."""

import asyncio
import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.registry import register_codec

from gym_recorders.format.codecs.registry import picture_codec
from gym_recorders.spaces.leaves import Shape


@dataclasses.dataclass(frozen=True)
class _ZarrPictures(ArrayBytesCodec):
    """A `PictureCodec` behind Zarr's interface."""

    level: int
    frame_shape: Shape
    name: ClassVar[str]
    is_fixed_size = False

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        configuration = data["configuration"]
        return cls(configuration["level"], tuple(configuration["frame_shape"]))

    def to_dict(self) -> dict[str, Any]:
        configuration = {"level": self.level, "frame_shape": list(self.frame_shape)}
        return {"name": f"gym_recorders.{self.name}", "configuration": configuration}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("The size of an encoded picture depends on the picture")

    async def _decode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        codec = picture_codec(self.name)(self.level, self.frame_shape)
        out = np.empty((1, math.prod(chunk_spec.shape)), np.uint8)
        await asyncio.to_thread(codec.decode, [chunk_data.to_bytes()], out)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(out.reshape(chunk_spec.shape))

    async def _encode_single(self, chunk_data: Any, chunk_spec: Any) -> Any:
        codec = picture_codec(self.name)(self.level, self.frame_shape)
        frames = chunk_data.as_numpy_array().reshape(-1, *self.frame_shape)
        data = await asyncio.to_thread(codec.encode_frames, frames)
        return chunk_spec.prototype.buffer.from_bytes(data)


class ZarrJpeg(_ZarrPictures):
    """Zarr's codec `gym_recorders.jpeg`."""

    name = "jpeg"


class ZarrH264(_ZarrPictures):
    """Zarr's codec `gym_recorders.h264`."""

    name = "h264"


def register() -> None:
    """Does what the entry points do, for a copy of this package that pip did not install."""
    for codec in (ZarrJpeg, ZarrH264):
        register_codec(f"gym_recorders.{codec.name}", codec)
