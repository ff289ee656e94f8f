"""The notes of a conversion. Episodes give theirs one by one, in any process, as text."""

import json
from collections.abc import Iterable

EMPTY = "Left out, as they have no steps: "
SKIPPED = "Skipped "
_TALLY = "\0"
_MOST_NAMED = 10


def tally(template: str, episode: int, *counts: int) -> str:
    """Returns a note whose counts, each a `{}` of the template, add up over the episodes."""
    return _TALLY + json.dumps([template, episode, counts])


def merge_notes(notes: Iterable[str]) -> list[str]:
    """Returns each note once, one for each tally, and one for all empty episodes."""
    merged, empty = [], []
    totals: dict[str, list[list[int]]] = {}
    for note in dict.fromkeys(notes):
        if note.startswith(EMPTY):
            empty.append(note.removeprefix(EMPTY))
        elif note.startswith(_TALLY):
            template, _, counts = json.loads(note.removeprefix(_TALLY))
            totals.setdefault(template, []).append(counts)
        else:
            merged.append(note)
    for template, of_episodes in totals.items():
        sums = [f"{sum(counts):,}" for counts in zip(*of_episodes, strict=True)]
        head, *tails = template.rsplit("{}", len(sums))
        merged.append(head + "".join(map(str.__add__, sums, tails)))
    if empty:
        more = f" and {len(empty) - _MOST_NAMED} more" if len(empty) > _MOST_NAMED else ""
        merged.append(EMPTY + ", ".join(empty[:_MOST_NAMED]) + more)
    return merged
