"""One part, as it was committed at some moment."""

from __future__ import annotations

import functools
from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import edits, paths
from gym_recorders.format.earlier_releases import identity_by_name
from gym_recorders.format.edits import OWN_METADATA, Edit
from gym_recorders.format.horizon import Mark
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.format.paths import LOG_ARRAY, Tree
from gym_recorders.format.record import CommitRecord, StoredColumn
from gym_recorders.format.runs import Run
from gym_recorders.format.table import FACTS
from gym_recorders.reader.arrays import ArrayReader, ChunkReader, Delta
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.held import HeldEpisodes
from gym_recorders.reader.journals import PartFiles
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Store

# From this size on, the files are checked before memory is taken for what they claim to hold.
LARGE_BYTES = 2**24
_LOG_BLOCK_BYTES = 2**22


class PartReader:
    """A part's record and arrays, for the `Catalog`.

    Attributes:
        rows: The rows that count. With a snapshot, the record may have more.
        episodes: Likewise, the ended episodes.
        columns: Likewise, the columns.
        log_bytes: Likewise, the length of its writer's log of edits.
        held: Its held episodes, if they are in its table.
        later_edits: Those of the dataset's edit files that are for this part.
        deleted: The keys of its deleted episodes.
        recorded: Its table without deletions and trims, if it has any of those.
        read_log: Up to which byte its log has been read, and the edits in that.
    """

    def __init__(
        self, store: Store, folder: str, record: CommitRecord, horizon: Mark, cache: Cache
    ) -> None:
        record = record.cut_at(horizon) if horizon.number else record
        self.horizon = horizon
        self.store = store
        self.name = paths.part_name(folder)
        self.identity = record.id or identity_by_name(self.name)
        salt = self.name if record.salt is None else record.salt
        about = record.env_spec, record.env_spaces, record.render_fps, record.rounded
        self.runs = record.runs or [Run(self.name, salt, *about)]
        self.folder = folder
        self.record = record
        self.rows, self.episodes, self.columns = record.rows, record.episodes, record.columns
        self.log_bytes = record.arrays[LOG_ARRAY].rows if LOG_ARRAY in record.arrays else 0
        self.later_edits: list[Edit] = []
        self.deleted: list[EpisodeKey] = []
        self.recorded: dict[str, Array] | None = None
        self.read_log: tuple[int, list[Edit]] = horizon.first_row(LOG_ARRAY), []
        self.open_count = 0
        self.held: HeldEpisodes | None = None
        self._cache = cache
        self._files = PartFiles(store, folder, record)
        self._arrays: dict[str, ArrayReader] = {}

    @property
    def has_steps(self) -> bool:
        return bool(self.rows or self.held)

    @property
    def counts(self) -> list[int]:
        return [self.rows, self.episodes, len(self.columns)]

    def rewind(self, counts: list[int], part_id: str | None, log_bytes: int) -> None:
        """Goes back to a snapshot's counts. Everything in a part only ever grows."""
        if counts[0] and part_id is not None and part_id != (self.record.id or ""):
            raise DatasetError(
                f"The snapshot is of another recording: the part {self.name!r} of "
                f"{self.store.location} has been replaced since. Open it without the snapshot"
            )
        if counts[0] and any(then > now for then, now in zip(counts, self.counts, strict=True)):
            raise DatasetError(
                f"The snapshot is of another dataset: its part {self.name!r} has the counts "
                f"{counts}, but that of {self.store.location} has only {self.counts}"
            )
        self.rows, self.episodes, self.columns = *counts[:2], self.columns[: counts[2]]
        self.log_bytes = min(self.log_bytes, log_bytes)

    def has_files_for(self, column: StoredColumn) -> bool:
        """Says whether a column holds any entry. If so, its files must be large enough."""
        for path in (Tree.STEPS.of(column.path), Tree.FINALS.of(column.path)):
            layout = self.record.arrays.get(path)
            if layout and layout.first < layout.rows:
                self.array(path).chunks.check_claim(layout.first, layout.first + 1, 0)
                return True
        return False

    def array(self, path: str) -> ArrayReader:
        reader = self._arrays.get(path)
        if reader is None:
            column, delta = self.record.coded_arrays.get(path), None
            if column and column.delta_arrays:
                backgrounds = self.array(paths.backgrounds_of(column.path))
                delta = Delta(backgrounds, self.array(paths.bases_of(path)))
            reader = ArrayReader(ChunkReader(self._files, path, self._cache), self._cache, delta)
            reader = self._arrays.setdefault(path, reader)
        return reader

    def damaged(self, cause: object) -> DamagedDataError:
        return self.store.damaged(paths.metadata_of(self.folder), cause)

    def damaged_table(self, cause: object) -> DamagedDataError:
        return self.store.damaged(f"{self.folder}/{Tree.TABLE}", cause)

    def open_held(self, files: range) -> HeldEpisodes:
        self.held = HeldEpisodes(self.store, self.folder, self.record.id, files, self._cache)
        return self.held

    def random_state(self, final: int, env: int, start: int) -> Array:
        """Returns that field of the table for one episode that has rows."""
        record, path = self.record, Tree.TABLE.of("random_state")
        if path in record.arrays and final >= 0:
            return np.asarray(self.array(path).take(np.array([final]), 0)[0])
        for entry, state in zip(record.open_episodes, record.open_random_states, strict=False):
            if entry[:2] == [env, start]:
                return np.array(state, np.uint64)
        return FACTS["random_state"]

    def inherit_log(self, before: PartReader) -> None:
        """Spares reading again what an earlier opening of this part has read of its log."""
        if before.horizon == self.horizon and before.read_log[0] <= self.log_bytes:
            self.read_log = before.read_log

    @cached_property
    def edits(self) -> list[Edit]:
        """All that applies to this part, the earliest first."""
        start, logged = self.read_log
        if start < self.log_bytes:
            read = functools.partial(_read_log, self.array(LOG_ARRAY))
            starts = range(start, self.log_bytes, _LOG_BLOCK_BYTES)
            blocks = (read(at, min(at + _LOG_BLOCK_BYTES, self.log_bytes)) for at in starts)
            with self.store.blaming(f"{self.folder}/{LOG_ARRAY}"):
                logged = [*logged, *edits.scan_lines(blocks, start, read)]
            self.read_log = self.log_bytes, logged
        return [*logged, *(self.held.edits if self.held else ()), *self.later_edits]

    @cached_property
    def _documents(self) -> dict[int, dict[str, Any]]:
        own = (edit for edit in self.edits if edit.field == OWN_METADATA and edit.values.size)
        return {edit.values.item(0): edit.document for edit in own if edit.document is not None}

    def document(self, number: int) -> dict[str, Any]:
        """Returns the metadata that some of its episodes have in place of the part's."""
        if number not in self._documents:
            raise self.store.damaged(f"{self.folder}/{LOG_ARRAY}", "it lacks an episode's metadata")
        return self._documents[number]


def _read_log(log: ArrayReader, start: int, stop: int) -> bytes:
    return log.stretch(start, stop, cached=False).tobytes()
