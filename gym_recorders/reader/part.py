"""One part, as it was committed at some moment."""

from functools import cached_property
from typing import Any

import numpy as np

from gym_recorders.concurrency import run_all
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import edits, paths
from gym_recorders.format.earlier_releases import identity_by_name
from gym_recorders.format.edits import DELETED, OWN_METADATA, Edit, resolve
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.format.paths import LOG_ARRAY, REWARDS_ARRAY, Tree
from gym_recorders.format.record import OPTIONAL_TABLE, TABLE, CommitRecord, StoredColumn, place_of
from gym_recorders.reader.arrays import ArrayReader, ChunkReader, Delta
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.held import HeldEpisodes
from gym_recorders.reader.journals import PartFiles
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Store

# From this size on, the files are checked before memory is taken for what they claim to hold.
LARGE_BYTES = 2**24


class PartReader:
    """A part's record and arrays, for the `Catalog`.

    Attributes:
        rows: The rows that count. With a snapshot, the record may have more.
        episodes: Likewise, the ended episodes.
        columns: Likewise, the columns.
        log_bytes: Likewise, the length of its writer's log of edits.
        held: Its held episodes, if they are in its table.
        later_edits: Those of the dataset's edit files that are for this part.
        deleted: The keys of the episodes that `without_deleted` has left out for being deleted.
    """

    def __init__(self, store: Store, folder: str, record: CommitRecord, cache: Cache) -> None:
        self.store = store
        self.name = paths.part_name(folder)
        self.identity = record.id or identity_by_name(self.name)
        self.salt = self.name if record.salt is None else record.salt
        self.folder = folder
        self.record = record
        self.rows, self.episodes, self.columns = record.rows, record.episodes, record.columns
        self.log_bytes = record.arrays[LOG_ARRAY].rows if LOG_ARRAY in record.arrays else 0
        self.later_edits: list[Edit] = []
        self.deleted: list[EpisodeKey] = []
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

    def read_table(
        self, held_files: range | None, known: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        """Returns the table, deleted episodes included.

        `final` is each episode's index in the finals or -1, and `vector_env` its env's index.
        With `held_files`, it also has the unfinished episodes: the open ones and the held ones.
        `known` has the first ended episodes, which are then not read again.
        """
        count = self.record.episodes

        def read(field: str) -> Array:
            held = known[field] if known else np.zeros(0, (TABLE | OPTIONAL_TABLE)[field])
            if len(held) == count:
                return held
            new = self.array(Tree.TABLE.of(field)).stretch(len(held), count, cached=False)
            return np.concatenate([held, new]) if len(held) else new

        table = dict(zip(TABLE, run_all(read, list(TABLE), self.store.read_threads), strict=True))
        self._check(table)
        still_open = self._open_episodes(table)
        self.open_count = len(still_open) + self.record.held.episodes
        table = {field: values[: self.episodes] for field, values in table.items()}
        table["final"] = np.arange(self.episodes)
        table["vector_env"] = np.array(self.record.env_indices, np.int32)[table["env"]]
        table["place"] = place_of(table["env"], table["start"])
        for field in OPTIONAL_TABLE:
            if Tree.TABLE.of(field) in self.record.arrays and self.episodes:
                table[field] = read(field)[: self.episodes]
        if held_files is not None and still_open:
            table = _extended(table, self._table_of_open(still_open))
        if held_files:
            self.held = HeldEpisodes(
                self.store, self.folder, self.record.id, held_files, self._cache
            )
            table = _extended(table, self.held.table())
        return table

    @cached_property
    def edits(self) -> list[Edit]:
        """All that applies to this part, the earliest first."""
        later = [*(self.held.edits if self.held else ()), *self.later_edits]
        if not self.log_bytes:
            return later
        log = self.array(LOG_ARRAY).stretch(0, self.log_bytes, cached=False)
        with self.store.blaming(f"{self.folder}/{LOG_ARRAY}"):
            return [*edits.from_lines(log.tobytes()), *later]

    @cached_property
    def _documents(self) -> dict[int, dict[str, Any]]:
        own = (edit for edit in self.edits if edit.field == OWN_METADATA and edit.values.size)
        return {edit.values.item(0): edit.document for edit in own if edit.document is not None}

    def document(self, number: int) -> dict[str, Any]:
        """Returns the metadata that some of its episodes have in place of the part's."""
        if number not in self._documents:
            raise self.store.damaged(f"{self.folder}/{LOG_ARRAY}", "it lacks an episode's metadata")
        return self._documents[number]

    def deletions(self, table: dict[str, Array]) -> Array:
        """Returns a mask of the deleted episodes in its table."""
        # The log may be long with labels, which can wait until someone wants them.
        candidates = self.edits if self.record.discards else self.later_edits
        relevant = (edit for edit in candidates if edit.field == DELETED)
        mask = np.zeros(len(table["env"]), bool)
        for episodes, values in resolve(relevant, table).get(DELETED, ()):
            mask[episodes] = values
        return mask

    def without_deleted(self, table: dict[str, Array]) -> dict[str, Array]:
        mask = self.deletions(table)
        places = zip(table["env"][mask].tolist(), table["start"][mask].tolist(), strict=True)
        self.deleted = [EpisodeKey(self.identity, env, start) for env, start in places]
        return {field: values[~mask] for field, values in table.items()} if self.deleted else table

    def _check(self, table: dict[str, Array]) -> None:
        env, start, length = table["env"], table["start"], table["length"]
        rows, envs = self.record.rows, len(self.record.env_indices)
        sound = (env >= 0) & (env < envs) & (start >= 0) & (length > 0) & (length <= rows - start)
        if not sound.all() or length.sum(dtype=np.float64) > rows * envs * (1 + 1e-9):
            cause = f"episode {np.argmin(sound)} does not lie within {rows} rows of {envs} envs"
            raise self.damaged_table(cause)

    def _open_episodes(self, table: dict[str, Array]) -> list[list[Any]]:
        """Returns `[env, start, seed]` of those that were open at `rows`, ended since or not."""
        later = {field: values[self.episodes :] for field, values in table.items()}
        picks = np.flatnonzero(later["start"] < self.rows)
        ended = zip(
            *(later[f][picks].tolist() for f in ("env", "start", "seed", "seeded")), strict=True
        )
        candidates = [[env, start, seed if seeded else None] for env, start, seed, seeded in ended]
        candidates += [entry for entry in self.record.open_episodes if entry[1] < self.rows]
        return sorted(candidates, key=lambda entry: entry[0])

    def _table_of_open(self, episodes: list[list[Any]]) -> dict[str, Any]:
        envs, starts, seeds = zip(*episodes, strict=True)
        rewards = self.array(REWARDS_ARRAY)
        returns = []
        for env, start in zip(envs, starts, strict=True):
            if (self.rows - start) * 8 > LARGE_BYTES:
                rewards.chunks.check_claim(start, self.rows, env)
            with np.errstate(all="ignore"):  # summed in order, as the writer does
                returns.append(np.cumsum(rewards.take(np.arange(start, self.rows), env))[-1])
        count = len(episodes)
        return {
            "env": envs,
            "start": starts,
            "length": [self.rows - start for start in starts],
            "return": returns,
            "terminated": [False] * count,
            "truncated": [True] * count,
            "interrupted": [True] * count,
            "seed": [seed or 0 for seed in seeds],
            "seeded": [seed is not None for seed in seeds],
            "final": [-1] * count,
            "vector_env": [self.record.env_indices[env] for env in envs],
            "place": place_of(envs, starts),
        }


def _extended(table: dict[str, Array], more: dict[str, Any]) -> dict[str, Array]:
    return {field: np.append(x, np.array(more[field], x.dtype)) for field, x in table.items()}
