"""The HDF5 files of robomimic and Isaac Lab."""

import contextlib
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gym_recorders.dataset.episode import Episode
from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import hdf5
from gym_recorders.interop.documents import as_json, parse_json
from gym_recorders.interop.exporter import Export, Leaf
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import as_text
from gym_recorders.interop.problems import SourceError
from gym_recorders.spaces.leaves import Keys, name_of

_KINDS = {"obs": "observations", "actions": "actions", "rewards": "rewards", "infos": "infos"}


class Reader(foreign.Reader):
    """Gives an import the episodes of a file of robomimic or Isaac Lab."""

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        file = hdf5.open_file(self.path, files)
        self._data = hdf5.child(file, "data")
        self._demos = hdf5.numbered(self._data)
        about = hdf5.attributes(self._data)
        about.pop("total", None)
        with contextlib.suppress(KeyError, TypeError, ValueError):
            about["env_args"] = parse_json(about["env_args"])
            self.arguments["render_fps"] = float(about["env_args"]["env_kwargs"]["control_freq"])
        with contextlib.suppress(KeyError, TypeError, ValueError):
            stated = about["env_args"]["env_kwargs"]
            self.horizon = int(stated["horizon" if "horizon" in stated else "max_episode_steps"])
        self.arguments["metadata"] = {"robomimic": as_json(about)}
        if manifest.NAME in file.attrs:
            self.manifest = parse_json(file.attrs[manifest.NAME])
        masks = hdf5.child(file, "mask") if "mask" in file else {}
        self._masks = {
            name: set(as_text(hdf5.whole(hdf5.child(masks, name), self.claims))) for name in masks
        }
        if others := sorted(set(file) - {"data", "mask"}):
            self.notes.append(f"Left out, as they belong to no demo: {', '.join(others)}")
        self.count = len(self._demos)

    def keys_of(self, names: Names) -> Keys:
        return (_KINDS[names[0]], *names[1:]) if names[0] in _KINDS else ("extras", *names)

    def episode(self, index: int) -> ForeignEpisode:
        episode = ForeignEpisode(self._demos[index], 0)
        group = hdf5.child(self._data, episode.name)
        if not isinstance(group, h5py.Group):
            raise ValueError(f"data/{episode.name} is an array, not the group of a demo")
        hdf5.collect(group, episode, self.claims)
        about, columns = hdf5.attributes(group), episode.columns
        lengths = [len(columns[names]) for names in columns if names[0] in ("actions", "obs")]
        stated = about.pop("num_samples", None)
        episode.steps = min(lengths, default=0)
        if stated is not None and lengths and int(stated) not in (0, episode.steps):
            raise SourceError(
                f"{self.path}: {episode.name} has {episode.steps} steps, not num_samples={stated}. "
                "Correct that attribute, if all steps are there"
            )
        if "seed" in about:  # Isaac Lab's is the whole run's, and reproduces no later episode
            episode.labels["seed",] = about.pop("seed")
        episode.constants |= {(name,): value for name, value in about.items()}
        for name, demos in self._masks.items():
            episode.constants["mask", name] = episode.name in demos
        for names in list(columns):
            if names[0] == "initial_state" and len(columns[names]) == 1:
                episode.constants[names] = columns.pop(names)[:1][0]
            elif names[0] == "next_obs" and (seen := ("obs", *names[1:])) in columns:
                following = columns.pop(names)
                if len(following) == len(columns[seen]) == episode.steps:
                    episode.following[seen] = following
                else:
                    episode.notes.append(f"{name_of(names)} is left out where its length is wrong")
        episode.end_by(("dones",))
        return episode


_GYM_TYPE = 2
# The extras that robomimic and Isaac Lab look for in a demo's attributes.
_ATTRIBUTES = {("model_file",), ("ep_meta",), ("camera_info",), ("success",)}
_DONES = ("dones",)


def write(export: Export, path: Path) -> None:
    export.require("robomimic", "actions")
    export.name(_propose, [("next_obs",), ("num_samples",), ("seed",)])
    if ("actions",) not in export.columns:
        export.notes.append("The actions are nested, so they are in action_dict, not in actions")
    lacking = {keys for of_episode in export.missing.values() for keys in of_episode}
    if lacking:
        export.notes.append("A demo has no next_obs for what lacks its final observation")
    masks: dict[str, list[bytes]] = {}
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs.update(total=export.dataset.total_steps, env_args=json.dumps(_env_args(export)))
        for index, episode in export.episodes():
            constants = _write_demo(export, index, episode, data.create_group(f"demo_{index}"))
            for names, value in constants.items():
                if names[0] == "mask":
                    demos = masks.setdefault(names[1], [])
                    demos += [b"demo_%d" % index] if value else []
        for name, demos in masks.items():
            file[f"mask/{name}"] = np.array(demos, "S")
        file.attrs[manifest.NAME] = export.manifest({_DONES} - export.columns.keys())


def _propose(leaf: Leaf) -> Names:
    match leaf.kind:
        case "observations" | "images":  # robomimic's loader mixes nested ones up
            return ("obs", "_".join(leaf.inner) or ("image" if leaf.is_image else "state"))
        case "actions" if leaf.inner:
            return ("action_dict", *leaf.inner)
        case "extras":
            is_taken = leaf.inner[0] in ("obs", "infos", "actions") or (
                leaf.inner[0] in ("initial_state", "mask") and not _is_of_demo(leaf.inner, leaf)
            )
            return ("extras", *leaf.inner) if is_taken else leaf.inner
    return (leaf.kind, *leaf.inner)


def _is_of_demo(names: Names, leaf: Leaf) -> bool:
    """Says whether a leaf is stored once for the demo."""
    is_mask = names[0] == "mask" and len(names) == 2 and leaf.dtype == bool and not leaf.shape
    return leaf.is_constant and (is_mask or names in _ATTRIBUTES or names[0] == "initial_state")


def _write_demo(export: Export, index: int, episode: Episode, group: Any) -> dict[Names, Any]:
    """Returns the values that are stored once for it."""
    steps, missing = len(episode), export.missing.get(index, ())
    group.attrs["num_samples"] = steps
    if episode.seed is not None:
        group.attrs["seed"] = episode.seed
    if _DONES not in export.columns:
        group["dones"] = episode.terminations.astype(np.int64)
    # Each array, and the entry that it begins with.
    arrays: list[tuple[Names, Any, int]] = []
    for names, leaf in export.columns.items():
        if not _is_of_demo(names, leaf):
            # robomimic takes the size of an action from its second axis.
            entry = leaf.shape or ((1,) if names == ("actions",) else ())
            shape = (steps + (leaf.kind == "infos"), *entry)
            arrays.append((names, hdf5.create(group, names, leaf, shape), 0))
            if names[0] == "obs" and leaf.keys not in missing:
                arrays.append((names, hdf5.create(group, ("next_obs", *names[1:]), leaf, shape), 1))
    constants = {}
    for start, columns in export.stretches(episode, finals=True):
        for names, array, first in arrays:
            at = max(start - first, 0)
            values = columns[names][at + first - start :][: len(array) - at]
            array[at : at + len(values)] = values.reshape(len(values), *array.shape[1:])
        constants = {n: columns[n][0] for n, x in export.columns.items() if _is_of_demo(n, x)}
    for names, value in constants.items():
        if names in _ATTRIBUTES:
            group.attrs[names[0]] = value
        elif names[0] == "initial_state":
            leaf = export.columns[names]
            hdf5.create(group, names, leaf, (1, *leaf.shape))[0] = value
    return constants


def _env_args(export: Export) -> Any:
    if "env_args" in (original := export.original("robomimic")):
        return original["env_args"]
    spec = export.env_spec or {}
    if not spec:
        export.notes.append("The env is unknown, so env_args names none")
    return {"env_name": spec.get("id", ""), "type": _GYM_TYPE, "env_kwargs": spec.get("kwargs", {})}
