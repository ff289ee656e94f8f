"""`Dataset.labels`: nested masked arrays, of which the large ones are read only when indexed."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.labels import LabelColumn
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.trees import flatten_tree, nest_masked


def label_tree(catalog: Catalog, ids: Array) -> Any:
    """Returns a dict, or where a label is large, a mapping that works like one."""
    found = {}
    for keys, label in catalog.labels.items():
        read = functools.partial(_masked, label, ids)
        found[keys[1:]] = read if label.is_large else read(), label.is_set(ids)
    return _resolved(nest_masked(found)[0])


def _masked(label: LabelColumn, ids: Array) -> Any:
    return label.of_episodes(ids).as_masked()


def _resolved(value: Any) -> Any:
    if isinstance(value, dict) and any(map(callable, flatten_tree(value).values())):
        return _LazyTree(value)
    return value() if callable(value) else value


class _LazyTree(Mapping[Any, Any]):
    def __init__(self, tree: dict[Any, Any]) -> None:
        self._tree = tree

    def __getitem__(self, key: Any) -> Any:
        self._tree[key] = value = _resolved(self._tree[key])
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._tree

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tree)

    def __len__(self) -> int:
        return len(self._tree)

    def __repr__(self) -> str:
        return f"<labels {list(self._tree)}>"
