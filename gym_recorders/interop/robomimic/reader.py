"""Reading the HDF5 files of robomimic and Isaac Lab."""

import contextlib
from contextlib import ExitStack

import h5py

from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.columns import as_text, with_final
from gym_recorders.interop.containers import hdf5
from gym_recorders.interop.documents import as_json, parse_json
from gym_recorders.interop.foreign import ForeignEpisode, Names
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
                    columns[seen] = with_final(
                        columns[seen], following, name_of(names), episode.notes
                    )
                else:
                    episode.notes.append(f"{name_of(names)} is left out where its length is wrong")
        episode.end_by(("dones",))
        return episode
