"""What the `meta` folder of a LeRobot dataset says, checked once."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from gym_recorders.errors import DatasetError
from gym_recorders.interop.containers import arrow
from gym_recorders.interop.documents import (
    Schema,
    checked,
    fill,
    inside,
    read_json,
    read_json_lines,
    visible,
)
from gym_recorders.interop.problems import Claims, SourceError, reading

_DEPTH = {f"video.{name}?": float for name in ("depth_min", "depth_max", "shift")}
_FEATURE: Schema = {"dtype": str, "info?": _DEPTH, "video_info?": dict}
_INFO: Schema = {"codebase_version": str, "fps": float, "total_episodes": int, "chunks_size?": int}
_INFO |= {"data_path": str, "video_path?": str, "features": {"*": _FEATURE}}
_EPISODE: Schema = {"episode_index": int, "length": int}
_TASK = {"task_index": int, "task": str}
_USUAL_CHUNK = 1000


class Meta:
    """The description of a dataset of version 2 or 3.

    Attributes:
        episodes: A dict for each episode, in the order of their indices.
        tasks: Each task's text, by its index.
        videos: The features that are stored as video.
    """

    def __init__(self, root: Path, claims: Claims) -> None:
        self._root, self._file = root, root / "meta" / "info.json"
        version = read_json(self._file, {"codebase_version": str})["codebase_version"]
        if not version.startswith(("v2.", "v3.")):
            raise DatasetError(f"{root} is of LeRobot {version}. Convert it to v2.1 or v3.0")
        self.is_old = version.startswith("v2.")
        self.info = read_json(self._file, _INFO)
        if (stored_as := self.info.get("storage_format")) not in (None, "lerobot"):
            raise DatasetError(
                f"{root} has the storage_format {stored_as!r}, and only LeRobot's own Parquet and "
                "MP4 files are read. Import the dataset that it was made from"
            )
        self.features: dict[str, Any] = self.info["features"]
        self.videos = [name for name, x in self.features.items() if x["dtype"] == "video"]
        if self.videos:
            read_json(self._file, {"video_path": str})
        if not self.info["fps"] > 0:
            raise SourceError(f"{self._file}: the field fps must be above 0. Correct it there")
        if self.is_old:
            self.episodes = read_json_lines(root / "meta" / "episodes.jsonl", _EPISODE)
            tasks = read_json_lines(root / "meta" / "tasks.jsonl", _TASK)
        else:
            self.episodes, tasks = self._read_episodes(claims), self._read_tasks(claims)
        self.episodes.sort(key=lambda row: row["episode_index"])
        self.tasks: dict[int, str] = {task["task_index"]: task["task"] for task in tasks}

    def _read_episodes(self, claims: Claims) -> list[Any]:
        schema = _EPISODE | {"data/chunk_index": int, "data/file_index": int}
        for name in self.videos:
            schema |= {f"videos/{name}/{field}?": int for field in ("chunk_index", "file_index")}
            schema |= {f"videos/{name}/{field}_timestamp?": float for field in ("from", "to")}
        paths = visible((self._root / "meta" / "episodes").glob("*/*.parquet"))
        if not paths:
            raise SourceError(
                f"The files of {self._root}/meta/episodes are missing. Copy them again"
            )
        # A file manager's "file-000 copy.parquet" would list its episodes a second time.
        paths = [x for x in paths if x.stem.removeprefix("file-").isdigit()] or paths
        return [
            checked(row, schema, f"{path}, row {number}")
            for path in paths
            for number, row in enumerate(_rows(path, claims))
        ]

    def _read_tasks(self, claims: Claims) -> list[Any]:
        path = self._root / "meta" / "tasks.parquet"
        # pandas stores the text as an index, which may have no name.
        return [
            checked({"task": row.get("__index_level_0__")} | row, _TASK, f"{path}, row {number}")
            for number, row in enumerate(_rows(path, claims))
        ]

    def data_file(self, row: Any) -> Path:
        return self._path("data_path", row, "data")

    def video_file(self, row: Any, name: str) -> Path | None:
        """Returns None if the table of episodes has no place for that video."""
        if not self.is_old and row.get(f"videos/{name}/file_index") is None:
            return None
        return self._path("video_path", row, f"videos/{name}", video_key=name)

    def _path(self, template: str, row: Any, prefix: str, **fields: str) -> Path:
        numbers = {"episode_index": row["episode_index"]}
        if self.is_old:
            chunk = row["episode_index"] // (self.info.get("chunks_size") or _USUAL_CHUNK)
            numbers |= {"episode_chunk": chunk, "chunk_index": chunk}
        else:
            numbers |= {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
        return inside(self._root, fill(self.info[template], self._file, **numbers, **fields))


def _rows(path: Path, claims: Claims) -> list[dict[str, Any]]:
    with reading(path), pq.ParquetFile(path) as file:
        claims.add(str(path), arrow.claimed_bytes(file.metadata))
        claims.episodes(file.metadata.num_rows)
        names = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
        return list(file.read(names).to_pylist())
