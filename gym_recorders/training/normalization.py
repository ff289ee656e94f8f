"""Scaling a column by its statistics, and back."""

import dataclasses
import reprlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog, Name, NotFoundError
from gym_recorders.reader.statistics import statistics_of
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, name_of, pick

_NEEDS = {"mean_std": ("mean", "std"), "bounds": ("min", "max"), "quantiles": ("q01", "q99")}
_SAVED_FIELDS = {"method", "statistics", "mask"}


@public()
@dataclasses.dataclass(frozen=True, eq=False)
class Normalization:
    """How to scale one column, for `Dataset.windows(normalize=...)`. It never clips.

    A dimension that does not vary is only shifted, to 0.

    Attributes:
        method: `"mean_std"` gives mean 0 and deviation 1. `"bounds"` maps the minimum and maximum
            to -1 and 1, and `"quantiles"` does that for the 1% and 99% quantiles.
        statistics: As `Dataset.statistics` gives them. If None, windows compute their own.
        mask: False for the dimensions to leave alone, such as a gripper.

    Examples:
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

    def to_dict(self) -> dict[str, Any]:
        """Returns plain JSON for a checkpoint. `torch.load` refuses the object itself.

        Examples:
            >>> import gym_recorders as gr
            >>> saved = gr.Normalization("bounds", {"min": [0], "max": [4]}).to_dict()
            >>> gr.Normalization.from_dict(saved).apply([3.0])
            array([0.5])
        """
        statistics = None if self.statistics is None else _as_json(self.statistics)
        return {"method": self.method, "statistics": statistics, "mask": _as_json(self.mask)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Normalization":
        """Undoes `to_dict`."""
        if not (isinstance(saved, Mapping) and saved.keys() == _SAVED_FIELDS):
            raise ValueError(f"Expected what Normalization.to_dict gave, got {reprlib.repr(saved)}")
        return cls(saved["method"], _from_json(saved["statistics"]), saved["mask"])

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


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, tuple) and any(isinstance(inner, Mapping) for inner in value):
        return list(map(_as_json, value))
    if value is None:
        return None
    array = to_numpy(value)
    # JSON has no infinity or NaN, which a masked dimension may have. Their names read as floats.
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def _from_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _from_json(inner) for key, inner in value.items()}
    if isinstance(value, list) and any(isinstance(inner, Mapping) for inner in value):
        return tuple(map(_from_json, value))
    return value if value is None or isinstance(value, int) else np.array(value, np.float64)


class ByColumn(dict[Name, Normalization]):
    """The normalizations of a `Windows` by column, which also answers to the names of its spec."""

    def __init__(
        self, catalog: Catalog, scalings: dict[Keys, Normalization], aliases: dict[str, Keys]
    ) -> None:
        super().__init__({catalog.name_for(keys): how for keys, how in scalings.items()})
        self._by_alias = {
            name_of((alias, *keys[len(prefix) :])): how
            for alias, prefix in aliases.items()
            for keys, how in scalings.items()
            if keys[: len(prefix)] == prefix
        }

    def __missing__(self, name: str) -> Normalization:
        return self._by_alias[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._by_alias

    def get(self, name: Name, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is `get`)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a checkpoint must not name a private class


def _result_dtype(array: Array) -> type:
    return np.float64 if array.dtype == np.float64 else np.float32


def resolve(
    catalog: Catalog, episodes: Array, wanted: Mapping[Name, Any], aliases: dict[str, Keys]
) -> dict[Keys, Normalization]:
    """Returns a checked normalization, with statistics, for each leaf under the wanted names."""
    if not isinstance(wanted, Mapping) or wanted.keys() == _SAVED_FIELDS:
        raise TypeError(
            f'normalize maps columns to methods, as {{"actions": "bounds"}}: {reprlib.repr(wanted)}'
        )
    resolved: dict[Keys, Normalization] = {}
    named_as: dict[Keys, Keys] = {}
    found = [(_find(catalog, name, aliases), how) for name, how in wanted.items()]
    for prefix, how in found:
        if isinstance(how, Mapping) and how.keys() == _SAVED_FIELDS:
            how = Normalization.from_dict(how)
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
                    raise ValueError(
                        "it holds no numbers of one shape. Name the other leaves one by one"
                    )
                # It must neither fail on an entry nor change its shape.
                np.broadcast_to(normalization.apply(np.zeros(shape, bool)), shape)
            except ValueError as error:
                raise ValueError(
                    f"Cannot normalize {column.name} of shape {shape}: {error}"
                ) from None
            # A later name may override a subtree, but two names of one column must agree.
            other = resolved[column.keys] if named_as.get(column.keys) == prefix else normalization
            if other is not normalization and other.to_dict() != normalization.to_dict():
                raise ValueError(f"normalize gives {column.name} two scalings; a column has one")
            resolved[column.keys], named_as[column.keys] = normalization, prefix
    return resolved


def _find(catalog: Catalog, name: Name, aliases: dict[str, Keys]) -> Keys:
    """Finds a column by its own name, or else by the name that a window gives it."""
    try:
        return catalog.find(name)
    except NotFoundError:
        for alias, keys in aliases.items():
            if isinstance(name, str) and f"{name}/".startswith(f"{alias}/"):
                return keys if name == alias else catalog.find(name_of(keys) + name[len(alias) :])
        raise
