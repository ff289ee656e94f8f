"""The edits that are made to a dataset in place: a small file each, beside the parts."""

import re
import secrets

from gym_recorders import limits
from gym_recorders.format import edits, root
from gym_recorders.format.codecs.checksums import with_checksum, without_checksum
from gym_recorders.format.edits import Edit
from gym_recorders.format.paths import EDITS
from gym_recorders.stores.store import Store

_NAME = re.compile(r"\d{10}-[0-9a-f]{8}")


def names(store: Store) -> list[str]:
    """Lists a dataset's edit files, from the earliest to the latest."""
    return sorted(filter(_NAME.fullmatch, store.names(EDITS)))


def read(store: Store, name: str) -> list[Edit]:
    key = f"{EDITS}/{name}"
    with store.blaming(key):
        return edits.from_lines(without_checksum(store.read_tail(key, limits.MAX_EDIT_BYTES).data))


def add(store: Store, changes: list[Edit]) -> None:
    """Writes one file, so that readers see all of these edits or none."""
    data = with_checksum(edits.to_lines(changes))
    if len(data) > limits.MAX_EDIT_BYTES:
        raise ValueError(
            f"An edit may take {limits.MAX_EDIT_BYTES} bytes. Edit fewer episodes at once"
        )
    root.make_group(store, EDITS, {})
    # Counting, unlike a clock, puts an edit after all that it could have seen.
    number = max((int(name[:10]) for name in names(store)), default=-1) + 1
    store.write(f"{EDITS}/{number:010}-{secrets.token_hex(4)}", [data])
    store.sync_folder(EDITS)
