"""Saving a view as a dataset of its own."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, Unpack

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.errors import DamagedDataError, RecordingWarning
from gym_recorders.format.record import MASKED, STATES
from gym_recorders.reading.catalog import Name, nest_masked
from gym_recorders.spaces.leaves import Keys, Space, nest
from gym_recorders.spaces.subsets import subspace
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.tools.transfer import transfer
from gym_recorders.writing.dataset_writer import DatasetWriter
from gym_recorders.writing.options import WriterOptions

_STRETCH_BYTES = 2**25


def save_dataset(
    dataset: Dataset,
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
    In the copy, all episodes are of env 0.

    Args:
        dataset: What to copy.
        path: A folder or URL that holds nothing yet.
        columns: The columns or subtrees to keep, or None for all. Rewards are always kept.
        skip_damaged: Leave out the episodes that cannot be read, and name them in a warning.
        executor: Any `concurrent.futures.Executor`. Each of its tasks writes a part.
        progress: Whether to show a bar on a terminal.
        **options: As for `DatasetWriter`. The default `metadata` is that of the source's parts
            where they agree, and otherwise `{"parts": dataset.metadata}`.

    Example:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> len(gr.save_dataset(dataset[:3], "three.zarr", compression_level=9))
        3
    """
    catalog = dataset._catalog
    target = open_store(path, options.get("storage_options")).location
    if any(target.startswith(f"{location}/") for location in catalog.locations):
        raise ValueError(f"{target} lies inside the dataset that is being copied")
    names = [columns] if isinstance(columns, str) else columns
    wanted = [()] if names is None else [catalog.find(name) for name in names]
    kept = [keys for keys in catalog.columns if any(keys[: len(w)] == w for w in wanted)]
    source = _Copy(dataset, kept, skip_damaged)
    if skipped := transfer(source, path, options, executor=executor, progress=progress):
        message = f"Skipped {len(skipped)} damaged episodes:\n" + "\n".join(skipped)
        warnings.warn(message, RecordingWarning, stacklevel=2)
    return open_dataset(path, storage_options=options.get("storage_options"))


@dataclasses.dataclass
class _Copy:
    """Some columns of a view, as the source of a `transfer`."""

    dataset: Dataset
    kept: list[Keys]
    skip_damaged: bool

    def __post_init__(self) -> None:
        catalog = self.dataset._catalog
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
        step_bytes = sum(catalog.columns[keys].entry_bytes + 64 for keys in self.kept)
        self._stretch = max(_STRETCH_BYTES // (step_bytes + 64), 1)

    def __len__(self) -> int:
        return len(self.dataset)

    def describe(self) -> dict[str, Any]:
        dataset = self.dataset
        return {
            "observation_space": self._spaces.get("observations"),
            "action_space": self._spaces.get("actions"),
            "env_spec": dataset.env_spec,
            "render_fps": dataset.render_fps,
            "metadata": dataset._merged_metadata(),
        }

    def write(self, index: int, writer: DatasetWriter) -> Iterable[str]:
        episode = self.dataset[index]
        try:
            if self.skip_damaged and len(episode) > self._stretch:
                for _ in self._stretches(episode):  # steps that were added cannot be taken back
                    pass
            for values in self._stretches(episode):
                (writer.add_episode if "terminated" in values else writer.add_steps)(**values)
        except DamagedDataError as error:
            if not self.skip_damaged:
                raise
            return [f"episode {episode.id}: {error}"]
        return []

    def _stretches(self, episode: Episode) -> Iterator[dict[str, Any]]:
        catalog = self.dataset._catalog
        for start in range(0, len(episode), self._stretch):
            stretch = episode[start : start + self._stretch]
            if start + self._stretch < len(episode):
                yield self._values(stretch, {keys for keys in self.kept if keys[0] in STATES})
                continue
            missing = set(stretch._missing_finals(self.kept))
            table = catalog.table
            yield self._values(stretch, missing) | {
                "terminated": table["terminated"].item(episode.id),
                "truncated": table["truncated"].item(episode.id),
                "interrupted": episode.interrupted,
                "seed": episode.seed,
                "missing_finals": [new for new, old in self._origins.items() if old in missing],
            }

    def _values(self, stretch: Episode, without_last: set[Keys]) -> dict[str, Any]:
        def read(keys: Keys) -> tuple[Any, Any]:
            values, present = stretch._values(keys)
            end = -1 if keys in without_last else None
            return values[:end], None if present is None else present[:end]

        values: dict[str, Any] = {"observations": None, "actions": None, "rewards": stretch.rewards}
        for kind, space in self._spaces.items():
            values[kind] = nest(space, lambda keys: read(self._origins[keys])[0], (kind,))
        for kind in ("images", *MASKED):
            values[kind] = nest_masked({k[1:]: read(k) for k in self.kept if k[0] == kind})[0]
        return values
