"""Writing frames as H.264 in an MP4 file. Import it only where PyAV is needed."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from gym_recorders.spaces.leaves import Array, Shape

_BT601 = 6


def pixel_format(shape: Shape) -> str:
    """The one format that all players know needs even sides."""
    return "yuv444p" if shape[0] % 2 or shape[1] % 2 else "yuv420p"


class Mp4Writer:
    """Encodes `(H, W, 3)` uint8 frames one by one, for `save_video` and for exports.

    `options` are those of x264, such as `crf`.
    """

    def __init__(self, path: Path, shape: Shape, fps: float, **options: str) -> None:
        self._container = av.open(str(path), "w", "mp4", options={"movflags": "faststart"})
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = self._container.add_stream(
            "libx264", rate, {"preset": "veryfast", **options}
        )
        codec = self._stream.codec_context
        codec.height, codec.width, codec.pix_fmt = shape[0], shape[1], pixel_format(shape)
        codec.colorspace = _BT601  # without the tag, players guess the colours from the size
        self._count = 0

    def add(self, values: Array) -> None:
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(values), "rgb24")
        frame.pts, self._count = self._count, self._count + 1
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode())
