"""Diffusion Policy's replay buffers: Zarr v2, in a folder or a zip."""

import json
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from gym_recorders.errors import DatasetError
from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import zarr2
from gym_recorders.interop.documents import checked, parse_json
from gym_recorders.interop.exporter import Export, Leaf
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import Lazy, as_text, buffered, stretch
from gym_recorders.interop.problems import reading
from gym_recorders.spaces.leaves import Array, Keys

_ENDS = ("meta", "episode_ends")
_KINDS = {"action": "actions", "reward": "rewards"}
_EXTRAS = ("timestamp", "stage")
_ARRAY = {"shape": [int], "chunks": [int], "dtype": str, "compressor?": {"id": str}}
_ARRAY |= {"filters?": [{"id": str}]}


class Reader(foreign.Reader):
    """Gives an import the episodes of a replay buffer of Diffusion Policy."""

    is_uniform = True

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        store: Any
        read: Callable[[str], bytes]
        if self.path.is_dir():
            store, root = LocalStore(self.path, read_only=True), ""
            members = [file.relative_to(self.path).as_posix() for file in self.path.rglob("*")]
            read = lambda name: (self.path / name).read_bytes()  # noqa: E731
        else:
            archive = self.files.enter_context(zipfile.ZipFile(self.path))
            members, read = archive.namelist(), archive.read
            root = self._root_in(members)
            store = ZipStore(self.path, mode="r")
        self._arrays: dict[Names, Any] = {}
        for file in sorted(members):
            *names, last = file.removeprefix(root).split("/")
            if file.startswith(root) and last == ".zarray" and names[:1] in (["data"], ["meta"]):
                folder = file.removesuffix(last)
                with reading(f"{self.path}/{file}"):
                    metadata = checked(parse_json(read(file)), _ARRAY, f"{self.path}/{file}")
                    array = zarr2.open_array(
                        store, folder, metadata, f"{self.path}/{folder}", self.claims
                    )
                self.claims.array(
                    folder[:-1], array.shape, np.dtype(metadata["dtype"]), array.chunks
                )
                if zarr2.is_lossy(metadata):
                    self.notes.append(
                        f"{folder[:-1]} was stored with a lossy codec. It is kept as it decodes"
                    )
                self._arrays[tuple(names)] = array
        if not self.path.is_dir():
            self.files.callback(store.close)
        about = parse_json(read(f"{root}.zattrs")) if f"{root}.zattrs" in members else {}
        self.manifest = about.pop(manifest.NAME, None)
        self.arguments["metadata"] = {"diffusion-policy": about}
        self._edges = self._read_edges()
        self.count = len(self._edges) - 1
        self._meta = self._take_meta()
        self._columns = {names: self._column(array) for names, array in self._arrays.items()}

    def _root_in(self, members: list[str]) -> str:
        marker = "meta/episode_ends/.zarray"
        roots = [name.removesuffix(marker) for name in members if name.endswith(marker)]
        if len(set(roots)) > 1:
            raise DatasetError(f"{self.path} holds {len(roots)} replay buffers. Unpack it first")
        return roots[0]

    def _read_edges(self) -> Array:
        with reading(f"{self.path}/meta/episode_ends"):
            self.claims.episodes(self._arrays[_ENDS].size)
            ends = self._arrays.pop(_ENDS)[:]
            edges = np.concatenate([[0], ends]).astype(np.int64)
            if (np.diff(edges) < 0).any():
                raise ValueError("its values do not rise")
        return edges

    def _take_meta(self) -> dict[Names, Array]:
        meta = {}
        for names, array in list(self._arrays.items()):
            if names[0] == "data" and array.shape[:1] != (self._edges[-1],):
                raise ValueError(
                    f"{'/'.join(names)} has the shape {array.shape}, "
                    f"but the episodes end at step {self._edges[-1]}"
                )
            if names[0] == "meta":
                del self._arrays[names]
                if array.shape[:1] == (self.count,):
                    meta[names] = as_text(array[:])
                else:
                    self.notes.append(f"{'/'.join(names)} is left out: it is not by episode")
        return meta

    def keys_of(self, names: Names) -> Keys:
        if names[0] == "meta" or names[1] in _EXTRAS:
            return ("extras", *names[1:])
        return (
            (_KINDS[names[1]], *names[2:]) if names[1] in _KINDS else ("observations", *names[1:])
        )

    def episode(self, index: int) -> ForeignEpisode:
        first, stop = self._edges[index : index + 2].tolist()
        episode = ForeignEpisode(f"episode {index}", stop - first)
        for names, column in self._columns.items():
            episode.columns[names] = stretch(column, first, episode.steps)
        episode.constants = {names: values[index] for names, values in self._meta.items()}
        episode.guesses.append(
            f"All arrays but {', '.join([*_KINDS, *_EXTRAS])} count as observations"
        )
        return episode

    def _column(self, array: Any) -> Lazy:
        def read(start: int, stop: int) -> Array:
            with reading(f"A chunk of {self.path}/{array.path}"):
                return as_text(array[start:stop])

        return buffered(Lazy(array.shape[0], read), array.chunks[0])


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
