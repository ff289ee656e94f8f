"""A journal: one file with the newest rows of all arrays of a part, which a timed commit writes."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.format.codecs.compression import with_checksum, without_checksum
from gym_recorders.format.identity import check_origin
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.store import Store, Tail

_SIZE_BYTES = 4
_USUAL_INDEX_BYTES = 2**12


class NewRows(NamedTuple):
    """Rows of one array, as a piece for each chunk that they reach into. An empty one is zeros."""

    start: int
    stop: int
    pieces: list[bytes]


class Segment(NamedTuple):
    """Where a reader finds the `NewRows` of one array in one journal."""

    journal: int
    start: int
    stop: int
    # Piece i lies from `edges[i]` to `edges[i + 1]`. Pieces past the last edge are zeros.
    edges: Array


def pack(arrays: Mapping[str, NewRows], origin: bytes | None) -> list[bytes]:
    """Returns the pieces of a journal file."""
    listed = {}
    for path, (start, stop, pieces) in arrays.items():
        sizes = list(map(len, pieces))
        while sizes and not sizes[-1]:
            sizes.pop()
        listed[path] = [start, stop, sizes]
    data = [piece for rows in arrays.values() for piece in rows.pieces if piece]
    return [*data, as_index({"arrays": listed}, origin)]


def as_index(document: dict[str, Any], origin: bytes | None) -> bytes:
    """Returns the end of a journal, or of a file of held episodes."""
    marked = {"origin": (origin or b"").hex(), **document}
    index = with_checksum(json.dumps(marked, separators=(",", ":")).encode())
    return index + len(index).to_bytes(_SIZE_BYTES, "little")


def read_end(store: Store, key: str) -> Tail:
    """Reads enough of such a file for `index_in`."""
    tail = store.read_tail(key, _USUAL_INDEX_BYTES)
    size = tail_size(tail.data)
    return store.read_tail(key, size) if size > len(tail.data) else tail


def index_in(tail: bytes, origin: bytes | None) -> Any:
    document = json.loads(without_checksum(tail[-tail_size(tail) : -_SIZE_BYTES]))
    check_origin(bytes.fromhex(document["origin"]), origin)
    return document


def tail_size(tail: bytes) -> int:
    """Returns how many bytes `parse` needs, given any few from the end of the file."""
    size = int.from_bytes(tail[-_SIZE_BYTES:], "little")
    if size > 4 * limits.MAX_METADATA_BYTES:
        raise ValueError("it is cut short, or its index is too large")
    return size + _SIZE_BYTES


def parse(tail: bytes, file_size: int, number: int, origin: bytes | None) -> dict[str, Segment]:
    """Reads the index at the end of an untrusted journal. Whatever is wrong is a ValueError."""
    size, segments, offset = tail_size(tail), {}, 0
    try:
        for path, (start, stop, sizes) in index_in(tail, origin)["arrays"].items():
            if not all(type(x) is int and 0 <= x < limits.MAX_ROWS for x in (start, stop, *sizes)):
                raise ValueError(f"its rows of {path} cannot be right")
            segments[path] = Segment(number, start, stop, np.cumsum([offset, *sizes]))
            offset += sum(sizes)
    except (AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"its index is malformed ({error!r})") from error
    if offset + size != file_size:
        raise ValueError("its index does not match its size")
    return segments
