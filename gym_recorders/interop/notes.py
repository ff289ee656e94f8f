"""The notes of a conversion. Episodes give theirs one by one, in any process."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

_MOST_NAMED = 10


class Empty(NamedTuple):
    """An episode that is left out, as it has no steps."""

    name: str


class Skipped(NamedTuple):
    """An episode that is left out, as it is damaged."""

    episode: int
    cause: str

    def __str__(self) -> str:
        return f"episode {self.episode}: {self.cause}"


class Counts(NamedTuple):
    """What an episode adds to a note that ends in totals, such as "3 repeated, 1 skipped"."""

    text: str
    episode: int
    counts: tuple[tuple[str, int], ...]


Note: TypeAlias = str | Empty | Skipped | Counts


def merge_notes(notes: Iterable[Note]) -> list[str]:
    """Returns each note once, one for each text with counts, and one for all empty episodes."""
    merged, empty = [], []
    totals: dict[str, dict[str, int]] = {}
    for note in dict.fromkeys(notes):
        if isinstance(note, Empty):
            empty.append(note.name)
        elif isinstance(note, Counts):
            before = totals.get(note.text, {})
            totals[note.text] = {what: before.get(what, 0) + count for what, count in note.counts}
        else:
            merged.append(f"Skipped {note}" if isinstance(note, Skipped) else note)
    for text, counts in totals.items():
        merged.append(f"{text}: " + ", ".join(f"{n:,} {what}" for what, n in counts.items()))
    if empty:
        more = f" and {len(empty) - _MOST_NAMED} more" if len(empty) > _MOST_NAMED else ""
        merged.append(f"Left out, as they have no steps: {', '.join(empty[:_MOST_NAMED])}{more}")
    return merged
