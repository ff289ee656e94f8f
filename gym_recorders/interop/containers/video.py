"""Reading frames from MP4 files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

from gym_recorders.interop.foreign import reading
from gym_recorders.spaces.leaves import Array

# Decoding on for this many seconds costs about as much as seeking.
_NEAR = 2.0


class Decoder:
    """Reads frames by their times. It is fastest when they rise."""

    def __init__(self, fps: float) -> None:
        self._tolerance = 0.5 / fps
        self._files = contextlib.ExitStack()
        self._path: Path | None = None
        self._frames: Iterator[Any] = iter(())
        self._container: Any = None
        self._frame: Any = None

    def close(self) -> None:
        self._path = self._frame = None
        self._frames = iter(())
        self._files.close()

    def read(self, path: Path, times: Array) -> Array:
        with reading(path):
            if path != self._path:
                self.close()
                # With its format named, a file cannot be a playlist that points at others.
                file = self._files.enter_context(path.open("rb"))
                self._container = self._files.enter_context(av.open(file, "r", format="mp4"))
                self._path = path
            return np.stack([self._at(time).to_ndarray(format="rgb24") for time in times.tolist()])

    def _at(self, time: float) -> Any:
        if self._frame is None or not -self._tolerance < time - self._frame.time < _NEAR:
            stream = self._container.streams.video[0]
            self._container.seek(int(time / stream.time_base), stream=stream)
            self._frames = self._container.decode(stream)
            self._frame = next(self._frames, None)
        while self._frame is not None and self._frame.time <= time - self._tolerance:
            self._frame = next(self._frames, None)
        if self._frame is None or abs(self._frame.time - time) > self._tolerance:
            raise ValueError(f"it has no frame at {time:.3f} s")
        return self._frame
