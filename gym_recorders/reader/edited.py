"""What a part's edits come to: for each field, the latest value of each episode."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.format.edits import Edit
from gym_recorders.spaces.leaves import Array, Keys


class FieldValues(NamedTuple):
    """Values of one dtype and shape, and their episodes' positions in a table, which rise."""

    episodes: Array
    values: Array


def resolve(edits: Iterable[Edit], envs: Array, starts: Array) -> dict[Keys, list[FieldValues]]:
    """Applies edits, in order, to the episodes with these envs and starts. Others are ignored."""
    by_field: dict[Keys, list[Edit]] = {}
    for edit in edits:
        by_field.setdefault(edit.field, []).append(edit)
    if not (by_field and len(envs)):
        return {}
    places = _places(envs, starts)
    order = np.argsort(places)
    resolved = {}
    for field, of_field in by_field.items():
        edited_envs = np.concatenate([edit.envs for edit in of_field])
        wanted = _places(edited_envs, np.concatenate([edit.starts for edit in of_field]))
        episodes = order[places.searchsorted(wanted, sorter=order).clip(max=len(order) - 1)]
        # Reversed, so that the first match that np.unique finds is the latest edit.
        known = np.flatnonzero(places[episodes] == wanted)[::-1]
        latest = known[np.unique(episodes[known], return_index=True)[1]]
        if latest.size:
            resolved[field] = _by_type(of_field, episodes, latest)
    return resolved


def _places(envs: Array, starts: Array) -> Array:
    places: Array = starts * limits.MAX_ENVS + envs
    return places


def _by_type(edits: list[Edit], episodes: Array, latest: Array) -> list[FieldValues]:
    """Returns the values at the positions `latest`, counted through all of the edits."""
    types: dict[Any, list[Array]] = {}
    for edit in edits:
        types.setdefault((edit.values.dtype, edit.values.shape[1:]), []).append(edit.values)
    numbers = {value_type: number for number, value_type in enumerate(types)}
    of_edit = [numbers[edit.values.dtype, edit.values.shape[1:]] for edit in edits]
    of_value = np.repeat(of_edit, [len(edit.values) for edit in edits])
    found = []
    for number, pieces in enumerate(types.values()):
        picks = latest[of_value[latest] == number]
        if picks.size:
            within = np.cumsum(of_value == number)[picks] - 1
            found.append(FieldValues(episodes[picks], np.concatenate(pieces)[within]))
    return found
