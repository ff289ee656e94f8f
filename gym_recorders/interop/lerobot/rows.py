"""A dataset as LeRobot's rows, whether they are written to files or only linked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_recorders.dataset.episode import Episode
from gym_recorders.interop.exporter import Export
from gym_recorders.interop.lerobot.features import (
    DERIVED,
    FLAGS,
    LANGUAGE,
    colour_cameras,
    describe,
    name_columns,
)
from gym_recorders.interop.lerobot.statistics import has_statistics
from gym_recorders.interop.lerobot.tasks import Tasks
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.pixels import as_rgb


class Rows:
    """Names and describes the columns of an export, and reads them.

    Attributes:
        leaves: By their names in LeRobot.
        cameras: The names of those that are given as RGB.
        features: What `info.json` says of each column.
    """

    def __init__(self, export: Export) -> None:
        self.export, self.tasks = export, Tasks(export)
        cameras = colour_cameras(export)
        self.leaves = name_columns(export, self.tasks.overrides_column, cameras)
        self.cameras = {name for name, leaf in self.leaves.items() if leaf in cameras}
        self.fps = _frame_rate(export)
        self.features = {
            name: describe(export, name, cameras.get(leaf, leaf), self.fps)
            for name, leaf in self.leaves.items()
            if name != "task"
        }
        self.features |= {k: {"dtype": x, "shape": [1], "names": None} for k, x in DERIVED.items()}
        if export.options.video and not cameras:
            export.notes.append("There is no video, as the dataset has no colour images")

    def summarized(self) -> dict[str, Any]:
        """Returns the features that get statistics. Those of a large array would outgrow it."""
        found = {}
        for name, feature in self.features.items():
            is_camera = feature["dtype"] in ("image", "video")
            is_large = name in self.leaves and self.leaves[name].is_image and not is_camera
            if has_statistics(name, feature) and not is_large:
                found[name] = feature
            elif feature["dtype"] not in ("string", LANGUAGE):
                self.export.notes.append(
                    f"stats.json leaves out {name}, which is no colour image or depth map"
                )
        return found

    def leave_out_frames(self) -> list[str]:
        """Makes `stretches` pass over the columns of frames, and returns their names."""
        names = [name for name, leaf in self.leaves.items() if leaf.is_image]
        for name in names:
            del self.export.columns[name,]
        return names

    def stretches(
        self, episode: Episode, index: int, first: int
    ) -> Iterator[tuple[dict[str, Array], dict[str, Array]]]:
        """Yields some rows of an episode that begins at row `first`, and each leaf's last entry."""
        tasks = self.tasks.numbers(self.tasks.texts(episode))
        for start, by_names in self.export.stretches(episode, finals=True):
            found = {k: as_rgb(x) if k in self.cameras else x for (k,), x in by_names.items()}
            steps = np.arange(start, start + min(map(len, found.values())))
            columns = {name: values[: len(steps)] for name, values in found.items()}
            ends = episode.terminations[steps], episode.truncations[steps]
            columns |= derived(np.full(len(steps), index), steps, first + steps, *ends, self.fps)
            yield columns | {"task_index": tasks[steps]}, {k: x[-1:] for k, x in found.items()}


def derived(
    episodes: Array, steps: Array, rows: Array, terminated: Array, truncated: Array, fps: float
) -> dict[str, Array]:
    """Returns the columns that follow from where a row lies."""
    return dict(zip(FLAGS, (terminated | truncated, terminated, truncated), strict=True)) | {
        "timestamp": (steps / fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": episodes,
        "index": rows,
    }


def _frame_rate(export: Export) -> float:
    fps = export.options.fps or export.dataset.render_fps
    if not fps:
        rates = {run.render_fps for run in export.dataset.catalog.runs_of(export.dataset.ids)}
        cause = "is unknown" if len(rates) == 1 else f"differs: {sorted(map(str, rates))}"
        raise ValueError(f"LeRobot needs the frame rate, which {cause}. Give fps= (--fps)")
    return int(fps) if fps == int(fps) else float(fps)
