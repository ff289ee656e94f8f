"""Finding keys such as "a/b" in a nested space, and the sub-space that they make."""

from collections.abc import Iterable

from gymnasium import spaces

from gym_recorders.spaces.leaves import Key, Keys, Space, children, leaves, name_of, with_children


def find(name: Key | Keys, candidates: Iterable[Keys]) -> Keys | None:
    """Returns the leaf or subtree that `name` means, or None.

    A key that itself holds a slash wins over nested keys. A tuple is taken literally.
    """
    prefixes = {keys[:depth] for keys in candidates for depth in range(1, len(keys) + 1)}
    if isinstance(name, tuple):
        return name if name in prefixes else None
    matches = [keys for keys in prefixes if name_of(keys) == str(name)]
    return min(matches, key=lambda keys: _rank(keys, type(name)), default=None)


def _rank(keys: Keys, wanted: type) -> list[tuple[int, bool]]:
    return [(-len(str(key)), not isinstance(key, wanted)) for key in keys]


def find_in_space(name: Key | Keys, space: Space) -> Keys:
    """Like `find`, with an error that lists the keys there are."""
    known = leaves(space)
    keys = find(name, known)
    if keys is None:
        has = f"its keys are {[name_of(keys) for keys in known]}"
        if () in known:
            has = f"it is a {type(space).__name__}, which has no keys"
        raise ValueError(f"The observation has no key {name!r}: {has}")
    return keys


def subspace(space: Space, wanted: list[Keys]) -> tuple[Space, dict[Keys, Keys]]:
    """Returns the part of a space under the wanted keys, and where each of its leaves was.

    A leaf moves when an entry before it in a Tuple is left out.
    """
    inner = children(space)
    if inner is None or () in wanted:
        return space, {keys: keys for keys in leaves(space)}
    kept: dict[Key, Space] = {}
    origins: dict[Keys, Keys] = {}
    for key, child in inner.items():
        if below := [keys[1:] for keys in wanted if keys[0] == key]:
            new_key = len(kept) if isinstance(space, spaces.Tuple) else key
            kept[new_key], moves = subspace(child, below)
            origins |= {(new_key, *new): (key, *old) for new, old in moves.items()}
    return with_children(space, kept), origins
