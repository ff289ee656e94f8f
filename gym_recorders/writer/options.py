"""The options that every writer takes."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypedDict

import numpy as np

from gym_recorders.format.codecs.compression import Codec
from gym_recorders.format.names import MAX_NAME_LENGTH, escape
from gym_recorders.spaces.json_values import plain_json
from gym_recorders.spaces.leaves import Space, leaves, name_of
from gym_recorders.spaces.subsets import KeyIndex
from gym_recorders.writer.codec_choice import CodecChoice


class WriterOptions(TypedDict, total=False):
    """The keyword arguments that every writer takes, as users give them."""

    part: str | None
    metadata: Mapping[str, Any] | None
    compression: str | None
    compression_level: int | None
    frame_codec: str | Mapping[str, str] | None
    buffer_bytes: int
    flush_interval: float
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

    @classmethod
    def check(cls, given: Mapping[str, Any], others: Sequence[str] = ()) -> Self:
        """`others` are the caller's own options, to be listed if one is unknown."""
        if unknown := given.keys() - WriterOptions.__annotations__.keys():
            known = ", ".join([*WriterOptions.__annotations__, *others])
            raise TypeError(f"Unknown option {min(unknown)!r}; the options are {known}")
        return cls(
            part=_check_part(given.get("part")),
            metadata=check_metadata(given.get("metadata")),
            codec=Codec.choose(given.get("compression", "zstd"), given.get("compression_level")),
            frame_codecs=CodecChoice.parse(given.get("frame_codec")),
            buffer_bytes=int(_positive("buffer_bytes", given.get("buffer_bytes", 2**28), 2**60)),
            flush_interval=_positive("flush_interval", given.get("flush_interval", 5.0), 1e6),
        )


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
        return dict(plain_json(dict(metadata or {})))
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
