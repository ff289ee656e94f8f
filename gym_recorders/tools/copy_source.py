"""The episodes of some views, as the source of a `transfer`."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import (
    Episode,
    field,
    labels_of,
    missing_finals,
    pieces_of,
    reaches_end,
    read,
    span_edits,
)
from gym_recorders.dataset.origins import merged_metadata, spec_with_changed
from gym_recorders.envs.specs import storable_spec
from gym_recorders.errors import DamagedDataError, RecordingWarning
from gym_recorders.format.codecs.frames import PLAIN, FrameCodec
from gym_recorders.format.edits import RANDOM_STATE, Edit
from gym_recorders.format.held import FIRST_START
from gym_recorders.format.kinds import kind_of
from gym_recorders.format.paths import Tree
from gym_recorders.format.runs import Run
from gym_recorders.format.table import FACTS
from gym_recorders.reader.computed import ComputedColumn
from gym_recorders.reader.packets import EncodedFrames
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Keys, name_of
from gym_recorders.tools.merging import Projection, merged_names, merged_spaces
from gym_recorders.writer.block import Columns
from gym_recorders.writer.block_writer import BlockWriter
from gym_recorders.writer.flattener import split_by_type
from gym_recorders.writer.given_steps import EpisodeEnd, Stretch
from gym_recorders.writer.options import CodecChoice
from gym_recorders.writer.row_buffer import ValueType

# The fields of the table that a copy keeps. It stores one only if some episode has a value.
_CARRIED = ("vector_env", "place", "global_step", "end_time", "unfinished", "trimmed_end")


class _Section(NamedTuple):
    """Consecutive episodes of the copy, from `start` on, whose sources have the same lossy codecs.

    Attributes:
        codecs: The user's, and those of the sources.
        encoded: The columns whose frames are taken over as they are encoded.
        lost_twice: The lossy columns that the user has given another lossy codec.
    """

    start: int
    codecs: CodecChoice
    encoded: dict[Keys, ValueType]
    lost_twice: list[str]


class Copy:
    """Writes the episodes of each projection in turn, with all that they have."""

    def __init__(
        self, projections: list[Projection], given: CodecChoice, skip_damaged: bool
    ) -> None:
        self._projections, self._given, self._skip_damaged = projections, given, skip_damaged
        self._edges = np.cumsum([0, *(len(x.view) for x in projections)]).tolist()
        given.check_names({keys for x in projections for keys in x.origins})
        spaces, views = merged_spaces(projections), [x.view for x in projections]
        self._runs = [_runs_of(projection) for projection in projections]
        self._arguments = {
            "observation_space": spaces.get("observations"),
            "action_space": spaces.get("actions"),
            "env_spec": self._common("env_spec"),
            "render_fps": self._common("render_fps"),
            "metadata": merged_metadata(*((view.catalog, view.ids) for view in views)),
            "names": merged_names(projections),
            "facts": sorted({"run", "place"}.union(*map(_known_facts, views))),
        }
        self._sections = [self._section(*found) for found in self._source_codecs()]
        self._warn_of_second_loss()

    def _common(self, name: str) -> Any:
        values = [getattr(run, name) for runs in self._runs for run in runs.values()]
        return values[0] if values and values.count(values[0]) == len(values) else None

    def _source_codecs(self) -> list[tuple[int, dict[Keys, FrameCodec]]]:
        """Returns where the lossy codecs change. Exact ones that differ give way to the default."""
        sections: list[tuple[int, dict[Keys, str], list[dict[Keys, FrameCodec]]]] = []
        for first, projection in zip(self._edges, self._projections, strict=False):
            for position, codecs in _codec_changes(projection):
                lossy = {keys: str(codec) for keys, codec in codecs.items() if codec.is_lossy}
                if not sections or sections[-1][1] != lossy:
                    sections.append((first + position, lossy, []))
                sections[-1][2].append(codecs)
        return [(start, _common_codecs(found)) for start, _, found in sections] or [(0, {})]

    def _section(self, start: int, codecs: dict[Keys, FrameCodec]) -> _Section:
        choice = dataclasses.replace(self._given, inherited=codecs)
        projection, encoded, twice = self._projections[0], {}, []
        for keys, source in codecs.items():
            info = projection.view.catalog.columns[projection.origins[keys]].info
            value = ValueType(info.dtype, info.shape, info.is_image)
            if (codec := choice.codec_for(keys, value)).is_lossy and str(codec) == str(source):
                encoded[keys] = dataclasses.replace(value, is_encoded=True)
            elif codec.is_lossy and codec.was_lossy:
                twice.append(name_of(keys))
        return _Section(start, choice, encoded, twice)

    def _warn_of_second_loss(self) -> None:
        if names := sorted({name for section in self._sections for name in section.lost_twice}):
            message = (
                f"The lossy frames of {', '.join(names)} are encoded a second time, which loses a "
                "little more. To keep their values, give them no frame codec"
            )
            warnings.warn(message, RecordingWarning, stacklevel=4)

    def __len__(self) -> int:
        return int(self._edges[-1])

    def cuts(self) -> list[int]:
        return [section.start for section in self._sections]

    def _section_of(self, index: int) -> _Section:
        return self._sections[bisect.bisect(self._sections, index, key=lambda x: x.start) - 1]

    def describe(self, first: int) -> dict[str, Any]:
        section = self._section_of(first)
        return self._arguments | {"frame_codec": section.codecs, "encoded": section.encoded}

    def write(self, index: int, writer: BlockWriter) -> Iterable[str]:
        owner = bisect.bisect(self._edges, index) - 1
        origins = self._projections[owner].origins
        episode = self._projections[owner].view[index - self._edges[owner]]
        end = _end_of(episode, self._runs[owner][episode.catalog.run_numbers.item(episode.id)])
        stretch_of = functools.partial(_stretch, origins, self._section_of(index), end)
        pieces = pieces_of(episode, origins.values())
        try:
            if self._skip_damaged and len(pieces) > 1:
                for piece in pieces:  # steps that were added cannot be taken back
                    stretch_of(piece)
            for piece in pieces:
                writer.add_stretch(stretch_of(piece))
        except DamagedDataError as error:
            if not self._skip_damaged:
                raise
            return [f"episode {episode.id}: {error}"]
        return []


def _runs_of(projection: Projection) -> dict[int, Run]:
    """Returns the runs of a view's episodes as the copy stores them, by their numbers."""
    catalog, runs = projection.view.catalog, {}
    numbers = np.unique(catalog.run_numbers[projection.view.ids]).tolist()
    for number, run in zip(numbers or [0], catalog.runs_of(projection.view.ids), strict=False):
        spec = storable_spec(spec_with_changed(run.env_spec, projection.changed))
        runs[number] = run._replace(env_spec=spec)
    return runs


def _known_facts(view: Dataset) -> Iterator[str]:
    table, records = view.catalog.table, view.catalog.records_of(view.ids)
    for name in _CARRIED:
        values = table[name][view.ids]
        if not np.array_equal(values, np.full_like(values, FACTS[name]), equal_nan=True):
            yield name
    if any(Tree.TABLE.of("random_state") in record.arrays for record in records):
        yield "random_state"


def _codec_changes(projection: Projection) -> Iterator[tuple[int, dict[Keys, FrameCodec]]]:
    """Yields each position at which a view enters another part, with the codecs that it has."""
    catalog, ids = projection.view.catalog, projection.view.ids
    parts, is_held = catalog.table["part"][ids], catalog.table["start"][ids] >= FIRST_START

    @functools.cache
    def codecs_in(part: int, held: bool) -> dict[Keys, FrameCodec]:
        stored = {x.keys: x.frame_codec for x in catalog.parts[part].columns}
        for keys, column in catalog.columns.items():
            if isinstance(column, ComputedColumn):
                stored[keys] = FrameCodec(was_lossy=column.info.lossy)
        # Held episodes have not been through their part's codec yet.
        return {
            new: PLAIN if held else stored[old]
            for new, old in projection.origins.items()
            if not kind_of(new).has_mask
        }

    for at in np.flatnonzero(np.diff(2 * parts + is_held, prepend=-1)).tolist():
        yield at, codecs_in(parts.item(at), is_held.item(at))


def _common_codecs(sources: list[dict[Keys, FrameCodec]]) -> dict[Keys, FrameCodec]:
    common = {}
    for keys, first in sources[0].items():
        codecs = {source[keys] for source in sources}
        codec = first if len(set(map(str, codecs))) == 1 else PLAIN
        common[keys] = dataclasses.replace(codec, was_lossy=any(x.was_lossy for x in codecs))
    return common


def _end_of(episode: Episode, run: Run) -> EpisodeEnd:
    catalog = episode.catalog
    flags = field(episode, "terminated"), field(episode, "truncated"), episode.interrupted
    labels: Columns = {(keys, x.dtype): Values(x) for keys, x in labels_of(episode).items()}
    facts = {name: field(episode, name) for name in _CARRIED}
    edits, nowhere = span_edits(episode), np.zeros(1, np.int64)
    if (state := catalog.random_state_of(episode.id)).any():
        edits.append(Edit(RANDOM_STATE, nowhere, nowhere, state[None]))
    metadata = catalog.metadata_of(episode.id)
    return EpisodeEnd(*flags, episode.seed, labels, metadata, facts, edits, run)


def _stretch(
    origins: dict[Keys, Keys], section: _Section, end: EpisodeEnd, piece: Episode
) -> Stretch:
    is_last = reaches_end(piece)
    missing = set(missing_finals(piece, origins.values()) if is_last else origins.values())
    batches: dict[Keys, Any] = {}
    masked: Columns = {}
    for new, old in origins.items():
        if new in section.encoded:
            with_final = kind_of(old).has_final and old not in missing
            frames = EncodedFrames(piece.catalog, piece.id, old)
            batches[new] = frames.read(piece.steps, with_final=with_final)
            continue
        entries = read(piece, old).at(slice(len(piece) if old in missing else None))
        if kind_of(new).has_mask:
            masked |= split_by_type(new, *entries)
        else:
            batches[new] = entries.values
    has_video = any(section.codecs.inherited[keys].name == "h264" for keys in section.encoded)
    phase = field(piece, "start") + field(piece, "skipped") if has_video else None
    return Stretch(batches, masked, end if is_last else None, phase)
