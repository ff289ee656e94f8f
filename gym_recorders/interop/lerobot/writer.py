"""Writing LeRobot's datasets, of version 3."""

import contextlib
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from gym_recorders.dataset.episode import Episode
from gym_recorders.format.record import STATES
from gym_recorders.interop import manifest
from gym_recorders.interop.exporting import Export, Leaf
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.lerobot import files
from gym_recorders.interop.lerobot.layout import DATA, FINALS, INDICES, VIDEO
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.viewing.mp4 import pixel_format

_DEFAULT_FPS = 30
_MAX_AXES = 5
_TASK = ("extras", "task")
_TASKS = (_TASK, ("extras", "language_instruction"), ("observations", "mission"))
_FLAGS = ("next.done", "next.terminated", "next.truncated")
_DERIVED = dict.fromkeys(_FLAGS, "bool") | {"timestamp": "float32"}
_DERIVED |= dict.fromkeys(INDICES, "int64")


def write(export: Export, path: Path) -> None:
    has_label = any(isinstance(episode.labels.get("task"), str) for episode in export.dataset)
    export.name(functools.partial(_propose, has_label), [(name,) for name in _DERIVED])
    leaves = {names[0]: leaf for names, leaf in export.columns.items()}
    fps = export.fps or export.dataset.render_fps or _DEFAULT_FPS
    if not (export.fps or export.dataset.render_fps):
        export.notes.append(f"The frame rate is unknown, so it is {fps}. Set it with fps")
    fps = int(fps) if fps == int(fps) else float(fps)
    features = {
        name: _feature(export, name, x, fps) for name, x in leaves.items() if name != "task"
    }
    features |= {name: {"dtype": x, "shape": [1], "names": None} for name, x in _DERIVED.items()}
    if export.video and not any(leaf.is_colour for leaf in leaves.values()):
        export.notes.append("There is no video, as the dataset has no colour images")
    tasks = _Tasks(export, has_label)
    histograms = {name: np.zeros((3, 256), np.int64) for name, x in leaves.items() if x.is_colour}
    table, count = [], 0
    with (
        contextlib.closing(files.Frames(path, features, fps)) as frames,
        contextlib.closing(files.Table(path / FINALS, features)) as finals,
    ):
        for index, episode in export.episodes():
            row = frames.begin_episode(len(episode))
            used: dict[str, None] = {}
            for start, found in export.stretches(episode, finals=True):
                steps = np.arange(start, start + len(found["next.reward",]))
                columns = {name: found[name,][: len(steps)] for name in leaves}
                texts = tasks.texts(episode, columns, len(steps))
                used |= dict.fromkeys(texts)
                columns |= _derived(episode, index, steps, count, fps)
                columns["task_index"] = tasks.numbers(texts)
                frames.add({name: columns[name] for name in features})
                for name, histogram in histograms.items():
                    for frame in columns[name]:
                        histogram += np.reshape(Image.fromarray(frame).histogram(), (3, 256))
            last = {name: found[name,][-1:] for name, x in leaves.items() if x.kind in STATES}
            finals.add(last | {"episode_index": np.array([index])})
            row |= {"dataset_from_index": count, "dataset_to_index": count + len(episode)}
            count += len(episode)
            row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
            table.append({"episode_index": index, "tasks": [*used], "length": len(episode), **row})
    (path / "meta/episodes/chunk-000").mkdir(parents=True)
    pd.DataFrame(table).to_parquet(path / "meta/episodes/chunk-000/file-000.parquet", index=False)
    tasks.write(path / "meta/tasks.parquet")
    derived = [(name,) for name in {*_DERIVED, "task"} - leaves.keys()]
    (path / "meta" / manifest.FILE).write_text(export.manifest(derived))
    (path / "meta/stats.json").write_text(json.dumps(_statistics(export, histograms)))
    (path / "meta/info.json").write_text(json.dumps(_info(export, features, fps, tasks), indent=4))


def _propose(task_is_label: bool, leaf: Leaf) -> Names:
    inner = ".".join(leaf.inner)
    match leaf.kind:
        case "observations" | "images" if leaf.is_colour:
            return (f"observation.images.{inner.removeprefix('images.') or 'image'}",)
        case "observations" | "images":
            return (f"observation.{inner or 'state'}",)
        case "extras" if leaf.keys == _TASK and leaf.is_text and not task_is_label:
            return ("task",)
        case "extras":  # which a policy would take for its input or output, by their names
            is_taken = inner.startswith(("observation", "action")) or inner in (*_DERIVED, "task")
            return (f"extras.{inner}" if is_taken else inner,)
    head = {"actions": "action", "rewards": "next.reward"}.get(leaf.kind, leaf.kind)
    return (".".join([head, *leaf.inner]),)


def _feature(export: Export, name: str, leaf: Leaf, fps: float) -> dict[str, Any]:
    if len(leaf.shape) > _MAX_AXES or 0 in leaf.shape:
        raise ValueError(
            f"{name_of(leaf.keys)} has the shape {leaf.shape}, which LeRobot cannot hold. "
            "Make a copy without it first, with save_dataset(columns=...)"
        )
    feature: dict[str, Any] = {"shape": leaf.shape or (1,)}
    if not leaf.is_colour:
        names = export.original("lerobot").get("features", {}).get(name, {}).get("names")
        names = export.dataset.names.get(name_of(leaf.keys), names)
        return feature | {"dtype": "string" if leaf.is_text else leaf.dtype.name, "names": names}
    feature |= {"dtype": "image", "names": ["height", "width", "channels"]}
    if export.video:
        export.notes.append(f"{name_of(leaf.keys)} is H.264 video, which is lossy")
        about: dict[str, Any] = dict(zip(("height", "width", "channels"), leaf.shape, strict=True))
        about |= {"codec": "h264", "pix_fmt": pixel_format(leaf.shape), "fps": fps}
        about = {f"video.{key}": value for key, value in (about | {"is_depth_map": False}).items()}
        feature |= {"dtype": "video", "info": about | {"has_audio": False}}
    return feature


def _derived(
    episode: Episode, index: int, steps: Array, first: int, fps: float
) -> dict[str, Array]:
    terminated, truncated = episode.terminations[steps], episode.truncations[steps]
    return dict(zip(_FLAGS, (terminated | truncated, terminated, truncated), strict=True)) | {
        "timestamp": (steps / fps).astype(np.float32),
        "frame_index": steps,
        "episode_index": np.full(len(steps), index),
        "index": first + steps,
    }


class _Tasks:
    """LeRobot wants a task's text for each frame."""

    def __init__(self, export: Export, has_label: bool) -> None:
        texts = {leaf.keys: names[0] for names, leaf in export.columns.items() if leaf.is_text}
        self._column = next((texts[keys] for keys in _TASKS if keys in texts), None)
        self._default = str((export.dataset.env_spec or {}).get("id", "unknown"))
        self.known: dict[str, int] = {}
        self._notes = export.notes
        self._lacking = (
            "Episodes without the label task have"
            if has_label
            else "There is no label task and no extras/task, so every episode has"
        )

    def texts(self, episode: Episode, columns: dict[str, Array], count: int) -> list[str]:
        if isinstance(label := episode.labels.get("task"), str):
            return [label] * count
        if self._column is not None:
            return list(columns[self._column])
        self._notes.append(f"{self._lacking} the task {self._default!r}")
        return [self._default] * count

    def numbers(self, texts: list[str]) -> Array:
        return np.array([self.known.setdefault(text, len(self.known)) for text in texts], np.int64)

    def write(self, path: Path) -> None:
        # LeRobot takes the text from the index.
        pd.DataFrame({"task_index": list(self.known.values())}, list(self.known)).to_parquet(path)


def _statistics(export: Export, histograms: dict[str, Array]) -> dict[str, Any]:
    """Returns what policies normalize by. That of images is by channel, on a scale of 0 to 1."""
    found: dict[str, Any] = {}
    for (name,), leaf in export.columns.items():
        if name in histograms:
            shares = histograms[name] / histograms[name].sum(1, keepdims=True)
            levels, below = np.arange(256) / 255, shares.cumsum(1)
            mean = shares @ levels
            values = {"mean": mean, "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))}
            values["min"] = levels[(shares > 0).argmax(1)]
            values["max"] = levels[255 - (shares[:, ::-1] > 0).argmax(1)]
            values |= {f"q{q:02}": levels[(below >= q / 100).argmax(1)] for q in (1, 99)}
            found[name] = {key: x.reshape(3, 1, 1).tolist() for key, x in values.items()}
            found[name]["count"] = [export.dataset.total_steps]
        elif leaf.kind not in ("infos", "extras") and not leaf.is_text:
            if leaf.is_image:
                export.notes.append(f"stats.json leaves out {name}, which is no colour image")
                continue
            values = export.dataset.statistics(leaf.keys)
            found[name] = {key: np.atleast_1d(x).tolist() for key, x in values.items()}
    return found


def _info(export: Export, features: dict[str, Any], fps: float, tasks: _Tasks) -> dict[str, Any]:
    has_video = any(feature["dtype"] == "video" for feature in features.values())
    return {
        "codebase_version": "v3.0",
        "robot_type": export.original("lerobot").get("robot_type"),
        "total_episodes": len(export.dataset),
        "total_frames": export.dataset.total_steps,
        "total_tasks": len(tasks.known),
        "chunks_size": files.FILES_IN_A_CHUNK,
        "data_files_size_in_mb": files.FILE_BYTES // 2**20,
        "video_files_size_in_mb": files.FILE_BYTES // 2**20,
        "fps": fps,
        "splits": {"train": f"0:{len(export.dataset)}"},
        "data_path": DATA,
        "video_path": VIDEO if has_video else None,
        "features": features,
    }
