"""Which columns a copy takes from each of its sources, under which names, and in which spaces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.errors import DatasetError
from gym_recorders.format.agreement import names_difference
from gym_recorders.reader.catalog import Name
from gym_recorders.reader.computed import ComputedColumn
from gym_recorders.spaces.leaves import (
    Keys,
    Space,
    array_type,
    children,
    leaves,
    name_of,
    widest_box,
    with_children,
)
from gym_recorders.spaces.serialization import canonical, to_json
from gym_recorders.spaces.trees import KeyIndex, nest_tree, subspace

# A column may move between these kinds.
_SEEN = {"observations", "images"}


class Projection:
    """The columns that a copy takes from one view.

    Attributes:
        origins: For each column of the copy, the view's own. Rewards are always among them.
        spaces: Those of the "observations" and "actions" that the copy gets.
        used: Those of the given names that mean something in this view.
        changed: The view's columns that are computed or renamed, and the new ones of the latter.
    """

    def __init__(
        self, view: Dataset, columns: list[Name] | None, rename: Mapping[Name, Name]
    ) -> None:
        self.view, catalog = view, view.catalog
        self.used: set[Name] = set()
        stored = [
            keys for keys in catalog.columns if keys[0] not in ("terminations", "truncations")
        ]
        renamed = self._renamed(stored, rename)
        kept = stored if columns is None else self._chosen(columns, stored, renamed)
        catalog.require_same_names(view.ids, kept)
        moves = {old: new for old, new in renamed.items() if old in kept}
        self.changed = [keys for keys in kept if isinstance(catalog.columns[keys], ComputedColumn)]
        self.changed += [*moves, *moves.values()]
        self.origins = _by_new_name({keys: moves.get(keys, keys) for keys in kept})
        self.spaces: dict[str, Space] = {}
        for kind in ("observations", "actions"):
            if any(keys[0] == kind for keys in [*moves, *moves.values()]):
                self._rebuild_space(kind)
            elif kind in catalog.spaces:
                self._cut_space(kind)

    def _renamed(self, stored: list[Keys], rename: Mapping[Name, Name]) -> dict[Keys, Keys]:
        index, moves = KeyIndex(stored), {}
        found = [(keys, name) for name in rename if (keys := index.find(name))]
        for old, name in sorted(found, key=lambda pair: len(pair[0])):  # a leaf wins over a subtree
            given = rename[name]
            new = given if isinstance(given, tuple) else tuple(str(given).split("/"))
            self.used.add(name)
            for keys in index.under(old):
                moves[keys] = _checked_move(keys, (*new, *keys[len(old) :]))
        return {old: new for old, new in moves.items() if old != new}

    def _chosen(self, names: list[Name], stored: list[Keys], moves: dict[Keys, Keys]) -> list[Keys]:
        """A column can be chosen by its old name or by its new one."""
        old, new = KeyIndex(self.view.catalog.columns), KeyIndex(moves.values())
        wanted_old: set[Keys] = {("rewards",)}
        wanted_new: set[Keys] = set()
        for name in names:
            for index, wanted in ((old, wanted_old), (new, wanted_new)):
                if prefix := index.find(name):
                    wanted.update(index.under(prefix))
                    self.used.add(name)
        return [keys for keys in stored if keys in wanted_old or moves.get(keys) in wanted_new]

    def _cut_space(self, kind: str) -> None:
        catalog = self.view.catalog
        below = [keys[1:] for keys in self.origins if keys[0] == kind]
        if len(below) == len(catalog.under((kind,))):
            self.spaces[kind] = catalog.spaces[kind]
        elif below:  # leaving an entry of a Tuple out renumbers those after it
            self.spaces[kind], moves = subspace(catalog.spaces[kind], below)
            self.origins = {new: old for new, old in self.origins.items() if new[0] != kind}
            self.origins |= {(kind, *new): (kind, *old) for new, old in moves.items()}

    def _rebuild_space(self, kind: str) -> None:
        catalog, found = self.view.catalog, {}
        for new, old in self.origins.items():
            if new[0] == kind:
                info, own = catalog.columns[old].info, catalog.space_at(old)
                found[new] = widest_box(info.dtype, info.shape) if own is None else own
        if found:
            self.spaces[kind] = _as_space(nest_tree(found)[kind])

    def image_types(self) -> dict[Keys, Any]:
        columns = self.view.catalog.columns
        infos = {new: columns[old].info for new, old in self.origins.items() if new[0] == "images"}
        return {keys: f"{info.dtype} of shape {info.shape}" for keys, info in infos.items()}

    def names(self) -> dict[str, list[str]]:
        known = self.view.names
        pairs = ((name_of(new), name_of(old)) for new, old in self.origins.items())
        return {new: known[old] for new, old in pairs if old in known}


def _checked_move(old: Keys, new: Keys) -> Keys:
    stays = old[0] == new[0] != "rewards" or {old[0], new[0]} <= _SEEN
    has_name = len(new) > 1 or new[0] in ("observations", "actions")
    if not (stays and has_name) or "" in new:
        raise ValueError(
            f"{name_of(old)} cannot become {name_of(new)!r}. Give its whole new name, such as "
            '"images/front". A column keeps its kind, or moves between observations and images'
        )
    return new


def _by_new_name(moves: dict[Keys, Keys]) -> dict[Keys, Keys]:
    """Turns the mapping round, and refuses a column that would lie at or below another."""
    origins: dict[Keys, Keys] = {}
    for old, new in moves.items():
        origins.setdefault(new, old)
    for old, new in moves.items():
        for other in filter(None, (origins.get(new[: depth + 1]) for depth in range(len(new)))):
            if other != old and (moves[other], new) != (other, old):
                raise ValueError(
                    f"rename would put both {name_of(other)} and {name_of(old)} at "
                    f"{name_of(moves[other])}. Rename the other too, or leave it out with columns="
                )
    return origins


def _as_space(tree: Any) -> Space:
    if isinstance(tree, spaces.Space):
        return tree
    inner = {key: _as_space(branch) for key, branch in tree.items()}
    is_tuple = list(inner) == list(range(len(inner)))
    return with_children(spaces.Tuple(()) if is_tuple else spaces.Dict(), inner)


def project(
    views: list[Dataset], columns: list[Name] | None, rename: Mapping[Name, Name]
) -> list[Projection]:
    """Returns the projections of those views that have episodes, or else of the first."""
    projections = [Projection(view, columns, rename) for view in views]
    for name in [*(columns or ()), *rename]:
        if not any(name in projection.used for projection in projections):
            views[0].catalog.find(name)  # which raises, unless it is a label or a flag
            if name in rename:
                raise ValueError(f"{name!r} cannot be renamed")
    return [x for x in projections if len(x.view)] or projections[:1]


def merged_spaces(projections: list[Projection]) -> dict[str, Space]:
    """Returns spaces that hold the values of all views, or says how those differ."""
    first, first_columns = projections[0], _declared(projections[0])
    merged: dict[Keys, Any] = {}
    for projection in projections:
        own = _declared(projection)
        if differing := own.keys() ^ first_columns.keys():
            keys = min(differing, key=name_of)
            has, lacks = (projection, first) if keys in own else (first, projection)
            raise DatasetError(
                f"{_place(has)} has {name_of(keys)}, and {_place(lacks)} has not. Name the columns "
                "that all have with columns= (--columns), or match them with rename= (--rename)"
            )
        for keys, leaf in own.items():
            if (wider := _wider(merged.get(keys, leaf), leaf)) is None:
                raise DatasetError(
                    f"{name_of(keys)} is {merged[keys]} in {_place(first)} and {leaf} in "
                    f"{_place(projection)}. Leave it out with columns=, or make them alike with "
                    "with_columns"
                )
            merged[keys] = wider
    return {kind: _with_leaves(space, (kind,), merged) for kind, space in first.spaces.items()}


def _declared(projection: Projection) -> dict[Keys, Any]:
    """Returns the space of each observation and action, and the type of each image."""
    found = [leaves(space, (kind,)) for kind, space in projection.spaces.items()]
    return {keys: leaf for own in found for keys, leaf in own.items()} | projection.image_types()


def _wider(first: Any, second: Any) -> Any:
    """Returns the one of two leaves that holds both, if they differ only in their bounds."""
    if not isinstance(first, spaces.Space):
        return first if first == second else None
    if first is second or canonical(to_json(first)) == canonical(to_json(second)):
        return first
    are_boxes = isinstance(first, spaces.Box) and isinstance(second, spaces.Box)
    if not are_boxes or array_type(first) != array_type(second):
        return None
    assert isinstance(first, spaces.Box)
    low, high = np.minimum(first.low, second.low), np.maximum(first.high, second.high)
    return spaces.Box(low, high, first.shape, low.dtype.type)


def _with_leaves(space: Space, keys: Keys, found: dict[Keys, Any]) -> Space:
    if (inner := children(space)) is None:
        return cast(Space, found[keys])
    return with_children(space, {k: _with_leaves(x, (*keys, k), found) for k, x in inner.items()})


def merged_names(projections: list[Projection]) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for projection in projections:
        if difference := names_difference(merged, own := projection.names()):
            raise DatasetError(
                f"These episodes cannot be mixed: in one source {difference} as in "
                f"{_place(projection)}. Leave that column out"
            )
        merged |= own
    return merged


def _place(projection: Projection) -> str:
    return ", ".join(projection.view.catalog.locations)
