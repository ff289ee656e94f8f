"""Checking the arrays that a user hands to a `DatasetWriter`."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.format.record import MASKED, STATES
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Space, leaves, name_of, pick
from gym_recorders.spaces.serialization import DTYPES
from gym_recorders.spaces.subsets import find
from gym_recorders.spaces.trees import flatten_tree
from gym_recorders.writer.entries import Flattener
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.values import Checked, Columns


class GivenSteps(NamedTuple):
    """The arguments of one call to a `DatasetWriter` that hold steps, as they came."""

    observations: Any
    actions: Any
    rewards: Any
    images: Any
    infos: Any
    extras: Any

    def leaves(self, spaces: dict[str, Space]) -> dict[Keys, Any]:
        """Returns the values of each observation, action and image."""
        found: dict[Keys, Any] = {}
        for kind in ("observations", "actions"):
            value = getattr(self, kind)
            if kind in spaces:
                found |= {(kind, *keys): pick(value, keys, kind) for keys in leaves(spaces[kind])}
            elif value is not None:
                raise ValueError(f"{kind} were given, but the writer has no space for them")
        return found | _image_leaves({} if self.images is None else self.images)

    def rewards_of(self, batches: dict[Keys, Any], missing_finals: Collection[str] | None) -> Array:
        """Returns the rewards. For None, they are as many zeros as the other columns have steps."""
        if self.rewards is not None:
            rewards = to_numpy(self.rewards)
            if rewards.ndim == 0:
                raise ValueError("rewards must have an entry for each step, or be None for zeros")
            return rewards
        short = _columns_under(missing_finals or (), [*batches, ("infos",)])
        for keys, batch in sorted(batches.items(), key=lambda item: item[0][0] != "actions"):
            has_final = missing_finals is not None and keys[0] in STATES and keys not in short
            return np.zeros(max(len(batch) - has_final, 0))
        raise ValueError("rewards cannot be None, as no other column says how many steps there are")


def check_steps(
    part: PartWriter,
    given: GivenSteps,
    batches: dict[Keys, Any],
    missing_finals: Collection[str] | None,
    continues: bool,
) -> tuple[Columns, Columns]:
    """Returns the steps of one env, and the finals that were given. It raises, or all will fit.

    Args:
        part: Where they will go.
        given: The arguments.
        batches: What `given.leaves` returned.
        missing_finals: The columns without a final, or None if the steps do not end the episode.
        continues: Whether the episode has steps already.
    """
    length, has_end = len(batches["rewards",]), missing_finals is not None
    if has_end and not length and not continues:
        raise ValueError("An episode needs at least one step")
    short = _columns_under(missing_finals or (), [*batches, ("infos",)])

    def count(keys: Keys) -> int:
        return length + (has_end and keys[0] in STATES and keys not in short)

    checked: Columns = {}
    measure = "steps" if given.rewards is None else "rewards"
    for keys, batch in batches.items():
        if hasattr(batch, "__len__") and len(batch) != count(keys):
            hint = f" (or {length}, with missing_finals=)" if count(keys) > length else ""
            raise ValueError(
                f"{name_of(keys)} has {len(batch)} entries, but {length} {measure} "
                f"call for {count(keys)}{hint}"
            )
        if count(keys):
            checked[keys, None] = Checked(part.declared[keys].check(batch, count(keys)))
    entries = []
    for kind in MASKED:
        if (values := getattr(given, kind)) is not None:
            flat = Flattener(kind, values, count((kind,)))
            part.masked.report(flat.problems, strict=True)
            entries += flat.entries
    checked |= part.masked.check(entries, strict=True)
    steps = {key: values.at(slice(length)) for key, values in checked.items() if length}
    ends = {key: x.at(slice(length, None)) for key, x in checked.items() if len(x.values) > length}
    return steps, ends


def _image_leaves(images: Any) -> dict[Keys, Array]:
    found = {}
    for keys, value in flatten_tree(images, ("images",)).items():
        frames = to_numpy(value)
        is_named = len(keys) > 1 and all(type(key) in (str, int) for key in keys)
        if not is_named or frames.ndim < 3 or frames.dtype.name not in DTYPES:
            raise ValueError(
                f"images must map names to arrays of shape (steps, height, width, ...); "
                f"{name_of(keys)} is {frames.dtype} of shape {frames.shape}"
            )
        found[keys] = frames.astype(frames.dtype.name, copy=False)
    return found


def _columns_under(names: Collection[str], columns: list[Keys]) -> set[Keys]:
    found = set()
    for name in [names] if isinstance(names, str) else names:
        prefix = find(name, columns)
        if prefix is None or prefix[0] not in STATES:
            raise ValueError(f"missing_finals names {name!r}, which is no observation or image")
        found |= {keys for keys in columns if keys[: len(prefix)] == prefix}
    return found
