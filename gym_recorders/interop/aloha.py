"""Reading the folders of `episode_N.hdf5` that ALOHA, Mobile ALOHA and ACT write."""

import functools
from contextlib import ExitStack

import numpy as np

from gym_recorders.interop import foreign
from gym_recorders.interop.containers import hdf5, pictures
from gym_recorders.interop.detection import aloha_files
from gym_recorders.interop.documents import visible
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import mapped
from gym_recorders.interop.notes import Note
from gym_recorders.spaces.leaves import Array, Keys, name_of

_KINDS = {"observations": "observations", "action": "actions"}


class Reader(foreign.Reader):
    """Gives an import one episode for each file, in the order of their numbers."""

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        self._paths = aloha_files(self.path)
        self.count = len(self._paths)
        # There may be more files than a process can have open.
        self._current = files.enter_context(ExitStack())
        if others := sorted(set(visible(self.path.glob("*.h*5"))) - set(self._paths)):
            self.notes.append(
                f"{len(others)} files, such as {others[0].name}, are left out: their names are "
                "not episode_N.hdf5"
            )

    def keys_of(self, names: Names) -> Keys:
        return (_KINDS[names[0]], *names[1:]) if names[0] in _KINDS else ("extras", *names)

    def episode(self, index: int) -> ForeignEpisode:
        self._current.close()
        file = hdf5.open_file(self._paths[index], self._current)
        episode = ForeignEpisode(self._paths[index].name, 0)
        hdf5.collect(file, episode, self.claims)
        episode.steps = len(episode.columns["action",])
        episode.columns.pop(("compress_len",), None)  # a JPEG tells its own end
        for names, column in episode.columns.items():
            if names[:2] == ("observations", "images") and column[:1].ndim < 3:
                decode = functools.partial(_decode, name_of(names), episode.notes)
                episode.columns[names] = mapped(column, decode)
        about = hdf5.attributes(file)
        episode.labels = {(name,): x for name, x in about.items() if name != "compress"}
        episode.labels["file",] = episode.name
        if ("base_action",) in episode.columns:
            episode.notes.append("base_action is in extras, as it was recorded and not smoothed")
        if not about.get("sim"):
            episode.notes.append(
                "Actions are as recorded. For a real robot, ACT's loader begins each chunk one "
                "step earlier: give windows the offsets from -1 for that"
            )
        return episode


def _decode(name: str, notes: list[Note], files: Array) -> Array:
    """ALOHA gives its frames to OpenCV as they are, so each JPEG has red and blue swapped."""
    return np.ascontiguousarray(pictures.decode(files, name, notes, "RGB")[..., ::-1])
