"""Recording frames, one Zarr chunk each."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.public import public
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.image_capture import ImageCapture
from gym_recorders.recorder.sources import make_sources
from gym_recorders.spaces.pixels import PixelAxes
from gym_recorders.stores.locations import Location
from gym_recorders.wrappers.recorder import RecorderOptions, RecordingWrapper


@public()
class RecordImages(RecordingWrapper):
    """Records frames without loss and in their own dtype, with one Zarr chunk for each.

    With the path of a `RecordDataset` in the same stack, it adds `images` to that recording.
    Alone, it writes images, rewards and episodes.

    Args:
        env: A vector env or a single one.
        path: A folder or URL. An existing dataset is appended to.
        sources: Maps a name to `"render"`, `"observations"`, `"observations/<key>"`,
            `"infos/<key>"`, or a function from `(observations, infos)` to frames of shape
            `(num_envs, H, W, ...)`. The default is `{"render": "render"}` for an env that renders
            `rgb_array`, and otherwise the observation's images under their keys.
        downscale: Averages this many by this many pixels.
        pixel_axes: The axes of a frame's height and width, such as `(0, 1)`, or a dict of them by
            source. `downscale` needs them only where the shape leaves doubt, and then says so.
        autoreset_mode: For a vector env that does not state its own.
        ignore_terminations: End episodes only at a truncation or a reset. It is for an env that
            does not reset itself, and holds for the wrappers around this one too.
        **options: As for `RecordDataset`.

    Examples:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> envs = gym.make_vec("CartPole-v1", 2, "sync", render_mode="rgb_array")
        >>> with gr.RecordImages(envs, "run.zarr", downscale=4) as envs:
        ...     _ = envs.reset(seed=0)
        ...     _ = envs.step(envs.action_space.sample())
        >>> gr.open_dataset("run.zarr")[0].images["render"].shape
        (2, 100, 150, 3)
    """

    def __init__(
        self,
        env: Any,
        path: Location,
        *,
        sources: Mapping[str, str | Callable[[Any, Any], Any]] | None = None,
        downscale: int = 1,
        pixel_axes: PixelAxes | Mapping[str, PixelAxes] | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        ignore_terminations: bool = False,
        **options: Unpack[RecorderOptions],
    ) -> None:
        if not isinstance(downscale, numbers.Integral) or downscale < 1:
            raise ValueError(f"downscale must be an integer of 1 or more, got {downscale!r}")

        for axes in pixel_axes.values() if isinstance(pixel_axes, Mapping) else [pixel_axes]:
            if axes is not None and (np.shape(axes) != (2,) or np.asarray(axes).dtype.kind != "i"):
                raise ValueError(f"pixel_axes must be two integers, such as (0, 1), got {axes!r}")

        def capture(adapter: VectorAdapter) -> Capture:
            return ImageCapture(adapter, make_sources(adapter, sources), int(downscale), pixel_axes)

        super().__init__(env, autoreset_mode, ignore_terminations, capture, path, options)
