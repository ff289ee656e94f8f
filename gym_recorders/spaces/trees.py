"""Nested values and spaces: flattening and nesting them, and finding their parts by name."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.spaces.leaves import (
    Array,
    Key,
    Keys,
    Space,
    children,
    leaves,
    name_of,
    with_children,
)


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


class KeyIndex:
    """Finds leaves and subtrees by name, in a time that does not depend on their number."""

    def __init__(self, leaf_keys: Iterable[Keys]) -> None:
        self._under: dict[Keys, dict[Keys, None]] = {}
        self._named: dict[str, list[Keys]] = {}
        for keys in leaf_keys:
            self.add(keys)

    def add(self, keys: Keys) -> None:
        for prefix in (keys[:depth] for depth in range(len(keys) + 1)):
            if prefix and prefix not in self._under:
                self._named.setdefault(name_of(prefix), []).append(prefix)
            self._under.setdefault(prefix, {})[keys] = None

    def __contains__(self, keys: Keys) -> bool:
        """Says whether some keys are a leaf's."""
        return keys in self._under.get(keys, ())

    def find(self, name: Key | Keys) -> Keys | None:
        """Returns the leaf or subtree that `name` means, or None.

        A key that itself holds a slash wins over nested keys. A tuple is taken literally.
        """
        if isinstance(name, tuple):
            return name if name and name in self._under else None
        matches = self._named.get(str(name), ())
        return min(matches, key=lambda keys: _rank(keys, type(name)), default=None)

    def under(self, prefix: Keys) -> list[Keys]:
        """Returns the leaves at or below some keys, in their order."""
        return list(self._under.get(prefix, ()))


def _rank(keys: Keys, wanted: type) -> list[tuple[int, bool]]:
    return [(-len(str(key)), not isinstance(key, wanted)) for key in keys]


def find_in_space(names: Iterable[Key | Keys], space: Space) -> list[Keys]:
    """Returns what each name means in an observation, or an error that lists its keys."""
    known = leaves(space)
    index, found = KeyIndex(known), []
    for name in names:
        if (keys := index.find(name)) is None:
            has = f"its keys are {[name_of(keys) for keys in known]}"
            if () in known:
                has = f"it is a {type(space).__name__}, which has no keys"
            raise ValueError(f"The observation has no key {name!r}: {has}")
        found.append(keys)
    return found


def with_leaf(space: Space | None, keys: Keys, leaf: Space) -> Space:
    """Returns a space with a leaf added or replaced."""
    if not keys:
        return leaf
    space = spaces.Dict() if space is None else space
    inner = children(space) or {}
    return with_children(space, inner | {keys[0]: with_leaf(inner.get(keys[0]), keys[1:], leaf)})


def subspace(space: Space, wanted: list[Keys]) -> tuple[Space, dict[Keys, Keys]]:
    """Returns the part of a space under the wanted keys, and where each of its leaves was.

    A leaf moves when an entry before it in a Tuple is left out.
    """
    inner = children(space)
    if inner is None or () in wanted:
        return space, {keys: keys for keys in leaves(space)}
    kept: dict[Key, Space] = {}
    origins: dict[Keys, Keys] = {}
    by_child: dict[Key, list[Keys]] = {}
    for keys in wanted:
        by_child.setdefault(keys[0], []).append(keys[1:])
    for key, child in inner.items():
        if below := by_child.get(key):
            new_key = len(kept) if isinstance(space, spaces.Tuple) else key
            kept[new_key], moves = subspace(child, below)
            origins |= {(new_key, *new): (key, *old) for new, old in moves.items()}
    return with_children(space, kept), origins
