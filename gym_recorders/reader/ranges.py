"""Reading many ranges of a file in few requests."""

from collections.abc import Hashable
from typing import TypeAlias

from gym_recorders.stores.store import Store

# Where some bytes start and stop.
Range: TypeAlias = tuple[int, int]


def read_merged(
    store: Store, key: str, version: Hashable, ranges: list[Range]
) -> list[bytes] | None:
    """Reads ranges, as one where they lie close together, or None if that version is gone."""
    merged: list[Range] = []
    homes = {}
    for start, stop in sorted(ranges):
        if merged and start - merged[-1][1] <= store.merge_gap:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
        homes[start] = (len(merged) - 1, merged[-1][0])
    data = store.read_ranges(key, version, merged)
    if data is None:
        return None
    return [
        data[homes[start][0]][start - homes[start][1] : stop - homes[start][1]]
        for start, stop in ranges
    ]
