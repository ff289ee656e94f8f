"""Reading frames from MP4 files, with all of their bits and channels."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from gym_recorders import limits
from gym_recorders.interop.problems import Claims, reading
from gym_recorders.spaces.leaves import Array

# Decoding on for this many frames costs about as much as seeking.
_NEAR = 60


class Decoder:
    """Reads frames by their numbers in a file. It is fastest when they rise.

    Args:
        claims: Is told of the frames' size.
    """

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._files = contextlib.ExitStack()
        self._path: Path | None = None
        self._container: Any = None
        self._stamps = np.zeros(0, np.int64)
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None
        self._number = 0
        # Whether the open file has fewer frames than it says.
        self.is_cut_short = False

    def close(self) -> None:
        self._path = self._frame = None
        self._frames = iter(())
        self._files.close()

    def times(self, path: Path) -> Array:
        """Returns the seconds at which a file's frames are shown, in order. It decodes none."""
        with reading(path):
            self._open(path)
            return self._stamps * float(self._container.streams.video[0].time_base)

    def bits(self, path: Path) -> int:
        """Returns the bits of each channel."""
        with reading(path):
            self._open(path)
            codec = self._container.streams.video[0].codec_context
            return int(codec.format.components[0].bits)

    def read(self, path: Path, numbers: Array, pixel_format: str | None = None) -> Array:
        """Returns frames as RGB, or as more where the file has more, unless a format is given."""
        with reading(path):
            self._open(path)
            frames = map(self._at, numbers.tolist())
            return np.stack(
                [x.to_ndarray(format=pixel_format or _lossless_format(x)) for x in frames]
            )

    def _open(self, path: Path) -> None:
        if path == self._path:
            return
        self.close()
        # With its format named, a file cannot be a playlist that points at others.
        file = self._files.enter_context(path.open("rb"))
        self._container = self._files.enter_context(av.open(file, "r", format="mp4"))
        stream = self._container.streams.video[0]
        size = stream.codec_context.width * stream.codec_context.height * 3
        self._claims.limit(f"a frame of {path.name}", size, limits.MAX_IMPORTED_ENTRY_BYTES)
        packets = [(x.pts, x.is_discard) for x in self._container.demux(stream) if x.size]
        self.is_cut_short = len(packets) < stream.frames
        self._stamps = np.array(sorted(stamp for stamp, is_hidden in packets if not is_hidden))
        self._path = path

    def _at(self, number: int) -> Any:
        stamp = int(self._stamps[number])
        if self._frame is None or not 0 <= number - self._number < _NEAR:
            stream = self._container.streams.video[0]
            self._container.seek(stamp, stream=stream)
            self._frames = self._container.decode(stream)
            self._frame = next(self._frames, None)
            if self._frame is None or self._frame.pts > stamp:  # it belongs to the group before
                self._container.seek(int(self._stamps[max(number - _NEAR, 0)]), stream=stream)
                self._frames = self._container.decode(stream)
                self._frame = next(self._frames, None)
        while self._frame is not None and self._frame.pts < stamp:
            self._frame = next(self._frames, None)
        if self._frame is None or self._frame.pts != stamp:
            raise ValueError(f"its frame {number} does not decode")
        self._number = number
        return self._frame


def _lossless_format(frame: Any) -> str:
    """Returns the pixel format of an array that holds all of a frame."""
    components = frame.format.components
    is_deep = max(component.bits for component in components) > 8
    if any(component.is_alpha for component in components):
        return "rgba64le" if is_deep else "rgba"
    if is_deep and len(components) == 1:
        return str(frame.format.name)
    return "rgb48le" if is_deep else "rgb24"
