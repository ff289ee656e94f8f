"""Columns in HDF5 files."""

import re
from typing import Any

import h5py
import numpy as np

from gym_recorders import limits
from gym_recorders.interop.exporting import Leaf
from gym_recorders.interop.foreign import ForeignEpisode, Lazy, Names, as_text

_CHUNK_BYTES = 2**16


def child(group: Any, name: str) -> Any:
    """Returns a group's member, unless HDF5 would read it from another file."""
    link = group.get(name, getlink=True)
    if link is None:
        raise KeyError(f"{group.name.rstrip('/')}/{name}")
    if isinstance(link, h5py.HardLink):
        node = group[name]
        if not isinstance(node, h5py.Dataset) or not (node.is_virtual or node.external):
            return node
    raise ValueError(f"{group.name.rstrip('/')}/{name} is a link, and links are not followed")


def numbered(group: Any) -> list[str]:
    """Returns a group's names with `demo_10` after `demo_9`."""

    def order(name: str) -> list[Any]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", name))]

    return sorted(group, key=order)


def attributes(node: Any) -> dict[str, Any]:
    """Returns attributes as Python's values, and arrays as lists."""
    values = {name: as_text(np.asarray(value)) for name, value in node.attrs.items()}
    return {name: value.tolist() for name, value in values.items()}


def collect(group: Any, episode: ForeignEpisode, names: Names = ()) -> None:
    """Adds each dataset below a group to an episode."""
    if len(names) > limits.MAX_NESTING or len(episode.columns) > limits.MAX_COLUMNS:
        raise ValueError(f"{group.name} nests too deep, or has too many datasets")
    for name in group:
        node = child(group, name)
        if isinstance(node, h5py.Group):
            collect(node, episode, (*names, name))
        elif node.shape:
            episode.columns[*names, name] = _column(node)
        else:
            episode.constants[*names, name] = node[()]


def _column(dataset: Any) -> Lazy:
    return Lazy(len(dataset), lambda start, stop: as_text(dataset[start:stop]))


def create(group: Any, names: Names, leaf: Leaf, shape: tuple[int, ...]) -> Any:
    """Makes a dataset. Images get gzip, the one compression that every HDF5 reader has."""
    dtype = h5py.string_dtype() if leaf.is_text else leaf.dtype
    options = {}
    if leaf.is_image:
        chunks = (min(max(_CHUNK_BYTES // leaf.nbytes, 1), shape[0]), *shape[1:])
        options = {"chunks": chunks, "compression": "gzip", "compression_opts": 1}
    return group.create_dataset("/".join(names), shape, dtype, **options)
