"""The files that hold the edits that were made in place."""

import functools
import hashlib
import re
from collections.abc import Iterator

import google_crc32c

from gym_recorders import limits
from gym_recorders.format import root, roster
from gym_recorders.format.codecs.compression import with_checksum
from gym_recorders.format.edits import Edit, scan_lines, to_lines
from gym_recorders.format.paths import EDITS
from gym_recorders.stores.store import Store

_NAME = re.compile(r"\d{10}-[0-9a-f]{8}")
_BLOCK_BYTES = 2**22
_CHECKSUM_BYTES = 4


def edit_files(store: Store) -> list[str]:
    """Lists the edit files that a dataset has or should have, from the earliest to the latest."""
    names = roster.enrolled(store, EDITS).union(store.names(EDITS))
    return sorted(filter(_NAME.fullmatch, names))


def _hash(data: bytes = b"") -> hashlib.blake2b:
    return hashlib.blake2b(data, digest_size=4)


def read_edit_file(store: Store, name: str) -> list[Edit]:
    """Goes through a file twice, a block at a time: to check it, and to parse it."""
    key = f"{EDITS}/{name}"
    with store.blaming(key):
        try:
            tail = store.read_tail(key, _BLOCK_BYTES)
        except FileNotFoundError:
            roster.refuse_if_lost(store, key)
            raise
        if tail.file_size > limits.MAX_EDIT_BYTES:
            raise ValueError(f"it is larger than the limit of {limits.MAX_EDIT_BYTES} bytes")
        read = functools.partial(_read_range, store, key)

        def blocks(stop: int) -> Iterator[bytes]:
            if tail.file_size == len(tail.data):
                return iter([tail.data[:stop]])
            return (read(at, min(at + _BLOCK_BYTES, stop)) for at in range(0, stop, _BLOCK_BYTES))

        digest, checksum = _hash(), 0
        for block in blocks(max(tail.file_size - _CHECKSUM_BYTES, 0)):
            digest.update(block)
            checksum = google_crc32c.extend(checksum, block)
        digest.update(stated := tail.data[-_CHECKSUM_BYTES:])
        if not name.endswith(digest.hexdigest()):  # as it is for those from before the roster
            roster.refuse_if_lost(store, key, "it is not the edit that was written under this name")
        if stated != checksum.to_bytes(_CHECKSUM_BYTES, "little"):
            raise ValueError("a checksum does not match")
        return list(scan_lines(blocks(tail.file_size - _CHECKSUM_BYTES), 0, read))


def _read_range(store: Store, key: str, start: int, stop: int) -> bytes:
    """Takes the file as it is now, as a backup may have touched it. The caller checks the bytes."""
    with store.blaming(key):
        found = store.read_ranges(key, store.read_tail(key, 1).version, [(start, stop)])
    return found[0] if found else b""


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
    key = f"{EDITS}/{number:010}-{_hash(data).hexdigest()}"
    store.write(key, [data])
    store.sync_folder(EDITS)
    roster.enrol(store, key)
