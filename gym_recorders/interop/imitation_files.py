"""Reading the trajectories that imitation saves: Arrow, or its older `.npz`."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gym_recorders.errors import DatasetError
from gym_recorders.interop import foreign
from gym_recorders.interop.containers import arrow, npz
from gym_recorders.interop.documents import inside, read_json
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import stretch
from gym_recorders.interop.problems import reading
from gym_recorders.spaces.leaves import Keys, name_of
from gym_recorders.spaces.trees import flatten_tree

_KINDS = {"obs": "observations", "acts": "actions", "rews": "rewards"}
_TIME_LIMIT = ("infos", "TimeLimit.truncated")


class Reader(foreign.Reader):
    """Gives an import the episodes of trajectories that imitation saved."""

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        self._source = _Arrow(self.path, files) if self.path.is_dir() else _Npz(self)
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
        episode.ending_is_guess = is_over and limit is None
        episode.guesses.append(
            "A terminal trajectory counts as terminated, and any other as interrupted"
            if limit is None
            else "A terminal trajectory counts as terminated unless its last info has "
            "TimeLimit.truncated, and any other as interrupted"
        )
        return episode


class _Arrow:
    """The trajectories in a folder of Arrow files, a row for each."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._batches = []
        for entry in read_json(path / "state.json", {"_data_files": [{"filename": str}]})[
            "_data_files"
        ]:
            file = inside(path, entry["filename"])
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
                episode.columns[name,] = arrow.column(cell.values, name)
            else:
                episode.constants[name,] = cell.as_py()


class _Npz:
    """The trajectories in an `.npz`, one after another in each array."""

    def __init__(self, reader: foreign.Reader) -> None:
        found = npz.members(reader.path, reader.files, reader.claims, reader.notes)
        if lacking := {"obs", "acts", "indices", "terminal"} - found.keys():
            raise DatasetError(
                f"{reader.path}: {min(lacking)} is a pickle, which is not read as it can run code, "
                "or is absent. If you trust the file, load it with imitation and save it again"
            )
        self._members = {x: found.pop(x) for x in (*_KINDS, "indices", "terminal") if x in found}
        if found:
            reader.notes.append(f"Left out, as imitation does not read them: {', '.join(found)}")
        reader.claims.episodes(max(len(self._members[x]) for x in ("indices", "terminal")))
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
            episode.columns[name,] = stretch(member, *span)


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
