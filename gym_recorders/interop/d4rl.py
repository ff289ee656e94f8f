"""D4RL's flat HDF5 files, and the same arrays in an `.npz`."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from gym_recorders.errors import DatasetError
from gym_recorders.format.kinds import kind_of
from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import hdf5, npz
from gym_recorders.interop.documents import as_json, parse_json
from gym_recorders.interop.exporter import Export, Leaf
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import ForeignColumn, as_text, buffered, stretch
from gym_recorders.spaces.leaves import Keys, name_of

WANTS_FINALS_OF = ("observations",)
_BLOCK_BYTES = 2**20
_MOST_METADATA_VALUES = 64


class Reader(foreign.Reader):
    """Gives an import the episodes of a D4RL file, cut as its `sequence_dataset` means to."""

    is_uniform = True

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        columns: dict[Names, ForeignColumn]
        if self.path.suffix == ".npz" and zipfile.is_zipfile(self.path):
            found = npz.members(self.path, files, self.claims, self.notes)
            columns = {tuple(name.split("/")): column for name, column in found.items()}
        else:
            columns = self._read_hdf5()
        self._columns = foreign.by_row(self, columns)
        self._terminals = foreign.flags_of(self._columns.pop(("terminals",)))
        self._timeouts = np.zeros_like(self._terminals)
        self._longest = None
        if ("timeouts",) in self._columns:
            self._timeouts = foreign.flags_of(self._columns.pop(("timeouts",)))
        else:
            self._longest = source.max_episode_steps
            shows_resets = any(names[0] == "next_observations" for names in self._columns)
            if self._longest is None and not shows_resets:
                raise DatasetError(
                    f"{self.path} has no timeouts, so nothing shows where a time limit ended an "
                    "episode. Give the env's limit as max_episode_steps= (--max-episode-steps), "
                    f"or {len(self._terminals) + 1} if it had none"
                )
        self._edges = foreign.episode_edges(self, self._terminals | self._timeouts, self._longest)
        self.count = len(self._edges) - 1

    def _read_hdf5(self) -> dict[Names, ForeignColumn]:
        file = hdf5.open_file(self.path, self.files)
        if manifest.NAME in file.attrs:
            self.manifest = parse_json(file.attrs[manifest.NAME])
        columns: dict[Names, ForeignColumn] = {}
        about = {name: x for name, x in hdf5.attributes(file).items() if name != manifest.NAME}
        large = []
        for names, dataset in hdf5.arrays(file).items():
            if dataset.shape and names[0] != "metadata":
                rows = _BLOCK_BYTES // max(math.prod(dataset.shape[1:]) * dataset.dtype.itemsize, 1)
                columns[names] = buffered(hdf5.column(dataset, self.claims), max(rows, 1))
            elif (dataset.size or 0) > _MOST_METADATA_VALUES:
                large.append(name_of(names))
            else:
                value = as_text(np.asarray(hdf5.whole(dataset, self.claims)))
                about[name_of(names).removeprefix("metadata/")] = value.tolist()
        if large:
            self.notes.append(f"Left out, as they belong to no step: {', '.join(large)}")
        self.arguments["metadata"] = {"d4rl": as_json(about)}
        return columns

    def keys_of(self, names: Names) -> Keys:
        is_known = names[0] in ("observations", "actions", "rewards", "infos")
        return names if is_known else ("extras", *names)

    def episode(self, index: int) -> ForeignEpisode:
        first, stop = self._edges[index : index + 2]
        episode = ForeignEpisode(f"episode {index}", stop - first)
        columns = episode.columns
        columns |= {names: stretch(x, first, episode.steps) for names, x in self._columns.items()}
        for names in list(columns):
            following = (f"next_{names[0]}", *names[1:])
            if names[0] in ("observations", "infos") and following in columns:
                episode.following[names] = columns.pop(following)
        if episode.steps:
            episode.terminated = bool(self._terminals[stop - 1])
            episode.truncated = bool(self._timeouts[stop - 1]) or episode.steps == self._longest
            if not (episode.terminated or episode.truncated):
                episode.guesses.append(
                    "The last episode has no ending, so it counts as interrupted"
                )
        return episode


def write(export: Export, path: Path) -> None:
    export.require("d4rl", "observations", "actions")
    export.name(_propose)
    for kind in ("observations", "actions"):
        if (kind,) not in export.columns:
            export.notes.append(
                f"The {kind} are nested, so they are a group. D4RL's loader wants one array"
            )
    export.note_repeated_finals("the manifest")
    table, total = export.dataset.episodes, export.dataset.total_steps
    last_rows = table["length"].cumsum() - 1
    with h5py.File(path, "w") as file:
        # D4RL drops the step before a timeout, so one that terminated must not have both flags.
        for name, flags in [("terminals", table["terminated"]), ("timeouts", ~table["terminated"])]:
            file[name] = np.isin(np.arange(total), last_rows[flags])
        arrays, following = {}, {}
        for names, leaf in export.columns.items():
            arrays[names] = hdf5.create(file, names, leaf, (total, *leaf.shape))
            if kind_of(leaf.keys).has_final:
                later = (f"next_{names[0]}", *names[1:])
                following[names] = hdf5.create(file, later, leaf, (total, *leaf.shape))
        for index, episode in export.episodes():
            first = int(last_rows[index]) + 1 - len(episode)
            for start, columns in export.stretches(episode, finals=True):
                steps = len(columns["rewards",])
                for names, values in columns.items():
                    arrays[names][first + start : first + start + steps] = values[:steps]
                    if names in following:  # each entry is the next one of the row before it
                        values, row = (values, first + start - 1) if start else (values[1:], first)
                        following[names][row : row + len(values)] = values
        file.attrs[manifest.NAME] = export.manifest()


def _propose(leaf: Leaf) -> Names:
    if leaf.kind in ("observations", "actions", "rewards", "infos"):
        return (leaf.kind, *leaf.inner)
    return ("infos", "images", *leaf.inner) if leaf.kind == "images" else ("infos", *leaf.inner)
