"""Frames as PNG, JPEG and TIFF files."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from gym_recorders import limits
from gym_recorders.errors import DatasetError
from gym_recorders.interop.notes import Note
from gym_recorders.spaces.leaves import Array

_JPEG = b"\xff\xd8"
_TIFF_BITS = 258
_PNG_DEPTH = 24  # where a PNG file states its bits for each channel


def encode(frame: Array) -> bytes:
    """Returns colours as PNG, and depth, which is of a wider dtype, as TIFF."""
    file = io.BytesIO()
    if frame.dtype == np.uint8:
        Image.fromarray(frame).save(file, "PNG", compress_level=1)
    else:
        Image.fromarray(frame.reshape(frame.shape[:2])).save(
            file, "TIFF", compression="tiff_adobe_deflate"
        )
    return file.getvalue()


def decode(files: Iterable[Any], name: str, notes: list[Note], mode: str | None = None) -> Array:
    """Decodes frames of one size, in the channels of their files or of a Pillow mode."""
    frames = []
    for data in map(bytes, files):
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF")) as image:
            own = image.mode
            if own == "P":
                own = "RGBA" if "transparency" in image.info else "RGB"
            _check(image, data, name)
            wanted = own if own[0] in "IF" else mode or own
            if Image.getmodebands(wanted) < Image.getmodebands(own):
                _note(
                    notes, f"{name} is stored as {own}, but is read as {wanted}, as its format says"
                )
            frames.append(np.asarray(image if wanted == image.mode else image.convert(wanted)))
        if data.startswith(_JPEG):
            _note(notes, f"{name} was stored as JPEG, which is lossy. It is kept as it decodes")
    if len({frame.shape for frame in frames}) > 1:
        raise DatasetError(f"The frames of {name} differ in size. Leave it out with columns=")
    return np.stack(frames)


def _check(image: Any, data: bytes, name: str) -> None:
    if image.width * image.height * len(image.getbands()) > limits.MAX_IMPORTED_ENTRY_BYTES:
        most = limits.MAX_IMPORTED_ENTRY_BYTES
        raise DatasetError(f"{name} claims a frame of {image.size}. The limit is {most:,} bytes")
    bits = data[_PNG_DEPTH] if image.format == "PNG" else 8
    if image.format == "TIFF":
        bits = np.max(image.tag_v2.get(_TIFF_BITS, 8))
    if bits > 8 and image.mode[0] not in "IF":
        raise DatasetError(
            f"{name} is a {bits}-bit colour {image.format}, which Pillow cannot read exactly. "
            "Leave it out with columns="
        )


def _note(notes: list[Note], note: str) -> None:
    if note not in notes:
        notes.append(note)
