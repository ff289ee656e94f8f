"""LeRobot's videos: which frame belongs to each row, and what the codes of depth maps mean."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders.interop.containers import video
from gym_recorders.interop.foreign_columns import ForeignColumn, Lazy
from gym_recorders.interop.lerobot.meta import Meta
from gym_recorders.interop.notes import Counts, Note
from gym_recorders.interop.problems import Claims, SourceError
from gym_recorders.spaces.leaves import Array

_DEPTH_FORMAT = "gray12le"
_DEPTH_BITS = 12
_CODES = 2**_DEPTH_BITS
# What LeRobot assumes where a dataset does not say. Distances are in metres.
_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def is_depth(feature: Any) -> bool:
    about = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def unit_of(feature: Any) -> str | None:
    """Returns "m" or "mm". A video's codes stand for metres, so either unit is right for one."""
    stated = (feature.get("info") or {}).get("depth_unit")
    return stated if stated in ("m", "mm") else "mm" if feature["dtype"] == "video" else None


def distances(feature: Any) -> Array:
    """Returns what each code means: uint16 millimetres or float32 metres, as `unit_of` says."""
    about = feature.get("info") or {}
    stated = {name: about.get(f"video.{name}") for name in _DEFAULTS}
    near, far, shift, is_log = (_DEFAULTS[k] if x is None else x for k, x in stated.items())
    low, high = (math.log(near + shift), math.log(far + shift)) if is_log else (near, far)
    # In float32, as LeRobot's loader computes them.
    metres = np.arange(_CODES, dtype=np.float32) * ((high - low) / (_CODES - 1)) + low
    metres = (np.exp(metres) - shift if is_log else metres).clip(near, far)
    if unit_of(feature) == "m":
        return np.asarray(metres)
    millimetres: Array = np.rint(metres * 1000)
    return millimetres.astype(np.uint16 if far * 1000 < 2**16 else np.uint32)


# A video that ends more frames than this before its episode does is cut short.
_MOST_LACKING = 3


class Camera:
    """The videos of one feature. A file is opened only when a frame of it is wanted."""

    def __init__(self, meta: Meta, name: str, claims: Claims) -> None:
        self._meta, self._name = meta, name
        feature = meta.features[name]
        self._distances = distances(feature) if is_depth(feature) else None
        self.decoder = video.Decoder(claims)

    @property
    def has_files(self) -> bool:
        files = (self._meta.video_file(row, self._name) for row in self._meta.episodes)
        return any(file and file.exists() for file in files)

    def column(self, index: int, timestamps: ForeignColumn, notes: list[Note]) -> Lazy:
        row = self._meta.episodes[index]

        @functools.cache
        def matched() -> tuple[Path, Array]:
            file = self._meta.video_file(row, self._name)
            if file is None:
                raise SourceError(
                    f"meta/episodes names no video of {self._name} for episode {index}"
                )
            return file, self._match(file, index, timestamps[:].astype(np.float64), notes)

        def read(start: int, stop: int) -> Array:
            file, numbers = matched()
            # Older datasets also call an 8-bit picture of depth a depth map.
            if self._distances is None or self.decoder.bits(file) != _DEPTH_BITS:
                return self.decoder.read(file, numbers[start:stop])
            codes = self.decoder.read(file, numbers[start:stop], _DEPTH_FORMAT)
            return np.asarray(self._distances[codes][..., None])

        return Lazy(row["length"], read)

    def _match(self, file: Path, index: int, timestamps: Array, notes: list[Note]) -> Array:
        """Returns a frame's number in the file for each row."""
        fps, times = self._meta.info["fps"], self.decoder.times(file)
        begin, end = self._span(file, index)
        first, stop = times.searchsorted([begin - 0.5 / fps, end - 0.5 / fps]).tolist()
        if stop - first == len(timestamps):  # measured timestamps jitter, and mean no more
            return np.arange(first, stop)
        if self.decoder.is_cut_short:
            raise SourceError(f"{file} is cut short. Copy it again, or leave it out with columns=")
        own, wanted = times[first:stop], timestamps + begin
        nearest = ((own[1:] + own[:-1]) / 2).searchsorted(wanted)
        is_lost = ~(wanted < own.max(initial=-math.inf) + (_MOST_LACKING + 0.5) / fps)
        if is_lost.any():
            raise SourceError(
                f"{file} has no frame at {wanted[is_lost][0]:.3f} s: it has {len(own)} for an "
                f"episode of {len(wanted)} rows. Copy it again, or leave it out with columns="
            )
        used = len(np.unique(nearest))
        text = f"{self._name} does not have one frame for each row, so they are matched by time"
        counts = ("repeated", len(wanted) - used), ("skipped", len(own) - used)
        notes.append(Counts(text, index, counts))
        return np.asarray(first + nearest)

    def _span(self, file: Path, index: int) -> tuple[float, float]:
        """Returns the seconds of the file that belong to an episode."""
        if self._meta.is_old:
            return 0.0, math.inf
        row, *later = self._meta.episodes[index : index + 2]
        prefix = f"videos/{self._name}/"
        end = row.get(f"{prefix}to_timestamp")
        if end is None and later and self._meta.video_file(later[0], self._name) == file:
            end = later[0].get(f"{prefix}from_timestamp")
        return row.get(f"{prefix}from_timestamp") or 0.0, math.inf if end is None else end
