"""The statistics that LeRobot normalizes by, and that its tools want for each episode."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from gym_recorders.reader.moments import Moments
from gym_recorders.spaces.leaves import Array

_QUANTILES = {f"q{percent:02}": percent / 100 for percent in (1, 10, 50, 90, 99)}
# An episode's quantiles of depth, and of large arrays, come from about this many values.
_MOST_KEPT = 2**22

Summary = dict[str, Array]


class EpisodeStatistics:
    """Takes one episode's stretches. Colours count by channel, from 0 to 1."""

    def __init__(self, features: Mapping[str, Any], steps: int) -> None:
        self._features = features
        self._steps = steps
        self._histograms: dict[str, Array] = {}
        self._moments: dict[str, list[Summary]] = {}
        self._samples: dict[str, list[Array]] = {}

    def add(self, columns: Mapping[str, Array]) -> None:
        for name, feature in self._features.items():
            values = columns[name]
            if _is_visual(feature) and values.dtype == np.uint8:
                counts = sum(np.array(Image.fromarray(frame).histogram()) for frame in values)
                self._histograms[name] = self._histograms.get(name, 0) + np.reshape(
                    counts, (3, 256)
                )
                continue
            # An odd stride does not keep meeting the same columns of a frame.
            stride = max(self._steps * values[0].size // _MOST_KEPT, 1) | 1
            shape = (1, 1, 1) if _is_visual(feature) else feature["shape"]
            values = values.reshape(-1, *shape).astype(np.float64)
            self._samples.setdefault(name, []).append(values[::stride].copy())
            found = {key: getattr(values, key)(axis=0) for key in ("min", "max", "mean", "std")}
            self._moments.setdefault(name, []).append(found | {"count": np.array([len(values)])})

    def result(self) -> dict[str, Summary]:
        found = {name: _of_histogram(counts) for name, counts in self._histograms.items()}
        for name, moments in self._moments.items():
            quantiles = np.quantile(np.concatenate(self._samples[name]), [*_QUANTILES.values()], 0)
            found[name] = combined(moments) | dict(zip(_QUANTILES, quantiles, strict=True))
        return {name: found[name] | {"count": np.array([self._steps])} for name in self._features}


def has_statistics(name: str, feature: Any) -> bool:
    """LeRobot refuses those of an array that is no camera but has "image" in its name."""
    return feature["dtype"] != "string" and (_is_visual(feature) or "image" not in name)


def combined(summaries: list[Summary]) -> Summary:
    """Returns those of all their values. Quantiles are averaged, as LeRobot does it."""
    stacked = {key: np.stack([summary[key] for summary in summaries]) for key in summaries[0]}
    counts = stacked["count"][:, 0]
    found = {key: np.average(values, 0, counts) for key, values in stacked.items()}
    each = map(Moments, counts, stacked["mean"], (x["std"] ** 2 * x["count"][0] for x in summaries))
    return found | {
        "min": stacked["min"].min(axis=0),
        "max": stacked["max"].max(axis=0),
        "std": functools.reduce(Moments.joined, each).std,
        "count": counts.sum(keepdims=True),
    }


def _is_visual(feature: Any) -> bool:
    return feature["dtype"] in ("image", "video")


def _of_histogram(counts: Array) -> Summary:
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    moments = Moments.of_histograms(counts, levels)
    found = {
        "min": levels[(shares > 0).argmax(1)],
        "max": levels[255 - (shares[:, ::-1] > 0).argmax(1)],
        "mean": moments.mean,
        "std": moments.std,
    }
    found |= {key: levels[(shares.cumsum(1) >= q).argmax(1)] for key, q in _QUANTILES.items()}
    return {key: values.reshape(3, 1, 1) for key, values in found.items()}
