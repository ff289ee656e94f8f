"""Nested dicts that no space describes, such as infos, as flat dicts by their keys, and back."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gym_recorders.spaces.leaves import Array, Keys


def flatten_tree(
    tree: Any, keys: Keys = (), is_branch: Callable[[Mapping[Any, Any]], bool] = lambda _: True
) -> dict[Keys, Any]:
    """Returns each leaf by its keys. A dict that `is_branch` refuses counts as a leaf."""
    if not (isinstance(tree, Mapping) and is_branch(tree)):
        return {keys: tree}
    found: dict[Keys, Any] = {}
    for key, inner in tree.items():
        found |= flatten_tree(inner, (*keys, key), is_branch)
    return found


def nest_tree(found: Mapping[Any, Any]) -> dict[Any, Any]:
    """Undoes `flatten_tree`."""
    tree: dict[Any, Any] = {}
    for keys, value in found.items():
        branch = tree
        for key in keys[:-1]:
            branch = branch.setdefault(key, {})
        branch[keys[-1]] = value
    return tree


def nest_masked(found: dict[Keys, Any]) -> tuple[Any, Array | None]:
    """Nests `(values, mask)` pairs with `_key` masks. Also returns which entries have anything."""
    if () in found and len(found) == 1:
        return found[()][0], found[()][1]
    groups: dict[Any, dict[Keys, Any]] = {}
    for keys, values in found.items():
        # A key that is a value in one part and a dict in another keeps the value under "".
        groups.setdefault(keys[0] if keys else "", {})[keys[1:]] = values
    tree: dict[Any, Any] = {}
    anywhere = None
    for key, group in groups.items():
        tree[key], present = nest_masked(group)
        if present is not None:
            tree.setdefault(f"_{key}", present)
            anywhere = present if anywhere is None else anywhere | present
    return tree, anywhere


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, inner) for key, inner in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, inner) for inner in tree)
    return function(tree)


def read_only(value: Any) -> Any:
    """Returns a value in a form through which a user's function cannot change the agent's."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    elif isinstance(value, dict):
        value = copy.copy(value)
        value.update({key: read_only(inner) for key, inner in value.items()})
    elif type(value) is tuple and value and not isinstance(value[0], str):
        value = tuple(map(read_only, value))
    return value
