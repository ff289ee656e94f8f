"""A part's commit record: the one file that readers trust."""

import dataclasses
import json
from functools import cached_property
from typing import Any, Self

import google_crc32c
import numpy as np

from gym_recorders import limits
from gym_recorders.errors import DatasetError
from gym_recorders.format import paths
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.codecs.frames import PLAIN, VIDEO_CHUNK_FRAMES, FrameCodec
from gym_recorders.format.codecs.registry import ChunkCodec, picture_codec
from gym_recorders.format.earlier_releases import upgraded
from gym_recorders.format.held import Held
from gym_recorders.format.horizon import Mark, Rolling
from gym_recorders.format.kinds import KINDS, MASKED, kind_of
from gym_recorders.format.layout import Layout
from gym_recorders.format.paths import Tree, is_safe_path
from gym_recorders.format.runs import Run
from gym_recorders.format.table import FACTS, TABLE
from gym_recorders.spaces.leaves import Keys, Shape
from gym_recorders.spaces.serialization import canonical

# The newest is stated only by what needs it: rolling parts, trims and spans.
NEWEST_FORMAT = 3
USUAL_FORMAT = 2
# A value of varying length is stored as where it starts and stops in its column's bytes.
SPAN = (np.dtype(np.int64), (2,))
# The index of a delta frame's background, or -1 for none.
BASE: tuple[np.dtype[Any], Shape] = (np.dtype(np.int32), ())
FLAG: tuple[np.dtype[Any], Shape] = (np.dtype(bool), ())
# The fields of every record that are in Python what they are in JSON.
_PLAIN_FIELDS = (
    *("observation_space", "action_space", "env_spec", "render_fps", "autoreset_mode", "metadata"),
    *("env_indices", "rows", "episodes", "open_episodes", "closed", "env_spaces", "names"),
    *("discards", "salt", "rounded", "open_random_states", "table", "id"),
)


@dataclasses.dataclass(frozen=True)
class StoredColumn:
    """One stored column. An info that changes its dtype has one of these for each dtype."""

    keys: Keys
    path: str
    encoding: str  # "array", "text" or "packed"
    frame_codec: FrameCodec = PLAIN

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = {"keys": self.keys, "path": self.path, "encoding": self.encoding}
        if self.frame_codec != PLAIN:
            document |= {"codec": str(self.frame_codec), "was_lossy": self.frame_codec.was_lossy}
        return document

    @property
    def value_arrays(self) -> list[str]:
        trees = (Tree.STEPS, Tree.FINALS) if kind_of(self.keys).has_final else (Tree.STEPS,)
        return [tree.of(self.path) for tree in trees]

    @property
    def delta_arrays(self) -> list[str]:
        """The arrays that turn its residuals into frames."""
        if self.frame_codec.name != "delta":
            return []
        return [paths.backgrounds_of(self.path), *map(paths.bases_of, self.value_arrays)]


@dataclasses.dataclass(frozen=True)
class CommitRecord:
    """All that a part holds at one commit. Its writer replaces it, and readers begin from it."""

    codec: Codec
    observation_space: Any = None
    action_space: Any = None
    format: int = USUAL_FORMAT
    env_spec: Any = None
    render_fps: float | None = None
    autoreset_mode: str | None = None
    metadata: Any = dataclasses.field(default_factory=dict)
    # Which of the vector env's envs each stored one is.
    env_indices: list[int] = dataclasses.field(default_factory=list)
    columns: list[StoredColumn] = dataclasses.field(default_factory=list)
    arrays: dict[str, Layout] = dataclasses.field(default_factory=dict)
    rows: int = 0
    episodes: int = 0
    # The episodes that have steps and no end yet, each as `[env, start, seed or None]`.
    open_episodes: list[list[Any]] = dataclasses.field(default_factory=list)
    # For each of them, the field `random_state`, if the table has that.
    open_random_states: list[list[int]] = dataclasses.field(default_factory=list)
    closed: bool = False
    # The numbers of the journals that hold the newest rows. None do after a flush or a close.
    journals: range = range(0)
    held: Held = Held()  # noqa: RUF009 (it is immutable)
    # The outline of the env's own spaces, of which the stored ones may be only a part.
    env_spaces: dict[str, str] | None = None
    # For some columns, a name for each entry along the last axis.
    names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    # Whether the writer's own log deletes an episode.
    discards: bool = False
    # A hash of its first rows, by which its episodes are split. Without one, its name serves.
    salt: str | None = None
    # The columns whose floats have been rounded to fit their spaces.
    rounded: list[str] = dataclasses.field(default_factory=list)
    # In a copy, those that its episodes come from.
    runs: list[Run] = dataclasses.field(default_factory=list)
    # None unless it was recorded with `keep_last_bytes`.
    rolling: Rolling | None = None
    # In a closed part with few episodes, a copy of its table, which spares reading its arrays.
    table: str | None = None
    # Tells this recording from any other. In format 1, there may be none.
    id: str | None = None
    # Whether a column of format 1 has been left out, as it has no name.
    has_nameless_column: bool = False
    # Of a record that was read: tells within this process whether a file is the same.
    digest: int | None = dataclasses.field(default=None, compare=False)

    @cached_property
    def coded_arrays(self) -> dict[str, StoredColumn]:
        """The arrays of frames that have a codec of their own, each with its column."""
        coded = [column for column in self.columns if column.frame_codec.name != "plain"]
        return {array: column for column in coded for array in column.value_arrays}

    def codec_of(self, array: str) -> ChunkCodec:
        column = self.coded_arrays.get(array)
        if column is None or column.frame_codec.level is None:
            return self.codec
        name, level = column.frame_codec.name, column.frame_codec.level
        return picture_codec(name)(level, self.arrays[array].item)

    @property
    def started(self) -> bool:
        """False until the first reset, which settles the spaces and images."""
        return bool(self.columns)

    def cut_at(self, horizon: Mark) -> Self:
        """Returns the record with arrays that begin at a horizon."""
        arrays = {
            path: dataclasses.replace(layout, first=max(layout.first, horizon.first_row(path)))
            for path, layout in self.arrays.items()
        }
        return dataclasses.replace(self, arrays=arrays)

    def to_bytes(self) -> bytes:
        body = {
            "format": self.format,
            "codec": {"name": self.codec.name, "level": self.codec.level},
            "columns": [column.to_json() for column in self.columns],
            "arrays": {path: layout.to_json() for path, layout in self.arrays.items()},
            "journals": [self.journals.start, self.journals.stop],
            "held": [self.held.files.start, self.held.files.stop, self.held.episodes],
            "runs": [run._asdict() for run in self.runs],
            "rolling": self.rolling,
            # The id comes last, so that a writer finds it with a short read.
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
        }
        data = group_json({"gym_recorders": body, "checksum": _checksum(body)})
        if len(data) > limits.MAX_METADATA_BYTES:
            raise ValueError(
                f"The spaces and metadata take {len(data)} bytes as JSON; "
                f"the limit is {limits.MAX_METADATA_BYTES}"
            )
        return data

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Parses an untrusted record. Whatever is wrong with it is a ValueError."""
        try:
            attributes = json.loads(data)["attributes"]
            body = attributes["gym_recorders"]
            if _checksum(body) != attributes["checksum"]:
                raise ValueError("its checksum does not match")
            check_format(body["format"], "A part")
            if max(len(body["columns"]), len(body["arrays"]) // 6) > limits.MAX_COLUMNS:
                raise ValueError(f"it has more than {limits.MAX_COLUMNS} columns")
            body = upgraded(body)
            fields = {
                name: body[name] for name in (*_PLAIN_FIELDS, "format", "has_nameless_column")
            }
            fields["runs"] = list(map(Run.from_json, body["runs"]))
            fields["rolling"] = Rolling.from_json(body["rolling"]) if body["rolling"] else None
            journals = body["journals"]
            _require(_counts(journals, limits.MAX_ROWS) and len(journals) == 2, "its journals")
            fields["journals"] = range(*journals)
            held = body["held"]
            _require(_counts(held, limits.MAX_ROWS) and len(held) == 3, "its held episodes")
            fields["held"] = Held(range(*held[:2]), held[2])
            fields["codec"] = Codec.choose(body["codec"]["name"], body["codec"]["level"])
            fields["columns"] = [_parse_column(column) for column in body["columns"]]
            fields["arrays"] = {
                path: Layout.from_json(layout, paths.has_envs(path))
                for path, layout in body["arrays"].items()
            }
            record = cls(**fields, digest=hash(data))
            record._check()
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError) as error:
            raise ValueError(f"it is no commit record ({error!r})") from error
        return record

    def _check(self) -> None:
        envs = len(self.env_indices)
        _require(_counts([self.rows, self.episodes], limits.MAX_ROWS), "its counts")
        _require(_counts(self.env_indices, 2**31), "its env indices")
        _require(self.episodes <= self.rows * envs <= 2**62, "its count of episodes")
        for names in self.names.values():
            _require(isinstance(names, list) and all(type(x) is str for x in names), "its names")
        for field, unknown in FACTS.items():
            if Tree.TABLE.of(field) in self.arrays:
                value_type = (unknown.dtype, unknown.shape)
                self._check_array(Tree.TABLE.of(field), value_type, complete=True)
        _require(isinstance(self.table, str | None), "its copy of the table")
        _require(isinstance(self.rounded, list), "its rounded columns")
        _require(all(_counts(x, 2**64) and len(x) == 5 for x in self.open_random_states), "a state")
        if paths.LOG_ARRAY in self.arrays:
            self._check_bytes(paths.LOG_ARRAY)
        _require(isinstance(self.env_spaces, dict | None), "its env's spaces")
        _require(isinstance(self.id, str | None) and isinstance(self.salt, str | None), "its id")
        _require(len(self.journals) <= limits.MAX_JOURNALS, "its journals")
        _require(isinstance(self.metadata, dict), "its metadata")
        _require(isinstance(self.render_fps, int | float | None), "its frame rate")
        _require(isinstance(self.autoreset_mode, str | None), "its autoreset mode")
        _require(all(map(is_safe_path, self.arrays)), "its paths")
        _require(len(self.open_episodes) <= envs, "its open episodes")
        for env, start, seed in self.open_episodes:
            sound = _counts([env], envs) and _counts([start], self.rows)
            _require(sound and (seed is None or _counts([seed], 2**64)), "its open episodes")
        if not self.started:
            _require(self.rows == 0 and not self.arrays, "its columns")
        else:
            for field, dtype in TABLE.items():
                self._check_array(Tree.TABLE.of(field), (dtype, ()), complete=True)
        for column in self.columns:
            self._check_column(column)
        for space in (self.observation_space, self.action_space):
            canonical(space)  # it is compared with other parts' before anyone builds it

    def _check_column(self, column: StoredColumn) -> None:
        kind, path = kind_of(column.keys), column.path
        steps = self.arrays[Tree.STEPS.of(path)]
        value_type = (steps.dtype, steps.item)
        if column.encoding != "array":
            value_type = SPAN
            self._check_bytes(Tree.BYTES.of(path))
        sides = [(Tree.STEPS, Tree.STEP_MASKS), (Tree.FINALS, Tree.FINAL_MASKS)]
        for values, masks in sides if kind.has_final else sides[:1]:
            self._check_array(values.of(path), value_type, complete=not kind.has_mask)
            if kind.has_mask:
                self._check_array(masks.of(path), FLAG, complete=False)
        if Tree.MISSING.of(path) in self.arrays:
            self._check_array(Tree.MISSING.of(path), FLAG, complete=False)
        if column.frame_codec.name != "plain":
            self._check_coded(column)

    def _check_coded(self, column: StoredColumn) -> None:
        codec, what = column.frame_codec, f"the codec of {column.path}"
        for layout in (self.arrays[array] for array in column.value_arrays):
            tallest = VIDEO_CHUNK_FRAMES if codec.name == "h264" else 1
            fits = layout.chunk_envs == 1 and layout.chunk_rows <= tallest and not layout.first
            _require(fits and codec.can_hold(layout.dtype, layout.item), what)
        if column.delta_arrays:
            backgrounds, *bases = column.delta_arrays
            held = self.arrays[backgrounds]
            alike = (held.dtype, held.item, held.first) == (layout.dtype, layout.item, 0)
            _require(alike and held.has_chunk_per_item, what)
            for array in bases:
                self._check_array(array, BASE, complete=True)

    def _check_bytes(self, path: str) -> None:
        heap = self.arrays[path]
        _require((heap.dtype, heap.item, heap.first) == (np.dtype("uint8"), (), 0), "its bytes")

    def _check_array(self, path: str, value_type: Any, *, complete: bool) -> None:
        layout = self.arrays[path]
        size = (self.rows, len(self.env_indices)) if layout.envs else (self.episodes, None)
        fits = (layout.dtype, layout.item) == value_type and (layout.rows, layout.envs) == size
        _require(fits and not (complete and layout.first), f"the array {path}")


def group_json(attributes: dict[str, Any]) -> bytes:
    return _dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes})


def check_format(version: Any, owner: str) -> None:
    if type(version) is int and version > NEWEST_FORMAT:
        raise DatasetError(
            f"{owner} has format {version}, and this release reads up to format {NEWEST_FORMAT}. "
            "Please upgrade gym-recorders"
        )
    _require(type(version) is int and version >= 1, f"the format version {version!r}")


def _dumps(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode()


def _checksum(body: Any) -> int:
    return int(google_crc32c.value(_dumps(body)))


def _parse_column(document: Any) -> StoredColumn:
    keys, path, encoding = document["keys"], document["path"], document["encoding"]
    sound = isinstance(keys, list) and all(type(key) in (str, int) for key in keys)
    sound = sound and keys[0] in KINDS.keys() - {"terminations", "truncations"}
    sound = sound and len(keys) <= limits.MAX_NESTING + 1 and is_safe_path(path)
    _require(sound and encoding in ("array", "text", "packed"), "a column")
    _require(keys != ["rewards"] or path == "rewards", "the path of the rewards")
    _require(len(keys) > 1 or keys[0] not in (*MASKED, "images"), "a column")
    codec = FrameCodec.parse(document["codec"]) if "codec" in document else PLAIN
    if document.get("was_lossy"):
        codec = dataclasses.replace(codec, was_lossy=True)
    return StoredColumn(tuple(keys), path, encoding, codec)


def _counts(values: Any, stop: int) -> bool:
    return isinstance(values, list) and all(type(x) is int and 0 <= x < stop for x in values)


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} cannot be right")
