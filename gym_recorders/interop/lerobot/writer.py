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
from gym_recorders.interop.exporter import Export, Leaf
from gym_recorders.interop.lerobot import files
from gym_recorders.interop.lerobot.features import (
    DATA,
    DERIVED,
    FINALS,
    FLAGS,
    LANGUAGE,
    VIDEO,
    colour_cameras,
    describe,
    name_columns,
)
from gym_recorders.interop.lerobot.statistics import Statistics, has_statistics
from gym_recorders.interop.lerobot.tasks import Tasks
from gym_recorders.spaces.leaves import Array
from gym_recorders.spaces.pixels import as_rgb


def write(export: Export, path: Path) -> None:
    tasks = Tasks(export)
    cameras = colour_cameras(export)
    leaves = name_columns(export, tasks.is_label, cameras)
    fps = _frame_rate(export)
    features = {
        name: describe(export, name, cameras.get(x, x), fps)
        for name, x in leaves.items()
        if name != "task"
    }
    features |= {name: {"dtype": x, "shape": [1], "names": None} for name, x in DERIVED.items()}
    if export.options.video and not cameras:
        export.notes.append("There is no video, as the dataset has no colour images")
    summarized = _summarized(export, features, leaves)
    table, count = [], 0
    with (
        contextlib.closing(Statistics(summarized, path.parent)) as statistics,
        contextlib.closing(files.Frames(path, features, fps)) as frames,
        contextlib.closing(files.Table(path / FINALS, features)) as finals,
    ):
        for index, episode in export.episodes():
            place, texts = frames.begin_episode(len(episode)), tasks.texts(episode)
            for start, found in export.stretches(episode, finals=True):
                found |= {
                    (name,): as_rgb(found[name,]) for name in leaves if leaves[name] in cameras
                }
                steps = np.arange(start, start + min(map(len, found.values())))
                columns = {name: found[name,][: len(steps)] for name in leaves}
                columns |= _derived(episode, index, steps, count, fps)
                columns["task_index"] = tasks.numbers(texts[steps])
                frames.add({name: columns[name] for name in features})
                statistics.add(columns)
            last = {
                name: found[name,][-1:] for name, x in leaves.items() if kind_of(x.keys).has_final
            }
            finals.add(last | {"episode_index": np.array([index])})
            row = {"episode_index": index, "tasks": [*dict.fromkeys(texts)], "length": len(episode)}
            row |= place | {"dataset_from_index": count, "dataset_to_index": count + len(episode)}
            for name, of_column in statistics.end_episode().items():
                row |= {f"stats/{name}/{key}": values for key, values in of_column.items()}
            table.append(row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
            count += len(episode)
        (path / "meta/stats.json").write_text(json.dumps(statistics.overall()))
    (path / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(table), path / "meta/episodes/chunk-000/file-000.parquet")
    tasks.write(path / "meta/tasks.parquet")
    derived = [(name,) for name in {*DERIVED, "task"} - leaves.keys()]
    (path / "meta" / manifest.FILE).write_text(export.manifest(derived))
    (path / "meta/info.json").write_text(json.dumps(_info(export, features, fps, tasks), indent=4))


def _frame_rate(export: Export) -> float:
    fps = export.options.fps or export.dataset.render_fps
    if not fps:
        rates = {run.render_fps for run in export.dataset.catalog.runs_of(export.dataset.ids)}
        cause = "is unknown" if len(rates) == 1 else f"differs: {sorted(map(str, rates))}"
        raise ValueError(f"LeRobot needs the frame rate, which {cause}. Give fps= (--fps)")
    return int(fps) if fps == int(fps) else float(fps)


def _summarized(
    export: Export, features: dict[str, Any], leaves: dict[str, Leaf]
) -> dict[str, Any]:
    """Returns the features that get statistics. Those of a large array would be larger than it."""
    found = {}
    for name, feature in features.items():
        is_large = (
            name in leaves and leaves[name].is_image and feature["dtype"] not in ("image", "video")
        )
        if has_statistics(name, feature) and not is_large:
            found[name] = feature
        elif feature["dtype"] not in ("string", LANGUAGE):
            export.notes.append(
                f"stats.json leaves out {name}, which is no colour image or depth map"
            )
    return found


def _derived(
    episode: Episode, index: int, steps: Array, first: int, fps: float
) -> dict[str, Array]:
    terminated, truncated = episode.terminations[steps], episode.truncations[steps]
    return dict(zip(FLAGS, (terminated | truncated, terminated, truncated), strict=True)) | {
        "timestamp": (steps / fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full(len(steps), index),
        "index": first + steps,
    }


def _info(export: Export, features: dict[str, Any], fps: float, tasks: Tasks) -> dict[str, Any]:
    has_video = any(feature["dtype"] == "video" for feature in features.values())
    return {
        "codebase_version": "v3.0",
        "robot_type": export.options.robot_type or export.original("lerobot").get("robot_type"),
        "total_episodes": len(export.dataset),
        "total_frames": export.dataset.total_steps,
        "total_tasks": len(tasks.known),
        "chunks_size": files.FILES_IN_A_CHUNK,
        "data_files_size_in_mb": math.ceil(files.FILE_BYTES / 2**20),
        "video_files_size_in_mb": math.ceil(files.FILE_BYTES / 2**20),
        "fps": fps,
        "splits": {"train": f"0:{len(export.dataset)}"},
        "data_path": DATA,
        "video_path": VIDEO if has_video else None,
        "features": features,
    } | {name: x for name, x in export.original("lerobot").items() if name == "tools"}
