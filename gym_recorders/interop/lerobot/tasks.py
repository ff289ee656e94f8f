"""The task of each step, which LeRobot's policies are told."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from gym_recorders.dataset.episode import Episode, Span, read
from gym_recorders.format.edits import LABELS
from gym_recorders.interop.exporter import Export
from gym_recorders.interop.lerobot.features import TASK
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, name_of

_LABEL = (LABELS, "task")
_COLUMNS = (TASK, ("extras", "language_instruction"), ("observations", "mission"))


class Tasks:
    """Finds each step's task, and numbers the texts.

    What holds for fewer steps wins: a span, then an `extras/task` that changes within the episode,
    then the episode's label, and then a column.

    Attributes:
        overrides_column: Whether any label says something else than `extras/task` does.
    """

    def __init__(self, export: Export) -> None:
        texts = {leaf.keys for leaf in export.leaves if leaf.is_text}
        self.known: dict[str, int] = {}
        self._column = next((keys for keys in _COLUMNS if keys in texts), None)
        self._default = str((export.env_spec or {}).get("id", "unknown"))
        self._notes = export.notes
        self._has_labels = _LABEL in export.dataset.catalog.labels
        self.overrides_column = self._has_labels and any(
            map(self._differs_from_column, export.dataset)
        )

    def _differs_from_column(self, episode: Episode) -> bool:
        if not (isinstance(episode.labels.get("task"), str) or _spans_of(episode)):
            return False
        return self._column != TASK or bool((self.texts(episode) != episode[TASK]).any())

    def texts(self, episode: Episode) -> Array:
        """Returns `(steps,)` of text."""
        label = episode.labels.get("task")
        if isinstance(label, str) and not self._changes_within(episode):
            texts = np.full(len(episode), label, object)
        else:
            texts = self._of_column(episode)
        for span in _spans_of(episode):
            texts[span.start : span.stop] = span.value
        return texts

    def _changes_within(self, episode: Episode) -> bool:
        entries = read(episode, TASK) if self._column == TASK else Values(np.zeros(0))
        return len(set(entries.values[entries.mask()])) > 1

    def _of_column(self, episode: Episode) -> Array:
        if self._column is None:
            lacking = "Episodes without the label task have"
            if not self._has_labels:
                lacking = "There is no label task and no extras/task, so every episode has"
            self._notes.append(f"{lacking} the task {self._default!r}")
            return np.full(len(episode), self._default, object)
        texts, present = read(episode, self._column)
        if present is None or present.all():
            return texts[: len(episode)]
        self._notes.append(
            f"{name_of(self._column)} is set on only some steps. The others have the latest task "
            f"of their episode, or else its first, or else {self._default!r}"
        )
        if not present.any():
            return np.full(len(episode), self._default, object)
        return np.asarray(texts[present][np.maximum(present.cumsum() - 1, 0)])

    def numbers(self, texts: Array) -> Array:
        return np.array([self.known.setdefault(text, len(self.known)) for text in texts], np.int64)

    def write(self, path: Path) -> None:
        # LeRobot takes the text from the index.
        index = pd.Index(list(self.known), name="task")
        pd.DataFrame({"task_index": list(self.known.values())}, index).to_parquet(path)


def _spans_of(episode: Episode) -> list[Span]:
    return [span for span in episode.spans if span.name == "task" and isinstance(span.value, str)]
