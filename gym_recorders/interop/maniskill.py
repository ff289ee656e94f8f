"""Reading the HDF5 file and the JSON beside it that ManiSkill's `RecordEpisode` writes."""

from contextlib import ExitStack
from typing import Any

from gym_recorders.interop import foreign
from gym_recorders.interop.containers import hdf5
from gym_recorders.interop.documents import read_json
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.spaces.leaves import Keys

_KINDS = {"obs": "observations", "actions": "actions", "rewards": "rewards"}
_ENV = {"env_id": str, "env_kwargs?": dict, "max_episode_steps?": int}
_DOCUMENT = {"env_info?": _ENV, "episodes": [{"episode_id": int, "reset_kwargs?": dict}]}


class Reader(foreign.Reader):
    """Gives an import the trajectories of one file of ManiSkill."""

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        self._file = hdf5.open_file(self.path, files)
        self._names = [name for name in hdf5.numbered(self._file) if name.startswith("traj_")]
        self.count = len(self._names)
        document: dict[str, Any] = {"episodes": []}
        if (beside := self.path.with_suffix(".json")).exists():
            document = read_json(beside, _DOCUMENT)
        else:
            self.notes.append(
                f"There is no {beside.name} beside it, so the env and seeds are unknown"
            )
        self._about = {f"traj_{entry['episode_id']}": entry for entry in document.pop("episodes")}
        if lacking := self._about.keys() - set(self._names):
            self.notes.append(
                f"{beside.name} lists {len(lacking)} trajectories that the file lacks"
            )
        self.arguments["metadata"] = {"maniskill": document}
        if env := document.get("env_info"):
            self.arguments["env_spec"] = {
                "id": env["env_id"],
                "max_episode_steps": env.get("max_episode_steps"),
                "kwargs": env.get("env_kwargs") or {},
            }

    def keys_of(self, names: Names) -> Keys:
        if names[0] == "env_states":
            return ("infos", *names)
        return (_KINDS[names[0]], *names[1:]) if names[0] in _KINDS else ("extras", *names)

    def episode(self, index: int) -> ForeignEpisode:
        episode = ForeignEpisode(self._names[index], 0)
        hdf5.collect(hdf5.child(self._file, episode.name), episode, self.claims)
        episode.steps = len(episode.columns["terminated",])
        if episode.steps:
            episode.terminated = episode.take_last_flag("terminated")
            episode.truncated = episode.take_last_flag("truncated")
        about = dict(self._about.get(episode.name, {}))
        # After a reset without a seed, episode_seed is still that of an earlier episode.
        seed, reset = about.pop("episode_seed", None), about.get("reset_kwargs") or {}
        has_options = set(reset.get("options") or ()) - {"env_idx"}
        episode.seed = seed if reset.get("seed") in (seed, [seed]) and not has_options else None
        for name, value in about.items():
            if name not in ("episode_id", "elapsed_steps", "reset_kwargs"):
                episode.labels[name,] = value
        return episode
