"""Writing Minari's HDF5 datasets, without JPEG."""

import contextlib
import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
from gymnasium import spaces

from gym_recorders.interop import manifest
from gym_recorders.interop.containers import hdf5
from gym_recorders.interop.exporting import Export, Leaf, safe_name
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.minari import space_json
from gym_recorders.spaces.leaves import Keys, Space, children, name_of

# The first version that can be told not to expect JPEG.
_VERSION = "0.5.4"
_CREDITS = {"author", "author_email", "algorithm_name", "code_permalink", "description"}
_CREDITS |= {"ref_min_score", "ref_max_score", "num_episodes_average_score", "requirements"}


def write(export: Export, path: Path) -> None:
    export.require("Minari", "observations", "actions")
    dataset = export.dataset
    metadata = {name: x for name, x in export.original("minari").items() if name in _CREDITS}
    metadata |= {"dataset_id": _dataset_id(export), **_env_spec(export)}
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
        return space_json.leaf_json(space)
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


def _env_spec(export: Export) -> dict[str, str]:
    """Minari wants an entry point. It is taken from the registry, never from the dataset."""
    spec = export.dataset.env_spec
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
