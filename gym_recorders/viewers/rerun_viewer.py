"""Saving episodes as an `.rrd` file, and opening that in Rerun."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.errors import needs_extra
from gym_recorders.reader.catalog import Name
from gym_recorders.stores.locations import Location
from gym_recorders.stores.outputs import new_file
from gym_recorders.viewers.cameras import cameras

_MAX_EPISODES = 100


def view_episodes(
    view: Dataset | Episode | Location,
    path: Location | None = None,
    *,
    column: Name | list[Name] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> None:
    """Shows episodes in the Rerun viewer, until you close it. It needs the extra `view`.

    It has their cameras, curves, text and labels. The timelines are `step` and, if the frame rate
    is known, `time`. Several episodes follow one another on them.

    Args:
        view: An episode, or a dataset or view of up to 100.
        path: An `.rrd` file to save them in, in place of opening the viewer.
        column: The images to show. The default is all of them.
        overwrite: Replace the file if it exists.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> import gym_recorders as gr
        >>> gr.view_episodes(gr.open_dataset("cartpole.zarr")[[3]], "episode.rrd")
    """
    if isinstance(view, list) and any(isinstance(entry, Episode) for entry in view):
        raise TypeError("Give several episodes as a view, such as dataset[[0, 1]], not as a list")
    episodes = [view] if isinstance(view, Episode) else as_dataset(view)
    if not 0 < len(episodes) <= _MAX_EPISODES:
        raise ValueError(
            f"The viewer takes 1 to {_MAX_EPISODES} episodes, got {len(episodes):,}. Choose some, "
            "as with dataset[[3]] or --episodes 3"
        )
    if path is not None:
        with new_file(path, (".rrd",), overwrite) as temporary:
            _save(episodes, temporary, column, progress)
        return
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        raise OSError(
            "There is no screen to open the viewer on. Save an .rrd file, with path= or -o, and "
            "open it elsewhere with `rerun FILE.rrd`"
        )
    with tempfile.TemporaryDirectory() as folder:
        _save(episodes, file := Path(folder, "episodes.rrd"), column, progress)
        # By default the viewer would also listen to other machines.
        command = [sys.executable, "-m", "rerun", "--new", "--bind", "127.0.0.1", str(file)]
        # Rerun has no other way to send no usage statistics from just one process.
        settings = os.environ | {"CI": "true"}
        if status := subprocess.run(command, check=False, env=settings).returncode:
            raise OSError(f"Rerun ended with status {status}. To look elsewhere, save an .rrd file")


def _save(
    episodes: Sequence[Episode], path: Path, column: Name | list[Name] | None, progress: bool
) -> None:
    with needs_extra("view"):
        from gym_recorders.viewers.rerun_file import Recording
    first = episodes[0]
    with (
        progress_bar("Writing", len(episodes), "episode", progress) as bar,
        contextlib.closing(Recording(first, path, cameras(first.catalog, column))) as recording,
    ):
        for episode in episodes:
            recording.add(episode)
            bar.update()
