"""Any format's reader as a source of episodes for `transfer`."""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders.errors import DatasetError
from gym_recorders.format.record import MASKED, STATES
from gym_recorders.interop import finding, inference
from gym_recorders.interop.foreign import (
    ForeignColumn,
    ForeignEpisode,
    Lazy,
    Names,
    Reader,
    as_text,
    mapped,
    reading,
)
from gym_recorders.interop.manifest import Manifest, Restored, as_entries
from gym_recorders.reading.columns import ColumnInfo
from gym_recorders.reading.pieces import pieces
from gym_recorders.spaces.leaves import Array, Keys, array_type, leaves, name_of
from gym_recorders.spaces.trees import nest_tree
from gym_recorders.writing.cursor import is_storable_seed
from gym_recorders.writing.dataset_writer import DatasetWriter

_EMPTY = "Left out, as they have no steps: "
_CHANGED = (
    "The files were changed after their export, so not all of the spaces, seeds, labels, endings "
    "and marks of missing final observations are restored"
)


def merge_notes(notes: Iterable[str]) -> list[str]:
    """Returns each note once, and one note for all empty episodes."""
    distinct = list(dict.fromkeys(notes))
    empty = [note.removeprefix(_EMPTY) for note in distinct if note.startswith(_EMPTY)]
    merged = [note for note in distinct if not note.startswith(_EMPTY)]
    if empty:
        more = f" and {len(empty) - 10} more" if len(empty) > 10 else ""
        merged.append(_EMPTY + ", ".join(empty[:10]) + more)
    return merged


class Import:
    """A dataset of another format, as the source of a `transfer`.

    It pickles as a format and a path. Each thread that uses it opens the files for itself.
    """

    def __init__(self, format: str, path: Path) -> None:
        self._format, self._path = format, path
        self._local = threading.local()
        self._files = contextlib.ExitStack()
        self.close = weakref.finalize(self, self._files.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Import, (self._format, self._path)

    @property
    def _opened(self) -> _Opened:
        if not hasattr(self._local, "opened"):
            module = finding.module_of(self._format, "reader")
            with reading(self._path):
                self._local.opened = _Opened(module.Reader(self._path, self._files))
        opened: _Opened = self._local.opened
        return opened

    def __len__(self) -> int:
        return self._opened.count

    def notes(self) -> list[str]:
        return list(self._opened.notes)

    def describe(self) -> dict[str, Any]:
        spaces = self._opened.spaces
        return self._opened.arguments | {
            "observation_space": spaces.get("observations"),
            "action_space": spaces.get("actions"),
        }

    def write(self, index: int, writer: DatasetWriter) -> Iterable[str]:
        notes: list[str] = []
        for name, values in self._opened.stretches(index, notes):
            try:
                (writer.add_episode if "terminated" in values else writer.add_steps)(**values)
            except ValueError as error:
                raise DatasetError(f"Cannot import {name} of {self._path}: {error}") from error
        return notes


class _Opened:
    """A reader, and what its first episode settles for all."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.count = reader.count
        self.notes = reader.notes
        first = next((e for e in map(reader.episode, range(self.count)) if e.steps), None)
        if first is None:
            raise DatasetError(f"{reader.path} has no episode with a step in it")
        self._manifest = reader.manifest and Manifest(reader.manifest, self.count)
        if self._manifest and not self._manifest.fits(first):
            self._manifest = None
            self.notes.append(_CHANGED)
        known = self._manifest or reader
        self.arguments: dict[str, Any] = known.arguments
        samples = {keys: column[:1] for keys, column in self._columns(first).items()}
        self.spaces = inference.spaces_of(samples, known.spaces, self.notes)
        self._required = {
            keys: array_type(leaf)
            for kind, space in self.spaces.items()
            for keys, leaf in leaves(space, (kind,)).items()
        }
        self._entry_bytes = [sample.nbytes for sample in samples.values()]

    def stretches(self, index: int, notes: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields the episode's name, and the arguments of each call to the writer."""
        with reading(f"Episode {index} of {self._reader.path}"):
            episode = self._reader.episode(index)
            if not episode.steps:
                notes.append(_EMPTY + episode.name)
                return
            restored = self._manifest.restore(index, episode) if self._manifest else None
            if not restored:
                notes += [*episode.guesses, _CHANGED] if self._manifest else episode.guesses
            columns, steps = self._columns(episode), episode.steps
            self._check_keys(episode, columns)
            missing = _missing_finals(columns, steps, restored)
            for span in pieces(steps, self._entry_bytes):
                start, stop = span.start, span.stop
                found = {}
                for keys, column in columns.items():
                    has_final = stop == steps and keys[0] in STATES and keys not in missing
                    found[keys] = self._rounded(keys, column[start : stop + has_final], notes)
                values = {"observations": None, "actions": None} | nest_tree(found)
                if self._manifest and self._manifest.knows_masks:
                    values |= dict.fromkeys(MASKED, as_entries(found))
                if stop == steps:
                    values |= _ending(episode, restored, missing)
                yield episode.name, values
            notes += episode.notes

    def _columns(self, episode: ForeignEpisode) -> dict[Keys, ForeignColumn]:
        """Returns all that can be stored of an episode, by where it goes."""
        manifest, steps = self._manifest, episode.steps
        given = dict(episode.columns)
        for names, value in episode.constants.items():
            with contextlib.suppress(ValueError):  # lists of unequal lengths
                value = as_text(np.asarray(value))
            given[names] = _repeated(value, steps)
        destinations: dict[Names, Keys] = {}
        for names, column in given.items():
            if manifest and names in manifest.derived:
                continue
            keys = manifest and manifest.destinations.get(names)
            if not keys:
                keys = self._reader.keys_of(names)
                if keys[0] == "infos" and len(column) == steps:
                    keys = ("extras", *keys[1:])
            elif manifest and names in manifest.types:
                given[names] = _as_it_was(column, manifest.types[names])
            if problem := _problem(keys, column, steps, episode.padded):
                if keys[0] not in MASKED:
                    where = f"{episode.name} of {self._reader.path}"
                    raise DatasetError(f"Cannot import {where}: {name_of(names)} {problem}")
                episode.notes.append(f"{name_of(names)} is left out where it {problem}")
            else:
                destinations[names] = keys
        columns = {keys: given[names] for names, keys in inference.untangled(destinations).items()}
        if ("rewards",) not in columns:
            columns["rewards",] = np.zeros(steps)
            episode.notes.append("Where the source has no rewards, they are 0")
        return columns

    def _check_keys(self, episode: ForeignEpisode, columns: dict[Keys, ForeignColumn]) -> None:
        found = {keys for keys in columns if keys[0] in ("observations", "actions")}
        if odd := found ^ self._required.keys():
            raise DatasetError(
                f"Cannot import {episode.name} of {self._reader.path}: all episodes must have the "
                f"same observations and actions, but it differs in {sorted(map(name_of, odd))}"
            )

    def _rounded(self, keys: Keys, values: Array, notes: list[str]) -> Array:
        dtype, _ = self._required.get(keys) or (values.dtype, ())
        if values.dtype == dtype or not values.dtype.kind == dtype.kind == "f":
            return values
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if (np.isinf(cast) != np.isinf(values)).any():
            return values  # which the writer refuses
        if not np.array_equal(cast, values, equal_nan=True):
            notes.append(f"{name_of(keys)} is rounded to {dtype}, its first episode's dtype")
        return cast


def _repeated(value: Any, steps: int) -> Lazy:
    if not isinstance(value, np.ndarray):
        value = np.array(None)
    return Lazy(steps, lambda start, stop: np.broadcast_to(value, (stop - start, *value.shape)))


def _as_it_was(column: ForeignColumn, info: ColumnInfo) -> ForeignColumn:
    def restore(values: Array) -> Array:
        fits = math.prod(values.shape[1:]) == math.prod(info.shape)
        return values.reshape(len(values), *info.shape) if fits else values

    return mapped(column, restore)


def _problem(keys: Keys, column: ForeignColumn, steps: int, padded: bool) -> str | None:
    if len(column) != steps and not (len(column) == steps + 1 and (padded or keys[0] in STATES)):
        if keys[0] in MASKED:  # one note for all episodes
            return "does not have an entry for each step"
        return f"has {len(column)} entries for {steps} steps"
    if keys[0] in MASKED and not inference.is_storable(column[:1]):
        return "is no number, array or text"
    return None


def _missing_finals(
    columns: dict[Keys, ForeignColumn], steps: int, restored: Restored | None
) -> set[Keys]:
    short = {keys for keys, column in columns.items() if keys[0] in STATES and len(column) == steps}
    if any(keys[0] == "infos" for keys in short):  # the writer takes all infos with one length
        short |= {keys for keys in columns if keys[0] == "infos"}
    return short | (restored.missing_finals if restored else set())


def _ending(
    episode: ForeignEpisode, restored: Restored | None, missing: set[Keys]
) -> dict[str, Any]:
    notes, seed = episode.notes, episode.seed
    if episode.terminated is None:
        notes.append("The source does not say how episodes ended, so they count as truncated")
    if any(keys[0] != "infos" for keys in missing):
        notes.append("Final observations that the source lacks are marked in missing_finals")
    if seed is not None and not is_storable_seed(seed):
        notes.append("Seeds that are not integers from 0 to 2**64 - 1 are left out")
        seed = None
    return {
        "terminated": bool(episode.terminated),
        "truncated": episode.truncated or episode.terminated is None,
        "interrupted": bool(restored and restored.interrupted),
        "seed": None if seed is None else int(seed),
        "labels": restored and restored.labels,
        "metadata": restored and restored.metadata,
        "missing_finals": [keys[:1] if keys[0] == "infos" else keys for keys in missing],
    }
