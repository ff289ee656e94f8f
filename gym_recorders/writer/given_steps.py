"""Steps as a `BlockWriter` is given them: in flat columns, and not yet checked."""

from __future__ import annotations

import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.edits import Edit
from gym_recorders.format.runs import Run
from gym_recorders.spaces.arrays import same_entries
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.serialization import DTYPES
from gym_recorders.writer.block import REWARDS, Columns
from gym_recorders.writer.row_buffer import ValueType


class EpisodeEnd(NamedTuple):
    """How an episode ended, and what holds for all of it. With neither flag it is interrupted."""

    terminated: bool
    truncated: bool
    interrupted: bool
    seed: int | None
    # Each with one entry.
    labels: Columns
    metadata: Mapping[str, Any] | None
    # Optional fields of the table. The default is the writer's clock.
    facts: Mapping[str, Any] = types.MappingProxyType({})
    # Further fields to set, each for one episode. The writer gives them their addresses.
    edits: Sequence[Edit] = ()
    # For a copy, where it was first recorded.
    run: Run | None = None


class Stretch(NamedTuple):
    """Steps of one episode, not yet checked. A column with one entry more has a final.

    Attributes:
        batches: The observations, images, actions and rewards.
        masked: The infos and extras.
        end: None if more steps follow.
        phase: For packets of H.264, the row that the episode began at. Its new first row lies as
            far into a chunk.
    """

    batches: dict[Keys, Any]
    masked: Columns
    end: EpisodeEnd | None
    phase: int | None = None


class Rollout(NamedTuple):
    """Steps of all envs, not yet checked. After an ending, an env's next row begins an episode.

    Attributes:
        batches: The observations, images, actions and rewards, of shape `(steps, envs, ...)`.
        following: For some of them, what each step led to.
        masked: The infos and extras, with steps and envs as one axis.
    """

    batches: dict[Keys, Any]
    following: dict[Keys, Any]
    masked: Columns
    terminated: Array
    truncated: Array


def refuse_reset_rows(steps: Columns, after: Columns, done: Array) -> None:
    """Catches a rollout of an env that resets in the next step, whose resets look like steps."""
    rows, envs = np.nonzero(done[:-1])
    # Whole numbers may well be equal by chance.
    is_telling = any(values.dtype.kind == "f" or values.ndim > 3 for values, _ in after.values())
    if after and len(rows) >= (1 if is_telling else 10):
        repeats = (
            same_entries(x.values[rows, envs], steps[k].values[rows + 1, envs])
            for k, x in after.items()
        )
        if all(map(np.all, repeats)) and not steps[REWARDS].values[rows + 1, envs].any():
            raise ValueError(
                "After each ending, the next row begins at the final observation and earns "
                "nothing. So the env resets in the next step, and that row is no step. Make the "
                "env with AutoresetMode.SAME_STEP, or wrap it in RecordDataset"
            )


def frame_type(keys: Keys, frames: Array, leading_axes: int) -> ValueType:
    is_named = len(keys) > 1 and all(type(key) in (str, int) for key in keys)
    if not is_named or frames.ndim < 3 or frames.dtype.name not in DTYPES:
        raise ValueError(
            f"images must map names to arrays of shape (steps, height, width, ...); "
            f"{name_of(keys)} is {frames.dtype} of shape {frames.shape}"
        )
    return ValueType(np.dtype(frames.dtype.name), frames.shape[leading_axes:], is_frame=True)
