"""The codecs that a column of frames can have, by the names that users give them."""

import dataclasses
import re
from typing import Any, Self

import numpy as np

from gym_recorders.spaces.leaves import Shape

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
