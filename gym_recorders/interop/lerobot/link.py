"""A LeRobot export without rows or frames: a *link* says where they are in a dataset of ours."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import open_dataset, paths_of
from gym_recorders.errors import DatasetError
from gym_recorders.interop.lerobot.features import LANGUAGE
from gym_recorders.interop.lerobot.rows import Rows, derived
from gym_recorders.interop.lerobot.statistics import Statistics
from gym_recorders.reader.columns import ColumnReader
from gym_recorders.reader.steps import StepIndex
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.pixels import as_rgb
from gym_recorders.stores.locations import is_url

STORAGE_FORMAT = "gym_recorders"
FILE = "gym_recorders_link.json"
# The statistics of a camera are those of about this many frames, and of one an episode at least.
_SAMPLED_FRAMES = 200
_GOLDEN_RATIO = 0.618


class LinkWriter:
    """Takes the statistics and the tasks of an export's episodes, and then writes the link."""

    def __init__(self, rows: Rows) -> None:
        export = rows.export
        if any(feature["dtype"] == LANGUAGE for feature in rows.features.values()):
            raise ValueError("A link cannot give LeRobot's language columns. Export in full")
        self._rows, self._ids = rows, _stored_ids(export.dataset)
        self._per_episode = -(-_SAMPLED_FRAMES // len(export.dataset))
        self._sampled = {}
        for name in rows.leave_out_frames():
            if rows.features[name]["dtype"] == "image":
                self._sampled[name] = export.dataset.catalog.columns[rows.leaves[name].origin]
                export.notes.append("The statistics of cameras are those of some frames")
        self._tasks: list[int] = []

    def add(self, episode: Episode, index: int, first: int, into: Statistics) -> dict[str, Any]:
        for columns, _ in self._rows.stretches(episode, index, first):
            into.add(columns)
            self._tasks += columns["task_index"].tolist()
        # The offset moves from episode to episode, so that all phases of a task are seen.
        shares = (
            np.arange(self._per_episode) + (0.5 + index * _GOLDEN_RATIO) % 1
        ) / self._per_episode
        steps = np.unique((shares * len(episode)).astype(np.intp))
        located = episode.catalog.locate(np.full(len(steps), episode.id), steps)
        for name, column in self._sampled.items():
            frames = column.read(located).values
            into.add({name: as_rgb(frames) if name in self._rows.cameras else frames})
        return {"data/chunk_index": 0, "data/file_index": 0}

    def describe_in(self, meta: Path) -> None:
        rows, export = self._rows, self._rows.export
        link = {
            "paths": [_seen_from(export.target, str(x)) for x in paths_of(export.dataset, None)[0]],
            "snapshot": export.dataset.snapshot,
            "episodes": self._ids,
            "fps": rows.fps,
            "columns": {
                name: {
                    "keys": x.origin,
                    "is_mask": x.keys != x.origin,
                    "is_rgb": name in rows.cameras,
                }
                for name, x in rows.leaves.items()
                if name in rows.features
            },
            "tasks": [[task, len(list(run))] for task, run in itertools.groupby(self._tasks)],
        }
        (meta / FILE).write_text(json.dumps(link))


def _stored_ids(view: Dataset) -> list[int]:
    """Returns the ids that a view's episodes have when its snapshot is opened."""
    if view.catalog.underlying is None:
        with contextlib.suppress(DatasetError, KeyError, ValueError):
            paths, options = paths_of(view, None)
            stored = open_dataset(paths, snapshot=view.snapshot, storage_options=options)
            return [stored.episode(episode.key).id for episode in view]
    raise ValueError(
        "A link can point only to what is stored, and this view has computed columns or joins "
        "several moments. Copy it first, with save_dataset"
    )


def _seen_from(folder: Path, location: str) -> str:
    """A relative path still holds after the link and the dataset have been moved together."""
    if is_url(location) or Path(location).drive != folder.drive:
        return location
    return Path(os.path.relpath(location, folder.resolve())).as_posix()


class LinkedRows:
    """Reads the rows that the full export would have.

    Attributes:
        lengths: Those of the episodes.
        firsts: The first row of each.
    """

    def __init__(self, root: Path, storage_options: dict[str, Any] | None = None) -> None:
        link = json.loads((root / "meta" / FILE).read_text("utf-8"))
        paths = [x if is_url(x) else root.resolve() / x for x in link["paths"]]
        try:
            dataset = open_dataset(
                paths, snapshot=link["snapshot"], storage_options=storage_options
            )
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{root} only links to a dataset. {error}. Move it back, or export the link again"
            ) from None
        self._view = dataset[link["episodes"]]
        self._columns, self._fps = link["columns"], link["fps"]
        table = self._view.episodes
        self.lengths, self._ends = table["length"], (table["terminated"], table["truncated"])
        self.firsts = np.cumsum(self.lengths) - self.lengths
        self._index = StepIndex(np.arange(len(self.lengths)), self.lengths)
        self._tasks = StepIndex(*np.array(link["tasks"]).T)

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """Returns the episode and the step of each row."""
        return self._index.locate(rows)

    def read(self, name: str, rows: Array) -> Array:
        """Returns a column at some rows. Colour frames are `(H, W, 3)`."""
        episodes, steps = self.locate(rows)
        if name == "task_index":
            return self._tasks.locate(rows)[0]
        if name not in self._columns:
            is_last = steps == self.lengths[episodes] - 1
            terminated, truncated = (flags[episodes] & is_last for flags in self._ends)
            return derived(episodes, steps, rows, terminated, truncated, self._fps)[name]
        about, catalog = self._columns[name], self._view.catalog
        column = catalog.columns[tuple(about["keys"])]
        if isinstance(column, ColumnReader):
            column.expect_sampling()
        entries = column.read(catalog.locate(self._view.ids[episodes], steps))
        values = entries.mask() if about["is_mask"] else entries.values
        return as_rgb(values) if about["is_rgb"] else values
