"""Minari's datasets: read from HDF5, Arrow or Parquet, and written as HDF5 without JPEG."""

import contextlib
import dataclasses
import functools
import json
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import arrow, hdf5, pictures
from gym_recorders.interop.documents import as_json, checked, inside, parse_json, read_json
from gym_recorders.interop.exporter import Export, Leaf, safe_name
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import mapped
from gym_recorders.interop.notes import Note
from gym_recorders.interop.problems import SourceError, reading
from gym_recorders.spaces.leaves import Array, Keys, Space, children, name_of
from gym_recorders.spaces.serialization import from_json
from gym_recorders.spaces.trees import flatten_tree

WANTS_FINALS_OF = ("observations",)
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
                    self.spaces[kind] = _parse_space(parse_json(stated))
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
        for names, value in flatten_tree(about).items():
            if names[0] not in _COUNTS and value is not None:
                episode.constants[tuple(name_of(names).split("/"))] = value
        had_options = any(x[0] == "options" for x in (*episode.constants, *episode.columns))
        episode.seed = None if had_options or seed == "None" else seed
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
                self.claims.add(str(file), arrow.claimed_bytes(pq.read_metadata(file)))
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


# The first version that can be told not to expect JPEG.
_VERSION = "0.5.4"
_CREDITS = {"author", "author_email", "algorithm_name", "code_permalink", "description"}
_CREDITS |= {"ref_min_score", "ref_max_score", "num_episodes_average_score", "requirements"}


def write(export: Export, path: Path) -> None:
    export.require("Minari", "observations", "actions")
    dataset = export.dataset
    metadata = {name: x for name, x in export.original("minari").items() if name in _CREDITS}
    metadata |= {"dataset_id": _dataset_id(export), **_minari_spec(export)}
    names_of: dict[Keys, Names] = {}
    for kind, space in dataset.catalog.spaces.items():
        document = _describe(space, (kind,), (kind,), names_of)
        metadata[f"{kind[:-1]}_space"] = json.dumps(document)

    def propose(leaf: Leaf) -> Names:
        # Infos are all else that Minari's loader hands out.
        above = {"rewards": ("rewards",), "infos": ("infos",)}.get(leaf.kind, ("infos", leaf.kind))
        return names_of.get(leaf.keys, (*above, *leaf.inner))

    export.name(propose)
    export.note_repeated_finals("the episode's attribute missing_finals")
    (path / "data").mkdir(parents=True)
    with h5py.File(path / "data" / "main_data.hdf5", "w", track_order=True) as file:
        for index, episode in export.episodes():
            group = file.create_group(f"episode_{index}")
            group.create_group("infos")
            group.attrs.update(id=index, total_steps=len(episode))
            if episode.seed is not None:
                group.attrs["seed"] = episode.seed
            if index in export.missing:
                group.attrs["missing_finals"] = json.dumps([*map(name_of, export.missing[index])])
            group["terminations"], group["truncations"] = episode.terminations, episode.truncations
            arrays = {}
            for names, leaf in export.columns.items():
                length = len(episode) + (leaf.kind not in ("actions", "rewards"))
                arrays[names] = hdf5.create(group, names, leaf, (length, *leaf.shape))
            for start, columns in export.stretches(episode, finals=True, padded=True):
                for names, values in columns.items():
                    values = values[: len(arrays[names]) - start]
                    arrays[names][start : start + len(values)] = values
    metadata |= {
        "total_episodes": len(dataset),
        "total_steps": dataset.total_steps,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "minari_version": _VERSION,
        "dataset_size": round((path / "data" / "main_data.hdf5").stat().st_size / 1e6, 1),
    }
    (path / "data" / manifest.FILE).write_text(export.manifest([("missing_finals",)]))
    (path / "data" / "metadata.json").write_text(json.dumps(metadata))


def _describe(space: Space, keys: Keys, names: Names, names_of: dict[Keys, Names]) -> Any:
    """Returns a space's JSON, and adds where Minari will look for each of its leaves."""
    inner = children(space)
    if inner is None:
        names_of[keys] = names
        return _leaf_json(space)
    if not inner:
        raise ValueError(f"{name_of(keys)} is an empty space, which Minari cannot store")
    is_tuple = isinstance(space, spaces.Tuple)
    found: dict[str, Any] = {}
    for key, child in inner.items():
        name = f"_index_{key}" if is_tuple else safe_name(key)
        while name in found:
            name += "_"
        found[name] = _describe(child, (*keys, key), (*names, name), names_of)
    if is_tuple:
        return {"type": "Tuple", "subspaces": list(found.values())}
    return {"type": "Dict", "subspaces": found}


def _dataset_id(export: Export) -> str:
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()
    target, root = export.target.resolve(), root.resolve()
    is_under_root = target.is_relative_to(root)
    name = target.relative_to(root).as_posix() if is_under_root else target.name
    if re.fullmatch(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v\d+", name):
        return name
    if is_under_root:  # where one such folder stops Minari from listing any dataset
        raise ValueError(f"Minari needs a folder named like namespace/name-v0, not {name}")
    name = re.sub(r"[^-\w]", "_", name) + "-v0"
    export.notes.append(f"The dataset's id is {name}: give it that name under the Minari root")
    return name


def _minari_spec(export: Export) -> dict[str, str]:
    """Minari wants an entry point. It is taken from the registry, never from the dataset."""
    spec = export.env_spec
    if spec is None:
        return {}
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if not spec.get("wrappers") and not spec.get("omitted"):
            known = gym.registry[spec["id"]]
            steps = spec.get("max_episode_steps", known.max_episode_steps)
            kwargs = known.kwargs | spec.get("kwargs", {})
            ours = dataclasses.replace(known, kwargs=kwargs, max_episode_steps=steps)
            return {"env_spec": ours.to_json()}
    export.notes.append("Minari cannot recover the env: it is wrapped, or not registered here")
    return {}


def _parse_space(document: Any) -> Space:
    return from_json(_as_ours(document))


def _as_ours(node: Any) -> dict[str, Any]:
    """Our own parser then does the checking."""

    def flat(field: str) -> Any:
        return np.array(node[field], object).ravel().tolist()

    match node["type"]:
        case "Dict":
            return {**node, "spaces": [[k, _as_ours(x)] for k, x in node["subspaces"].items()]}
        case "Tuple":
            return {**node, "spaces": list(map(_as_ours, node["subspaces"]))}
        case "Box":
            return {**node, "low": flat("low"), "high": flat("high")}
        case "Discrete":
            return {**node, "shape": []}
        case "MultiDiscrete":
            shape = list(np.shape(node["nvec"]))
            return {**node, "shape": shape, "nvec": flat("nvec"), "start": flat("start")}
    return dict(node)


def _leaf_json(space: Any) -> dict[str, Any]:
    match space:
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": str(space.dtype), "shape": space.shape, **bounds}
        case spaces.Discrete():
            numbers = {"start": int(space.start), "n": int(space.n)}
            return {"type": "Discrete", "dtype": str(space.dtype), **numbers}
        case spaces.MultiDiscrete():
            arrays = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **arrays}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    lengths = {"max_length": space.max_length, "min_length": space.min_length}
    return {"type": "Text", **lengths, "charset": space.characters}
