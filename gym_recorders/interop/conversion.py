"""Bringing datasets in from other formats, and sending them out again."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Unpack

from gym_recorders.arguments import check_integer
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.opening import as_dataset, open_dataset
from gym_recorders.interop import real_endings
from gym_recorders.interop.detection import MARKERS, locate, module_of, refuse_links
from gym_recorders.interop.exporter import Export, LeRobotOptions
from gym_recorders.interop.foreign import Source
from gym_recorders.interop.importer import Import
from gym_recorders.interop.notes import Note, Skipped, merge_notes
from gym_recorders.public import public
from gym_recorders.stores.locations import Location, is_url
from gym_recorders.stores.outputs import new_folder
from gym_recorders.tools.transfer import transfer
from gym_recorders.writer.options import WriterOptions

FORMATS: tuple[str, ...] = tuple(MARKERS)


@public("gym_recorders.interop")
@dataclasses.dataclass(frozen=True)
class Conversion:
    """What an import or an export did. Printing it gives a summary.

    Attributes:
        format: The other format's name.
        episodes: How many were written.
        steps: How many those have together.
        notes: Whatever was dropped, rounded or assumed.
        skipped: The episodes that `skip_damaged` left out, each with the cause. They are in
            `notes` too.

    Examples:
        >>> from gym_recorders.interop import export_dataset
        >>> print(export_dataset("cartpole.zarr", "replay.zarr", "diffusion-policy"))
        diffusion-policy: 8 episodes, 72 steps
        - Final observations are left out: the format has no place for them
    """

    format: str
    episodes: int
    steps: int
    notes: list[str]
    skipped: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        counts = f"{self.format}: {self.episodes:,} episodes, {self.steps:,} steps"
        return "\n- ".join([counts, *self.notes])


def import_dataset(
    source: Location,
    path: Location,
    *,
    format: str | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    columns: Iterable[str] | None = None,
    skip_damaged: bool = False,
    max_episode_steps: int | None = None,
    absent_is_zero: bool = False,
    **options: Unpack[WriterOptions],
) -> Conversion:
    """Writes a new dataset from one in another format. An import that fails leaves nothing.

    Args:
        source: The other dataset's local path, a file inside it, or a folder around it.
        path: A folder or URL that holds nothing yet.
        format: One of `FORMATS`, or None to find it out.
        executor: Any `concurrent.futures.Executor` whose workers can reach both ends.
        progress: Whether to show a bar on a terminal.
        columns: Only these columns or subtrees, by their names here or in the source. Rewards and
            labels are always kept.
        skip_damaged: Leave out the episodes that cannot be read, and list them in the result.
        max_episode_steps: The env's time limit. Where the source does not tell that from a
            termination, an episode of this many steps counts as truncated. The default is the
            source's own, and an import asks for it where the data leaves doubt.
        absent_is_zero: Take missing chunks, nulls, and rewards that some episodes lack for zeros.
        **options: As for `DatasetWriter`.

    Examples:
        >>> from gym_recorders.interop import export_dataset, import_dataset
        >>> _ = export_dataset("cartpole.zarr", "cartpole.hdf5", "robomimic")
        >>> conversion = import_dataset("cartpole.hdf5", "again.zarr")
        >>> conversion.format, conversion.episodes, conversion.notes
        ('robomimic', 8, [])
    """
    if format is not None:
        _check_format(format)
    named = _local(source, "Download it first")
    format, found = locate(named, format)
    refuse_links(named, found)
    if not is_url(path) and Path(path).expanduser().resolve().is_relative_to(found.resolve()):
        raise ValueError(f"{path} lies inside the dataset that is being imported. Choose another")
    wanted = None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
    if max_episode_steps is not None:
        max_episode_steps = check_integer("max_episode_steps", max_episode_steps, 1)
    what = Source(
        format, found, wanted, bool(skip_damaged), max_episode_steps, bool(absent_is_zero)
    )
    with contextlib.closing(Import(what)) as episodes:
        notes = episodes.notes()
        notes += transfer(episodes, path, options, executor=executor, progress=progress)
    dataset = open_dataset(path, storage_options=options.get("storage_options"))
    skipped = [str(note) for note in notes if isinstance(note, Skipped)]
    return Conversion(format, len(dataset), dataset.total_steps, merge_notes(notes), skipped)


def export_dataset(
    dataset: Dataset | Location,
    path: Location,
    format: str,
    *,
    video: bool = False,
    fps: float | None = None,
    progress: bool = True,
    rename: Mapping[str, str] | None = None,
    robot_type: str | None = None,
    missing_finals: str | None = None,
    link: bool = False,
) -> Conversion:
    """Writes a dataset or view in another format. An export that fails leaves nothing.

    Args:
        dataset: A dataset, a view, or the path of one.
        path: A local path that holds nothing yet. For Minari, the dataset's folder under the
            Minari root; for robomimic and D4RL, a file; for Diffusion Policy, a folder or a `.zip`.
        format: `"minari"`, `"robomimic"`, `"lerobot"`, `"rlds"`, `"diffusion-policy"` or `"d4rl"`.
            imitation reads datasets through `gym_recorders.interop.imitation`.
        video: For LeRobot: write colour images as lossy video in place of PNG.
        fps: For LeRobot: the frame rate. The default is the dataset's, if it has one.
        progress: Whether to show a bar on a terminal.
        rename: For LeRobot: other names for columns, such as
            `{"observations/agent_pos": "observation.state"}`.
        robot_type: For LeRobot: the robot's name in `info.json`.
        missing_finals: For Minari, RLDS and D4RL, which want an observation after each step:
            `"drop"` the last step of an episode that has none, or `"repeat"` the observation
            before it. The default drops it, but refuses if the episode terminated.
        link: For LeRobot: write only its metadata, which points to the dataset as it is now.
            LeRobot then reads the dataset itself, through `gym_recorders.interop.lerobot_reader`.

    Examples:
        >>> import gym_recorders as gr
        >>> from gym_recorders.interop import export_dataset
        >>> export_dataset(gr.open_dataset("cartpole.zarr")[:3], "cartpole-v0", "minari").episodes
        3
    """
    _check_format(format)
    if format == "imitation":
        raise ValueError(
            "imitation needs no export: give it Demonstrations or Trajectories "
            "from gym_recorders.interop.imitation"
        )
    if format in ("ogbench", "maniskill", "aloha"):
        raise ValueError(f"{format} can only be imported. For flat arrays, export to d4rl")
    if format != "lerobot" and (video or fps is not None):
        raise ValueError(f"video and fps are for lerobot only. Leave them out for {format}")
    if format != "lerobot" and (rename or robot_type):
        raise ValueError(f"rename and robot_type are for lerobot only. Leave them out for {format}")
    if link and (video or format != "lerobot"):
        raise ValueError("link is for lerobot only, and writes no video")
    if fps is not None and not 0 < fps < math.inf:
        raise ValueError(f"fps must be a number above 0, got {fps!r}")
    if missing_finals not in real_endings.CHOICES:
        raise ValueError(f'missing_finals must be "drop" or "repeat", got {missing_finals!r}')
    target = _local(path, "Export to a local path, and upload that")
    module = module_of(format)
    dataset = as_dataset(dataset)
    if not len(dataset):
        raise ValueError("The dataset is empty: it has no episodes to export")
    for location in dataset.catalog.locations:
        if target.resolve().is_relative_to(Path(location).resolve()):
            raise ValueError(f"{path} lies inside the dataset that is exported. Choose another")
    notes: list[Note] = []
    kinds = getattr(module, "WANTS_FINALS_OF", ())
    dataset = real_endings.with_real_endings(dataset, kinds, missing_finals, notes)
    with new_folder(target) as staging:
        options = LeRobotOptions(video, fps, dict(rename or {}), robot_type, link)
        export = Export(dataset, target, options, progress)
        module.write(export, staging)
    return Conversion(format, len(dataset), dataset.total_steps, merge_notes(notes + export.notes))


def _check_format(format: str) -> None:
    if format not in FORMATS:
        raise ValueError(f"There is no format {format!r}. Choose from {', '.join(FORMATS)}")


def _local(path: Location, advice: str) -> Path:
    if is_url(path):
        raise ValueError(f"Files of other formats must be local, not at a URL. {advice}")
    if not os.fspath(path):
        raise ValueError("The path is empty")
    return Path(os.path.abspath(os.path.expanduser(path)))
