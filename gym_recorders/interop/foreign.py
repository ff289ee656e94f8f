"""What the reader of another format provides."""

import abc
import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import Any, Protocol, TypeAlias

import numpy as np

from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.spaces.leaves import Array, Keys, Space

# A column's name in the other format, level by level.
Names: TypeAlias = tuple[str, ...]


class ForeignColumn(Protocol):
    """A column of another format, which an import reads a slice at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, span: slice, /) -> Array: ...


@dataclasses.dataclass(frozen=True)
class Lazy:
    """A column that is read by a function of `(start, stop)`."""

    length: int
    read: Callable[[int, int], Array]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, span: slice) -> Array:
        return self.read(*span.indices(self.length)[:2])


def mapped(column: ForeignColumn, function: Callable[[Array], Array]) -> Lazy:
    return Lazy(len(column), lambda start, stop: function(column[start:stop]))


def joined(first: ForeignColumn, second: ForeignColumn) -> Lazy:
    size = len(first)

    def read(start: int, stop: int) -> Array:
        if stop <= size:
            return first[start:stop]
        rest = second[max(start - size, 0) : stop - size]
        return rest if start >= size else np.concatenate([first[start:size], rest])

    return Lazy(size + len(second), read)


def stretch(column: ForeignColumn, first: int, length: int) -> Lazy:
    return Lazy(length, lambda start, stop: column[first + start : first + stop])


@dataclasses.dataclass
class ForeignEpisode:
    """One episode, under the other format's names.

    Attributes:
        name: What messages call it.
        columns: `steps` entries each, or one more where there is a final one.
        constants: The values that hold for the whole episode.
        padded: Whether actions, rewards and extras may have a last entry that means nothing.
        terminated: None if the format does not say how the episode ended.
        notes: What was dropped or assumed. Reading a column may add to them.
        guesses: Notes that do not hold for a file that this package exported.
    """

    name: str
    steps: int
    columns: dict[Names, ForeignColumn] = dataclasses.field(default_factory=dict)
    constants: dict[Names, Any] = dataclasses.field(default_factory=dict)
    padded: bool = False
    terminated: bool | None = None
    truncated: bool = False
    seed: Any = None
    notes: list[str] = dataclasses.field(default_factory=list)
    guesses: list[str] = dataclasses.field(default_factory=list)

    def end_by(self, done: Names) -> None:
        """Takes the ending from a flag that does not tell success from a time limit."""
        if done in self.columns and len(self.columns[done]) == self.steps > 0:
            self.terminated = bool(self.columns[done][self.steps - 1 :].any())
            self.truncated = not self.terminated
            self.guesses.append(
                f"An episode counts as terminated if its last {'/'.join(done)} is set, "
                "and else as truncated"
            )


class Reader(abc.ABC):
    """An open dataset of another format, whose `__init__` reads the metadata. An import uses it.

    Each thread has its own.

    Attributes:
        files: Takes what must be closed at the end, also if `__init__` fails.
        count: The number of episodes.
        spaces: Those of "observations" and "actions" that the format states.
        arguments: Any of `DatasetWriter`'s `env_spec`, `render_fps` and `metadata`.
        manifest: The JSON that an export by this package left beside the data, if any.
        notes: What was dropped or assumed for the whole dataset.
    """

    def __init__(self, path: Path, files: ExitStack) -> None:
        self.path = path
        self.files = files
        self.count = 0
        self.spaces: dict[str, Space] = {}
        self.arguments: dict[str, Any] = {}
        self.manifest: Any = None
        self.notes: list[str] = []

    @abc.abstractmethod
    def episode(self, index: int) -> ForeignEpisode: ...

    @abc.abstractmethod
    def keys_of(self, names: Names) -> Keys:
        """Returns where a column or a constant goes, such as `("observations", "state")`."""


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Names the file in whatever goes wrong. Parsers raise errors of every kind on a bad one."""
    try:
        yield
    except (DatasetError, ImportError, MemoryError, PermissionError):
        raise
    except FileNotFoundError as error:
        raise DamagedDataError(f"{error.filename or what} is missing. Copy it again") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise DamagedDataError(
            f"{what} is cut short, damaged or of another format: {cause or type(error).__name__}"
        ) from error


def parse_json(text: str | bytes) -> Any:
    """Parses JSON in any Unicode encoding, with or without a BOM. NaN and infinity become text."""
    return json.loads(text, parse_constant=lambda name: str(float(name)))


def as_json(value: Any) -> Any:
    return parse_json(json.dumps(value, default=str))


def read_json(path: Path) -> Any:
    with reading(path):
        return parse_json(path.read_bytes())


def inside(folder: Path, name: str) -> Path:
    """Returns a path that a file names. Links are followed, as hubs' caches are made of them."""
    parsed = PureWindowsPath(name)  # which knows both kinds of slash
    if parsed.anchor or ".." in parsed.parts:
        raise DatasetError(f"{folder} names the file {name!r}, which lies outside of it")
    return folder.joinpath(*parsed.parts)


def fill(template: str, **fields: object) -> str:
    """Fills a file's own template in. `str.format` would let it reach into objects."""

    def field(match: re.Match[str]) -> str:
        return format(fields[match[1]], match[2] or "")

    return re.sub(r"\{(\w+)(?::(0?\d?d))?\}", field, template)


def as_text(values: Array) -> Array:
    """Returns bytes or strings of any dtype as an object array of `str`, and others as they are."""
    if values.dtype.kind not in "OSTU":
        return values
    out = np.empty(values.size, object)
    for index, item in enumerate(values.ravel().tolist()):
        out[index] = item.decode() if isinstance(item, bytes) else item
    return out.reshape(values.shape)
