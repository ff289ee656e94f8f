"""Calling a user's functions for `Dataset.with_columns`, and checking what they give."""

import dataclasses
import itertools
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from gym_recorders.arguments import check_gamma
from gym_recorders.dataset.episode import Episode, read
from gym_recorders.format.kinds import MASKED, kind_of
from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.computed import with_computed
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.trees import KeyIndex

ColumnFunction: TypeAlias = Callable[[Episode], Any]


def returns_to_go(gamma: float = 1.0) -> ColumnFunction:
    """Returns a function for `Dataset.with_columns` that sums the rewards from each step on.

    Nobody knows what an interrupted episode would have earned, so `with_columns` leaves those out.

    Args:
        gamma: The discount, from 0 to 1.

    Returns:
        A function from an episode of T steps to `(T,)` of float64.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> dataset.with_columns({"extras/rtg": gr.returns_to_go()})[0].extras["rtg"]
        array([8., 7., 6., 5., 4., 3., 2., 1.])
    """
    return _ReturnsToGo(check_gamma(gamma))


@dataclasses.dataclass(frozen=True)
class _ReturnsToGo:
    gamma: float

    def __call__(self, episode: Episode) -> Array:
        if episode.interrupted:
            raise ValueError(
                f"Episode {episode.id} was interrupted, so its returns to go are unknown. Leave "
                'such episodes out first: dataset[~dataset.episodes["interrupted"]]'
            )
        backwards = (
            Episode(episode.catalog, episode.id)[episode.steps.start :].rewards[::-1].tolist()
        )
        sums = itertools.accumulate(backwards, lambda later, reward: reward + self.gamma * later)
        return np.fromiter(sums, np.float64)[::-1][: len(episode)]


def compute_columns(
    catalog: Catalog, view: Array, functions: Mapping[Name, ColumnFunction]
) -> tuple[Catalog, Array]:
    """Returns a catalog with the new columns, and those of a view's episodes that have them."""
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise TypeError(
            'with_columns takes functions of an episode, as {"extras/rtg": f}; '
            f"got {reprlib.repr(functions)}"
        )
    if not len(view):
        raise ValueError("The dataset is empty: it has no episodes to compute columns from")
    sums_rewards = any(isinstance(function, _ReturnsToGo) for function in functions.values())
    if sums_rewards and not len(view := view[~catalog.table["interrupted"][view]]):
        raise ValueError("All of these episodes were interrupted, so no returns to go are known")
    ids, known = np.unique(view), KeyIndex(catalog.columns)
    by_keys: dict[Keys, ColumnFunction] = {}
    for name, function in functions.items():
        by_keys[keys := _keys_for(catalog, name, known)] = function
        known.add(keys)
    if any(function is returns_to_go for function in list[Any](by_keys.values())):
        raise TypeError("Call returns_to_go to get the function, as in gr.returns_to_go(gamma=1.0)")
    if ("rewards",) in by_keys and sums_rewards:
        raise ValueError(
            "All functions of one call see the old rewards. Give returns_to_go to a with_columns "
            "of its own: after this one for the new rewards, or before it for the old"
        )
    found: dict[Keys, list[Array]] = {keys: [] for keys in by_keys}
    masks: dict[Keys, list[Array]] = {keys: [] for keys in by_keys if kind_of(keys).has_mask}
    for index, (keys, function) in itertools.product(ids.tolist(), by_keys.items()):
        # Each gets an episode of its own, as a function may change its arrays in place.
        episode = Episode(catalog, index)
        result = function(episode)
        values = _checked(keys, result, episode, found[keys])
        found[keys].append(values)
        if keys in masks:
            masks[keys].append(_present(keys, result, episode))
            values[~masks[keys][-1]] = "" if values.dtype == object else 0
    columns = {}
    for keys in by_keys:
        present = np.concatenate(masks[keys]) if keys in masks else None
        columns[keys] = Values(np.concatenate(found.pop(keys)), present)
    return with_computed(catalog, ids, columns), view


def _present(keys: Keys, result: Any, episode: Episode) -> Array:
    """An info or an extra keeps the gaps of the one that it replaces, unless it has its own."""
    if isinstance(result, np.ma.MaskedArray):
        return Values.of_masked(result).mask()
    present = read(episode, keys).present if keys in episode.catalog.columns else None
    return np.ones(len(result), bool) if present is None else present


def _keys_for(catalog: Catalog, name: Name, known: KeyIndex) -> Keys:
    keys = known.find(name) or (name if isinstance(name, tuple) else tuple(str(name).split("/")))
    may_be = (
        ("observations", "actions", "rewards")
        if len(keys) == 1
        else ("observations", "actions", "images", *MASKED)
    )
    if not keys or keys[0] not in may_be:
        raise ValueError(
            f"with_columns cannot make {name!r}. It makes rewards, observations, actions, and "
            'columns under images/, infos/ or extras/, such as "extras/rtg"'
        )
    above = [keys[:depth] for depth in range(len(keys)) if keys[:depth] in known]
    for other in above + known.under(keys):
        if other != keys:
            raise ValueError(
                f"{name!r} cannot be a column beside {name_of(other)}. Give a function for each "
                "leaf, by its whole name"
            )
    if keys in known:
        return keys
    if (*keys[:-1], str(keys[-1]).removeprefix("_")) in known:
        raise ValueError(
            f"{name!r} is a mask. To set it, let its column's function give a np.ma array"
        )
    for depth in range(1, len(keys)):
        in_space = catalog.space_at(keys[:depth]) if catalog.under(keys[:depth]) else None
        if isinstance(in_space, spaces.Tuple):
            raise ValueError(f"{name!r} would be new in a Tuple. Put it under infos/ or extras/")
    return keys


def _checked(keys: Keys, result: Any, episode: Episode, earlier: list[Array]) -> Array:
    values = np.array(to_numpy(result))
    count, problem = len(episode) + (kind_of(keys).has_final), None
    is_text = kind_of(keys).has_mask and values.ndim == 1 and values.dtype.kind in "OU"
    if is_text and all(isinstance(value, str) for value in values):
        values = values.astype(object)
    elif values.dtype.kind not in "biuf":
        problem = "it must give an array of numbers"
    if values.shape[:1] != (count,):
        each = "one more than steps" if kind_of(keys).has_final else "one for each step"
        problem = f"it must give {count} entries, {each}"
    elif keys == ("rewards",) and values.ndim != 1:
        problem = "it must give one number for each step"
    elif earlier and (values.shape[1:], is_text) != (
        earlier[0].shape[1:],
        earlier[0].dtype == object,
    ):
        problem = f"earlier entries were {earlier[0].dtype} of shape {earlier[0].shape[1:]}"
    if problem:
        raise ValueError(
            f"The function for {name_of(keys)} gave {values.dtype} of shape {values.shape} for "
            f"episode {episode.id}, of {len(episode)} steps; {problem}"
        )
    return values.astype(np.float64) if keys == ("rewards",) else values
