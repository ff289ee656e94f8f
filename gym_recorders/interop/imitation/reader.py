"""Reading the trajectories that imitation saves: Arrow, or its older `.npz`."""

import json
import math
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gym_recorders.interop import foreign
from gym_recorders.interop.containers import arrow
from gym_recorders.interop.foreign import ForeignEpisode, Lazy, Names, reading
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.spaces.trees import flatten_tree

_KINDS = {"obs": "observations", "acts": "actions", "rews": "rewards"}
_TIME_LIMIT = ("infos", "TimeLimit.truncated")


class Reader(foreign.Reader):
    """Gives an import the episodes of trajectories that imitation saved."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        super().__init__(path, files)
        self._source = _Arrow(path, files) if path.is_dir() else _Npz(path, files, self.notes)
        self.count = self._source.count

    def keys_of(self, names: Names) -> Keys:
        if names[0] in _KINDS:
            return (_KINDS[names[0]],)
        return ("extras", *names[names[0] == "infos" :])

    def episode(self, index: int) -> ForeignEpisode:
        episode = ForeignEpisode(f"trajectory {index}", 0)
        self._source.read(index, episode)
        is_over = bool(episode.constants.pop(("terminal",)))
        limit = episode.columns.get(_TIME_LIMIT)
        episode.truncated = is_over and limit is not None and bool(limit[-1:].any())
        episode.terminated = is_over and not episode.truncated
        episode.guesses.append(
            "A terminal trajectory counts as terminated unless its last info has "
            "TimeLimit.truncated, and any other as interrupted"
        )
        return episode


class _Arrow:
    """The trajectories in a folder of Arrow files, a row for each."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._batches = []
        for entry in foreign.read_json(path / "state.json")["_data_files"]:
            file = foreign.inside(path, entry["filename"])
            with reading(file):
                mapped = files.enter_context(pa.memory_map(str(file)))
                batches = list(pa.ipc.open_stream(mapped))
                # A stream that is cut between two batches would else pass for a shorter one.
                if mapped.read_at(4, mapped.size() - 4) != bytes(4):
                    raise ValueError("it has no end mark")
                for batch in batches:
                    if lacking := {"obs", "acts", "terminal"} - set(batch.schema.names):
                        raise KeyError(f"the column {min(lacking)}")
                self._batches += [(file, batch) for batch in batches]
        self._starts = np.cumsum([0, *(len(batch) for _, batch in self._batches)])
        self._checked: set[int] = set()
        self.count = int(self._starts[-1])

    def read(self, index: int, episode: ForeignEpisode) -> None:
        number = int(np.searchsorted(self._starts, index, "right")) - 1
        (file, batch), row = self._batches[number], index - int(self._starts[number])
        if number not in self._checked:
            with reading(file):
                batch.validate(full=True)  # Arrow follows offsets without a check
            self._checked.add(number)
        episode.steps = len(batch["acts"][row])
        for name in batch.schema.names:
            cell = batch[name][row]
            if name == "infos":
                _add_infos(cell.as_py() or [], episode)
            elif isinstance(cell, pa.ListScalar):
                episode.columns[name,] = arrow.column(cell.values)
            else:
                episode.constants[name,] = cell.as_py()


class _Npz:
    """The trajectories in an `.npz`, one after another in each array."""

    def __init__(self, path: Path, files: ExitStack, notes: list[str]) -> None:
        archive = files.enter_context(zipfile.ZipFile(path))
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        self._members = {
            name: _member(files.enter_context(archive.open(f"{name}.npy")), name)
            for name in (*_KINDS, "indices", "terminal")
            if name in names
        }
        if others := sorted(set(names) - self._members.keys()):
            notes.append(f"Left out, as a pickle is never read: {', '.join(others)}")
        self._terminal = self._members.pop("terminal")[:]
        cuts = self._members.pop("indices")[:].tolist()
        self._edges = [0, *map(int, cuts), len(self._members["acts"])]
        self.count = count = len(self._edges) - 1
        if (np.diff(self._edges) < 0).any() or len(self._terminal) != count:
            raise ValueError("its indices do not fit its actions")
        for name, member in self._members.items():
            if len(member) != (expected := self._edges[-1] + count * (name == "obs")):
                raise ValueError(f"{name} has {len(member)} entries, not {expected}")

    def read(self, index: int, episode: ForeignEpisode) -> None:
        first, stop = self._edges[index : index + 2]
        episode.steps = steps = stop - first
        episode.constants["terminal",] = self._terminal[index]
        for name, member in self._members.items():
            span = (first + index, steps + 1) if name == "obs" else (first, steps)
            episode.columns[name,] = foreign.stretch(member, *span)


def _member(file: Any, name: str) -> Lazy:
    """Reads rows of a zipped `.npy`, of which `numpy.load` would read all."""
    formats = np.lib.format
    is_old = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_old else formats.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"{name} is a pickle, which can run code, so it is not read")
    offset, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize
    if is_fortran:
        whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F")
        return Lazy(shape[0], lambda start, stop: whole[start:stop])

    def read(start: int, stop: int) -> Array:
        file.seek(offset + start * row_bytes)
        data = file.read((stop - start) * row_bytes)
        return np.frombuffer(data, dtype).reshape(stop - start, *shape[1:])

    return Lazy(shape[0], read)


def _add_infos(texts: list[str], episode: ForeignEpisode) -> None:
    """Takes what is plain JSON. The rest is jsonpickle's, and decoding that can run code."""
    found: dict[Names, dict[int, Any]] = {}
    for step, text in enumerate(texts):
        for names, value in flatten_tree(json.loads(text), ("infos",), _is_plain).items():
            if value is not None:
                found.setdefault(tuple(map(str, names)), {})[step] = value
    for names, by_step in found.items():
        try:
            values = np.array(list(by_step.values()))
        except ValueError:
            values = np.array(None)
        is_text = all(isinstance(value, str) for value in by_step.values())
        if not is_text and values.dtype.kind not in "biuf":
            episode.notes.append(f"{name_of(names)} is left out: it is no plain number or text")
            continue
        values = np.array(list(by_step.values()), object) if is_text else values
        column = np.full((len(texts), *values.shape[1:]), "" if is_text else 0, values.dtype)
        column[list(by_step)] = values
        episode.columns[names] = column
        if len(by_step) < len(texts):
            mask = np.isin(np.arange(len(texts)), list(by_step))
            episode.columns[*names[:-1], f"_{names[-1]}"] = mask


def _is_plain(document: Mapping[str, Any]) -> bool:
    return not any(key.startswith("py/") for key in document)
