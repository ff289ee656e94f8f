"""Writing the Parquet and video files of a LeRobot dataset."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gym_recorders.format.codecs.mp4 import Mp4Writer
from gym_recorders.interop.containers import arrow, pictures
from gym_recorders.interop.lerobot.features import DATA, LANGUAGE, VIDEO
from gym_recorders.spaces.leaves import Array

FILE_BYTES = 100 * 2**20
FILES_IN_A_CHUNK = 1000
_GROUP_BYTES = 2**24
_GROUP_PIECES = 1024
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def _language_rows(name: str) -> Any:
    text = pa.string()
    when = [("timestamp", pa.float32())] if name == "language_persistent" else []
    said = [("role", text), ("content", text), ("style", text)]
    return pa.list_(pa.struct([*said, *when, ("camera", text), ("tool_calls", pa.list_(text))]))


class Table:
    """A Parquet file that takes columns of arrays, and joins small pieces into row groups."""

    def __init__(self, path: Path, features: Mapping[str, Any]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.size = 0
        self._path, self._features = path, features
        self._writer: Any = None
        self._held: list[Any] = []
        self._written = 0

    def add(self, columns: Mapping[str, Array]) -> None:
        self._held.append(pa.table({name: self._array(name, x) for name, x in columns.items()}))
        self.size += self._held[-1].nbytes
        if self.size - self._written >= _GROUP_BYTES or len(self._held) >= _GROUP_PIECES:
            self._flush()

    def _array(self, name: str, values: Array) -> Any:
        if self._features[name]["dtype"] in ("image", "video"):
            if values.dtype == np.int16:  # LeRobot reads only unsigned depth
                if values.min() < 0:
                    raise ValueError(f"{name} has a negative depth. Clip it with with_columns")
                values = values.view(np.uint16)
            return pa.array([{"bytes": pictures.encode(frame)} for frame in values], _IMAGE)
        if self._features[name]["dtype"] == LANGUAGE:
            return pa.array([json.loads(text or "[]") for text in values], _language_rows(name))
        return arrow.from_numpy(values.ravel() if values.shape[1:] == (1,) else values)

    def _flush(self) -> None:
        if self._held:
            table, self._held, self._written = pa.concat_tables(self._held), [], self.size
            self._writer = self._writer or pq.ParquetWriter(self._path, table.schema)
            self._writer.write_table(table)

    def close(self) -> None:
        try:
            self._flush()
        finally:
            if self._writer:
                self._writer.close()


class Frames:
    """The data file and the videos that are being written. All of them end together."""

    def __init__(self, root: Path, features: Mapping[str, Any], fps: float) -> None:
        self._root, self._features, self._fps = root, features, fps
        self._files = contextlib.ExitStack()
        self._number, self._rows = -1, 0
        self._videos: dict[str, tuple[Path, Mp4Writer]] = {}
        self._at, self._table = self._begin_files()

    def close(self) -> None:
        self._files.close()

    def _begin_files(self) -> tuple[dict[str, int], Table]:
        """Returns the new files' numbers, and the data file."""
        self.close()
        self._number, self._rows = self._number + 1, 0
        chunk, file = divmod(self._number, FILES_IN_A_CHUNK)
        at = {"chunk_index": chunk, "file_index": file}
        table = Table(self._root / DATA.format(**at), self._features)
        self._files.callback(table.close)
        self._videos = {}
        for name, feature in self._features.items():
            if feature["dtype"] == "video":
                path = self._root / VIDEO.format(video_key=name, **at)
                path.parent.mkdir(parents=True, exist_ok=True)
                # Every second frame is a key frame, as training reads them at random.
                writer = Mp4Writer(path, feature["shape"], self._fps, crf="18", g="2")
                self._videos[name] = (path, writer)
                self._files.callback(writer.close)
        return at, table

    def begin_episode(self, steps: int) -> dict[str, Any]:
        """Returns where it will be, as the table of episodes says it."""
        sizes = [path.stat().st_size for path, _ in self._videos.values() if path.exists()]
        # LeRobot compares times in float32, to 0.1 ms, which later times would not meet.
        is_late = self._videos and self._rows and (self._rows + steps) / self._fps > 500
        if max([self._table.size, *sizes]) >= FILE_BYTES or is_late:
            self._at, self._table = self._begin_files()
        times = {
            "from_timestamp": self._rows / self._fps,
            "to_timestamp": (self._rows + steps) / self._fps,
        }
        self._rows += steps
        places = {"data": self._at} | {f"videos/{name}": self._at | times for name in self._videos}
        return {f"{file}/{key}": x for file, place in places.items() for key, x in place.items()}

    def add(self, columns: Mapping[str, Array]) -> None:
        self._table.add({name: x for name, x in columns.items() if name not in self._videos})
        for name, (_, writer) in self._videos.items():
            for frame in columns[name]:
                writer.add(frame)
