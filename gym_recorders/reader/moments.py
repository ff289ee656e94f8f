"""The mean and the deviation of values that come in pieces."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gym_recorders.spaces.leaves import Array


class Moments(NamedTuple):
    """Of `size` values for each dimension: their mean, and the sum of their squared deviations."""

    size: int
    mean: Array
    squares: Array

    @classmethod
    def of(cls, values: Array) -> Moments:
        """Takes `(*dimensions, size)`."""
        deviations = values.astype(np.float64)
        mean = deviations.mean(axis=-1)
        deviations -= mean[..., None]
        return cls(values.shape[-1], mean, np.square(deviations, out=deviations).sum(axis=-1))

    @classmethod
    def of_histograms(cls, counts: Array, levels: Array) -> Moments:
        """Takes `(dimensions, levels)`, with equally many values in each dimension."""
        size = int(counts[0].sum())
        mean = counts @ levels / size
        return cls(size, mean, (counts * np.square(levels - mean[:, None])).sum(axis=1))

    def joined(self, other: Moments) -> Moments:
        """Returns those of both, by Chan's formula."""
        size, shift = self.size + other.size, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * (self.size * other.size / size)
        return Moments(size, self.mean + shift * (other.size / size), squares)

    @property
    def std(self) -> Array:
        return np.asarray(np.sqrt(self.squares / self.size))
