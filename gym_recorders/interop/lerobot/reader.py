"""Reading LeRobot's datasets, of versions 2 and 3."""

import contextlib
import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import arrow, pictures
from gym_recorders.interop.documents import checked, inside, visible
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import ForeignColumn, Lazy, mapped
from gym_recorders.interop.lerobot.cameras import Camera, is_depth, unit_of
from gym_recorders.interop.lerobot.features import FINALS, INDICES
from gym_recorders.interop.lerobot.meta import Meta
from gym_recorders.interop.notes import Note
from gym_recorders.interop.problems import SourceError, reading
from gym_recorders.spaces.leaves import Array, Keys, name_of

# After a column's name: what says which of its rows are null.
_MASK = "mask"
_KINDS = {"observation": "observations", "action": "actions", "actions": "actions"}


class _DataFile(arrow.ParquetRows):
    """A file of rows, each of which names its episode."""

    @functools.cached_property
    def episodes(self) -> Array:
        with reading(self.path):
            return arrow.to_numpy(self.file.read(["episode_index"])["episode_index"]).ravel()


class Reader(foreign.Reader):
    """Gives an import the episodes of a LeRobot dataset."""

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        meta = self._meta = Meta(self.path, self.claims)
        self.count, stated = len(meta.episodes), meta.info["total_episodes"]
        if self.count < stated and not source.skip_damaged:
            raise SourceError(
                f"{self.path}/meta lists {self.count} of its {stated} episodes. Copy it again, or "
                "import those with --skip-damaged"
            )
        if self.count != stated:
            self.notes.append(f"info.json counts {stated} episodes, but meta lists {self.count}")
        self.manifest = manifest.find(self.path / "meta")
        self.arguments = {"render_fps": float(meta.info["fps"]), "metadata": {"lerobot": meta.info}}
        self.arguments["names"] = {
            name_of(self.keys_of((name,))): _names(feature)
            for name, feature in meta.features.items()
        }
        self._cameras: dict[str, Camera] = {}
        for name in meta.videos:
            camera = Camera(meta, name, self.claims)
            if camera.has_files:
                self._cameras[name] = camera
                files.callback(camera.decoder.close)
            else:
                self.notes.append(
                    f"{name} is left out: info.json lists it, but it has no video files"
                )
        self._data: _DataFile | None = None
        has_finals = self.manifest and (self.path / FINALS).exists()
        self._finals = _DataFile(self.path / FINALS, self.claims) if has_finals else None

    def keys_of(self, names: Names) -> Keys:
        features, (head, *rest) = self._meta.features, names[0].split(".")
        if names[1:] == (_MASK,):
            keys = self.keys_of(names[:1])
            is_extra = keys[0] == "extras"
            return (*keys[:-1], f"_{keys[-1]}") if is_extra else ("extras", "is_null", *keys)
        if names[0] == ("next.reward" if "next.reward" in features else "reward"):
            return ("rewards",)
        if head in _KINDS:
            return (_KINDS[head], *rest)
        # Some datasets, such as those of openpi, name their observations without the prefix.
        is_seen = features.get(names[0], {}).get("dtype") in ("image", "video")
        return ("observations" if is_seen or head == "state" else "extras", head, *rest)

    def episode(self, index: int) -> ForeignEpisode:
        row = self._meta.episodes[index]
        episode = ForeignEpisode(f"episode {row['episode_index']}", row["length"])
        if not episode.steps:
            return episode
        data, first = self._locate(row, episode)
        columns = self._columns(data, first, episode.steps, episode.notes)
        indices = {name: columns.pop(name) for name in INDICES if name in columns}
        masks: dict[Names, ForeignColumn] = {
            (name, _MASK): Lazy(episode.steps, functools.partial(self._mask, data, name, first))
            for name in columns
            if data.has_nulls(name) and not _is_json(data.file.schema_arrow.field(name).type)
        }
        if "frame_index" in indices and (np.diff(indices["frame_index"][:]) <= 0).any():
            raise SourceError(
                f"{data.path} has the frames of {episode.name} out of order. Sort its rows by index"
            )
        if "task_index" in indices:
            columns["task"] = mapped(indices["task_index"], self._task_texts)
            if len(tasks := set(columns["task"][:])) == 1:
                episode.labels["task",] = tasks.pop()
        timestamps = columns.get("timestamp", np.arange(episode.steps) / self._meta.info["fps"])
        for name, camera in self._cameras.items():
            frames = camera.column(index, timestamps, episode.notes)
            columns[name] = mapped(frames, functools.partial(self._as_camera, name, episode.notes))
        for name in self._meta.features.keys() - columns.keys() - {*INDICES, *self._meta.videos}:
            episode.notes.append(f"{name} is left out where the data files lack it")
        episode.finals_of = self._finals_of
        episode.columns = {(name,): column for name, column in columns.items()}
        episode.columns |= masks
        for name, value in row.items():
            is_index = name in ("episode_index", "tasks", "length") or name.startswith("dataset_")
            if not is_index and "/" not in name and name not in columns and value is not None:
                episode.constants[name,] = value
        if "next.terminated" in columns:
            episode.terminated = bool(columns["next.terminated"][-1:].any())
            is_cut = "next.truncated" in columns and columns["next.truncated"][-1:].any()
            episode.truncated = bool(is_cut) or not episode.terminated
        else:
            episode.end_by(("next.done",))
        return episode

    def _locate(self, row: Any, episode: ForeignEpisode) -> tuple[_DataFile, int]:
        """Returns the file with an episode's rows, and the first of them."""
        number, path = row["episode_index"], self._meta.data_file(row)
        is_there = path.exists() and number in self._open(path).episodes
        if not is_there and number in self._files_by_episode:
            path = self._files_by_episode[number]
            episode.notes.append(
                "meta names the wrong data file for some episodes. Their rows were found in others"
            )
        data = self._open(path)
        found = np.flatnonzero(data.episodes == number)
        if len(found) != episode.steps or found[-1] - found[0] >= episode.steps:
            advice = f"It has {len(found)}. Copy the dataset again"
            if len(found) == episode.steps:
                advice = "Sort its rows by index"
            raise SourceError(
                f"{path} does not have the {episode.steps} frames of {episode.name} in a row. "
                f"{advice}"
            )
        return data, int(found[0])

    def _open(self, path: Path) -> _DataFile:
        if self._data is None or self._data.path != path:
            self._data = _DataFile(path, self.claims)
        return self._data

    @functools.cached_property
    def _files_by_episode(self) -> dict[int, Path]:
        found: dict[int, Path] = {}
        for path in visible((self.path / "data").glob("*/*.parquet")):
            with contextlib.suppress(SourceError):  # which its own episodes will report
                found |= dict.fromkeys(np.unique(self._open(path).episodes).tolist(), path)
        return found

    def _task_texts(self, numbers: Array) -> Array:
        if unknown := set(numbers.tolist()) - self._meta.tasks.keys():
            raise SourceError(
                f"The tasks in {self.path}/meta lack the task_index {min(unknown)}. Add it there"
            )
        return np.array([self._meta.tasks[number] for number in numbers.tolist()], object)

    def _as_camera(self, name: str, notes: list[Note], frames: Array) -> Array:
        """Gives depth its axis of channels, and notes what a camera's frames are."""
        feature = self._meta.features.get(name, {"dtype": "image"})
        if is_depth(feature) and frames.shape[3:] in ((), (1,)):
            unit = {
                "m": "metres",
                "mm": "millimetres",
                None: "a unit that the source does not state",
            }
            if not self.manifest:
                notes.append(f"{name} is depth, as {frames.dtype} in {unit[unit_of(feature)]}")
            return frames.reshape(*frames.shape[:3], 1)
        if feature["dtype"] == "video":
            notes.append(f"{name} was stored as video, which is lossy. It is kept as it decodes")
        return frames

    def _finals_of(self, number: int) -> dict[Names, ForeignColumn]:
        if self._finals is None or number >= len(self._finals.episodes):
            return {}
        finals = self._columns(self._finals, number, 1, [])
        return {(name,): column for name, column in finals.items() if name not in INDICES}

    def _columns(
        self, data: _DataFile, first: int, steps: int, notes: list[Note]
    ) -> dict[str, ForeignColumn]:
        def read(name: str, start: int, stop: int) -> Array:
            stored = data.read(name, first + start, first + stop)
            if _is_json(stored.type):
                return arrow.as_json_texts(stored)
            with arrow.naming(name):
                if not stored.null_count:
                    return self._decode(name, stored, notes)
                return self._without_nulls(name, stored, notes)

        names = set(data.file.schema_arrow.names)
        ordered = [*(x for x in self._meta.features if x in names), *sorted(names)]
        return {name: Lazy(steps, functools.partial(read, name)) for name in ordered}

    def _decode(self, name: str, stored: Any, notes: list[Note]) -> Array:
        if pa.types.is_struct(stored.type):
            frames = pictures.decode(map(self._picture, stored.to_pylist()), name, notes)
            return self._as_camera(name, notes, frames)
        return self._shaped(name, arrow.to_numpy(stored))

    def _shaped(self, name: str, values: Array) -> Array:
        """LeRobot has one shape for a number and for a vector of one."""
        if values.dtype != object and values.shape[1:] in ((), (1,)):
            is_vector = self.keys_of((name,))[0] in _KINDS.values()
            return values.reshape((-1, 1) if is_vector else -1)
        return values

    def _without_nulls(self, name: str, stored: Any, notes: list[Note]) -> Array:
        """Returns zeros, or empty text, in the place of nulls."""
        if self.keys_of((name,))[0] != "extras":  # which have masks
            self.claims.refuse_absent(f"{name} has nulls. You can leave it out with columns=")
        mask = name_of(self.keys_of((name, _MASK)))
        notes.append(f"{name} has nulls. They are 0 or empty, and {mask} marks them")
        if stored.null_count < len(stored):
            values = self._decode(name, stored.drop_null(), notes)
        else:
            stated = self._meta.features.get(name, {}).get("shape") or []
            shape = checked(stated, [int], f"The shape of {name} in info.json")
            values = self._shaped(name, np.zeros((0, *shape), arrow.dtype_of(stored.type)))
            values = values.reshape(0) if values.dtype == object else values
        out = np.full(
            (len(stored), *values.shape[1:]), "" if values.dtype == object else 0, values.dtype
        )
        out[stored.is_valid().to_numpy()] = values
        return out

    def _mask(self, data: _DataFile, name: str, first: int, start: int, stop: int) -> Array:
        # An extra's mask is True where it has a value. Any other mask is an extra itself, which
        # reads as False in the episodes that lack it, so that one is True at the nulls.
        is_null = np.asarray(data.read(name, first + start, first + stop).is_null().to_numpy())
        return ~is_null if self.keys_of((name,))[0] == "extras" else is_null

    def _picture(self, cell: Any) -> bytes:
        return cell["bytes"] or inside(self.path, cell["path"]).read_bytes()


def _is_json(kind: Any) -> bool:
    is_picture = pa.types.is_struct(kind) and {field.name for field in kind} <= {"bytes", "path"}
    return arrow.is_document(kind) and not is_picture


def _names(feature: Any) -> Any:
    """Returns what a feature calls the entries of its last axis. Depth's one entry is its unit."""
    if feature["dtype"] in ("image", "video"):
        return [unit_of(feature)] if is_depth(feature) else None
    names = feature.get("names")
    return next(iter(names.values()), None) if isinstance(names, dict) else names
