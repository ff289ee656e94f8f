"""Checking the arrays of shape `(T, N, ...)` that a user hands to `add_rollout`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.record import MASKED
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import Array, Keys, name_of, pick
from gym_recorders.writer.entries import Flattener
from gym_recorders.writer.given_steps import GivenSteps
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.values import Checked, ColumnKey, Columns


class Rollout(NamedTuple):
    """Checked rows of all envs."""

    steps: Columns
    terminated: Array
    truncated: Array
    # What follows each row's observations, if that was given.
    following: dict[ColumnKey, Array]


def rollout_shape(terminated: Any) -> tuple[int, int]:
    shape = tuple(np.shape(terminated))
    if len(shape) != 2 or not shape[1]:
        raise ValueError(f"terminated must have the shape (steps, envs), got {shape}")
    return int(shape[0]), int(shape[1])


def check_rollout(
    part: PartWriter,
    given: GivenSteps,
    batches: dict[Keys, Any],
    flags: tuple[Any, Any],
    next_observations: Any,
) -> Rollout:
    """Returns a rollout as it is stored. It raises, or all of it will fit.

    Args:
        part: Where it will go.
        given: The arguments.
        batches: What `given.leaves` returned, and the rewards.
        flags: `terminated` and `truncated`.
        next_observations: Nested like the observations, or None.
    """
    shape = rollout_shape(flags[0])
    terminated, truncated = (
        Caster(name)(_exactly(name, flag, shape), np.dtype(bool), shape)
        for name, flag in zip(("terminated", "truncated"), flags, strict=True)
    )
    steps: Columns = {}
    following: dict[ColumnKey, Array] = {}
    for keys, batch in batches.items():
        check = part.declared[keys].check
        steps[keys, None] = Checked(check(_exactly(name_of(keys), batch, shape), *shape))
        if keys[0] == "observations" and next_observations is not None:
            leaf = pick(next_observations, keys[1:], "next_observations")
            following[keys, None] = check(_exactly(f"next_{name_of(keys)}", leaf, shape), *shape)
    entries = []
    for kind in MASKED:
        if (values := getattr(given, kind)) is not None:
            flat = Flattener(kind, _one_axis(kind, values, shape), shape[0] * shape[1])
            part.masked.report(flat.problems, strict=True)
            entries += flat.entries
    for key, (values, present) in part.masked.check(entries, strict=True).items():
        values = values.reshape(*shape, *values.shape[1:])
        steps[key] = Checked(values, None if present is None else present.reshape(shape))
    return Rollout(steps, terminated, truncated, following)


def _exactly(name: str, batch: Any, shape: tuple[int, int]) -> Any:
    """Refuses `(N, T)` for `(T, N)` also where one of them is 1, which casting would let pass."""
    found = tuple(getattr(batch, "shape", shape))
    if found[:2] != shape:
        raise ValueError(
            f"{name} has shape {found}, but terminated has {shape[0]} steps of {shape[1]} envs"
        )
    return batch


def _one_axis(name: str, values: Any, shape: tuple[int, int]) -> Any:
    """Returns infos or extras with steps and envs as one axis. A single value stands for all."""
    if isinstance(values, Mapping):
        return {key: _one_axis(f"{name}/{key}", inner, shape) for key, inner in values.items()}
    array = to_numpy(values)
    if not array.ndim:
        return values
    return _exactly(name, array, shape).reshape(shape[0] * shape[1], *array.shape[2:])
