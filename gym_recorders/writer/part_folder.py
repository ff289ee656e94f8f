"""A writer's own folder in a dataset: taking it, making sure of it, and writing into it."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from gym_recorders import limits
from gym_recorders.concurrency import run_all
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import paths, root
from gym_recorders.format.agreement import describe_difference, names_difference, schema_of
from gym_recorders.format.identity import new_part_id
from gym_recorders.format.paths import METADATA
from gym_recorders.format.record import CommitRecord, group_json
from gym_recorders.stores.store import Store

_ID_TAIL_BYTES = 128
_IO_THREADS = 8


def default_part_name() -> str:
    now = datetime.datetime.now(datetime.UTC)
    return f"{now:%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(4)}"


class PartFolder:
    """The folder that one writer takes for its part. No other writer gets the same.

    Attributes:
        id: Tells this recording from any other that has had, or will have, the same folder.
        full_shard_bytes: What all the full shards take that it has written.
    """

    def __init__(self, store: Store, name: str | None) -> None:
        store.require_writable()
        self.store = store
        self.name = name or default_part_name()
        self.id = new_part_id()
        self.folder = paths.part_folder(self.name)
        self.is_taken = False
        self._is_named = name is not None
        self._made: set[str] = set()
        self.full_shard_bytes = 0
        self._other_sizes: dict[str, int] = {}

    @property
    def written_bytes(self) -> int:
        """What its files take, with those that have been dropped."""
        return self.full_shard_bytes + sum(self._other_sizes.values())

    def join(self, record: CommitRecord, schema: dict[str, Any], own: PartFolder | None) -> None:
        """Checks a new writer against the dataset, and takes the folder if that cannot wait.

        It can in a dataset that has parts, unless the user chose the name. There, a writer that is
        refused at its first steps leaves no trace. `own` is a folder that this one replaces.
        """
        has_parts = self.check(schema, record.names, own)
        if self._is_named or self.is_taken or not has_parts:
            self.take(record)
        if own and own is not self:
            own.release()

    def check(
        self, schema: dict[str, Any], names: dict[str, list[str]], own: PartFolder | None = None
    ) -> bool:
        """Raises if the dataset differs in these. Returns whether it has other parts."""
        if not root.is_dataset(self.store):
            return False
        ours = [other.folder for other in (self, own) if other and other.is_taken]
        folders = [folder for folder in root.part_folders(self.store) if folder not in ours]
        unchecked = set(names)
        for folder in folders:
            record = self._record_of(folder)
            if record is None or (folder == self.folder and _is_vacant(record)):
                continue
            difference = describe_difference(schema_of(record), schema)
            if difference := difference or names_difference(record.names, names):
                raise DatasetError(
                    f"Cannot append to {self.store.location}: {difference}. "
                    "Record the same as it holds, or to another path"
                )
            unchecked -= record.names.keys()
            if record.started and not unchecked:
                break  # it was checked against the others in its turn
        return bool(folders)

    def take(self, record: CommitRecord) -> None:
        """Writes the part's first record, or replaces it before any data is there."""
        if self.is_taken:
            self.commit(record)
            return
        data = dataclasses.replace(record, id=self.id).to_bytes()
        root.mark_as_dataset(self.store)
        try:
            if self._is_named and _is_vacant(self._record_of(self.folder)):
                self._take_over(data)
            else:
                self.store.claim(self.folder, METADATA, data)
        except FileExistsError:
            raise DatasetError(
                f"{self.store.location} already has a part {self.name!r}, and parts are never "
                "overwritten. Choose another name, or leave part= out"
            ) from None
        self.is_taken = True

    def confirm(self) -> None:
        """Raises unless the folder still holds this recording, which someone may have deleted."""
        key, where = paths.metadata_of(self.folder), f"{self.store.location}/{self.folder}"
        try:
            # The id is near the end, unless another program has rewritten the JSON.
            sizes = (_ID_TAIL_BYTES, limits.MAX_METADATA_BYTES)
            is_ours = any(self.id.encode() in self.store.read_tail(key, n).data for n in sizes)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"{where} was removed while it was being recorded. Close this recorder, and make a "
                "new one"
            ) from None
        if not is_ours:
            raise FileExistsError(
                f"{where} was removed, and now holds another recording, which this recorder leaves "
                "alone. Close a recorder before you delete its dataset"
            )

    def commit(self, record: CommitRecord) -> None:
        data = dataclasses.replace(record, id=self.id).to_bytes()
        self.confirm()
        self.write(METADATA, [data])

    def write(self, name: str, pieces: Sequence[bytes]) -> None:
        """Replaces a file of the part, and makes that durable."""
        key = f"{self.folder}/{name}"
        self.store.write(key, pieces)
        self.store.sync_folder(key.rpartition("/")[0])
        self._other_sizes[name] = sum(map(len, pieces))

    def write_shard(self, name: str, pieces: Sequence[bytes], *, is_full: bool) -> None:
        self.write(name, pieces)
        if is_full:
            self.full_shard_bytes += self._other_sizes.pop(name)

    def make_folders(self, arrays: list[str]) -> None:
        """Makes the folders that these arrays lack, with the Zarr groups around them."""
        arrays = [path for path in arrays if path not in self._made]
        if not arrays:
            return
        parents = paths.groups_above(arrays)
        groups = sorted(parents - self._made)
        for path in groups + arrays:
            self.store.make_folder(f"{self.folder}/{path}")
        files = list(map(paths.metadata_of, groups))
        run_all(lambda name: self.write(name, [group_json({})]), files, _IO_THREADS)
        for path in ("", *parents):
            self.store.sync_folder(f"{self.folder}/{path}")
        self._made |= {*groups, *arrays}

    def make_folder(self, name: str) -> None:
        self.store.make_folder(f"{self.folder}/{name}")
        self.store.sync_folder(self.folder)

    def delete(self, names: Iterable[str]) -> None:
        """Deletes files of one folder, and that too if it is then empty."""
        keys = []
        for name in names:
            keys.append(f"{self.folder}/{name}")
            self._other_sizes.pop(name, None)
        if keys:
            self.store.delete(keys)
            self.store.remove_if_empty(keys[0].rpartition("/")[0])

    def release(self) -> None:
        """Gives the folder up before any data is there."""
        if self.is_taken:
            self.is_taken = False
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                self.confirm()
                self.store.remove(self.folder)

    def close_empty(self, record: CommitRecord) -> None:
        """Ends a part without data. Its record keeps the spaces, and frees its name."""
        if self.is_taken:
            self.is_taken = False
            self.commit(dataclasses.replace(record, closed=True))

    def _take_over(self, first_record: bytes) -> None:
        """Replaces a vacant part's record. If two try, one gets a FileExistsError."""
        lock = f"{self.folder}/{paths.TAKEOVER}"
        self.store.claim(lock, METADATA, group_json({}))
        try:
            if not _is_vacant(self._record_of(self.folder)):  # another writer was faster
                raise FileExistsError(self.folder)
            self.write(METADATA, [first_record])
        finally:
            self.store.remove(lock)

    def _record_of(self, folder: str) -> CommitRecord | None:
        try:
            return root.read_record(self.store, folder)
        except DamagedDataError:
            return None  # no reason to lose the new recording as well


def _is_vacant(record: CommitRecord | None) -> bool:
    """Says whether a part's writer has ended without a step, so that its name is free again."""
    return record is not None and record.closed and not record.rows
