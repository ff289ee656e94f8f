"""The options that every writer takes, and which codec each column gets from them."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, TypedDict

import numpy as np

from gym_recorders.arguments import check_integer
from gym_recorders.errors import RecordingWarning
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.codecs.frames import PLAIN, FrameCodec
from gym_recorders.format.codecs.registry import picture_codec
from gym_recorders.format.kinds import MASKED, kind_of
from gym_recorders.format.paths import MAX_NAME_LENGTH, escape
from gym_recorders.redaction import redacted
from gym_recorders.spaces.leaves import Keys, Space, leaves, name_of
from gym_recorders.spaces.serialization import plain_json
from gym_recorders.spaces.trees import KeyIndex
from gym_recorders.writer.dropper import HEARTBEAT_SECONDS, buffer_bytes_within
from gym_recorders.writer.row_buffer import ValueType, types_of
from gym_recorders.writer.schema import REWARDS_TYPE

_EVERY_COLUMN = "*"
_LEAST_BUFFER_BYTES = 2**20
# The option with which a replay buffer holds its dataset near its capacity. It is not public.
KEEP_LAST_STEPS = "_keep_last_steps"


@dataclasses.dataclass(frozen=True)
class CodecChoice:
    """The checked option. A `PartWriter` applies it once the shapes of all columns are known.

    Attributes:
        given: The user's codecs, by the name of a column or a subtree.
        inherited: In a copy, the codec of each column's source.
    """

    given: dict[str, FrameCodec]
    inherited: dict[Keys, FrameCodec] = dataclasses.field(default_factory=dict)

    @classmethod
    def parse(cls, option: Any) -> Self:
        if isinstance(option, cls):
            return option
        if not isinstance(option, Mapping):
            option = {} if option is None else {_EVERY_COLUMN: option}
        given = {}
        for column, text in option.items():
            name = name_of(column) if isinstance(column, tuple) else str(column)
            if name.partition("/")[0] in MASKED:
                raise ValueError(
                    f"frame_codec names {name!r}, but infos and extras have no codecs. Record "
                    "frames from an info with the sources= of RecordImages"
                )
            codec = given[name] = PLAIN if text is None else FrameCodec.parse(text)
            if codec.is_lossy:
                picture_codec(codec.name)  # so that a missing library is named now
        return cls(given)

    def check_spaces(self, spaces: Mapping[str, Space]) -> None:
        """Refuses early what `apply` would refuse of the observations and actions."""
        declared = types_of(spaces)
        self.check_names(declared, kinds=spaces)
        for keys, value in declared.items():
            self.codec_for(keys, value)

    def known_of(self, spaces: Mapping[str, Space]) -> list[ValueType]:
        """Returns the rewards and the columns of some spaces, with their codecs."""
        declared = types_of(spaces) | REWARDS_TYPE
        return [x.coded(self.codec_for(keys, x)) for keys, x in declared.items()]

    def check_cameras(self, sources: Collection[Keys]) -> None:
        """Refuses a name under `images` that none of the sources can give."""
        known = [name_of(keys) for keys in sources if keys[0] == "images"]
        for name in self.given:
            if name.startswith("images/") and not any(
                f"{name}/".startswith(f"{x}/") for x in known
            ):
                raise ValueError(f"frame_codec names {name!r}, but the images are {known}")

    def check_names(self, columns: Collection[Keys], kinds: Collection[str] | None = None) -> None:
        """Refuses a name that is no column or subtree. `kinds` limits it to names under those."""
        known = {name_of(keys[: depth + 1]) for keys in columns for depth in range(len(keys))}
        for name in sorted(self.given.keys() - known - {_EVERY_COLUMN}):
            if kinds is None or name.partition("/")[0] in kinds:
                listed = list(map(name_of, columns))
                raise ValueError(f"frame_codec names {name!r}, but the columns are {listed}")

    def apply(self, declared: dict[Keys, ValueType]) -> dict[Keys, ValueType]:
        self.check_names(declared)
        coded = {keys: x.coded(self.codec_for(keys, x)) for keys, x in declared.items()}
        wanted = {codec.name for codec in self.given.values()} - {"plain"}
        if wanted and all(value.frame_codec.name == "plain" for value in coded.values()):
            shapes = {name_of(keys): x.shape for keys, x in declared.items() if len(x.shape) > 1}
            message = (
                f"The frame codec {min(wanted)} applies to no column, so all are stored plainly. "
                "jpeg and h264 take frames of shape (H, W, 3) and 4,096 bytes or more, unless you "
                f"name a column. Those with several axes are {shapes}"
            )
            warnings.warn(message, RecordingWarning, stacklevel=2)
        return coded

    def __repr__(self) -> str:
        return repr({name: str(codec) for name, codec in self.given.items()})

    def merged(self, other: Self) -> Self | None:
        """Returns the choices of two recorders as one, or None if they disagree on a name."""
        given = self.given | other.given
        return (
            dataclasses.replace(self, given=given) if self.given.items() <= given.items() else None
        )

    def codec_for(self, keys: Keys, value: ValueType) -> FrameCodec:
        source = self.inherited.get(keys, PLAIN)
        codec = self._given_for(keys, value) or source
        return dataclasses.replace(codec, was_lossy=not source.is_exact)

    def _given_for(self, keys: Keys, value: ValueType) -> FrameCodec | None:
        holds_arrays = value.packed_as is None
        if codec := self.given.get(name_of(keys)):
            if codec != PLAIN and not (holds_arrays and codec.can_hold(value.dtype, value.shape)):
                held = f"{value.dtype} of shape {value.shape}" if holds_arrays else "no arrays"
                raise ValueError(
                    f"{codec.name} cannot store {name_of(keys)}, which holds {held}. jpeg and h264 "
                    "take uint8 of shape (H, W, 3), (H, W, 1) or (H, W), up to 8192 a side; delta "
                    "takes any array of two or more axes"
                )
            return codec
        subtrees = [name_of(keys[:depth]) for depth in range(len(keys) - 1, 0, -1)]
        for codec in filter(None, map(self.given.get, [*subtrees, _EVERY_COLUMN])):
            # Grey frames may be depth or masks, which loss would ruin.
            is_safe = not codec.is_lossy or value.shape[2:] == (3,)
            is_seen = value.is_frame and kind_of(keys).is_seen
            suits = is_seen and is_safe and codec.can_hold(value.dtype, value.shape)
            if suits or codec == PLAIN:
                return codec
        return None


class WriterOptions(TypedDict, total=False):
    """The keyword arguments that every writer takes, as users give them."""

    part: str | None
    metadata: Mapping[str, Any] | None
    compression: str | None
    compression_level: int | None
    frame_codec: str | Mapping[str, str] | None
    buffer_bytes: int
    flush_interval: float
    keep_last_bytes: float | None
    first_step: int | None
    storage_options: Mapping[str, Any] | None


@dataclasses.dataclass(frozen=True)
class Options:
    """Checked options, with the defaults filled in."""

    part: str | None
    metadata: dict[str, Any]
    codec: Codec
    frame_codecs: CodecChoice
    buffer_bytes: int
    flush_interval: float
    keep_last_bytes: int | None
    first_step: int | None
    keep_last_steps: int | None

    @classmethod
    def check(cls, given: Mapping[str, Any], others: Sequence[str] = ()) -> Self:
        """`others` are the caller's own options, to be listed if one is unknown."""
        if unknown := given.keys() - {*WriterOptions.__annotations__, KEEP_LAST_STEPS}:
            known = ", ".join([*WriterOptions.__annotations__, *others])
            raise TypeError(f"Unknown option {min(unknown)!r}; the options are {known}")
        limit, first_step = given.get("keep_last_bytes"), given.get("first_step")
        return cls(
            part=_check_part(given.get("part")),
            metadata=check_metadata(given.get("metadata")),
            codec=Codec.choose(given.get("compression", "zstd"), given.get("compression_level")),
            frame_codecs=CodecChoice.parse(given.get("frame_codec")),
            buffer_bytes=int(_positive("buffer_bytes", given.get("buffer_bytes", 2**28), 2**60)),
            flush_interval=_positive("flush_interval", given.get("flush_interval", 5.0), 1e6),
            keep_last_bytes=None
            if limit is None
            else int(_positive("keep_last_bytes", limit, 2**60)),
            first_step=None if first_step is None else check_integer("first_step", first_step, 0),
            keep_last_steps=given.get(KEEP_LAST_STEPS),
        )

    def sized_for(self, declared: Collection[ValueType], envs: int) -> Self:
        """Returns options whose buffers and commits suit a rolling part, or refuses its limit."""
        step_bytes = sum(value.nbytes / value.least_gain for value in declared)
        if self.keep_last_bytes:
            buffer_bytes = buffer_bytes_within(
                self.keep_last_bytes, self.buffer_bytes, envs * step_bytes, len(declared)
            )
        elif self.keep_last_steps:  # smaller buffers make smaller files, which can go sooner
            wanted = max(self.keep_last_steps * step_bytes / 4, _LEAST_BUFFER_BYTES)
            buffer_bytes = int(min(self.buffer_bytes, wanted))
        else:
            return self
        interval = min(self.flush_interval, HEARTBEAT_SECONDS)
        return dataclasses.replace(self, buffer_bytes=buffer_bytes, flush_interval=interval)


def _check_part(part: Any) -> str | None:
    if part is not None and not (isinstance(part, str) and part):
        raise ValueError(f"part must be a name that is not empty, got {part!r}")
    if part is not None and len(escape(part)) > MAX_NAME_LENGTH:
        raise ValueError(f"part is too long for the name of a folder: {part!r}")
    return part


def check_metadata(metadata: Any) -> dict[str, Any]:
    if not isinstance(metadata, Mapping | None):
        raise TypeError(f"metadata must be a dict, got {type(metadata).__name__}")
    try:
        return dict(redacted(plain_json(dict(metadata or {}), as_text=True), "metadata"))
    except (TypeError, ValueError) as error:
        raise type(error)(f"metadata must be JSON: {error}") from None


def _positive(name: str, value: Any, ceiling: float) -> float:
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise ValueError(f"{name} must be a number above 0, got {value!r}")
    return min(float(value), ceiling)


def check_fps(fps: Any) -> float | None:
    if fps is not None and not 0 < float(fps) < math.inf:
        raise ValueError(f"render_fps must be a number above 0, got {fps!r}")
    return None if fps is None else float(fps)


def check_names(names: Any, spaces: Mapping[str, Space]) -> dict[str, list[str]]:
    """Returns names by column. Those of observations and actions must fit their spaces."""
    if not isinstance(names, Mapping | None):
        raise TypeError(f'names must be a dict such as {{"actions": ["x", "y"]}}, got {names!r}')
    known = {
        keys: leaf
        for kind, space in spaces.items()
        for keys, leaf in leaves(space, (kind,)).items()
    }
    index, checked = KeyIndex(known), {}
    for column, given in (names or {}).items():
        name = column if isinstance(column, str) else name_of(column)
        if not isinstance(given, list | tuple | np.ndarray) or not all(
            isinstance(x, str) for x in given
        ):
            raise ValueError(f"The names of {name} must be a list of strings, got {given!r}")
        checked[name] = list(map(str, given))
        if name.startswith(("images/", "infos/", "extras/")):  # whose shapes are not known yet
            continue
        leaf = known.get(index.find(column) or ())
        if leaf is None:
            raise ValueError(f"names has {name!r}, but the columns are {list(map(name_of, known))}")
        size = (leaf.shape or (1,))[-1]
        if len(given) != size:
            raise ValueError(
                f"{name} has {size} entries along its last axis, but {len(given)} names"
            )
    return checked
