"""Snapshots: the state of a dataset as JSON, from which it opens the same again."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from gym_recorders.format.earlier_releases import upgraded_snapshot
from gym_recorders.format.paths import base_name
from gym_recorders.reader.part import PartReader


class Pinned(NamedTuple):
    """One dataset's state in a snapshot, by the names of its parts' folders."""

    counts: dict[str, list[int]]
    # Empty for a part without an id.
    ids: dict[str, str]
    # The bytes of each part's log, and the names of the edit files.
    logs: dict[str, int]
    edit_files: list[str]
    # The first and the stop of each part's files of held episodes.
    held: dict[str, list[int]]
    # The number of each rolling part's horizon.
    horizons: dict[str, int]


def pin(parts: list[PartReader], edit_files: list[str]) -> Pinned:
    named = {base_name(part.folder): part for part in parts}
    held = {
        name: part.held.files if part.held else part.record.held.files
        for name, part in named.items()
    }
    return Pinned(
        {name: part.counts for name, part in named.items()},
        {name: part.record.id or "" for name, part in named.items()},
        {name: part.log_bytes for name, part in named.items() if part.log_bytes},
        edit_files,
        {name: [files.start, files.stop] for name, files in held.items() if files},
        {name: part.horizon.number for name, part in named.items() if part.record.rolling},
    )


def snapshot_json(pinned: list[Pinned], unfinished: bool) -> dict[str, Any]:
    return {
        "parts": [state.counts for state in pinned],
        "unfinished": unfinished,
        "ids": [state.ids for state in pinned],
        "logs": [state.logs for state in pinned],
        "edits": [state.edit_files for state in pinned],
        "held": [state.held for state in pinned],
        "horizons": [state.horizons for state in pinned],
    }


def parse_snapshot(snapshot: Any, paths: int) -> tuple[list[Pinned], bool]:
    """Returns the state of each path, and whether unfinished episodes were included."""
    try:
        document = json.loads(snapshot) if isinstance(snapshot, str) else snapshot
        document = upgraded_snapshot(dict(document))
        later = [document[section] for section in ("ids", "logs", "edits", "held", "horizons")]
        pinned = [
            Pinned(
                {name: _counts(value, 3) for name, value in counts.items()},
                dict(ids),
                _named_counts(logs),
                list(map(str, files)),
                {name: _counts(value, 2) for name, value in held.items()},
                _named_counts(horizons),
            )
            for counts, ids, logs, files, held, horizons in zip(
                document["parts"], *later, strict=True
            )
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


def _named_counts(given: Any) -> dict[str, int]:
    return dict(zip(given, _counts(list(given.values()), len(given)), strict=True))
