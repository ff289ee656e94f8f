"""Scaling a column by its statistics, and back."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_recorders.reading.catalog import Catalog, Name
from gym_recorders.reading.statistics import statistics_of
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, pick

_NEEDS = {"mean_std": ("mean", "std"), "bounds": ("min", "max"), "quantiles": ("q01", "q99")}


@dataclasses.dataclass(frozen=True, eq=False)
class Normalization:
    """How to scale one column, for `Dataset.windows(normalize=...)`. It never clips.

    A dimension that does not vary is only shifted, to 0.

    Attributes:
        method: `"mean_std"` gives mean 0 and deviation 1. `"bounds"` maps the minimum and maximum
            to -1 and 1, and `"quantiles"` does that for the 1% and 99% quantiles.
        statistics: As `Dataset.statistics` gives them. If None, windows compute their own.
        mask: False for the dimensions to leave alone, such as a gripper.

    Example:
        >>> import gym_recorders as gr
        >>> scale = gr.Normalization("bounds", {"min": [0, 0], "max": [10, 1]}, mask=[True, False])
        >>> scale.apply([7.5, 1.0])
        array([0.5, 1. ])
        >>> scale.invert([0.5, 1.0])
        array([7.5, 1. ])
    """

    method: str = "mean_std"
    statistics: Mapping[str, Any] | None = None
    mask: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.method not in _NEEDS:
            raise ValueError(f"method must be one of {list(_NEEDS)}, got {self.method!r}")

    def apply(self, values: ArrayLike) -> Array:
        """Normalizes `(..., *entry)`. The result is float64 for float64, and otherwise float32."""
        array, shift, scale = self._operands(values)
        return np.asarray((array - shift) / scale, _result_dtype(array))

    def invert(self, values: ArrayLike) -> Array:
        """Undoes `apply`, as for a policy's action. A tensor comes back as a NumPy array."""
        array, shift, scale = self._operands(values)
        return np.asarray(array * scale + shift, _result_dtype(array))

    def _operands(self, values: ArrayLike) -> tuple[Array, Array, Array]:
        array = to_numpy(values)
        shift, scale = self._shift_and_scale
        if array.dtype.itemsize <= 2:  # frames: float32 holds them exactly, at half the cost
            return array, shift.astype(np.float32), scale.astype(np.float32)
        return array, shift, scale

    @cached_property
    def _shift_and_scale(self) -> tuple[Array, Array]:
        needs = _NEEDS[self.method]
        if self.statistics is None or not all(name in self.statistics for name in needs):
            raise ValueError(f"The method {self.method!r} needs statistics that have {needs}")
        shift, scale = (np.asarray(self.statistics[name], np.float64) for name in needs)
        if self.method != "mean_std":
            shift, scale = (shift + scale) / 2, (scale - shift) / 2
        mask = np.asarray(True if self.mask is None else self.mask)
        if mask.dtype.kind not in "biu":
            raise ValueError(f"mask must hold booleans, got {self.mask!r}")
        # Rounding leaves a constant with a deviation of a few units in its last place.
        varies = np.abs(scale) > 1e-14 * np.abs(shift)
        finite = np.isfinite(shift + scale)
        if not np.where(mask, finite, True).all():
            raise ValueError(f"Cannot normalize by {needs} that are not finite")
        return np.where(mask, shift, 0.0), np.where(mask.astype(bool) & varies, scale, 1.0)


def _result_dtype(array: Array) -> type:
    return np.float64 if array.dtype == np.float64 else np.float32


def resolve(
    catalog: Catalog, episodes: Array, wanted: Mapping[Name, Any]
) -> dict[Keys, Normalization]:
    """Returns a checked normalization, with statistics, for each leaf under the wanted names."""
    if not isinstance(wanted, Mapping):
        raise TypeError(
            f'normalize maps columns to methods, as {{"actions": "bounds"}}: {wanted!r}'
        )
    resolved = {}
    for name, how in wanted.items():
        prefix = catalog.find(name)
        if not isinstance(how, Normalization):
            how = Normalization(how) if isinstance(how, str) else Normalization(statistics=how)
        for column in catalog.under(prefix):
            if how.statistics is None:
                quantiles = how.method == "quantiles"
                statistics = statistics_of(catalog, episodes, column.keys, quantiles=quantiles)
            else:
                statistics = pick(how.statistics, column.keys[len(prefix) :], "statistics")
            normalization = dataclasses.replace(how, statistics=statistics)
            shape = column.info.shape
            try:
                if column.info.dtype == object:
                    raise ValueError("it holds no numbers of one shape")
                # It must neither fail on an entry nor change its shape.
                np.broadcast_to(normalization.apply(np.zeros(shape, bool)), shape)
            except ValueError as error:
                raise ValueError(
                    f"Cannot normalize {column.name} of shape {shape}: {error}"
                ) from None
            resolved[column.keys] = normalization
    return resolved
