"""The JSON that an export leaves beside its data, with what the format has no place for."""

import dataclasses
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import span_edits
from gym_recorders.dataset.origins import merged_metadata
from gym_recorders.format import edits
from gym_recorders.format.edits import Edit
from gym_recorders.format.kinds import kind_of
from gym_recorders.hashing import key_of
from gym_recorders.interop.documents import read_json
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import joined
from gym_recorders.reader.columns import ColumnInfo
from gym_recorders.reader.steps import pieces
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys, Shape, is_image, name_of
from gym_recorders.spaces.serialization import from_json, parse_dtype, parse_shape, to_json
from gym_recorders.writer.block import Columns
from gym_recorders.writer.flattener import split_by_type

NAME = "gym_recorders"
FILE = f"{NAME}.json"
_VERSION = 1
_MASKS = "\0masks"
_ENDING = ("length", "terminated", "truncated", "interrupted")


def describe(
    dataset: Dataset,
    columns: Mapping[Names, tuple[Keys, ColumnInfo]],
    masks: Mapping[Names, Keys],
    derived: Iterable[Names],
    missing: Mapping[int, list[Keys]],
    fingerprints: list[int],
) -> dict[str, Any]:
    """Returns a manifest.

    Args:
        dataset: What is exported.
        columns: What each of the export's columns was.
        masks: Those of them that are masks, with the info or extra that each belongs to.
        derived: The columns that the export adds for the format's sake.
        missing: The columns without a final entry, by episode.
        fingerprints: Those of the episodes.
    """
    table = dataset.episodes
    seeds = zip(table["seed"].tolist(), table["seeded"], strict=True)
    return {
        "version": _VERSION,
        "spaces": {kind: to_json(space) for kind, space in dataset.catalog.spaces.items()},
        "render_fps": dataset.render_fps,
        "metadata": merged_metadata((dataset.catalog, dataset.ids)),
        "names": dataset.names,
        "labels": [edits.to_json(edit) for edit in _labels(dataset)],
        "spans": [edits.to_json(edit) for edit in _spans(dataset)],
        "episode_metadata": _episode_metadata(dataset),
        "columns": [
            {"names": names, "keys": keys, "dtype": info.dtype.name, "shape": info.shape}
            for names, (keys, info) in columns.items()
        ],
        "masks": list(masks.items()),
        "derived": list(derived),
        "episodes": {field: table[field].tolist() for field in _ENDING}
        | {"seed": [seed if seeded else None for seed, seeded in seeds]}
        | {"fingerprint": fingerprints},
        "missing_finals": {str(index): keys for index, keys in missing.items()},
    }


class Fingerprint:
    """A checksum of an episode's steps, by which an import knows it whatever has moved it."""

    def __init__(self) -> None:
        self._sums: dict[Keys, int] = {}

    @staticmethod
    def covers(keys: Keys, dtype: np.dtype[Any], shape: Shape) -> bool:
        """Frames do not count, as they may have been stored with loss."""
        is_number = dtype.kind in "biuf" and not is_image(dtype, shape)
        return is_number and keys[0] in ("observations", "actions", "rewards")

    def add(self, keys: Keys, values: Array) -> None:
        self._sums[keys] = zlib.crc32(values.astype(np.float64).tobytes(), self._sums.get(keys, 0))

    @property
    def value(self) -> int:
        return int(key_of(*sorted(f"{name_of(keys)} {x}" for keys, x in self._sums.items()))) >> 11


def _labels(dataset: Dataset) -> Iterator[Edit]:
    """Yields the labels as edits whose `starts` are the episodes' positions in the export."""
    ids = dataset.ids
    for keys, label in dataset.catalog.labels.items():
        for episodes, values in label.pieces:
            positions = np.flatnonzero(np.isin(ids, episodes))
            own = values[episodes.searchsorted(ids[positions])]
            if positions.size:
                yield Edit(keys, np.zeros_like(positions), positions, own)


def _spans(dataset: Dataset) -> Iterator[Edit]:
    """Yields the spans in the same way."""
    if any(label.spans for label in dataset.catalog.labels.values()):
        for position, episode in enumerate(dataset):
            yield from (x._replace(starts=np.array([position])) for x in span_edits(episode))


def _episode_metadata(dataset: Dataset) -> dict[str, Any] | None:
    documents = [dataset.catalog.metadata_of(index) for index in dataset.ids]
    distinct = {id(document): document for document in documents}
    if list(distinct.values()) == [merged_metadata((dataset.catalog, dataset.ids))]:
        return None
    numbers = {address: number for number, address in enumerate(distinct)}
    return {"documents": [*distinct.values()], "numbers": [numbers[id(x)] for x in documents]}


def find(folder: Path) -> Any:
    return read_json(folder / FILE) if (folder / FILE).exists() else None


def mask_keys(keys: Keys) -> Keys:
    """Returns where an import keeps the mask of an info or extra, apart from any value `_key`."""
    return (keys[0], _MASKS, *keys[1:])


def owner_of(keys: Keys) -> Keys:
    """Returns the info or extra that a mask belongs to. Other keys stay as they are."""
    if keys[1:2] == (_MASKS,):
        return (keys[0], *keys[2:])
    is_mask = kind_of(keys).has_mask and str(keys[-1]).startswith("_")
    return (*keys[:-1], str(keys[-1])[1:]) if is_mask else keys


def with_masks(found: Mapping[Keys, Array]) -> Columns:
    """Returns the infos and extras among an import's columns, each with its mask."""
    columns: Columns = {}
    for keys, values in found.items():
        if kind_of(keys).has_mask and keys[1] != _MASKS:
            columns |= split_by_type(keys, values, found.get(mask_keys(keys)))
    return columns


@dataclasses.dataclass(frozen=True)
class Restored:
    """What a manifest knows of one episode that the other format does not."""

    interrupted: bool
    missing_finals: set[Keys]
    labels: Columns
    metadata: dict[str, Any] | None
    spans: list[Edit]


class Manifest:
    """A manifest as read. Other tools may have changed the data since, so it is checked."""

    def __init__(self, document: Any, count: int) -> None:
        if document["version"] != _VERSION:
            raise ValueError(f"its {NAME} manifest is of a newer version. Upgrade gym-recorders")
        self.spaces = {kind: from_json(space) for kind, space in document["spaces"].items()}
        self.arguments = {name: document[name] for name in ("env_spec", "render_fps", "metadata")}
        self.arguments["names"] = document.get("names")
        self._labels: dict[int, Columns] = {}
        for edit in map(edits.from_json, document.get("labels", ())):
            for at, index in enumerate(edit.starts.tolist()):
                values = Values(edit.values[at : at + 1])
                self._labels.setdefault(index, {})[edit.field, edit.values.dtype] = values
        self._spans: dict[int, list[Edit]] = {}
        for edit in map(edits.from_json, document.get("spans", ())):
            self._spans.setdefault(edit.starts.item(), []).append(edit)
        self._metadata = document.get("episode_metadata")
        self.derived = {tuple(names) for names in document["derived"]}
        self.destinations: dict[Names, Keys] = {}
        self.types: dict[Names, ColumnInfo] = {}
        for column in document["columns"]:
            names = tuple(column["names"])
            self.destinations[names] = tuple(column["keys"])
            if column["dtype"] != "object":
                dtype, shape = parse_dtype(column["dtype"]), parse_shape(column["shape"])
                self.types[names] = ColumnInfo(dtype, shape)
        # The earliest manifests do not say which are masks, so there the names have to tell.
        self.knows_masks = "masks" in document
        for names, keys in document.get("masks", ()):
            self.destinations[tuple(names)] = mask_keys(tuple(keys))
        self._table = document["episodes"]
        self._missing = document["missing_finals"]
        self._count = count
        self._numbers: dict[int, list[int]] = {}
        for number, fingerprint in enumerate(self._table.get("fingerprint", ())):
            self._numbers.setdefault(fingerprint, []).append(number)

    def fits(self, episode: ForeignEpisode) -> bool:
        return self.destinations.keys() <= episode.columns.keys() | episode.constants.keys()

    def _number_of(self, index: int, episode: ForeignEpisode) -> int | None:
        """Returns an episode's position in the export, if that is certain."""
        exported = len(self._table["length"])
        if "fingerprint" not in self._table:  # earlier exports can be checked only by their counts
            return index if index < exported <= self._count else None
        fingerprint = Fingerprint()
        for names, info in self.types.items():
            keys, column = self.destinations[names], episode.columns.get(names)
            if column is not None and Fingerprint.covers(keys, info.dtype, info.shape):
                for span in pieces(episode.steps, [8 * math.prod(info.shape)]):
                    fingerprint.add(keys, column[span])
        numbers = self._numbers.get(fingerprint.value, [])
        if len(numbers) == 1:
            return numbers[0]
        return index if index in numbers and exported == self._count else None

    def restore(self, position: int, episode: ForeignEpisode) -> Restored | None:
        """Gives an episode its seed, its ending and its finals back, if it is one of the export."""
        if (index := self._number_of(position, episode)) is None:
            return None
        length, terminated, truncated, interrupted = (self._table[f][index] for f in _ENDING)
        if length != episode.steps or episode.terminated not in (None, terminated):
            return None
        for names, final in (episode.finals_of(index) if episode.finals_of else {}).items():
            if names in episode.columns:
                episode.columns[names] = joined(episode.columns[names], final)
        episode.terminated, episode.truncated = terminated, truncated
        episode.seed = self._table["seed"][index]
        missing = set(map(tuple, self._missing.get(str(index), ())))
        metadata = self._metadata and self._metadata["documents"][self._metadata["numbers"][index]]
        labels, spans = self._labels.get(index, {}), self._spans.get(index, [])
        return Restored(interrupted and not terminated, missing, labels, metadata, spans)
