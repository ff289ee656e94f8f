"""Saving a view as a dataset of its own."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Unpack

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.opening import as_dataset, open_dataset
from gym_recorders.dataset.unions import without_repeats
from gym_recorders.errors import RecordingWarning
from gym_recorders.reader.catalog import Name
from gym_recorders.stores.locations import Location, is_url, open_store
from gym_recorders.tools.copy_source import Copy
from gym_recorders.tools.merging import project
from gym_recorders.tools.transfer import transfer
from gym_recorders.writer.options import CodecChoice, WriterOptions


def save_dataset(
    dataset: Dataset | Location | Sequence[Dataset | Location],
    path: Location,
    *,
    columns: Iterable[Name] | None = None,
    rename: Mapping[Name, Name] | None = None,
    skip_damaged: bool = False,
    executor: Executor | None = None,
    progress: bool = True,
    **options: Unpack[WriterOptions],
) -> Dataset:
    """Writes a compact copy of a dataset or view, in its order, and opens it.

    It streams, so episodes may be larger than memory. A copy that is interrupted does not open.
    Its episodes have new keys, and all else as before. What was deleted or trimmed is not copied.

    Args:
        dataset: A dataset, a view, or the path of one. A list of them is merged. A whole
            dataset brings its unfinished episodes, which stay unfinished.
        path: A folder or URL that holds nothing yet, or a new file that ends in `.zip`.
        columns: The columns or subtrees to keep, or None for all. Rewards and labels are
            always kept.
        rename: New names for columns or subtrees, such as `{"images/cam0": "images/front"}`.
        skip_damaged: Leave out the episodes that cannot be read, and name them in a warning.
        executor: Any `concurrent.futures.Executor`. Each of its tasks writes a part.
        progress: Whether to show a bar on a terminal.
        **options: As for `DatasetWriter`. The default `metadata` is that of the episodes
            where they agree, and otherwise each part's, under `"parts"`. A column keeps its
            codec, and its frames their values, unless `frame_codec` gives it another.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> len(gr.save_dataset(dataset[:3], "three.zarr", compression_level=9))
        3
    """
    settings = options.get("storage_options")
    sources = list(dataset) if isinstance(dataset, list | tuple) else [dataset]
    if not sources:
        raise ValueError("The list of datasets is empty")
    given = [as_dataset(source, settings, skip_damaged) for source in sources]
    views = [_with_unfinished(view, skip_damaged) for view in given]
    if isinstance(dataset, list | tuple):
        views = without_repeats(views)
    stores = [store for view in views for store in view.catalog.stores]
    if not is_url(path) and any(store.options for store in stores):
        options["storage_options"] = settings = None  # they were for the source
    target = open_store(path, settings).location
    if any(target.startswith((f"{x.location}/", x.location + os.sep)) for x in stores):
        raise ValueError(f"{target} lies inside the dataset that is being copied")
    columns = [columns] if isinstance(columns, str) else columns
    names = None if columns is None else list(columns)
    codecs = CodecChoice.parse(options.pop("frame_codec", None))
    source = Copy(project(views, names, rename or {}), codecs, skip_damaged)
    if skipped := transfer(source, path, options, executor=executor, progress=progress):
        message = f"Skipped {len(skipped)} damaged episodes:\n" + "\n".join(skipped)
        warnings.warn(message, RecordingWarning, stacklevel=2)
    unfinished = any(view.catalog.snapshot["unfinished"] for view in given)
    return open_dataset(path, unfinished=unfinished, storage_options=settings)


def _with_unfinished(view: Dataset, skip_damaged: bool) -> Dataset:
    """A copy of a whole dataset may take its place, so it must lack nothing."""
    if not (view.catalog.left_out and view.catalog.is_all(view.ids)):
        return view
    return open_dataset(view, snapshot=view.snapshot, unfinished=True, skip_damaged=skip_damaged)
