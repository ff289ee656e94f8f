"""Writing Diffusion Policy's replay buffers."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from gym_recorders.interop import manifest
from gym_recorders.interop.exporting import Export, Leaf
from gym_recorders.interop.foreign import Names
from gym_recorders.spaces.leaves import Array

_CHUNK_BYTES = 2**20


class _Appender:
    """Fills an array in whole chunks, as zarr would write a chunk again for each episode in it."""

    def __init__(self, group: Any, name: str, leaf: Leaf, steps: int) -> None:
        self._chunk = 1 if leaf.is_image else min(_CHUNK_BYTES // max(leaf.nbytes, 1) + 1, steps)
        self._array = _create(group, name, (steps, *leaf.shape), self._chunk, leaf.dtype)
        self._held: list[Array] = []
        self._written = self._count = 0

    def add(self, values: Array) -> None:
        self._held.append(values)
        self._count += len(values)
        is_last = self._count == self._array.shape[0]
        stop = self._count if is_last else self._count - self._count % self._chunk
        if stop > self._written:
            ready, rest = np.split(np.concatenate(self._held), [stop - self._written])
            self._array[self._written : stop] = ready
            self._held, self._written = [rest.copy()], stop


def _create(group: Any, name: str, shape: tuple[int, ...], chunk: int, dtype: Any) -> Any:
    return group.create_array(
        name,
        shape=shape,
        chunks=(chunk, *shape[1:]),
        dtype=str if dtype.kind == "O" else dtype,
        compressors=numcodecs.Blosc("zstd", 1),
        config={"write_empty_chunks": True},
    )


def write(export: Export, path: Path) -> None:
    as_zip = export.target.suffix == ".zip"
    folder = path.with_name("unzipped") if as_zip else path
    used: set[str] = set()

    def propose(leaf: Leaf) -> Names:
        prefix = [leaf.kind[:-1]] if leaf.kind in ("actions", "rewards", "infos") else []
        name = "_".join([*prefix, *leaf.inner]) or ("img" if leaf.is_image else "state")
        while name.casefold() in used or name == "zarr.json":  # names are folders here
            name += "_"
        used.add(name.casefold())
        return ("data", name)

    export.name(propose)
    export.notes.append("Final observations are left out: the format has no place for them")
    root = zarr.open_group(folder, mode="w", zarr_format=2)
    data, steps = root.create_group("data"), export.dataset.total_steps
    arrays = {names: _Appender(data, names[1], x, steps) for names, x in export.columns.items()}
    for _, episode in export.episodes():
        for _, columns in export.stretches(episode):
            for names, values in columns.items():
                arrays[names].add(values)
    ends = np.cumsum(export.dataset.episodes["length"], dtype=np.int64)
    _create(root.create_group("meta"), "episode_ends", ends.shape, len(ends), ends.dtype)[:] = ends
    root.attrs[manifest.NAME] = json.loads(export.manifest())
    if as_zip:
        with zipfile.ZipFile(path, "w") as archive:
            for file in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(file, file.relative_to(folder))
