"""Reading the HDF5 files of robomimic and Isaac Lab."""

import contextlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import hdf5
from gym_recorders.interop.foreign import ForeignColumn, ForeignEpisode, Lazy, Names
from gym_recorders.spaces.leaves import Array, Keys, name_of

_KINDS = {"obs": "observations", "actions": "actions", "rewards": "rewards", "infos": "infos"}


class Reader(foreign.Reader):
    """Gives an import the episodes of a file of robomimic or Isaac Lab."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        super().__init__(path, files)
        file = self.files.enter_context(h5py.File(self.path, "r"))
        self._data = hdf5.child(file, "data")
        self._demos = hdf5.numbered(self._data)
        about = hdf5.attributes(self._data)
        about.pop("total", None)
        with contextlib.suppress(KeyError, TypeError, ValueError):
            about["env_args"] = foreign.parse_json(about["env_args"])
            self.arguments["render_fps"] = float(about["env_args"]["env_kwargs"]["control_freq"])
        self.arguments["metadata"] = {"robomimic": foreign.as_json(about)}
        if manifest.NAME in file.attrs:
            self.manifest = foreign.parse_json(file.attrs[manifest.NAME])
        masks = hdf5.child(file, "mask") if "mask" in file else {}
        self._masks = {name: set(foreign.as_text(hdf5.child(masks, name)[()])) for name in masks}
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
        hdf5.collect(group, episode)
        about, columns = hdf5.attributes(group), episode.columns
        lengths = [len(columns[names]) for names in columns if names[0] in ("actions", "obs")]
        stated = about.pop("num_samples", None)
        episode.steps = min(lengths, default=0)
        if stated is not None and lengths and int(stated) not in (0, episode.steps):
            raise ValueError(f"{episode.name} has {episode.steps} steps, not num_samples={stated}")
        episode.seed = about.pop("seed", None)
        episode.constants |= {(name,): value for name, value in about.items()}
        for name, demos in self._masks.items():
            episode.constants["mask", name] = episode.name in demos
        for names in list(columns):
            if names[0] == "initial_state" and len(columns[names]) == 1:
                episode.constants[names] = columns.pop(names)[:1][0]
            elif names[0] == "next_obs" and (seen := ("obs", *names[1:])) in columns:
                following = columns.pop(names)
                if len(following) == len(columns[seen]):
                    columns[seen] = _with_final(columns[seen], following, names, episode.notes)
                else:
                    episode.notes.append(f"{name_of(names)} is left out where its length is wrong")
        episode.end_by(("dones",))
        return episode


def _with_final(
    seen: ForeignColumn, following: ForeignColumn, names: Names, notes: list[str]
) -> Any:
    """Takes the last of `next_obs`, and checks that the others only repeat `obs`."""
    whole = foreign.joined(seen, foreign.stretch(following, len(seen) - 1, 1))

    def read(start: int, stop: int) -> Array:
        values = whole[start:stop]
        later = values if start else values[1:]
        repeats = following[max(start - 1, 0) : stop - 1]
        if not np.array_equal(later, repeats, equal_nan=values.dtype.kind == "f"):
            notes.append(f"{name_of(names)} is not the next step's obs. Only its last is kept")
        return values

    return Lazy(len(whole), read)
