"""Frames as short H.264 streams, through PyAV and x264."""

import dataclasses
import struct
import threading
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from gym_recorders.format.codecs.frames import PictureCodec
from gym_recorders.spaces.leaves import Array, Shape

# With "zerolatency", a frame's packet depends on no later frame. So a committed frame keeps its
# value when its chunk is encoded again with more frames.
_OPTIONS = {
    "preset": "veryfast",
    "tune": "zerolatency,psnr",
    # The last three halve the time to decode, for a tenth more bytes.
    "x264-params": "scenecut=0:cabac=0:no-deblock=1:weightp=0",
}
_VERSION = int(av.__version__.partition(".")[0])
if _VERSION < 15:
    raise ImportError(f"PyAV {av.__version__} is too old", name="av>=15")
# From PyAV 17 on, each conversion would start threads of its own.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if _VERSION >= 17 else {}
_SIZE = struct.Struct("<I")
_START = b"\x00\x00\x01"
_SEI = 6
# A decoder works on whole macroblocks, in rows that it aligns.
_PADDING = 128


class _PerThread(threading.local):
    """Opening these costs as much as a frame, so each thread keeps them."""

    def __init__(self) -> None:
        self.decoders: dict[Shape, Any] = {}
        self.to_stored, self.from_stored = VideoReformatter(), VideoReformatter()


_local = _PerThread()


@dataclasses.dataclass(frozen=True)
class H264(PictureCodec):
    """A chunk is a key frame and the frames that follow it, each as its size and its packet."""

    @property
    def name(self) -> str:
        return "h264"

    @property
    def _is_colour(self) -> bool:
        return self.shape[2:] == (3,)

    @property
    def _coded_size(self) -> tuple[int, int]:
        """Height and width. Halving the colours' resolution needs even ones."""
        return self.shape[0] + self.shape[0] % 2, self.shape[1] + self.shape[1] % 2

    def encode_frames(self, frames: Array) -> bytes:
        height, width = self._coded_size
        encoder: Any = av.CodecContext.create("libx264", "w")
        encoder.height, encoder.width, encoder.thread_count = height, width, 1
        encoder.pix_fmt = "yuv420p" if self._is_colour else "gray"
        encoder.time_base, encoder.framerate = Fraction(1, 30), Fraction(30)
        encoder.options = _OPTIONS | {"crf": str(self.level)}
        frames = frames.reshape(len(frames), *self.shape[:2], -1)
        if frames.shape[1:3] != (height, width):
            lacking = [(0, height - frames.shape[1]), (0, width - frames.shape[2])]
            frames = np.pad(frames, [(0, 0), *lacking, (0, 0)], "edge")
        pieces = []
        for index, values in enumerate(np.ascontiguousarray(frames)):
            if self._is_colour:
                frame = av.VideoFrame.from_numpy_buffer(values, "rgb24")
                frame = _local.to_stored.reformat(frame, format="yuv420p", **_ONE_THREAD)
            else:
                frame = av.VideoFrame.from_ndarray(values[..., 0], "gray")
            frame.pts = index
            (packet,) = encoder.encode(frame)
            data = _without_sei(bytes(packet))
            pieces += [_SIZE.pack(len(data)), data]
        return b"".join(pieces)

    def count(self, data: bytes) -> int:
        return len(_packets(data))

    def decode_frames(self, data: bytes, wanted: Sequence[int], outs: Sequence[Array]) -> None:
        packets, places = _packets(data), dict(zip(wanted, outs, strict=True))
        if wanted[-1] >= len(packets):
            raise ValueError("a chunk lacks a frame")
        # It goes back only after a success, as an error may leave it in any state.
        decoder = _local.decoders.pop(self.shape, None) or self._new_decoder()
        try:
            for index, packet in enumerate(packets[: wanted[-1] + 1]):
                frames = decoder.decode(av.Packet(packet))
                self._check(frames, index)
                if index in places:
                    self._convert(frames[0], places[index])
        except av.FFmpegError as error:
            raise ValueError(f"a chunk does not decode ({error})") from error
        _local.decoders[self.shape] = decoder

    def _new_decoder(self) -> Any:
        height, width = self._coded_size
        decoder: Any = av.CodecContext.create("h264", "r")
        decoder.thread_count = 1
        most = (height + _PADDING) * (width + _PADDING)
        decoder.options = {"max_pixels": str(most), "err_detect": "explode", "flags": "+low_delay"}
        return decoder

    def _check(self, frames: list[Any], index: int) -> None:
        if len(frames) != 1 or frames[0].is_corrupt or not (index or frames[0].key_frame):
            raise ValueError("a chunk does not decode to one frame for each packet")
        size = (frames[0].height, frames[0].width)
        if size != self._coded_size:
            raise ValueError(f"a chunk holds a picture of {size}, expected {self._coded_size}")

    def _convert(self, frame: Any, out: Array) -> None:
        if self._is_colour:
            frame = _local.from_stored.reformat(frame, format="rgb24", **_ONE_THREAD)
        # Grey is the first plane as it is, which a conversion would stretch.
        plane, height = frame.planes[0], self.shape[0]
        rows = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        out.reshape(height, -1)[...] = rows[:height, : out.size // height]


def _packets(data: bytes) -> list[bytes]:
    packets, offset = [], 0
    while offset < len(data):
        start = offset + _SIZE.size
        offset = start + int.from_bytes(data[offset:start], "little")
        if not start < offset <= len(data):
            raise ValueError("a chunk is cut short")
        packets.append(data[start:offset])
    return packets


def _without_sei(packet: bytes) -> bytes:
    """Drops the 700 bytes of text in which x264 lists its settings."""
    head, *units = packet.split(_START)
    return _START.join([head, *(unit for unit in units if unit[0] & 0x1F != _SEI)])
