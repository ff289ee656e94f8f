"""Writing LeRobot's datasets, of version 3."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gym_recorders.dataset.episode import Episode
from gym_recorders.format.kinds import kind_of
from gym_recorders.interop import manifest
from gym_recorders.interop.exporter import Export
from gym_recorders.interop.lerobot import files
from gym_recorders.interop.lerobot.features import DATA, DERIVED, FINALS, VIDEO
from gym_recorders.interop.lerobot.link import STORAGE_FORMAT, LinkWriter
from gym_recorders.interop.lerobot.rows import Rows
from gym_recorders.interop.lerobot.statistics import Statistics


def write(export: Export, path: Path) -> None:
    rows, table, first = Rows(export), [], 0
    with contextlib.ExitStack() as stack:
        statistics = stack.enter_context(
            contextlib.closing(Statistics(rows.summarized(), path.parent))
        )
        target = LinkWriter(rows) if export.options.link else _FileWriter(rows, path, stack)
        for index, episode in export.episodes():
            place = target.add(episode, index, first, statistics)
            tasks = [*dict.fromkeys(rows.tasks.texts(episode))]
            row = {"episode_index": index, "tasks": tasks, "length": len(episode)}
            row |= place | {"dataset_from_index": first, "dataset_to_index": first + len(episode)}
            for name, of_column in statistics.end_episode().items():
                row |= {f"stats/{name}/{key}": values for key, values in of_column.items()}
            table.append(row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
            first += len(episode)
        (path / "meta/episodes/chunk-000").mkdir(parents=True)
        (path / "meta/stats.json").write_text(json.dumps(statistics.overall()))
    pq.write_table(pa.Table.from_pylist(table), path / "meta/episodes/chunk-000/file-000.parquet")
    rows.tasks.write(path / "meta/tasks.parquet")
    target.describe_in(path / "meta")
    (path / "meta/info.json").write_text(json.dumps(_info(rows), indent=4))


class _FileWriter:
    """Writes the rows and the finals into LeRobot's own files, which `stack` closes."""

    def __init__(self, rows: Rows, path: Path, stack: contextlib.ExitStack) -> None:
        self._rows = rows
        self._frames = files.Frames(path, rows.features, rows.fps)
        stack.callback(self._frames.close)
        self._finals = files.Table(path / FINALS, rows.features)
        stack.callback(self._finals.close)

    def add(self, episode: Episode, index: int, first: int, into: Statistics) -> dict[str, Any]:
        """Returns where the episode lies, as the table of episodes says it."""
        place, finals = self._frames.begin_episode(len(episode)), {}
        for columns, last in self._rows.stretches(episode, index, first):
            self._frames.add({name: columns[name] for name in self._rows.features})
            into.add(columns)
            finals = {k: x for k, x in last.items() if kind_of(self._rows.leaves[k].keys).has_final}
        self._finals.add(finals | {"episode_index": np.array([index])})
        return place

    def describe_in(self, meta: Path) -> None:
        derived = [(name,) for name in {*DERIVED, "task"} - self._rows.leaves.keys()]
        (meta / manifest.FILE).write_text(self._rows.export.manifest(derived))


def _info(rows: Rows) -> dict[str, Any]:
    export, features = rows.export, rows.features
    optional = {name: x for name, x in export.original("lerobot").items() if name == "tools"}
    optional |= {"storage_format": STORAGE_FORMAT} if export.options.link else {}
    has_video = any(feature["dtype"] == "video" for feature in features.values())
    return {
        "codebase_version": "v3.0",
        "robot_type": export.options.robot_type or export.original("lerobot").get("robot_type"),
        "total_episodes": len(export.dataset),
        "total_frames": export.dataset.total_steps,
        "total_tasks": len(rows.tasks.known),
        "chunks_size": files.FILES_IN_A_CHUNK,
        "data_files_size_in_mb": math.ceil(files.FILE_BYTES / 2**20),
        "video_files_size_in_mb": math.ceil(files.FILE_BYTES / 2**20),
        "fps": rows.fps,
        "splits": {"train": f"0:{len(export.dataset)}"},
        "data_path": DATA,
        "video_path": VIDEO if has_video else None,
        "features": features,
    } | optional
