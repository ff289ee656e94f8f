"""Dealing episodes out to sides, so that each stays on its side when the dataset grows."""

import math
import numbers
import warnings
from collections.abc import Sequence

import numpy as np

from gym_recorders import limits
from gym_recorders.errors import RecordingWarning
from gym_recorders.hashing import key_of, scramble
from gym_recorders.reader.catalog import Catalog
from gym_recorders.spaces.leaves import Array


def split_episodes(
    catalog: Catalog, ids: Array, fractions: Sequence[float], seed: int
) -> list[Array]:
    """Returns the positions on each side. It depends on the run's salt and the episode's place."""
    shares = np.asarray(fractions, np.float64)
    adds_up = math.isclose(shares.sum(), 1, abs_tol=1e-6)
    if shares.ndim != 1 or (shares < 0).any() or not adds_up:
        raise ValueError(f"fractions must be 0 or more and add up to 1, got {fractions!r}")
    if not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed must be an integer, got {seed!r}")
    runs = catalog.run_numbers[ids]
    env, position = np.divmod(catalog.table["place"][ids], limits.MAX_ROWS)
    keys = np.array([key_of("split", seed, run.salt) for run in catalog.runs], np.uint64)
    draws = scramble(position, scramble(env, keys[runs]))
    edges = np.cumsum(shares) / shares.sum()
    sides = np.searchsorted(edges[:-1], (draws >> np.uint64(11)) / 2**53, "right")
    views = [np.flatnonzero(sides == side) for side in range(len(shares))]
    if any(share and not len(view) for share, view in zip(shares, views, strict=True)):
        message = (
            f"The split left a side empty: its sizes are {list(map(len, views))}. Each episode "
            "draws its side alone, so with few episodes try another seed, or take slices"
        )
        warnings.warn(message, RecordingWarning, stacklevel=3)
    return views
