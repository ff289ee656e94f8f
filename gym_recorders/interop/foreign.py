"""What the reader of another format provides, and what those of flat arrays share."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gym_recorders.interop.foreign_columns import ForeignColumn, joined, stretch
from gym_recorders.interop.notes import Note
from gym_recorders.interop.problems import Claims, SourceError
from gym_recorders.reader.steps import pieces
from gym_recorders.spaces.arrays import same_entries
from gym_recorders.spaces.leaves import Array, Keys, Space, name_of

# A column's name in the other format, level by level.
Names: TypeAlias = tuple[str, ...]


@dataclasses.dataclass
class ForeignEpisode:
    """One episode, under the other format's names.

    Attributes:
        name: What messages call it.
        columns: `steps` entries each, or one more where there is a final one.
        following: For some columns of `steps` entries, what each step led to.
        constants: The values that hold for the whole episode.
        padded: Whether actions, rewards and extras may have a last entry that means nothing.
        terminated: None if the format does not say how the episode ended.
        notes: What was dropped or assumed. Reading a column may add to them.
        ending_is_guess: Whether `terminated` may stand for a time limit.
        labels: Values for the whole episode, beside the constants.
        guesses: Notes that do not hold for a file that this package exported.
        finals_of: Returns final entries that lie elsewhere, by an episode's number in the export.
    """

    name: str
    steps: int
    columns: dict[Names, ForeignColumn] = dataclasses.field(default_factory=dict)
    following: dict[Names, ForeignColumn] = dataclasses.field(default_factory=dict)
    constants: dict[Names, Any] = dataclasses.field(default_factory=dict)
    padded: bool = False
    terminated: bool | None = None
    truncated: bool = False
    seed: Any = None
    notes: list[Note] = dataclasses.field(default_factory=list)
    ending_is_guess: bool = False
    labels: dict[Names, Any] = dataclasses.field(default_factory=dict)
    guesses: list[Note] = dataclasses.field(default_factory=list)
    finals_of: Callable[[int], dict[Names, ForeignColumn]] | None = None

    def end_by(self, done: Names) -> None:
        """Takes the ending from a flag that does not tell success from a time limit."""
        if done in self.columns and len(self.columns[done]) == self.steps > 0:
            self.terminated = bool(self.columns[done][self.steps - 1 :].any())
            self.truncated, self.ending_is_guess = not self.terminated, True
            self.guesses.append(
                f"An episode counts as terminated if its last {'/'.join(done)} is set, "
                "and else as truncated"
            )

    def take_last_flag(self, name: str) -> bool:
        """Returns a flag of the last step. Its column stays only if it is set earlier too."""
        flags = self.columns[name,][: self.steps].reshape(self.steps)
        if flags[:-1].any():
            self.notes.append(f"Where {name} is set before the last step, that column is in extras")
        else:
            del self.columns[name,]
        return bool(flags[-1])


@dataclasses.dataclass(frozen=True)
class Source:
    """What to import, and how. These are the checked arguments of `import_dataset`."""

    format: str
    path: Path
    columns: tuple[str, ...] | None = None
    skip_damaged: bool = False
    max_episode_steps: int | None = None
    absent_is_zero: bool = False


class Reader(abc.ABC):
    """An open dataset of another format, whose `__init__` reads the metadata. An import uses it.

    Each thread has its own.

    Attributes:
        files: Takes what must be closed at the end, also if `__init__` fails.
        claims: Is told of each array before it is read.
        count: The number of episodes.
        horizon: The env's time limit, if the source states it.
        is_uniform: Whether the format makes all episodes alike in their columns and dtypes, and
            states how each ended. Otherwise an import looks at them all before it begins.
        spaces: Those of "observations" and "actions" that the format states.
        arguments: Any of `DatasetWriter`'s `env_spec`, `render_fps`, `names` and `metadata`.
        manifest: The JSON that an export by this package left beside the data, if any.
        notes: What was dropped or assumed for the whole dataset.
    """

    is_uniform = False

    def __init__(self, source: Source, files: ExitStack) -> None:
        self.source = source
        self.path = source.path
        self.claims = Claims(self.path, _stored_bytes(self.path), source.absent_is_zero)
        self.files = files
        self.count = 0
        self.horizon: int | None = None
        self.spaces: dict[str, Space] = {}
        self.arguments: dict[str, Any] = {}
        self.manifest: Any = None
        self.notes: list[Note] = []

    @abc.abstractmethod
    def episode(self, index: int) -> ForeignEpisode: ...

    @abc.abstractmethod
    def keys_of(self, names: Names) -> Keys:
        """Returns where a column or a constant goes, such as `("observations", "state")`."""


def between_resets(episode: ForeignEpisode, reader: Reader) -> Iterator[ForeignEpisode]:
    """Cuts an episode where its next observations are not the next step's, and gives it finals."""
    start = 0
    for count, stop in enumerate(_resets(episode, reader), 1):
        reader.claims.episodes_in(episode.name, count)
        columns: dict[Names, ForeignColumn] = {
            names: stretch(column, start, len(column) - episode.steps + stop - start)
            for names, column in episode.columns.items()
        }
        for names, following in episode.following.items():
            columns[names] = joined(columns[names], stretch(following, stop - 1, 1))
        piece = dataclasses.replace(episode, steps=stop - start, columns=columns, following={})
        if stop < episode.steps:
            episode.notes.append(
                "Where the next observations show a reset that no flag marks, the episode is "
                "interrupted, and another begins"
            )
            piece.terminated = piece.truncated = piece.ending_is_guess = False
        if start:
            piece.seed = None
            piece.constants = {
                k: x for k, x in episode.constants.items() if "initial_state" not in k
            }
        start = stop
        yield piece


def _resets(episode: ForeignEpisode, reader: Reader) -> Iterator[int]:
    """Yields each step that does not follow from the one before, and then the number of steps."""
    pairs = [
        (episode.columns[names], following)
        for names, following in episode.following.items()
        if reader.keys_of(names)[0] == "observations"
    ]
    sizes = [2 * seen[:1].nbytes for seen, _ in pairs]
    for span in pieces(episode.steps - 1, sizes) if pairs else ():
        later = slice(span.start + 1, span.stop + 1)
        same = [same_entries(seen[later], following[span]) for seen, following in pairs]
        yield from (np.flatnonzero(~np.logical_and.reduce(same)) + later.start).tolist()
    yield episode.steps


def _stored_bytes(path: Path) -> int:
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return sum(file.stat().st_size for file in files)


def by_row(reader: Reader, columns: dict[Names, ForeignColumn]) -> dict[Names, ForeignColumn]:
    """Returns the arrays with an entry for each row of `terminals`. The main ones must have it."""
    rows = len(columns["terminals",])
    for names, column in columns.items():
        if len(column) == rows:
            continue
        if names[0] in ("observations", "actions", "rewards", "timeouts"):
            raise SourceError(
                f"{reader.path}: {name_of(names)} has {len(column)} rows, but terminals has {rows}"
            )
        reader.notes.append(f"{name_of(names)} is left out: it does not have a row for each step")
    return {names: column for names, column in columns.items() if len(column) == rows}


def flags_of(column: ForeignColumn) -> Array:
    return column[:].reshape(len(column)).astype(bool)


def episode_edges(reader: Reader, ends: Array, longest: int | None = None) -> list[int]:
    """Returns each episode's first row, and then the number of rows. The last may have no end."""
    reader.claims.episodes(int(ends.sum()) + len(ends) // (longest or len(ends) + 1))
    stops: Iterable[int] = [*(np.flatnonzero(ends[:-1]) + 1).tolist(), len(ends)]
    found = [0]
    for stop in stops:
        found += [*range(found[-1] + longest, stop, longest), stop] if longest else [stop]
    return found
