"""Going through more steps than should be in memory at once."""

from collections.abc import Iterable

PIECE_BYTES = 2**25
# What an entry may cost beyond its own bytes, as text does.
_ENTRY_OVERHEAD = 64


def pieces(count: int, entry_bytes: Iterable[int]) -> list[slice]:
    """Cuts `count` steps into slices, given the size of an entry of each column to be read."""
    step_bytes = sum(size + _ENTRY_OVERHEAD for size in entry_bytes)
    steps = max(PIECE_BYTES // (step_bytes + _ENTRY_OVERHEAD), 1)
    return [slice(start, min(start + steps, count)) for start in range(0, count, steps)]
