"""Checking every file of a dataset, and naming the episodes that damage has reached."""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from gym_recorders.concurrency import progress_bar, run_all, run_in_order
from gym_recorders.dataset.catalog_loader import PartPlace, load_part, read_edits
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.opening import open_dataset, paths_of
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import paths, root, roster
from gym_recorders.format.edits import Edit
from gym_recorders.format.paths import PARTS, REWARDS_ARRAY
from gym_recorders.format.table import packed_table
from gym_recorders.public import public
from gym_recorders.reader.decoded import Cache
from gym_recorders.reader.held import HeldEpisodes, MovedOnError
from gym_recorders.reader.part import PartReader
from gym_recorders.reader.part_table import Table, edited, stored_fields, table_in_arrays
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.credentials import picklable_options
from gym_recorders.stores.locations import Location, open_stores
from gym_recorders.stores.store import Store
from gym_recorders.tools.damage import (
    Area,
    DamagedFile,
    PartAddress,
    Shard,
    check_group,
    check_part,
    entries,
    lying_in,
    overlapping,
    scan,
    shard_origins,
    shards_of,
    wrong_returns,
)

# The size of a task: decoded bytes or files to scan, or episodes to add up.
_TASK_BYTES = 2**27
_TASK_FILES = 64
_TASK_EPISODES = 2**16
_TASKS_AHEAD = 256
_CACHE_BYTES = 2**24
# An array that lacks more files than this is reported as a whole.
_MAX_MISSING_FILES = 10_000

# Work for any process, and what takes its result in this one.
_Job = tuple[Callable[[], Any], Callable[[Any], None]]


@public()
@dataclasses.dataclass(frozen=True)
class Verification:
    """What `verify_dataset` found. Ids are those of `open_dataset(path, skip_damaged=True)`.

    Attributes:
        episodes: The number of episodes in the parts that open.
        files: The number of shards that were read.
        problems: Maps a message that names a file to the ids of the episodes that it harms.
        lost_parts: The parts whose record or table cannot be read. Their episodes have no ids.

    Examples:
        >>> import pathlib, gym_recorders as gr
        >>> next(pathlib.Path("cartpole.zarr").glob("parts/*/steps/actions/c.*")).unlink()
        >>> result = gr.verify_dataset("cartpole.zarr")
        >>> result.ok, result.damaged_episodes
        (False, [0, 1, 2, 3, 4, 5, 6, 7])
    """

    episodes: int
    files: int
    problems: dict[str, list[int]]
    lost_parts: list[str]

    @property
    def ok(self) -> bool:
        """Whether nothing at all is wrong."""
        return not self.problems

    @property
    def damaged_episodes(self) -> list[int]:
        """The ids of the episodes that any problem harms, in order."""
        return sorted(set().union(*self.problems.values()))


def verify_dataset(
    path: Dataset | Location,
    *,
    executor: Executor | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Verification:
    """Reads every committed chunk, and checks the episode table and all Zarr metadata.

    Lossy frames must decode and match their checksums; what was lost cannot be checked.
    It carries on past damage, and changes nothing. Writers may be running.

    Args:
        path: A folder or URL. For a dataset or a view, all that is at its paths is checked.
        executor: Any `concurrent.futures.Executor`. The result is the same.
        storage_options: The settings of the object store, for a URL.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> import gym_recorders as gr
        >>> result = gr.verify_dataset("cartpole.zarr")
        >>> result.ok, result.episodes
        (True, 8)
    """
    locations, options = paths_of(path, storage_options)
    problems: dict[str, list[int]] = {}
    checks: list[_PartCheck] = []
    for store in open_stores(locations, options):
        problems |= {message: [] for message in _check_root(store) if message}
        damaged: list[DamagedDataError] = []
        _, edits = read_edits(store, None, damaged.append)
        problems |= {str(error): [] for error in damaged}
        load = functools.partial(_PartCheck, store, edits, Cache(_CACHE_BYTES))
        checks += run_all(load, roster.all_parts(store), store.read_threads)
    lost = [check.name for check in checks if check.is_lost]
    if not problems and not lost:
        try:
            open_dataset(locations, storage_options=options)  # which compares the parts' spaces
        except DatasetError as error:
            problems[str(error)] = []

    # The returns come second, as they leave out the episodes whose rewards are damaged.
    for description, jobs_of in [("Reading", _PartCheck.scans), ("Adding up", _PartCheck.sums)]:
        jobs = [job for check in checks for job in jobs_of(check)]
        results = run_in_order(operator.call, (work for work, _ in jobs), executor, _TASKS_AHEAD)
        with progress_bar(description, len(jobs), "task", progress) as bar:
            for result, (_, take) in zip(results, jobs, strict=True):
                take(result)
                bar.update()

    first_id = 0
    for check in checks:
        ids = first_id + np.cumsum(check.is_kept) - 1  # deleted episodes have none
        problems |= {
            message: ids[hit[check.is_kept[hit]]].tolist() for message, hit in check.problems()
        }
        first_id += int(check.is_kept.sum())
    return Verification(first_id, sum(check.files for check in checks), problems, lost)


def _check_root(store: Store) -> list[str | None]:
    try:
        root.require_dataset(store)
        message = check_group(store, "")
    except DamagedDataError as error:
        message = str(error)
    return [message, check_group(store, PARTS)]


class _PartCheck:
    """Hands out the work on one part, and collects what it finds."""

    def __init__(
        self, store: Store, edits: dict[str | None, list[Edit]], cache: Cache, folder: str
    ) -> None:
        self.name = paths.part_name(folder)
        self.is_lost = False
        self.episodes = self.files = 0
        self.is_kept = np.zeros(0, bool)
        self._part: PartReader | None = None
        self._table: Table = {}
        self._messages: list[str] = []
        self._damaged: list[DamagedFile] = []
        self._wrong_returns: list[Array] = []
        try:
            if loaded := load_part(PartPlace(store, folder, None, edits), cache):
                self._part, self._table = part, _ = loaded
                self._address = PartAddress(
                    store.location, picklable_options(store.options), folder, part.record
                )
                self.is_kept = ~edited(part, self._table)[1]
                self.episodes = len(self.is_kept)
        except DamagedDataError as error:
            self._messages.append(str(error))
            self.is_lost = True
        if self._part:
            record = self._part.record
            self._compare_tables(self._part)
            try:
                HeldEpisodes(store, folder, record.id, record.held.files, cache).check()
            except MovedOnError:
                pass
            except DamagedDataError as error:
                self._messages.append(str(error))

    def _compare_tables(self, part: PartReader) -> None:
        """Readers take a small table from the record, and other libraries from its arrays."""
        if part.record.table is not None and not part.horizon.episodes:
            with contextlib.suppress(DamagedDataError):  # the scan reports that
                stored = table_in_arrays(part, stored_fields(part.record), None)
                if packed_table(stored) != part.record.table:
                    self._messages.append(str(part.damaged_table("it differs from the record's")))

    def scans(self) -> Iterator[_Job]:
        if self._part is None:
            return
        yield functools.partial(check_part, self._address), self._messages.extend
        batch: list[Shard] = []
        size = 0
        for shard in self._shards(self._part):
            batch.append(shard)
            size += len(shard.block.rows) * len(shard.block.envs) * shard.layout.item_bytes
            if size >= _TASK_BYTES or len(batch) == _TASK_FILES:
                yield functools.partial(scan, self._address, batch), self._take_scan
                batch, size = [], 0
        if batch:
            yield functools.partial(scan, self._address, batch), self._take_scan

    def _shards(self, part: PartReader) -> Iterator[Shard]:
        for path, layout in part.record.arrays.items():
            count = math.prod(map(len, shard_origins(layout)))
            folder = f"{part.folder}/{path}"
            spare = count - _MAX_MISSING_FILES
            if spare > 0 and len(part.store.sizes(folder)) < spare:
                error = part.store.damaged(folder, f"many of its {count} files are missing")
                everything = Area(range(layout.rows), range(layout.width))
                self._damaged.append(DamagedFile(str(error), path, [everything]))
            else:
                yield from shards_of(path, layout)

    def _take_scan(self, results: list[DamagedFile | None]) -> None:
        self.files += len(results)
        self._damaged += filter(None, results)

    def sums(self) -> Iterator[_Job]:
        if self._part is None or not self.episodes:
            return
        layout = self._part.record.arrays[REWARDS_ARRAY]
        episodes = self._readable(REWARDS_ARRAY)
        # Neighbours in a chunk come together, so that each chunk is decoded about once.
        lanes = self._table["env"][episodes] // layout.chunk_envs
        episodes = episodes[np.argsort(lanes, kind="stable")]
        for start in range(0, len(episodes), _TASK_EPISODES):
            some = episodes[start : start + _TASK_EPISODES]
            rows = {f: self._table[f][some] for f in ("env", "start", "length", "return")}
            work = functools.partial(wrong_returns, self._address, rows)
            yield work, functools.partial(self._take_sums, some)

    def _take_sums(self, episodes: Array, wrong: Array) -> None:
        self._wrong_returns.append(episodes[wrong])

    def _readable(self, path: str) -> Array:
        mask = np.ones(self.episodes, bool)
        for file in self._damaged:
            if file.path == path:
                mask[self._harmed_by(file)] = False
        return np.flatnonzero(mask)

    def _harmed_by(self, file: DamagedFile) -> Array:
        part = self._part
        if part is None or not self.episodes:
            return np.zeros(0, int)
        pointers = paths.pointing_into(file.path)
        if not pointers:
            return lying_in(self._table, part.record.arrays[file.path], file.blocks)
        mask = np.zeros(self.episodes, bool)
        for path in filter(part.record.arrays.__contains__, pointers):
            found = entries(self._table, self._readable(path), part.array(path))
            for owners, values in found:
                # Bytes are named by their span, and a background by its number.
                starts, stops = values.T if values.ndim == 2 else (values, values + 1)
                for rows, _ in file.blocks:
                    mask[owners[(starts < rows.stop) & (stops > rows.start)]] = True
        return np.flatnonzero(mask)

    def problems(self) -> Iterator[tuple[str, Array]]:
        for message in self._messages:
            yield message, np.zeros(0, int)
        for file in self._damaged:
            yield file.message, self._harmed_by(file)
        if self._part is None or not self.episodes:
            return
        rows = self._table
        found = {
            "episodes overlap": np.flatnonzero(overlapping(rows)),
            "episodes have no ending": np.flatnonzero(~(rows["terminated"] | rows["truncated"])),
            "returns are not the sums of the rewards": np.sort(
                np.concatenate([np.zeros(0, int), *self._wrong_returns])
            ),
        }
        for cause, episodes in found.items():
            if episodes.size:
                yield str(self._part.damaged_table(cause)), episodes
