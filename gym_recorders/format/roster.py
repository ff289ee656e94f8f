"""The roster: an empty file for each part and edit file, by which a lost one is noticed.

Each is written after what it names, by that one's own writer, so nobody needs a lock.
"""

from gym_recorders.format import paths, root
from gym_recorders.format.paths import PARTS, ROSTER, is_safe_path
from gym_recorders.format.record import CommitRecord
from gym_recorders.stores.store import Store


def _entry(key: str) -> str:
    return f"{ROSTER}/{key.replace('/', '.', 1)}"


def enrol(store: Store, key: str) -> None:
    """Notes that a part's folder, or an edit file, exists."""
    root.make_group(store, ROSTER, {})
    store.write(_entry(key), [])
    store.sync_folder(ROSTER)


def strike(store: Store, key: str) -> None:
    store.delete([_entry(key)])
    store.sync_folder(ROSTER)


def enrolled(store: Store, folder: str) -> set[str]:
    """Returns the names that the folder of parts or of edits must have."""
    entries = (name.partition(".") for name in store.names(ROSTER))
    return {name for owner, _, name in entries if owner == folder and is_safe_path(name)}


def all_parts(store: Store) -> list[str]:
    """Returns the folders that parts have or should have, in the order of the parts' names."""
    expected = {f"{PARTS}/{name}" for name in enrolled(store, PARTS)}
    return sorted(expected.union(root.part_folders(store)), key=paths.part_name)


def read_part(store: Store, folder: str, known: CommitRecord | None) -> CommitRecord | None:
    """Is `root.read_record`, but raises for a part that is lost."""
    record = root.read_record(store, folder, known)
    if record is None and paths.base_name(folder) in enrolled(store, PARTS):
        record = root.read_record(store, folder)  # its writer may have begun only now
        if record is None:
            refuse_if_lost(store, folder)
    return record


def refuse_if_lost(store: Store, key: str, cause: str = "it is missing") -> None:
    """Raises for something that is absent or changed, if the roster has it."""
    folder, _, name = key.partition("/")
    if name in enrolled(store, folder):
        raise store.damaged(
            key,
            f"{cause}. Restore it from a backup. To go on without it, delete it and "
            f"{store.where(_entry(key))}",
        )
