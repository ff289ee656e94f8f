"""Frames as short H.264 streams, through PyAV and x264."""

import dataclasses
import itertools
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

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
# Stating the pixels' shape makes other readers' FFmpeg start afresh, which it needs here.
_LOSSLESS = _OPTIONS | {"qp": "0", "x264-params": "scenecut=0:weightp=0:sar=1/1"}
_VERSION = int(av.__version__.partition(".")[0])
if _VERSION < 15:
    raise ImportError(f"PyAV {av.__version__} is too old", name="av>=15")
# From PyAV 17 on, each conversion would start threads of its own.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if _VERSION >= 17 else {}
_SIZE = struct.Struct("<I")
_START = b"\x00\x00\x01"
_PARAMETERS = b"\x00" + _START + b"\x67"
_KEPT_DECODERS = 16
_SEI = 6
# A decoder works on whole macroblocks, in rows that it aligns.
_PADDING = 128


class _Decoder(NamedTuple):
    """Both keep some of a stream's parameters, so a stream with others would get wrong pixels."""

    context: Any
    to_rgb: VideoReformatter


class _PerThread(threading.local):
    """Opening these costs as much as a frame, so each thread keeps them."""

    def __init__(self) -> None:
        self.decoders: dict[tuple[Shape, bytes], _Decoder] = {}
        self.to_stored = VideoReformatter()


_local = _PerThread()


@dataclasses.dataclass(frozen=True)
class H264(PictureCodec):
    """A chunk begins with a key frame. Each frame is stored as its size and its packet."""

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
        frames = frames.reshape(len(frames), *self.shape[:2], -1)
        if frames.shape[1:3] != (height, width):
            lacking = [(0, height - frames.shape[1]), (0, width - frames.shape[2])]
            frames = np.pad(frames, [(0, 0), *lacking, (0, 0)], "edge")
        pictures = map(self._as_picture, np.ascontiguousarray(frames))
        return b"".join(self._encode(pictures, _OPTIONS | {"crf": str(self.level)}))

    def _as_picture(self, values: Array) -> Any:
        if not self._is_colour:
            return av.VideoFrame.from_ndarray(values[..., 0], "gray")
        picture = av.VideoFrame.from_numpy_buffer(values, "rgb24")
        return _local.to_stored.reformat(picture, format="yuv420p", **_ONE_THREAD)

    def _encode(self, pictures: Iterable[Any], options: dict[str, str]) -> Iterator[bytes]:
        encoder: Any = av.CodecContext.create("libx264", "w")
        (encoder.height, encoder.width), encoder.thread_count = self._coded_size, 1
        encoder.pix_fmt = "yuv420p" if self._is_colour else "gray"
        encoder.time_base, encoder.framerate = Fraction(1, 30), Fraction(30)
        encoder.options = options
        for index, picture in enumerate(pictures):
            picture.pts = index
            (packet,) = encoder.encode(picture)
            yield _with_size(_without_sei(bytes(packet)))

    def count(self, data: bytes) -> int:
        return len(_packets(data))

    def packets(self, data: bytes, start: int, stop: int) -> list[bytes]:
        packets = _packets(data, least=stop)
        if _is_key_frame(packets[start]):
            return list(map(_with_size, packets[start:stop]))
        decoded = self._decode(packets, range(start, stop))
        return list(self._encode((self._as_new_picture(x) for x, _ in decoded), _LOSSLESS))

    def _as_new_picture(self, decoded: Any) -> Any:
        """An encoder would take the type of a decoded picture for an order."""
        if not self._is_colour:
            return self._as_picture(_rows_of(decoded)[:, : decoded.width, None])
        return av.VideoFrame.from_ndarray(decoded.to_ndarray(), "yuv420p")

    def decode_frames(self, data: bytes, wanted: Sequence[int], outs: Sequence[Array]) -> None:
        decoded = self._decode(_packets(data, least=wanted[-1] + 1), wanted)
        for (picture, to_rgb), out in zip(decoded, outs, strict=True):
            self._convert(picture, to_rgb, out)

    def _decode(self, packets: list[bytes], wanted: Sequence[int]) -> Iterator[Any]:
        """Yields each wanted picture, with what converts it to RGB."""
        starts = [0, *(at for at in range(1, wanted[-1] + 1) if _is_key_frame(packets[at]))]
        for start, stop in itertools.pairwise([*starts, wanted[-1] + 1]):
            if own := [at - start for at in wanted if start <= at < stop]:
                yield from self._decode_from_key_frame(packets[start:stop], own)

    def _decode_from_key_frame(self, packets: list[bytes], wanted: list[int]) -> Iterator[Any]:
        kind = self.shape, _sequence_parameters(packets[0])
        # It goes back only after a success, as an error may leave it in any state.
        decoder = _local.decoders.pop(kind, None) or self._new_decoder()
        try:
            for index in range(wanted[-1] + 1):
                frames = decoder.context.decode(av.Packet(packets[index]))
                self._check(frames, index)
                if index in wanted:
                    yield frames[0], decoder.to_rgb
        except av.FFmpegError as error:
            raise ValueError(f"a chunk does not decode ({error})") from error
        if len(_local.decoders) >= _KEPT_DECODERS:
            del _local.decoders[next(iter(_local.decoders))]
        _local.decoders[kind] = decoder

    def _new_decoder(self) -> _Decoder:
        height, width = self._coded_size
        decoder: Any = av.CodecContext.create("h264", "r")
        decoder.thread_count = 1
        most = (height + _PADDING) * (width + _PADDING)
        decoder.options = {"max_pixels": str(most), "err_detect": "explode", "flags": "+low_delay"}
        return _Decoder(decoder, VideoReformatter())

    def _check(self, frames: list[Any], index: int) -> None:
        if len(frames) != 1 or frames[0].is_corrupt or not (index or frames[0].key_frame):
            raise ValueError("a chunk does not decode to one frame for each packet")
        size = (frames[0].height, frames[0].width)
        if size != self._coded_size:
            raise ValueError(f"a chunk holds a picture of {size}, expected {self._coded_size}")

    def _convert(self, frame: Any, to_rgb: VideoReformatter, out: Array) -> None:
        if self._is_colour:
            frame = to_rgb.reformat(frame, format="rgb24", **_ONE_THREAD)
        # Grey is the first plane as it is, which a conversion would stretch.
        height = self.shape[0]
        out.reshape(height, -1)[...] = _rows_of(frame)[:height, : out.size // height]


def _rows_of(picture: Any) -> Array:
    """Returns the first plane, with the padding of each row."""
    return np.frombuffer(picture.planes[0], np.uint8).reshape(-1, picture.planes[0].line_size)


def _with_size(packet: bytes) -> bytes:
    return _SIZE.pack(len(packet)) + packet


def _is_key_frame(packet: bytes) -> bool:
    """x264 begins each key frame with the stream's parameters."""
    return packet.startswith(_PARAMETERS)


def _sequence_parameters(key_frame: bytes) -> bytes:
    """Returns the first unit, which states the profile, the size and the meaning of colours."""
    return key_frame[: key_frame.find(_START, len(_PARAMETERS))]


def _packets(data: bytes, least: int = 0) -> list[bytes]:
    packets, offset = [], 0
    while offset < len(data):
        start = offset + _SIZE.size
        offset = start + int.from_bytes(data[offset:start], "little")
        if not start < offset <= len(data):
            raise ValueError("a chunk is cut short")
        packets.append(data[start:offset])
    if len(packets) < least:
        raise ValueError("a chunk lacks a frame")
    return packets


def _without_sei(packet: bytes) -> bytes:
    """Drops the 700 bytes of text in which x264 lists its settings."""
    head, *units = packet.split(_START)
    return _START.join([head, *(unit for unit in units if unit[0] & 0x1F != _SEI)])
