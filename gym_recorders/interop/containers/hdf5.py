"""Columns in HDF5 files."""

import functools
import itertools
import math
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gym_recorders import limits
from gym_recorders.errors import DatasetError
from gym_recorders.interop.exporter import Leaf
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import Lazy, as_text
from gym_recorders.interop.problems import Claims, SourceError, reading
from gym_recorders.spaces.leaves import Array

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
    raise SourceError(
        f"{group.name.rstrip('/')}/{name} of {group.file.filename} is a link, and links are not "
        "followed. Copy the data into the file"
    )


def numbered(group: Any) -> list[str]:
    """Returns a group's names with `demo_10` after `demo_9`."""

    def order(name: str) -> list[Any]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", name))]

    return sorted(group, key=order)


def attributes(node: Any) -> dict[str, Any]:
    """Returns attributes as Python's values, and arrays as lists."""
    values = {name: as_text(np.asarray(value)) for name, value in node.attrs.items()}
    return {name: value.tolist() for name, value in values.items()}


def arrays(group: Any) -> dict[Names, Any]:
    """Returns each dataset below a group."""
    found, visits = {}, itertools.count()

    def visit(parent: Any, names: Names) -> None:
        for name in parent:
            # Groups that are linked twice at each level would take for ever.
            if len(names) > limits.MAX_NESTING or next(visits) > limits.MAX_COLUMNS:
                raise DatasetError(
                    f"{group.file.filename} has too much in {group.name}. The limits are "
                    f"{limits.MAX_COLUMNS} groups and arrays, in {limits.MAX_NESTING} levels"
                )
            if isinstance(node := child(parent, name), h5py.Group):
                visit(node, (*names, name))
            else:
                found[*names, name] = node

    visit(group, ())
    return found


def collect(group: Any, episode: ForeignEpisode, claims: Claims) -> None:
    """Adds each dataset below a group to an episode."""
    for names, dataset in arrays(group).items():
        if dataset.shape:
            episode.columns[names] = column(dataset, claims)
        else:
            episode.constants[names] = whole(dataset, claims)


def whole(dataset: Any, claims: Claims) -> Any:
    claims.array(dataset.name, (1, *(dataset.shape or ())), dataset.dtype, dataset.chunks or ())
    return dataset[()]


def column(dataset: Any, claims: Claims) -> Lazy:
    claims.array(dataset.name, dataset.shape, dataset.dtype, dataset.chunks or ())
    is_whole = functools.cache(lambda: _is_whole(dataset))

    def read(start: int, stop: int) -> Array:
        if not is_whole():
            claims.refuse_absent(f"{dataset.name} has values that were never written")
        return as_text(dataset[start:stop])

    return Lazy(len(dataset), read)


def _is_whole(dataset: Any) -> bool:
    """HDF5 gives zeros for what a killed writer has made room for and not written."""
    if not dataset.chunks:
        return not dataset.size or dataset.id.get_storage_size() > 0
    counts = (-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= math.prod(counts))


def open_file(path: Path, files: ExitStack) -> Any:
    with reading(path):
        return files.enter_context(h5py.File(path, "r"))


def create(group: Any, names: Names, leaf: Leaf, shape: tuple[int, ...]) -> Any:
    """Makes a dataset. Images get gzip, the one compression that every HDF5 reader has."""
    dtype = h5py.string_dtype() if leaf.is_text else leaf.dtype
    options = {}
    if leaf.is_image:
        chunks = (min(max(_CHUNK_BYTES // leaf.nbytes, 1), shape[0]), *shape[1:])
        options = {"chunks": chunks, "compression": "gzip", "compression_opts": 1}
    return group.create_dataset("/".join(names), shape, dtype, **options)
