"""From a lossy codec's name to its implementation, whose library is an extra."""

from typing import TypeAlias

from gym_recorders.errors import needs_extra
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.codecs.frames import PictureCodec

# What turns the chunks of one array into bytes and back.
ChunkCodec: TypeAlias = Codec | PictureCodec


def picture_codec(name: str) -> type[PictureCodec]:
    """Imports a lossy codec, or says which extra it needs."""
    with needs_extra(name):
        if name == "jpeg":
            from gym_recorders.format.codecs.jpeg import Jpeg

            return Jpeg
        from gym_recorders.format.codecs.h264 import H264

        return H264
