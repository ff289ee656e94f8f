"""The text of a task, which LeRobot wants for each frame."""

from pathlib import Path

import numpy as np
import pandas as pd

from gym_recorders.dataset.episode import Episode, read
from gym_recorders.interop.exporting import Export
from gym_recorders.interop.lerobot.layout import TASK
from gym_recorders.spaces.leaves import Array, name_of

_COLUMNS = (TASK, ("extras", "language_instruction"), ("observations", "mission"))


class Tasks:
    """Takes each episode's task from its label, or else from a column, and numbers the texts.

    Attributes:
        is_label: Whether any label says something else than `extras/task` does.
    """

    def __init__(self, export: Export) -> None:
        texts = {leaf.keys for leaf in export.leaves if leaf.is_text}
        self.known: dict[str, int] = {}
        self._column = next((keys for keys in _COLUMNS if keys in texts), None)
        self._default = str((export.dataset.env_spec or {}).get("id", "unknown"))
        self._notes = export.notes
        self.is_label = any(
            isinstance(label := episode.labels.get("task"), str)
            and (self._column != TASK or set(episode[TASK]) != {label})
            for episode in export.dataset
        )

    def texts(self, episode: Episode) -> Array:
        if isinstance(label := episode.labels.get("task"), str):
            return np.full(len(episode), label, object)
        if self._column is None:
            lacking = "Episodes without the label task have"
            if not self.is_label:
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
