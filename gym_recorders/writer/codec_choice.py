"""Which codec each column gets from the option `frame_codec`."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping
from typing import Any, Self

from gym_recorders.errors import RecordingWarning
from gym_recorders.format.codecs.frames import PLAIN, FrameCodec
from gym_recorders.format.codecs.loading import picture_codec
from gym_recorders.format.kinds import MASKED, kind_of
from gym_recorders.spaces.leaves import Keys, Space, name_of
from gym_recorders.writer.planning import ValueType, types_of

_EVERY_COLUMN = "*"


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
