"""Finding keys such as "a/b" in a nested space, and the sub-space that they make."""

from collections.abc import Iterable

from gymnasium import spaces

from gym_recorders.spaces.leaves import Key, Keys, Space, children, leaves, name_of, with_children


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
