"""Joining a dataset: checking that a new part suits it, and taking a folder for that part."""

from __future__ import annotations

import datetime
import secrets
from typing import Any

from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.format import paths, root
from gym_recorders.format.paths import METADATA
from gym_recorders.format.record import CommitRecord
from gym_recorders.format.schema import describe_difference, schema_of
from gym_recorders.stores.store import Store


def default_part_name() -> str:
    now = datetime.datetime.now(datetime.UTC)
    return f"{now:%Y%m%dT%H%M%S.%f}Z-{secrets.token_hex(4)}"


class PartFolder:
    """The folder that one writer takes for its part. No other writer gets the same."""

    def __init__(self, store: Store, name: str | None) -> None:
        self.store = store
        self.name = name or default_part_name()
        self._is_named = name is not None
        self.folder = paths.part_folder(self.name)
        self.held = False

    def join(self, record: CommitRecord, schema: dict[str, Any], own: PartFolder | None) -> None:
        """Checks a new writer against the dataset, and takes the folder if that cannot wait.

        It can in a dataset that has parts, unless the user chose the name. There, a writer that is
        refused at its first steps leaves no trace. `own` is a folder that this one replaces.
        """
        has_parts = self.check(schema, own)
        if self._is_named or self.held or not has_parts:
            self.write(record)
        if own and own is not self:
            own.release()

    def check(self, schema: dict[str, Any], own: PartFolder | None = None) -> bool:
        """Raises if the dataset differs in these sections. Returns whether it has other parts."""
        if not root.is_dataset(self.store):
            return False
        ours = [other.folder for other in (self, own) if other and other.held]
        folders = [folder for folder in root.part_folders(self.store) if folder not in ours]
        for folder in folders:
            try:
                record = root.read_record(self.store, folder)
            except DamagedDataError:
                continue  # no reason to lose the new recording as well
            if record is None:
                continue
            theirs = schema_of(record)
            if difference := describe_difference(theirs, schema):
                raise DatasetError(
                    f"Cannot append to {self.store.location}: {difference}. "
                    "Record the same as it holds, or to another path"
                )
            if record.started:
                break  # it was checked against the others in its turn
        return bool(folders)

    def write(self, record: CommitRecord) -> None:
        """Writes the part's first record, or replaces it before any data is there."""
        data = record.to_bytes()
        if self.held:
            self.commit(data)
            return
        root.mark_as_dataset(self.store)
        try:
            self.store.claim(self.folder, METADATA, data)
        except FileExistsError:
            raise DatasetError(
                f"{self.store.location} already has a part {self.name!r}, and parts are never "
                "overwritten. Choose another name, or leave part= out"
            ) from None
        self.held = True

    def commit(self, data: bytes) -> None:
        self.store.write(paths.metadata_of(self.folder), [data])
        self.store.sync_folder(self.folder)

    def release(self) -> None:
        if self.held:
            self.store.remove(self.folder)
            self.held = False
