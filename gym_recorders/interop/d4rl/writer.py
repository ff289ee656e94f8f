"""Writing D4RL's flat HDF5 files."""

from pathlib import Path

import h5py
import numpy as np

from gym_recorders.format.kinds import kind_of
from gym_recorders.interop import manifest
from gym_recorders.interop.containers import hdf5
from gym_recorders.interop.exporting import Export, Leaf
from gym_recorders.interop.foreign import Names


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
