"""Reading Minari's datasets, in HDF5, Arrow or Parquet."""

import functools
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.columns import mapped
from gym_recorders.interop.containers import arrow, hdf5, parquet, pictures
from gym_recorders.interop.documents import as_json, checked, inside, parse_json, read_json
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.minari import space_json
from gym_recorders.interop.notes import Note
from gym_recorders.interop.problems import SourceError, reading
from gym_recorders.spaces.leaves import Array, Keys, Space, children, name_of
from gym_recorders.spaces.trees import flatten_tree

_SPACES = {"observations": "observation_space", "actions": "action_space"}
_METADATA = {"total_episodes": int, "data_format?": str, "env_spec?": str}
_METADATA |= {"observation_space?": str, "action_space?": str}
# What follows from the episodes themselves.
_COUNTS = {"id", "total_steps", "total_timesteps"} | {
    f"rewards_{x}" for x in ("sum", "mean", "std", "min", "max")
}


class Reader(foreign.Reader):
    """Gives an import the episodes of a Minari dataset."""

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        metadata = self._read_metadata()
        self.manifest = manifest.find(self.path)
        self._format = metadata.get("data_format", "hdf5")
        self._leaves: dict[Names, tuple[Keys, Space]] = {}
        with reading(self.path / "metadata.json"):
            for kind, field in _SPACES.items():
                if stated := metadata.pop(field, None):
                    self.spaces[kind] = space_json.parse(parse_json(stated))
                    self._index(self.spaces[kind], (kind,), (kind,))
            if spec := metadata.get("env_spec"):
                self.arguments["env_spec"] = _env_spec(parse_json(spec))
        self.arguments["metadata"] = {"minari": metadata}
        self.count = count = metadata["total_episodes"]
        self.claims.episodes(count)
        if self._format == "hdf5":
            found = len(self._file)
        else:
            found = sum(child.name.isdigit() for child in self.path.iterdir())
        if found < count and not source.skip_damaged:
            raise SourceError(
                f"{self.path} has {found} episodes, but its metadata says {count}. Copy it again, "
                "or import those that are there with --skip-damaged"
            )
        if found > count:
            self.notes.append(
                f"Of {found} episodes, the metadata counts {count}, and the rest is left out"
            )

    @functools.cached_property
    def _file(self) -> Any:
        return hdf5.open_file(self.path / "main_data.hdf5", self.files)

    def _read_metadata(self) -> Any:
        file, data = self.path / "metadata.json", self.path / "main_data.hdf5"
        if not file.exists() and data.exists() and "total_episodes" in self._file.attrs:
            # Minari 0.4 has it in the attributes.
            return checked(as_json(hdf5.attributes(self._file)), _METADATA, str(data))
        return read_json(file, _METADATA)

    def _index(self, space: Space, names: Names, keys: Keys) -> None:
        if (inner := children(space)) is None:
            self._leaves[names] = (keys, space)
            return
        prefix = "_index_" if isinstance(space, spaces.Tuple) and self._format == "hdf5" else ""
        for key, child in inner.items():
            self._index(child, (*names, *f"{prefix}{key}".split("/")), (*keys, key))

    def keys_of(self, names: Names) -> Keys:
        if names in self._leaves:
            return self._leaves[names][0]
        return names if names[0] in (*_SPACES, "rewards", "infos") else ("extras", *names)

    def episode(self, index: int) -> ForeignEpisode:
        episode = ForeignEpisode(f"episode_{index}", 0, padded=True)
        if self._format == "hdf5":
            group = hdf5.child(self._file, episode.name)
            hdf5.collect(group, episode, self.claims)
            about = hdf5.attributes(group)
            episode.steps = len(episode.columns["rewards",])
        else:
            about = self._read_arrow(index, episode)
        seed = about.pop("seed", None)
        episode.seed = None if seed == "None" else seed
        for names, value in flatten_tree(about).items():
            if names[0] not in _COUNTS and value is not None:
                episode.constants[tuple(name_of(names).split("/"))] = value
        for names, column in episode.columns.items():
            if names in self._leaves:
                space = self._leaves[names][1]
                decode = functools.partial(_decode, name_of(names), space, episode.notes)
                episode.columns[names] = mapped(column, decode)
        if episode.steps:
            episode.terminated = episode.take_last_flag("terminations")
            episode.truncated = episode.take_last_flag("truncations")
        return episode

    def _read_arrow(self, index: int, episode: ForeignEpisode) -> Any:
        folder = self.path / str(index)
        file = inside(folder, f"part-0.{self._format}")
        with reading(file):
            if self._format == "parquet":
                self.claims.add(str(file), parquet.claimed_bytes(pq.read_metadata(file)))
                table = pq.read_table(file)
            else:
                table = pa.ipc.open_file(pa.memory_map(str(file))).read_all()
            table.validate(full=True)
        episode.steps = max(len(table) - 1, 0)
        for field in table.schema:
            _collect(field, table[field.name], episode, ())
        return read_json(folder / "metadata.json")


def _collect(field: Any, values: Any, episode: ForeignEpisode, names: Names) -> None:
    names = (*names, *field.name.split("/"))
    if pa.types.is_struct(field.type):
        for inner, child in zip(field.type, values.flatten(), strict=True):
            _collect(inner, child, episode, names)
        return
    episode.columns[names] = column = arrow.column(values, name_of(names))
    if (stated := (field.metadata or {}).get(b"shape")) is not None:
        shape = [int(size) for size in stated.split(b",") if size]
        episode.columns[names] = mapped(column, lambda flat: flat.reshape(len(flat), *shape))


def _decode(name: str, space: Space, notes: list[Note], values: Array) -> Array:
    """Minari's flag for JPEG is absent or wrong in some versions, so the values decide."""
    shape = space.shape
    if shape is None or values.shape[1:] == shape:
        return values
    is_flat = values.dtype != object and values[0].size == np.prod(shape)
    may_be_jpeg = space.dtype == np.uint8 and len(shape) >= 2
    if may_be_jpeg and (not is_flat or bytes(values[0])[6:10] == b"JFIF"):
        return pictures.decode(values, name, notes)
    return values.reshape(len(values), *shape) if is_flat else values


def _env_spec(spec: Any) -> dict[str, Any]:
    """Keeps the id and the arguments. Entry points are code, so they stay behind."""
    return {
        "id": spec["id"],
        "max_episode_steps": spec.get("max_episode_steps"),
        "kwargs": spec.get("kwargs") or {},
        "wrappers": [
            {
                "name": wrapper["name"],
                "kwargs": wrapper["kwargs"]
                if wrapper["entry_point"].startswith("gymnasium.wrappers.")
                else None,
            }
            for wrapper in spec.get("additional_wrappers") or ()
        ],
        "omitted": [],
    }
