"""The statistics that LeRobot normalizes by: of each episode's rows, and of all rows.

Values that are not finite do not count.
"""

import contextlib
import functools
import math
import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from gym_recorders.interop.lerobot.features import LANGUAGE
from gym_recorders.reader.moments import Moments
from gym_recorders.spaces.leaves import Array, Shape

_QUANTILES = {f"q{percent:02}": percent / 100 for percent in (1, 10, 50, 90, 99)}
# The most values that are summarized in one go.
_BLOCK_VALUES = 2**22
# A float32's leading 20 bits tell it to within 0.03%, which is enough for quantiles of depth.
_DROPPED_BITS = 12

Summary = dict[str, Array]


def has_statistics(name: str, feature: Any) -> bool:
    """LeRobot refuses those of an array that is no camera but has "image" in its name."""
    is_text = feature["dtype"] in ("string", LANGUAGE)
    return not is_text and (_is_visual(feature) or "image" not in name)


def _is_visual(feature: Any) -> bool:
    return feature["dtype"] in ("image", "video")


class Statistics:
    """Takes the rows of an export, episode after episode. They wait in a file in `folder`."""

    def __init__(self, features: Mapping[str, Any], folder: Path) -> None:
        self._files = contextlib.ExitStack()
        self._columns: dict[str, _Pixels | _Numbers] = {}
        for name, feature in features.items():
            if _is_visual(feature):
                self._columns[name] = _Pixels()
            else:
                file = self._files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
                self._columns[name] = _Numbers(feature["shape"], file)
        self._first = self._rows = 0

    def add(self, columns: Mapping[str, Array]) -> None:
        """Takes rows, or only some frames of the cameras."""
        for name in self._columns.keys() & columns.keys():
            self._columns[name].add(columns[name])
        self._rows += len(columns.get("index", ()))

    def end_episode(self) -> dict[str, dict[str, Any]]:
        rows, self._first = range(self._first, self._rows), self._rows
        return {name: _as_json(x.end_episode(rows), len(rows)) for name, x in self._columns.items()}

    def overall(self) -> dict[str, dict[str, Any]]:
        return {name: _as_json(x.overall(), self._rows) for name, x in self._columns.items()}

    def close(self) -> None:
        self._files.close()


def _as_json(summary: Summary, count: int) -> dict[str, Any]:
    """A dimension without any finite value gets zeros."""
    return {key: np.nan_to_num(x).tolist() for key, x in summary.items()} | {"count": [count]}


class _Numbers:
    """A column that is no camera. Its statistics are exact."""

    def __init__(self, shape: Shape, file: IO[bytes]) -> None:
        self._shape, self._file = tuple(shape), file

    def add(self, values: Array) -> None:
        self._file.write(values.astype(np.float64).tobytes())

    def end_episode(self, rows: range) -> Summary:
        return self._summary(slice(rows.start, rows.stop))

    def overall(self) -> Summary:
        return self._summary(slice(None))

    def _summary(self, rows: slice) -> Summary:
        self._file.flush()
        values = np.memmap(self._file, np.float64, "r").reshape(-1, math.prod(self._shape))[rows]
        self._file.seek(0, os.SEEK_END)
        width = max(_BLOCK_VALUES // len(values), 1)
        blocks = [
            _of_numbers(values[:, at : at + width]) for at in range(0, values.shape[1], width)
        ]
        return {
            key: np.concatenate([x[key] for x in blocks]).reshape(self._shape) for key in blocks[0]
        }


def _of_numbers(values: Array) -> Summary:
    is_finite = np.isfinite(values)
    values, prefix = np.where(is_finite, values, np.nan), "" if is_finite.all() else "nan"
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = {key: getattr(np, prefix + key)(values, 0) for key in ("min", "max", "mean", "std")}
        quantiles = getattr(np, f"{prefix}quantile")(values, [*_QUANTILES.values()], 0)
    return found | dict(zip(_QUANTILES, quantiles, strict=True))


class _Pixels:
    """A camera, whose values are counted by level. Colours count by channel, from 0 to 1."""

    def __init__(self) -> None:
        self._episode: Any = 0
        self._total: Any = 0
        self._levels: Array = np.zeros(0)

    def add(self, frames: Array) -> None:
        if frames.dtype == np.uint8:
            counts = sum(np.array(Image.fromarray(frame).histogram()) for frame in frames)
            self._levels, counts = np.arange(256) / 255, np.reshape(counts, (3, 256))
        else:
            self._levels = _levels_of(frames.dtype.kind)
            if frames.dtype.kind == "f":  # rounded to the nearest level
                bits = frames[np.isfinite(frames)].view(np.uint32)
                frames = (bits + 2 ** (_DROPPED_BITS - 1)) >> _DROPPED_BITS
            counts = np.bincount(frames.ravel(), minlength=len(self._levels))[None]
        self._episode = self._episode + counts

    def end_episode(self, rows: range) -> Summary:
        counts, self._episode = self._episode, 0
        self._total = self._total + counts
        return _of_counts(counts, self._levels)

    def overall(self) -> Summary:
        return _of_counts(self._total, self._levels)


@functools.cache
def _levels_of(kind: str) -> Array:
    if kind != "f":
        return np.arange(2.0**16)
    bits = np.arange(2 ** (32 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(bits.view(np.float32)).astype(np.float64)


def _of_counts(counts: Array, levels: Array) -> Summary:
    met = np.flatnonzero(counts.any(axis=0))
    met = met[levels[met].argsort()] if met.size else np.zeros(1, int)
    counts, levels = counts[:, met], levels[met]
    with np.errstate(invalid="ignore"):
        moments = Moments.of_histograms(counts, levels)
        shares = counts.cumsum(axis=1) / moments.size
        found = {
            "min": levels[(shares > 0).argmax(axis=1)],
            "max": levels[(shares >= 1).argmax(axis=1)],
            "mean": moments.mean,
            "std": moments.std,
        }
    found |= {key: levels[(shares >= q).argmax(axis=1)] for key, q in _QUANTILES.items()}
    return {key: values.reshape(-1, 1, 1) for key, values in found.items()}
