"""Frames as PNG and JPEG files."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from gym_recorders.spaces.leaves import Array

_JPEG = b"\xff\xd8"
_PNG_DEPTH = 24  # where a PNG file states its bits for each channel


def encode(frame: Array) -> bytes:
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "PNG", compress_level=1)
    return file.getvalue()


def decode(files: Iterable[Any], name: str, notes: list[str], mode: str | None = None) -> Array:
    """Decodes frames of one size, in the channels of their files or of a Pillow mode."""
    frames = []
    for data in map(bytes, files):
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG")) as image:
            if image.format == "PNG" and data[_PNG_DEPTH] == 16 and image.mode[0] != "I":
                raise ValueError(f"{name} is a 16-bit colour PNG, which Pillow cannot read exactly")
            wanted = mode or ("RGB" if image.mode == "P" else image.mode)
            frames.append(np.asarray(image if wanted == image.mode else image.convert(wanted)))
        note = f"{name} was stored as JPEG, which is lossy. It is kept as it decodes"
        if data.startswith(_JPEG) and note not in notes:
            notes.append(note)
    if len({frame.shape for frame in frames}) > 1:
        raise ValueError(f"the frames of {name} differ in size")
    return np.stack(frames)
