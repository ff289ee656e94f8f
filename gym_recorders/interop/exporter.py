"""A dataset as plain columns under another format's names, read a stretch at a time."""

import dataclasses
import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode, pieces_of, reaches_end, read
from gym_recorders.dataset.origins import exported_spec
from gym_recorders.envs.specs import spec_without_secrets
from gym_recorders.format.kinds import kind_of
from gym_recorders.interop import manifest
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.notes import Note
from gym_recorders.reader.columns import ColumnInfo
from gym_recorders.redaction import secrets_message, without_secrets
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of

_UNSAFE = re.compile(r"[/\\\x00-\x1f]|^\.|^$")


@dataclasses.dataclass(frozen=True)
class Leaf:
    """A column of numbers or of text, or the mask of one.

    Attributes:
        origin: The column that it is read from. It differs from `keys` for a mask.
        is_constant: Whether it is an extra that never changes within an episode.
    """

    keys: Keys
    origin: Keys
    dtype: np.dtype[Any]
    shape: Shape
    is_image: bool = False
    is_constant: bool = False

    @property
    def kind(self) -> str:
        return str(self.keys[0])

    @property
    def inner(self) -> Names:
        """The keys below its kind, as names that every format takes."""
        return tuple(map(safe_name, self.keys[1:]))

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "O"

    @property
    def is_colour(self) -> bool:
        is_seen = self.is_image and kind_of(self.keys).is_seen
        return is_seen and self.dtype == np.uint8 and self.shape[2:] == (3,)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def safe_name(key: object) -> str:
    return _UNSAFE.sub("_", str(key))


class LeRobotOptions(NamedTuple):
    """The arguments of `export_dataset` that only LeRobot takes."""

    video: bool
    fps: float | None
    rename: dict[str, str]
    robot_type: str | None
    link: bool


class Export:
    """One export. A format's `write` calls `name`, then reads `episodes`, then `manifest`.

    Attributes:
        target: Where the export will be once it is whole.
        env_spec: The dataset's, without its secrets.
        columns: The leaves, by the names that `name` gave them.
        missing: The columns without a final entry, by the episode's index.
    """

    def __init__(
        self, dataset: Dataset, target: Path, options: LeRobotOptions, progress: bool
    ) -> None:
        self.dataset, self.target, self.options = dataset, target, options
        self.notes: list[Note] = []
        self.columns: dict[Names, Leaf] = {}
        self._progress = progress
        self._fingerprints: list[int] = []
        self._secrets: list[Keys] = []
        self.env_spec = spec_without_secrets(
            exported_spec(dataset.catalog, dataset.ids), self._secrets
        )
        columns = dataset.catalog.columns
        dataset.catalog.require_same_names(dataset.ids, columns)
        self.leaves = [leaf for keys in columns for leaf in self._leaves_of(keys)]
        self.missing: dict[int, list[Keys]] = {}
        ids = dataset.ids
        ends = dataset.catalog.locate(ids, dataset.episodes["length"])
        for keys, column in columns.items():
            if kind_of(keys).is_seen:
                for index in np.flatnonzero(column.missing_finals(ends)).tolist():
                    self.missing.setdefault(index, []).append(keys)

    def _leaves_of(self, keys: Keys) -> list[Leaf]:
        catalog = self.dataset.catalog
        info = catalog.columns[keys].info
        leaf = Leaf(keys, keys, info.dtype, info.shape, info.is_image)
        if kind_of(keys).has_mask:
            return self._survey(leaf)
        if leaf.is_text and not isinstance(space := catalog.space_at(keys), spaces.Text):
            raise ValueError(
                f"{name_of(keys)} is a {type(space).__name__}, which other formats do not have. "
                "Make a copy without it first, with save_dataset(columns=...)"
            )
        return [] if keys[0] in ("terminations", "truncations") else [leaf]

    def _survey(self, leaf: Leaf) -> list[Leaf]:
        """Returns an info or an extra, and its mask if it is ever absent."""
        is_plain = self.dataset.catalog.columns[leaf.keys].is_uniform and leaf.dtype.kind != "c"
        always, ever, constant = True, False, leaf.kind == "extras"
        for episode in self.dataset if is_plain else ():
            first = None
            for piece in pieces_of(episode, [leaf.keys]):
                values, present = read(piece, leaf.keys)
                assert present is not None
                first = values[:1].copy() if first is None else first
                always, ever = always and bool(present.all()), ever or bool(present.any())
                constant = constant and bool((values == first).all())
                is_plain = is_plain and values.dtype == leaf.dtype
        if not is_plain:
            self.notes.append(f"{name_of(leaf.keys)} is left out: no one real dtype and shape fit")
        if not (is_plain and ever):
            return []
        leaf = dataclasses.replace(leaf, is_constant=constant)
        mask = Leaf((*leaf.keys[:-1], f"_{leaf.keys[-1]}"), leaf.keys, np.dtype(bool), ())
        return [leaf] if always else [leaf, mask]

    def require(self, format: str, *kinds: str) -> None:
        for kind in kinds:
            if not any(leaf.kind == kind for leaf in self.leaves):
                raise ValueError(f"{format} needs {kind}, and this dataset has none")

    def name(self, propose: Callable[[Leaf], Names], reserved: Collection[Names] = ()) -> None:
        """Names each leaf as proposed, with a number where that name is taken."""
        taken, groups = set(reserved), set()
        for leaf in self.leaves:
            names = wanted = propose(leaf)
            for depth in range(1, len(names) + 1):
                copies = 1
                while names[:depth] in taken or (depth == len(names) and names in groups):
                    copies += 1
                    names = (*names[: depth - 1], f"{wanted[depth - 1]}_{copies}", *names[depth:])
            if names != wanted or leaf.inner != tuple(map(str, leaf.keys[1:])):
                self.notes.append(f"{name_of(leaf.keys)!r} is named {name_of(names)!r}")
            taken.add(names)
            groups |= {names[:depth] for depth in range(len(names))}
            self.columns[names] = leaf

    def episodes(self) -> Iterator[tuple[int, Episode]]:
        with progress_bar("Exporting", len(self.dataset), "episode", self._progress) as bar:
            for index, episode in enumerate(self.dataset):
                yield index, episode
                bar.update()

    def stretches(
        self, episode: Episode, *, finals: bool = False, padded: bool = False
    ) -> Iterator[tuple[int, dict[Names, Array]]]:
        """Yields each stretch's first step and its columns.

        Args:
            episode: What to read.
            finals: End observations, images and infos with their final entry.
            padded: End the other columns with an entry of zeros.
        """
        fingerprint = manifest.Fingerprint()
        for piece in pieces_of(episode, (leaf.origin for leaf in self.columns.values())):
            found = {}
            for names, leaf in self.columns.items():
                entries = read(piece, leaf.origin)
                values: Any = entries.values if leaf.keys == leaf.origin else entries.present
                if fingerprint.covers(leaf.keys, leaf.dtype, leaf.shape):
                    fingerprint.add(leaf.keys, values[: len(piece)])
                if kind_of(leaf.keys).has_final:
                    values = values if finals and reaches_end(piece) else values[:-1]
                elif padded and reaches_end(piece):
                    zero = np.full((1, *leaf.shape), "" if leaf.is_text else 0, leaf.dtype)
                    values = np.concatenate([values, values[-1:] if leaf.is_constant else zero])
                found[names] = values
            yield piece.steps.start, found
        self._fingerprints.append(fingerprint.value)

    def note_repeated_finals(self, mark: str) -> None:
        if self.missing:
            self.notes.append(
                f"{len(self.missing):,} episodes lack a final observation or image. "
                f"The one before it repeats, and {mark} says so"
            )

    def manifest(self, derived: Collection[Names] = ()) -> str:
        columns = {
            names: (leaf.keys, ColumnInfo(leaf.dtype, leaf.shape))
            for names, leaf in self.columns.items()
        }
        masks = {names: x.origin for names, x in self.columns.items() if x.keys != x.origin}
        document = manifest.describe(
            self.dataset, columns, masks, derived, self.missing, self._fingerprints
        )
        metadata = {name: document[name] for name in ("metadata", "episode_metadata")}
        document |= without_secrets(metadata, self._secrets) | {"env_spec": self.env_spec}
        if self._secrets:
            self.notes.append(secrets_message(self._secrets))
        return json.dumps(document)

    def original(self, format: str) -> dict[str, Any]:
        """Returns the metadata that an import from a format kept, if the dataset came from it."""
        found = self.dataset.catalog.metadata_of(self.dataset[0].id).get(format)
        return without_secrets(found, []) if isinstance(found, dict) else {}
