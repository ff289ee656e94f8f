"""An episode as an MP4 or a GIF, encoded a frame at a time."""

import contextlib
import math
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.episode import Episode, fps_of
from gym_recorders.errors import RecordingWarning, needs_extra
from gym_recorders.reader.catalog import Name
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location
from gym_recorders.stores.outputs import new_file
from gym_recorders.viewers.cameras import DEFAULT_FPS, Frames, cameras

_FPS_RANGE = (0.01, 10_000)
# A GIF counts hundredths of a second, and browsers show a delay of one as ten.
_MAX_GIF_FPS = 50
# Players blur what they enlarge, so smaller frames get their pixels repeated.
_MIN_SIDE = 160


def save_video(
    episode: Episode,
    path: Location,
    *,
    column: Name | list[Name] | None = None,
    fps: float | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> None:
    """Writes cameras as a video, in constant memory. It needs the extra `video`.

    Channels may come first or last. The frames of a stack are shown side by side. Depth runs
    from dark for near to white for far.

    Args:
        episode: An episode, or a stretch of one.
        path: An `.mp4` or `.gif` file.
        column: Any column with two or more axes. The default is the first image. A list, or a
            subtree such as `"images"`, gives several side by side.
        fps: The default is the env's frame rate, or 30 with a warning if that is unknown.
        overwrite: Replace the file if it exists.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.record_rollouts("CartPole-v1", "run.zarr", steps=5, render=True)
        >>> gr.save_video(dataset[0], "episode.mp4")
    """
    if not isinstance(episode, Episode):
        raise TypeError(f"A video shows one Episode, such as dataset[0], got {type(episode)}")
    catalog = episode.catalog
    sources = cameras(catalog, column)
    if column is None:
        sources = sources[:1]
    if not sources:
        raise ValueError(
            "The dataset has no images. Record it with rendering, or name a column with two or "
            f"more axes. It has {[column.name for column in catalog.columns.values()]}"
        )
    frames = [Frames(episode, source, np.arange(len(episode) + 1)) for source in sources]
    count = min(len(of_camera.steps) for of_camera in frames)  # only some may have a final frame
    if not count:
        raise ValueError(f"{episode!r} has no frames")
    with new_file(path, (".mp4", ".gif"), overwrite) as temporary:
        if fps is None:
            fps = fps_of(episode)
        if fps is None:
            fps = DEFAULT_FPS
            message = f"The dataset does not say its frame rate, so the video has {fps} a second"
            warnings.warn(message, RecordingWarning, stacklevel=2)
        if not _FPS_RANGE[0] <= fps <= _FPS_RANGE[1]:
            raise ValueError(f"fps must be from {_FPS_RANGE[0]} to {_FPS_RANGE[1]}, got {fps!r}")
        with progress_bar("Encoding", count, "frame", progress) as bar:

            def pictures() -> Iterable[Array]:
                for of_step in zip(*frames, strict=False):
                    factor = math.ceil(_MIN_SIDE / max(max(x.shape[:2]) for x in of_step))
                    frame = _in_a_row(of_step)
                    yield frame.repeat(factor, 0).repeat(factor, 1) if factor > 1 else frame
                    bar.update()

            (_write_gif if temporary.suffix == ".gif" else _write_mp4)(pictures(), temporary, fps)


def _in_a_row(pictures: tuple[Array, ...]) -> Array:
    """Joins pictures from left to right, enlarged to the tallest by repeating pixels."""
    tallest, row = max(map(len, pictures)), []
    for picture in pictures:
        height, width, _ = picture.shape
        wider = round(width * tallest / height)
        rows, columns = np.arange(tallest) * height // tallest, np.arange(wider) * width // wider
        row.append(picture if height == tallest else picture[rows][:, columns])
    return np.concatenate(row, axis=1)


def _write_mp4(pictures: Iterable[Array], path: Path, fps: float) -> None:
    with needs_extra("video"):
        from gym_recorders.format.codecs.mp4 import Mp4Writer
    with contextlib.ExitStack() as files:
        for index, picture in enumerate(pictures):
            height, width, _ = picture.shape
            even = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
            if index == 0:
                writer = Mp4Writer(path, even.shape, fps, crf="17")
                files.callback(writer.close)
            writer.add(even)


def _write_gif(pictures: Iterable[Array], path: Path, fps: float) -> None:
    """`Image.save` would keep all frames in memory."""
    with needs_extra("video"):
        from PIL import GifImagePlugin, Image
    if fps > _MAX_GIF_FPS:
        message = f"A GIF plays {_MAX_GIF_FPS} frames a second at most, not {fps:g}. An MP4 can"
        warnings.warn(message, RecordingWarning, stacklevel=3)
        fps = _MAX_GIF_FPS
    with path.open("wb") as file:
        for index, picture in enumerate(pictures):
            image = Image.fromarray(picture).quantize()
            if index == 0:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            delay = 10 * (round((index + 1) * 100 / fps) - round(index * 100 / fps))
            file.writelines(GifImagePlugin.getdata(image, duration=delay, include_color_table=True))
        file.write(b";")
