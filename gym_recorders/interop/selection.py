"""The columns that an import is asked for."""

from collections.abc import Mapping
from typing import Any

from gym_recorders.errors import DatasetError
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.manifest import owner_of
from gym_recorders.spaces.leaves import Array, Keys, Space, leaves, name_of
from gym_recorders.spaces.subsets import subspace


class Selection:
    """Keeps columns by their names here or in the other format. None keeps all.

    Attributes:
        spaces: The parts of the source's stated spaces that are kept.
    """

    def __init__(self, wanted: tuple[str, ...] | None) -> None:
        self.spaces: dict[str, Space] = {}
        self._wanted = wanted
        # Leaving an entry of a Tuple out renumbers those after it.
        self._moves: dict[Keys, Keys] = {}
        self._left_out: set[Keys] = set()

    def settle(self, destinations: Mapping[Names, Keys], stated: Mapping[str, Space]) -> None:
        """Checks the names against the first episode's columns."""
        self.spaces, self._moves = dict(stated), {}
        if self._wanted is None:
            return
        known = {"rewards"}.union(*(_names_of(*x) for x in destinations.items()))
        for name in self._wanted:
            if name not in known:
                listed = sorted({name_of(owner_of(keys)) for keys in destinations.values()})
                raise DatasetError(f"The source has no column {name!r}. It has {listed}")
        kept = set(self.kept_destinations(destinations).values())
        self._left_out = set(destinations.values()) - kept
        for kind, space in stated.items():
            del self.spaces[kind]
            if below := [keys[1:] for keys in leaves(space, (kind,)) if keys in kept]:
                self.spaces[kind], moves = subspace(space, below)
                self._moves |= {(kind, *old): (kind, *new) for new, old in moves.items()}

    def kept_destinations(self, destinations: Mapping[Names, Keys]) -> dict[Names, Keys]:
        """Returns those that are kept, with where they go. A mask goes with its values."""
        if self._wanted is None:
            return dict(destinations)
        wanted = {"rewards", *self._wanted}
        chosen = {k for n, k in destinations.items() if wanted & _names_of(n, k)}
        return {
            names: self._moves.get(keys, keys)
            for names, keys in destinations.items()
            if keys in chosen or owner_of(keys) in chosen
        }

    def kept_keys(self, columns: set[Keys]) -> set[Keys]:
        """Returns where those of the first episode's columns go that are kept."""
        return {self._moves.get(keys, keys) for keys in columns - self._left_out}

    def axis_names(
        self, stated: Mapping[str, Any], samples: Mapping[Keys, Array]
    ) -> dict[str, Any]:
        """Returns the names along the last axis, for the kept columns that they fit."""
        origins = {new: old for old, new in self._moves.items()}
        fitting = {}
        for keys, sample in samples.items():
            names = stated.get(name_of(origins.get(keys, keys)))
            size = sample.shape[-1] if sample.ndim > 1 else 1
            is_text = isinstance(names, list) and all(isinstance(name, str) for name in names)
            if is_text and len(names or ()) == size and keys != ("rewards",):
                fitting[name_of(keys)] = names
        return fitting


def _names_of(names: Names, keys: Keys) -> set[str]:
    """Returns all that chooses a column: its two names, and those of the subtrees around it."""
    levels = [name_of(x).split("/") for x in (keys, names)]
    return {name_of(x[: depth + 1]) for x in levels for depth in range(len(x))}
