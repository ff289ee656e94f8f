"""Reading Diffusion Policy's replay buffers: Zarr v2, in a folder or a zip."""

import math
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import LocalStore, WrapperStore, ZipStore

from gym_recorders.errors import DatasetError
from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.foreign import ForeignEpisode, Lazy, Names, reading
from gym_recorders.spaces.leaves import Array, Keys

_ENDS = ("meta", "episode_ends")
_KINDS = {"action": "actions", "reward": "rewards"}
_EXTRAS = ("timestamp", "stage")
# An array names its own codecs, and one of those that numcodecs has is pickle.
_CODECS = {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "delta", "shuffle", "vlen-utf8"}


class _WholeBlosc(WrapperStore[Any]):
    """Blosc reads past the end of a chunk that is cut short, and returns what it finds there."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is not None and key.rpartition("/")[2][:1].isdigit():
            stated = int.from_bytes(chunk[12:16].to_bytes(), "little")
            if len(chunk) < max(stated, 16):
                raise ValueError(f"{key} has only {len(chunk)} bytes")
        return chunk


class Reader(foreign.Reader):
    """Gives an import the episodes of a replay buffer of Diffusion Policy."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        super().__init__(path, files)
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
                    metadata = foreign.parse_json(read(file))
                    self._check_codecs(folder, metadata)
                    is_blosc = (metadata["compressor"] or {}).get("id") == "blosc"
                    checked = _WholeBlosc(store) if is_blosc else store
                    array = zarr.open_array(checked, path=folder, mode="r", zarr_format=2)
                self._check_chunks(folder, array, members)
                self._arrays[tuple(names)] = array
        if not self.path.is_dir():
            self.files.callback(store.close)
        about = foreign.parse_json(read(f"{root}.zattrs")) if f"{root}.zattrs" in members else {}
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

    def _check_codecs(self, folder: str, metadata: Any) -> None:
        for codec in filter(None, [metadata["compressor"], *(metadata.get("filters") or ())]):
            name = codec["id"]
            is_known = name.startswith("imagecodecs_") and name in numcodecs.registry.codec_registry
            if name not in _CODECS and not is_known:
                raise DatasetError(
                    f"{self.path}/{folder} needs the codec {name!r}, which is not read. For one of "
                    "imagecodecs, call imagecodecs.numcodecs.register_codecs() first"
                )

    def _check_chunks(self, folder: str, array: Any, members: list[str]) -> None:
        inner = [name.removeprefix(folder) for name in members if name.startswith(folder)]
        axes = max(array.ndim, 1)
        found = {x for x in inner if x[:1].isdigit() and x.count(".") + x.count("/") == axes - 1}
        if (absent := math.prod(array.cdata_shape) - len(found)) > 0 and array.size:
            self.notes.append(
                f"{folder[:-1]} lacks {absent} chunks, which read as {array.fill_value or 0}. "
                "Unless its writer skipped empty ones, the copy is incomplete"
            )

    def _read_edges(self) -> Array:
        with reading(f"{self.path}/meta/episode_ends"):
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
                    meta[names] = foreign.as_text(array[:])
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
            episode.columns[names] = foreign.stretch(column, first, episode.steps)
        episode.constants = {names: values[index] for names, values in self._meta.items()}
        episode.guesses.append(
            f"All arrays but {', '.join([*_KINDS, *_EXTRAS])} count as observations"
        )
        return episode

    def _column(self, array: Any) -> Lazy:
        """Holds on to the chunks read last, as one often has many episodes."""
        first, held, size = 0, np.zeros(0), array.chunks[0]

        def read(start: int, stop: int) -> Array:
            nonlocal first, held
            if not first <= start < stop <= first + len(held):
                first = start - start % size
                with reading(f"A chunk of {self.path}/{array.path}"):
                    held = foreign.as_text(array[first : stop + -stop % size])
            return held[start - first : stop - first]

        return Lazy(array.shape[0], read)
