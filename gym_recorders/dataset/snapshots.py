"""What a snapshot says of each dataset, and its JSON."""

import json
from typing import Any, NamedTuple

from gym_recorders.format.paths import base_name
from gym_recorders.format.version_1 import upgraded_snapshot
from gym_recorders.reader.part import PartReader


class Pinned(NamedTuple):
    """One dataset's state in a snapshot, by the names of its parts' folders."""

    counts: dict[str, list[int]]
    # Empty for a part without an id.
    ids: dict[str, str]
    # The bytes of each part's log, and the names of the edit files.
    logs: dict[str, int]
    edit_files: list[str]


def pin(parts: list[PartReader], edit_files: list[str]) -> Pinned:
    named = {base_name(part.folder): part for part in parts}
    return Pinned(
        {name: part.counts for name, part in named.items()},
        {name: part.record.id or "" for name, part in named.items()},
        {name: part.log_bytes for name, part in named.items() if part.log_bytes},
        edit_files,
    )


def to_json(pinned: list[Pinned], unfinished: bool) -> dict[str, Any]:
    return {
        "parts": [state.counts for state in pinned],
        "unfinished": unfinished,
        "ids": [state.ids for state in pinned],
        "logs": [state.logs for state in pinned],
        "edits": [state.edit_files for state in pinned],
    }


def parse(snapshot: Any, paths: int) -> tuple[list[Pinned], bool]:
    """Returns the state of each path, and whether unfinished episodes were included."""
    try:
        document = json.loads(snapshot) if isinstance(snapshot, str) else snapshot
        document = upgraded_snapshot(dict(document))
        later = [document[section] for section in ("ids", "logs", "edits")]
        pinned = [
            Pinned(
                {name: _counts(value, 3) for name, value in counts.items()},
                dict(ids),
                dict(zip(logs, _counts(list(logs.values()), len(logs)), strict=True)),
                list(map(str, files)),
            )
            for counts, ids, logs, files in zip(document["parts"], *later, strict=True)
        ]
        unfinished = bool(document["unfinished"])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"snapshot must be what Dataset.snapshot gave: {error!r}") from None
    if len(pinned) != paths:
        raise ValueError(f"The snapshot is of {len(pinned)} paths, but {paths} were given")
    return pinned, unfinished


def _counts(values: Any, length: int) -> list[int]:
    if len(values) != length or not all(type(count) is int and count >= 0 for count in values):
        raise ValueError(f"{values} are no counts")
    return list(values)
