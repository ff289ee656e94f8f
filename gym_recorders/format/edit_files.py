"""The files that hold the edits that were made in place."""

import hashlib
import re

from gym_recorders import limits
from gym_recorders.format import root, roster
from gym_recorders.format.codecs.compression import with_checksum, without_checksum
from gym_recorders.format.edits import Edit, from_lines, to_lines
from gym_recorders.format.paths import EDITS
from gym_recorders.stores.store import Store

_NAME = re.compile(r"\d{10}-[0-9a-f]{8}")


def edit_files(store: Store) -> list[str]:
    """Lists the edit files that a dataset has or should have, from the earliest to the latest."""
    names = roster.enrolled(store, EDITS).union(store.names(EDITS))
    return sorted(filter(_NAME.fullmatch, names))


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=4).hexdigest()


def read_edit_file(store: Store, name: str) -> list[Edit]:
    key = f"{EDITS}/{name}"
    with store.blaming(key):
        try:
            data = store.read_tail(key, limits.MAX_EDIT_BYTES).data
        except FileNotFoundError:
            roster.refuse_if_lost(store, key)
            raise
        if not name.endswith(_digest(data)):  # as it is for those from before the roster
            roster.refuse_if_lost(store, key, "it is not the edit that was written under this name")
        return from_lines(without_checksum(data))


def add_edit_file(store: Store, changes: list[Edit]) -> None:
    """Writes one file, so that readers see all of these edits or none."""
    data = with_checksum(to_lines(changes))
    if len(data) > limits.MAX_EDIT_BYTES:
        raise ValueError(
            f"An edit may take {limits.MAX_EDIT_BYTES} bytes. Edit fewer episodes at once"
        )
    if any(edit.needs_newest_format for edit in changes):
        root.state_newest_format(store)
    root.make_group(store, EDITS, {})
    # Counting, unlike a clock, puts an edit after all that it could have seen.
    number = max((int(name[:10]) for name in edit_files(store)), default=-1) + 1
    key = f"{EDITS}/{number:010}-{_digest(data)}"
    store.write(key, [data])
    store.sync_folder(EDITS)
    roster.enrol(store, key)
