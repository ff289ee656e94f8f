"""Saving a view as a dataset of its own."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Unpack

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import (
    Episode,
    field,
    labels_of,
    missing_finals,
    pieces_of,
    reaches_end,
    read,
)
from gym_recorders.dataset.opening import as_dataset, open_dataset
from gym_recorders.dataset.origins import exported_spec, merged_metadata
from gym_recorders.errors import DamagedDataError, RecordingWarning
from gym_recorders.format.codecs.frames import PLAIN, FrameCodec
from gym_recorders.format.kinds import kind_of
from gym_recorders.reader.catalog import Name
from gym_recorders.reader.computed import ComputedColumn
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Keys, Space, name_of
from gym_recorders.spaces.trees import subspace
from gym_recorders.stores.locations import Location, is_url, open_store
from gym_recorders.tools.transfer import transfer
from gym_recorders.writer.block import Columns
from gym_recorders.writer.block_writer import BlockWriter, EpisodeEnd, Stretch
from gym_recorders.writer.flattener import split_by_type
from gym_recorders.writer.options import CodecChoice, WriterOptions
from gym_recorders.writer.row_buffer import ValueType


def save_dataset(
    dataset: Dataset | Location | Sequence[Dataset | Location],
    path: Location,
    *,
    columns: Iterable[Name] | None = None,
    skip_damaged: bool = False,
    executor: Executor | None = None,
    progress: bool = True,
    **options: Unpack[WriterOptions],
) -> Dataset:
    """Writes a compact copy of a dataset or view, in its order, and opens it.

    It streams, so episodes may be larger than memory. A copy that is interrupted does not open.
    In the copy, all episodes are of env 0, and have new keys. Deleted ones are not copied.

    Args:
        dataset: A dataset, a view, or the path of one. A list of them stands for their union.
        path: A folder or URL that holds nothing yet.
        columns: The columns or subtrees to keep, or None for all. Rewards and labels are
            always kept.
        skip_damaged: Leave out the episodes that cannot be read, and name them in a warning.
        executor: Any `concurrent.futures.Executor`. Each of its tasks writes a part.
        progress: Whether to show a bar on a terminal.
        **options: As for `DatasetWriter`. The default `metadata` is that of the episodes
            where they agree, and otherwise each part's, under `"parts"`. A column keeps its
            codec unless `frame_codec` gives it another. Lossy frames are encoded again, with a
            warning; `"plain"` keeps their values as they are.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> len(gr.save_dataset(dataset[:3], "three.zarr", compression_level=9))
        3
    """
    dataset = as_dataset(dataset, options.get("storage_options"), skip_damaged)
    if not is_url(path) and any(store.options for store in dataset.catalog.stores):
        options["storage_options"] = None  # they were for the source
    catalog = dataset.catalog
    target = open_store(path, options.get("storage_options")).location
    if any(
        target.startswith((f"{location}/", location + os.sep)) for location in catalog.locations
    ):
        raise ValueError(f"{target} lies inside the dataset that is being copied")
    names = [columns] if isinstance(columns, str) else columns
    wanted = {
        x.keys
        for name in ([] if names is None else names)
        for x in catalog.under(catalog.find(name))
    }
    kept = [keys for keys in catalog.columns if names is None or keys in wanted]
    catalog.require_same_names(dataset.ids, kept)
    source = _Copy(dataset, kept, skip_damaged)
    codecs = source.codecs(CodecChoice.parse(options.get("frame_codec")))
    arguments = {**options, "frame_codec": codecs}
    if skipped := transfer(source, path, arguments, executor=executor, progress=progress):
        message = f"Skipped {len(skipped)} damaged episodes:\n" + "\n".join(skipped)
        warnings.warn(message, RecordingWarning, stacklevel=2)
    return open_dataset(path, storage_options=options.get("storage_options"))


class _Copy:
    """Some columns of a view, as the source of a `transfer`."""

    def __init__(self, dataset: Dataset, kept: list[Keys], skip_damaged: bool) -> None:
        self.dataset, self.kept, self.skip_damaged = dataset, kept, skip_damaged
        catalog = self.dataset.catalog
        self._spaces: dict[str, Space] = {}
        # Leaving an entry of a Tuple out renumbers those after it.
        self._origins: dict[Keys, Keys] = {k: k for k in self.kept if k[0] == "images"}
        for kind, space in catalog.spaces.items():
            below = [keys[1:] for keys in self.kept if keys[0] == kind]
            if len(below) == len(catalog.under((kind,))):
                below = [()]
            if below:
                self._spaces[kind], moves = subspace(space, below)
                self._origins |= {(kind, *new): (kind, *old) for new, old in moves.items()}

    def __len__(self) -> int:
        return len(self.dataset)

    def describe(self) -> dict[str, Any]:
        dataset, names = self.dataset, self.dataset.names
        origins = self._origins | {keys: keys for keys in self.kept if kind_of(keys).has_mask}
        return {
            "observation_space": self._spaces.get("observations"),
            "action_space": self._spaces.get("actions"),
            "env_spec": exported_spec(dataset.catalog, dataset.ids),
            "render_fps": dataset.render_fps,
            "metadata": merged_metadata(dataset.catalog, dataset.ids),
            "names": {
                name_of(new): names[name_of(old)]
                for new, old in origins.items()
                if name_of(old) in names
            },
        }

    def codecs(self, given: CodecChoice) -> CodecChoice:
        """Adds the source's codecs to the user's, and warns of a second loss."""
        catalog = self.dataset.catalog
        found: dict[Keys, set[FrameCodec]] = {}
        for record in catalog.records_of(self.dataset.ids):
            for column in record.columns:
                found.setdefault(column.keys, set()).add(column.frame_codec)
        for keys, computed in catalog.columns.items():
            if isinstance(computed, ComputedColumn):
                found[keys] = {FrameCodec(was_lossy=computed.info.lossy)}
        origins = {new: old for new, old in self._origins.items() if old in found}
        inherited = {new: _common_codec(found[old]) for new, old in origins.items()}
        given.check_names([*self._origins, ("rewards",)])
        choice, twice = dataclasses.replace(given, inherited=inherited), []
        for new, old in origins.items():
            info = catalog.columns[old].info
            codec = choice.codec_for(new, ValueType(info.dtype, info.shape, info.is_image))
            if codec.is_lossy and codec.was_lossy:
                twice.append(name_of(old))
        if twice:
            message = (
                f"The lossy frames of {', '.join(twice)} are encoded a second time, which loses a "
                'little more. To keep their values, at a larger size, give the frame codec "plain"'
            )
            warnings.warn(message, RecordingWarning, stacklevel=3)
        return choice

    def write(self, index: int, writer: BlockWriter) -> Iterable[str]:
        episode = self.dataset[index]
        pieces = pieces_of(episode, self.kept)
        try:
            if self.skip_damaged and len(pieces) > 1:
                for piece in pieces:  # steps that were added cannot be taken back
                    self._stretch(episode, piece)
            for piece in pieces:
                writer.add_stretch(self._stretch(episode, piece))
        except DamagedDataError as error:
            if not self.skip_damaged:
                raise
            return [f"episode {episode.id}: {error}"]
        return []

    def _stretch(self, episode: Episode, piece: Episode) -> Stretch:
        end, missing = None, set(self.kept)
        if reaches_end(piece):
            flags = field(piece, "terminated"), field(piece, "truncated"), episode.interrupted
            labels: Columns = {(keys, x.dtype): Values(x) for keys, x in labels_of(piece).items()}
            end = EpisodeEnd(*flags, episode.seed, labels, piece.catalog.metadata_of(episode.id))
            missing = set(missing_finals(piece, self.kept))

        def entries(keys: Keys) -> Values:
            return read(piece, keys).at(slice(len(piece) if keys in missing else None))

        origins = self._origins | {("rewards",): ("rewards",)}
        masked: Columns = {}
        for keys in self.kept:
            if kind_of(keys).has_mask:
                masked |= split_by_type(keys, *entries(keys))
        return Stretch({new: entries(old).values for new, old in origins.items()}, masked, end)


def _common_codec(codecs: set[FrameCodec]) -> FrameCodec:
    """Where parts differ, it is the default, so that no exact frame is given a loss unasked."""
    names = set(map(str, codecs))
    codec = FrameCodec.parse(names.pop()) if len(names) == 1 else PLAIN
    return dataclasses.replace(codec, was_lossy=not all(x.is_exact for x in codecs))
