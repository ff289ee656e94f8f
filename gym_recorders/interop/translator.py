"""From any format's episodes, under its own names, to stretches for `transfer`."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_recorders.errors import DatasetError
from gym_recorders.format.edits import LABELS
from gym_recorders.format.kinds import MASKED, kind_of
from gym_recorders.interop.foreign import ForeignEpisode, Names, Reader, between_resets
from gym_recorders.interop.foreign_columns import ForeignColumn, Lazy, as_text, mapped
from gym_recorders.interop.manifest import Manifest, Restored, with_masks
from gym_recorders.interop.notes import Empty, Note
from gym_recorders.interop.placement import Selection, is_storable, spaces_of, untangled
from gym_recorders.interop.problems import SourceError, reading
from gym_recorders.interop.survey import Survey, survey
from gym_recorders.reader.columns import ColumnInfo
from gym_recorders.reader.steps import pieces
from gym_recorders.redaction import is_secret, secrets_message
from gym_recorders.spaces.leaves import Array, Keys, Shape, array_type, leaves, name_of
from gym_recorders.spaces.pixels import from_rgb
from gym_recorders.spaces.trees import nest_tree
from gym_recorders.writer.block import Columns, is_storable_seed
from gym_recorders.writer.flattener import flatten_all, split_by_type
from gym_recorders.writer.given_steps import EpisodeEnd, Stretch

_CHANGED = (
    "The files were changed after their export, so not all of the spaces, seeds, labels, endings "
    "and marks of missing final observations are restored"
)
# A longer value, such as a model's XML, is no use as a label.
_MOST_LABEL_BYTES = 2**12
_SURROGATE = re.compile("[\udc80-\udcff]")


class Translator:
    """A reader, and what its first episode settles for all."""

    def __init__(self, reader: Reader, surveyed: Survey | None) -> None:
        self._reader = reader
        self.survey = surveyed or survey(reader)
        self.count = reader.count
        self._manifest: Manifest | None = None
        self._selection = Selection(reader.source.columns)
        self.notes = reader.notes
        self._first_name = ""
        self._first_columns: set[Keys] = set()
        # Whether each info and extra is text, and its shape, when it first came.
        self._forms: dict[Keys, tuple[bool, Shape]] = {}
        samples = self._first_samples()
        known = self._manifest or reader
        self.spaces = spaces_of(samples, self._selection.spaces, self.notes)
        for kind in ("observations", "actions"):
            if kind not in self.spaces and reader.source.columns is None:
                self.notes.append(f"The source has no {kind}")
        names = self._selection.axis_names(known.arguments.get("names") or {}, samples)
        self.arguments: dict[str, Any] = known.arguments | {"names": names}
        self._required = {
            keys: array_type(leaf)
            for kind, space in self.spaces.items()
            for keys, leaf in leaves(space, (kind,)).items()
        }
        self._entry_bytes = [sample.nbytes for sample in samples.values()]

    def _first_samples(self) -> dict[Keys, Array]:
        """Returns an entry of each column, from the first episode that has any."""
        reader, errors = self._reader, []
        for index in range(self.count):
            try:
                with reading(f"Episode {index} of {reader.path}"):
                    if (episode := reader.episode(index)).steps:
                        return self._settle(next(between_resets(episode, reader)))
            except SourceError as error:
                errors.append(error)
                if not reader.source.skip_damaged:
                    break
        raise (
            errors[0] if errors else DatasetError(f"{reader.path} has no episode with a step in it")
        )

    def _settle(self, first: ForeignEpisode) -> dict[Keys, Array]:
        reader, self._first_name = self._reader, first.name
        self._manifest = Manifest(reader.manifest, self.count) if reader.manifest else None
        if self._manifest and not self._manifest.fits(first):
            self._manifest = None
            self.notes.append(_CHANGED)
        self._first_columns = set(self._destinations(first).values())
        self._selection.settle(self._destinations(first), (self._manifest or reader).spaces)
        for names, dtype in self.survey.dtypes.items():
            if names in first.columns:
                first.columns[names] = mapped(
                    first.columns[names], operator.methodcaller("astype", dtype)
                )
        return {keys: column[:1] for keys, column in self._columns(first).items()}

    def stretches(self, index: int, notes: list[Note]) -> Iterator[tuple[str, Stretch]]:
        """Yields the episode's name with each of its stretches."""
        with reading(f"Episode {index} of {self._reader.path}"):
            episode = self._reader.episode(index)
            if not episode.steps:
                notes.append(Empty(episode.name))
                return
            _leave_secrets_out(episode)
            for piece in between_resets(episode, self._reader):
                yield from ((episode.name, x) for x in self._stretches_of(index, piece, notes))
            notes += episode.notes
            if self._reader.claims.has_filled_in:
                notes.append("Absent values are zeros, or the fill value that their array states")

    def _stretches_of(
        self, index: int, episode: ForeignEpisode, notes: list[Note]
    ) -> Iterator[Stretch]:
        restored = self._manifest.restore(index, episode) if self._manifest else None
        if not restored:
            self._settle_time_limit(episode)
            notes += [*episode.guesses, _CHANGED] if self._manifest else episode.guesses
        columns, steps = self._columns(episode), episode.steps
        self._check_keys(episode, columns)
        missing = _missing_finals(columns, steps)
        if restored:
            missing |= self._selection.kept_keys(restored.missing_finals)
        for span in pieces(steps, self._entry_bytes):
            start, stop = span.start, span.stop
            found = {}
            for keys, column in columns.items():
                has_final = stop == steps and kind_of(keys).has_final and keys not in missing
                found[keys] = self._fitted(keys, column[start : stop + has_final], notes)
            end = None
            if stop == steps:
                labels = restored.labels if restored else self._labels(episode)
                end = _ending(episode, restored, missing, labels)
            batches = {keys: x for keys, x in found.items() if not kind_of(keys).has_mask}
            yield Stretch(batches, self._masked(found), end)

    def _masked(self, found: dict[Keys, Array]) -> Columns:
        if self._manifest and self._manifest.knows_masks:
            return with_masks(found)
        columns: Columns = {}
        for kind in MASKED:  # here the names have to tell which are masks
            if own := {keys[1:]: x for keys, x in found.items() if keys[0] == kind}:
                columns |= flatten_all(kind, nest_tree(own), min(map(len, own.values())))
        return columns

    def _settle_time_limit(self, episode: ForeignEpisode) -> None:
        horizon = self.survey.horizon
        if horizon is None or episode.steps < horizon:
            return
        if episode.steps > horizon:
            episode.guesses.append(
                f"Some episodes are longer than the time limit of {horizon} steps"
            )
        elif episode.ending_is_guess and episode.terminated:
            episode.terminated, episode.truncated = False, True
            episode.guesses.append(
                f"Episodes of {horizon} steps count as truncated, whatever their flag"
            )
        elif episode.terminated is False:
            episode.truncated = True

    def _labels(self, episode: ForeignEpisode) -> Columns:
        """Returns the small values that hold for the whole episode."""
        given: dict[Keys, Any] = {}
        for names, value in episode.constants.items():
            kind, *keys = self._reader.keys_of(names)
            if kind == "extras" and keys[0] not in ("last_step", "initial_state"):
                given[tuple(keys)] = value
        labels: Columns = {}
        for below, value in (given | episode.labels).items():
            values = _repeated(value, 1)[:]
            size = len(str(values[0])) if values.dtype == object else values.nbytes
            if is_storable(values) and size <= _MOST_LABEL_BYTES:
                labels |= split_by_type((LABELS, *below), values, None)
        return labels

    def _destinations(self, episode: ForeignEpisode) -> dict[Names, Keys]:
        """Returns where each column and constant goes, before any is left out or moved aside."""
        manifest, destinations = self._manifest, {}
        lengths = {names: len(column) for names, column in episode.columns.items()}
        for names, length in (lengths | dict.fromkeys(episode.constants, episode.steps)).items():
            if manifest and names in manifest.derived:
                continue
            keys = manifest and manifest.destinations.get(names)
            if not keys:
                keys = self._reader.keys_of(names)
                if keys[0] == "infos" and length == episode.steps:
                    keys = ("extras", *keys[1:])
            destinations[names] = keys
        return destinations

    def _columns(self, episode: ForeignEpisode) -> dict[Keys, ForeignColumn]:
        """Returns all that is wanted and can be stored of an episode, by where it goes."""
        manifest, steps = self._manifest, episode.steps
        given = episode.columns | {k: _repeated(x, steps) for k, x in episode.constants.items()}
        destinations: dict[Names, Keys] = {}
        for names, keys in self._selection.kept_destinations(self._destinations(episode)).items():
            problem = _problem(keys, given[names], steps, episode.padded)
            if problem := problem or self._change_of_form(keys, given[names]):
                if not kind_of(keys).has_mask:
                    where = f"{episode.name} of {self._reader.path}"
                    raise SourceError(f"Cannot import {where}: {name_of(names)} {problem}")
                episode.notes.append(f"{name_of(names)} is left out where it {problem}")
                continue
            destinations[names] = keys
            if manifest and names in manifest.types:
                given[names] = _as_it_was(given[names], manifest.types[names])
        columns = {keys: given[names] for names, keys in untangled(destinations).items()}
        if ("rewards",) not in columns:
            if self.survey.has_rewards or ("rewards",) in self._first_columns:
                self._reader.claims.refuse_absent(f"{episode.name} has no rewards, and others have")
            columns["rewards",] = _repeated(0.0, steps)
            episode.notes.append("Where the source has no rewards, they are 0")
        return columns

    def _change_of_form(self, keys: Keys, column: ForeignColumn) -> str | None:
        if not kind_of(keys).has_mask:
            return None
        form = (column[:1].dtype == object, column[:1].shape[1:])
        is_same = self._forms.setdefault(keys, form) == form
        return None if is_same else "has another shape or type than in earlier episodes"

    def _check_keys(self, episode: ForeignEpisode, columns: dict[Keys, ForeignColumn]) -> None:
        found = {keys for keys in columns if keys[0] in ("observations", "actions")}
        problem = (
            f"Cannot import {episode.name} of {self._reader.path}: all episodes must have the "
            "same observations and actions, but it differs in"
        )
        # It may be the first episode that is damaged, so this one is never skipped for it.
        if more := sorted(map(name_of, found - self._required.keys())):
            raise DatasetError(
                f"{problem} {more}, which {self._first_name} lacks. Leave that out with columns="
            )
        if fewer := sorted(map(name_of, self._required.keys() - found)):
            raise SourceError(f"{problem} {fewer}, which {self._first_name} has")

    def _fitted(self, keys: Keys, values: Array, notes: list[Note]) -> Array:
        if keys == ("rewards",) and values.shape[1:] == (1,):
            return values[:, 0]
        if values.dtype == object and _SURROGATE.search("".join(map(str, values.flat))):
            notes.append(
                f"{name_of(keys)} has bytes that are not UTF-8. To get them back, use "
                '.encode("utf-8", "surrogateescape")'
            )
        dtype, _ = self._required.get(keys) or (values.dtype, ())
        if values.dtype == dtype or not values.dtype.kind == dtype.kind == "f":
            return values
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if (np.isinf(cast) != np.isinf(values)).any():
            return values  # which the writer refuses
        if not np.array_equal(cast, values, equal_nan=True):
            raise DatasetError(
                f"{name_of(keys)} is {dtype} in {self._first_name} and {values.dtype} later, which "
                "would be rounded. Leave it out with columns=, or save it again in one dtype"
            )
        return cast


def _leave_secrets_out(episode: ForeignEpisode) -> None:
    """An episode's attributes are its metadata."""
    for values in (episode.constants, episode.labels):
        for names in [names for names, value in values.items() if is_secret(names[-1], value)]:
            del values[names]
            episode.notes.append(secrets_message([names]))


def _repeated(value: Any, steps: int) -> Lazy:
    try:
        array = as_text(np.asarray(value))
    except ValueError:  # lists of unequal lengths
        array = np.array(None)
    return Lazy(steps, lambda start, stop: np.broadcast_to(array, (stop - start, *array.shape)))


def _as_it_was(column: ForeignColumn, info: ColumnInfo) -> ForeignColumn:
    def restore(values: Array) -> Array:
        if values.shape[3:] == (3,) and len(info.shape) == 3 and values.shape[1:] != info.shape:
            return from_rgb(values, info.shape)
        fits = math.prod(values.shape[1:]) == math.prod(info.shape)
        if values.dtype == np.uint16 and info.dtype == np.int16:  # depth, which TIFF has unsigned
            values = values.view(np.int16)
        return values.reshape(len(values), *info.shape) if fits else values

    return mapped(column, restore)


def _problem(keys: Keys, column: ForeignColumn, steps: int, padded: bool) -> str | None:
    if len(column) != steps and not (
        len(column) == steps + 1 and (padded or kind_of(keys).has_final)
    ):
        if kind_of(keys).has_mask:  # one note for all episodes
            return "does not have an entry for each step"
        return f"has {len(column)} entries for {steps} steps"
    if kind_of(keys).has_mask and not is_storable(column[:1]):
        return "is no number, array or text"
    return None


def _missing_finals(columns: dict[Keys, ForeignColumn], steps: int) -> set[Keys]:
    short = {
        keys for keys, column in columns.items() if kind_of(keys).has_final and len(column) == steps
    }
    if any(keys[0] == "infos" for keys in short):  # the writer takes all infos with one length
        short |= {keys for keys in columns if keys[0] == "infos"}
    return short


def _ending(
    episode: ForeignEpisode, restored: Restored | None, missing: set[Keys], labels: Columns
) -> EpisodeEnd:
    notes, seed = episode.notes, episode.seed
    if episode.terminated is None:
        notes.append("The source does not say how episodes ended, so they count as truncated")
    if any(keys[0] != "infos" for keys in missing):
        notes.append("Final observations that the source lacks are marked in missing_finals")
    if seed is not None and not is_storable_seed(seed):
        notes.append("Seeds that are not integers from 0 to 2**64 - 1 are left out")
        seed = None
    return EpisodeEnd(
        terminated=bool(episode.terminated),
        truncated=bool(episode.truncated) or episode.terminated is None,
        interrupted=bool(restored and restored.interrupted),
        edits=restored.spans if restored else (),
        seed=None if seed is None else int(seed),
        labels=labels,
        metadata=restored.metadata if restored else None,
    )
