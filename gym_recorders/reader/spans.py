"""Spans: labels of some steps of an episode. Where two overlap, the later one wins."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gym_recorders.format.edits import LABELS, Edit, episodes_of
from gym_recorders.spaces.leaves import Array, Keys


class StoredSpan(NamedTuple):
    """One label of the steps from `start` up to `stop`. `value` has one entry."""

    episode: int
    start: int
    stop: int
    value: Array


# The value of a span that takes earlier ones away.
NO_VALUE = np.zeros((1, 0), bool)


def spans_in(edits: list[Edit], table: Mapping[str, Array]) -> Iterator[tuple[Keys, StoredSpan]]:
    """Yields the spans of a part's episodes with their labels' keys, the earliest first."""
    edits = [edit for edit in edits if edit.steps]
    episodes = iter(episodes_of(edits, table).tolist() if edits else ())
    for edit in edits:
        assert edit.steps
        for at, episode in zip(range(len(edit.values)), episodes, strict=False):
            if episode >= 0:
                span = StoredSpan(episode, *edit.steps, edit.values[at : at + 1])
                yield (LABELS, *edit.field[1:]), span


def visible_spans(spans: list[StoredSpan], table: Mapping[str, Array]) -> list[StoredSpan]:
    """Returns what later spans and trims leave of those of one label, in the order of steps."""
    by_episode: dict[int, list[StoredSpan]] = {}
    for span in spans:
        skipped, length = (table[field].item(span.episode) for field in ("skipped", "length"))
        start, stop = max(span.start - skipped, 0), min(span.stop - skipped, length)
        earlier = by_episode.get(span.episode, [])
        before = [x._replace(stop=min(x.stop, start)) for x in earlier if x.start < start]
        after = [x._replace(start=max(x.start, stop)) for x in earlier if x.stop > stop]
        own = [span._replace(start=start, stop=stop)] if span.value.size else []
        if start < stop:
            by_episode[span.episode] = before + own + after
    return [span for episode in sorted(by_episode) for span in by_episode[episode]]
