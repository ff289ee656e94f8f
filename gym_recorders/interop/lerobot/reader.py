"""Reading LeRobot's datasets, of versions 2 and 3."""

import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gym_recorders.errors import DatasetError
from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import arrow, pictures, video
from gym_recorders.interop.foreign import ForeignColumn, ForeignEpisode, Lazy, Names, reading
from gym_recorders.interop.lerobot.layout import FINALS, INDICES
from gym_recorders.spaces.leaves import Array, Keys

_KINDS = {"observation": "observations", "action": "actions", "actions": "actions"}
_BATCH_BYTES = 2**23


class _Rows:
    """A Parquet file, read forward in small batches, as a row group may be of any size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            self.file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
            self.episodes = arrow.to_numpy(self.file.read(["episode_index"])[0]).ravel()
        metadata = self.file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        size = sum(group.total_byte_size for group in groups)
        self._batch = max(_BATCH_BYTES * metadata.num_rows // (size + 1), 1)
        # For each column: its batches, those that are held, and the rows that these span.
        self._cursors: dict[str, tuple[Any, list[Any], int, int]] = {}

    def read(self, name: str, start: int, stop: int) -> Any:
        with reading(self.path):
            group = int(np.searchsorted(self._starts, start, "right")) - 1
            batches, held, first, end = self._cursors.get(name, (None, [], -1, -1))
            if start < first or end < self._starts[group]:
                groups = range(group, len(self._starts) - 1)
                batches = self.file.iter_batches(self._batch, groups, [name], use_threads=False)
                held, first, end = [], int(self._starts[group]), int(self._starts[group])
            while end < stop or first + len(held[0]) <= start:
                if held and first + len(held[0]) <= start:
                    first += len(held.pop(0))
                else:
                    held.append(next(batches).column(name))
                    end += len(held[-1])
            self._cursors[name] = (batches, held, first, end)
            return pa.chunked_array(held).slice(start - first, stop - start)


class Reader(foreign.Reader):
    """Gives an import the episodes of a LeRobot dataset."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        super().__init__(path, files)
        info = self._info = foreign.read_json(self.path / "meta" / "info.json")
        version = str(info["codebase_version"])
        if not version.startswith(("v2.", "v3.")):
            raise DatasetError(f"{self.path} is of LeRobot {version}. Convert it to v2.1 or v3.0")
        self._is_old = version.startswith("v2.")
        self._episodes, self._tasks = self._read_v2() if self._is_old else self._read_v3()
        self._episodes.sort(key=lambda row: row["episode_index"])
        if len(self._episodes) != int(info["total_episodes"]):
            raise ValueError(
                f"meta lists {len(self._episodes)} of its {info['total_episodes']} episodes"
            )
        self.manifest = manifest.find(self.path / "meta")
        self.arguments = {"render_fps": float(info["fps"]), "metadata": {"lerobot": info}}
        self._decoders = {
            name: video.Decoder(float(info["fps"]))
            for name, feature in info["features"].items()
            if feature["dtype"] == "video"
        }
        for name, decoder in self._decoders.items():
            self.files.callback(decoder.close)
            self.notes.append(
                f"{name} was stored as video, which is lossy. It is kept as it decodes"
            )
        self._rows: _Rows | None = None
        has_finals = self.manifest and (self.path / FINALS).exists()
        self._finals = _Rows(self.path / FINALS) if has_finals else None
        self.count = len(self._episodes)

    def _read_v2(self) -> tuple[list[Any], dict[int, str]]:
        def lines(name: str) -> list[Any]:
            with reading(file := self.path / "meta" / name):
                text = file.read_text("utf-8-sig")
                return [foreign.parse_json(line) for line in text.split("\n") if line.strip()]

        return lines("episodes.jsonl"), {x["task_index"]: x["task"] for x in lines("tasks.jsonl")}

    def _read_v3(self) -> tuple[list[Any], dict[int, str]]:
        episodes = []
        for path in sorted((self.path / "meta" / "episodes").glob("*/*.parquet")):
            with reading(path), pq.ParquetFile(path) as file:
                names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
                episodes += file.read(names).to_pylist()
        with reading(path := self.path / "meta" / "tasks.parquet"), pq.ParquetFile(path) as file:
            tasks = file.read().to_pydict()
            texts = tasks["task" if "task" in tasks else "__index_level_0__"]
            return episodes, dict(zip(tasks["task_index"], texts, strict=True))

    def keys_of(self, names: Names) -> Keys:
        head, *rest = names[0].split(".")
        if names[0] == ("next.reward" if "next.reward" in self._info["features"] else "reward"):
            return ("rewards",)
        if head in _KINDS:
            return (_KINDS[head], *rest)
        # Some datasets, such as those of openpi, name their observations without the prefix.
        is_seen = self._info["features"].get(names[0], {}).get("dtype") in ("image", "video")
        return ("observations" if is_seen or head == "state" else "extras", head, *rest)

    def _file(self, template: str, row: Any, prefix: str, **fields: str) -> Path:
        numbers = {"episode_index": row["episode_index"]}
        if self._is_old:
            numbers["episode_chunk"] = row["episode_index"] // self._info["chunks_size"]
        else:
            numbers |= {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        return foreign.inside(self.path, foreign.fill(self._info[template], **numbers, **fields))

    def episode(self, index: int) -> ForeignEpisode:
        row = self._episodes[index]
        episode = ForeignEpisode(f"episode {row['episode_index']}", int(row["length"]))
        if not episode.steps:
            return episode
        path = self._file("data_path", row, "data")
        if self._rows is None or self._rows.path != path:
            self._rows = _Rows(path)
        found = np.flatnonzero(self._rows.episodes == row["episode_index"])
        if len(found) != episode.steps or found[-1] - found[0] >= episode.steps:
            raise ValueError(f"{path} does not have the episode's {episode.steps} frames in a row")
        columns = self._columns(self._rows, int(found[0]), episode.steps, episode.notes)
        indices = {name: columns.pop(name) for name in INDICES if name in columns}
        if "frame_index" in indices and (np.diff(indices["frame_index"][:]) <= 0).any():
            raise ValueError(f"the frames in {path} are out of order")
        if "task_index" in indices:
            columns["task"] = foreign.mapped(indices["task_index"], self._task_texts)
        for name, decoder in self._decoders.items():
            file = self._file("video_path", row, f"videos/{name}", video_key=name)
            offset = 0.0 if self._is_old else row[f"videos/{name}/from_timestamp"]
            times = columns["timestamp"][:].astype(np.float64) + offset
            columns[name] = foreign.mapped(times, functools.partial(decoder.read, file))
        if lacking := self._info["features"].keys() - columns.keys() - set(INDICES):
            raise ValueError(f"{path} lacks the features {sorted(lacking)}")
        self._add_finals(row["episode_index"], episode, columns)
        episode.columns = {(name,): column for name, column in columns.items()}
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

    def _task_texts(self, numbers: Array) -> Array:
        if unknown := set(numbers.tolist()) - self._tasks.keys():
            raise ValueError(f"its tasks lack the task_index {min(unknown)}")
        return np.array([self._tasks[number] for number in numbers.tolist()], object)

    def _add_finals(
        self, number: int, episode: ForeignEpisode, columns: dict[str, ForeignColumn]
    ) -> None:
        if self._finals is None or number >= len(self._finals.episodes):
            return
        finals = self._columns(self._finals, number, 1, episode.notes)
        known = self.manifest["episodes"]["length"]
        if len(known) <= len(self._episodes) and known[number] == episode.steps:
            for name in finals.keys() & columns.keys():
                columns[name] = foreign.joined(columns[name], finals[name])

    def _columns(
        self, rows: _Rows, first: int, steps: int, notes: list[str]
    ) -> dict[str, ForeignColumn]:
        def read(name: str, start: int, stop: int) -> Array:
            stored = rows.read(name, first + start, first + stop)
            if pa.types.is_struct(stored.type):
                return pictures.decode(map(self._picture, stored.to_pylist()), name, notes)
            values = arrow.to_numpy(stored)
            # LeRobot has one shape for a number and for a vector of one.
            if values.dtype != object and values.shape[1:] in ((), (1,)):
                is_vector = self.keys_of((name,))[0] in _KINDS.values()
                return values.reshape((-1, 1) if is_vector else -1)
            return values

        names = set(rows.file.schema_arrow.names)
        ordered = [*(x for x in self._info["features"] if x in names), *sorted(names)]
        return {name: Lazy(steps, functools.partial(read, name)) for name in ordered}

    def _picture(self, cell: Any) -> bytes:
        return cell["bytes"] or foreign.inside(self.path, cell["path"]).read_bytes()
