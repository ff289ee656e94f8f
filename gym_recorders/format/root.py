"""A dataset's root: marking it as a dataset, and listing its parts."""

import json
import os
from typing import Any

from gym_recorders import limits
from gym_recorders.errors import DatasetError
from gym_recorders.format import paths
from gym_recorders.format.paths import EDITS, INCOMPLETE, METADATA, PARTS, ROSTER
from gym_recorders.format.record import (
    NEWEST_FORMAT,
    USUAL_FORMAT,
    CommitRecord,
    check_format,
    group_json,
)
from gym_recorders.stores.store import Store

# How the mark begins that tells an unfinished copy from a user's own folders.
UNFINISHED = b"A copy or an import into this folder has not ended"


def is_dataset(store: Store) -> bool:
    """Returns False where there is nothing yet, and raises where there is something else."""
    # A writer that creates the dataset right now writes the root's metadata first.
    names = _top_names(store)
    if not names:
        return False
    try:
        version = json.loads(_read_metadata(store, METADATA))["attributes"]["gym_recorders"]
        check_format(version["format"], store.location)
    except DatasetError:
        raise
    except (FileNotFoundError, LookupError, RecursionError, TypeError, ValueError) as error:
        if INCOMPLETE in names:
            raise DatasetError(
                f"{store.location} is a copy or an import that has not ended. "
                "If it was interrupted, run it again"
            ) from None
        if PARTS in names:
            raise store.damaged(METADATA, error) from error
        raise DatasetError(
            f"{store.location} is not a gym_recorders dataset: it holds {sorted(names)[:5]} "
            f"and no {METADATA} with a format version"
        ) from None
    return True


def require_dataset(store: Store) -> None:
    if is_dataset(store):
        return
    if os.path.exists(store.location):
        raise DatasetError(f"{store.location} is not a gym_recorders dataset: it is empty")
    raise FileNotFoundError(f"There is no dataset at {store.location}")


def require_nothing(store: Store) -> None:
    if os.path.isfile(store.location) or _top_names(store):
        raise FileExistsError(f"{store.location} exists already. Remove it, or choose another path")


def is_unfinished_copy(store: Store) -> bool:
    """Says whether a path holds only what a copy or an import has begun to write there."""
    names = set() if os.path.isfile(store.location) else set(store.names(""))
    if INCOMPLETE not in names or not names <= {INCOMPLETE, PARTS, ROSTER}:
        return False
    if paths.base_name(paths.COPY_MARK) not in store.names(INCOMPLETE):
        return not (PARTS in names or store.names(INCOMPLETE))
    return store.read_tail(paths.COPY_MARK, 2 * len(UNFINISHED)).data.startswith(UNFINISHED)


def mark_as_dataset(store: Store, order: tuple[str, str] = ("", PARTS)) -> None:
    """Writes whichever of its two groups the root lacks. Writers that race write the same bytes."""
    for folder in order:
        make_group(store, folder, {} if folder else {"gym_recorders": {"format": USUAL_FORMAT}})


def state_newest_format(store: Store) -> None:
    """Makes earlier releases refuse a dataset, before it gets an edit that they do not know."""
    store.write(METADATA, [group_json({"gym_recorders": {"format": NEWEST_FORMAT}})])
    store.sync_folder("")


def make_group(store: Store, folder: str, attributes: dict[str, Any]) -> None:
    if METADATA not in store.names(folder):
        store.make_folder(folder)
        store.write(paths.metadata_of(folder), [group_json(attributes)])
        store.sync_folder(folder)
        store.sync_folder("")


def part_folders(store: Store) -> list[str]:
    """Returns the parts' folders, in the order of the parts' names."""
    folders = [f"{PARTS}/{name}" for name in store.names(PARTS) if name != METADATA]
    return sorted(folders, key=paths.part_name)


def read_record(
    store: Store, folder: str, known: CommitRecord | None = None
) -> CommitRecord | None:
    """Returns a part's record, or None if its writer has not got as far as writing one.

    A `known` record is returned as it is if the file has not changed.
    """
    key = paths.metadata_of(folder)
    with store.blaming(key):
        try:
            data = _read_metadata(store, key)
        except FileNotFoundError:
            # A horizon may have come just after its part was dropped.
            if all(key.startswith(f"{folder}/{paths.HORIZON}/") for key in store.sizes(folder)):
                return None
            data = _read_metadata(store, key)  # the record is a part's first file
        return known if known and known.digest == hash(data) else CommitRecord.from_bytes(data)


def _read_metadata(store: Store, key: str) -> bytes:
    tail = store.read_tail(key, limits.MAX_METADATA_BYTES)
    if tail.file_size > limits.MAX_METADATA_BYTES:
        raise ValueError(f"it is larger than the limit of {limits.MAX_METADATA_BYTES} bytes")
    return tail.data


def _top_names(store: Store) -> list[str]:
    """Some object stores go on listing the emptied folders of a dataset that was removed."""
    names = store.names("")
    only_folders = names and set(names) <= {PARTS, EDITS, INCOMPLETE, ROSTER}
    return [] if only_folders and not store.sizes("") else names
