"""Lets LeRobot 0.7.1 or later open an export made with `link=True`. Importing this is enough."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from lerobot.datasets import dataset_reader, feature_utils, storage, utils, video_utils

from gym_recorders.interop.lerobot.link import STORAGE_FORMAT, LinkedRows
from gym_recorders.spaces.leaves import Array

__all__: list[str] = []


class _Reader(dataset_reader.BaseDatasetReader):  # type: ignore[misc]
    """Gives the items that LeRobot's own reader gives for the full export. LeRobot makes it."""

    def __init__(
        self,
        *,
        meta: Any,
        episodes: list[int] | None,
        delta_timestamps: dict[str, list[float]] | None,
        image_transforms: Callable[[Any], Any] | None,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        storage_options: dict[str, Any] | None = None,
        **for_the_hub: Any,
    ) -> None:
        self._meta, self._return_uint8, self._depth_unit = meta, return_uint8, depth_output_unit
        self._linked = linked = LinkedRows(Path(meta.root), storage_options)
        self.episodes = utils.resolve_episode_indices(episodes, meta.total_episodes)
        is_chosen = np.full(meta.total_episodes, self.episodes is None)
        is_chosen[self.episodes or []] = True
        self._rows = np.flatnonzero(is_chosen.repeat(linked.lengths))
        self._offsets: dict[str, list[int]] = {}
        if delta_timestamps is not None:
            feature_utils.check_delta_timestamps(delta_timestamps, meta.fps, tolerance_s)
            self._offsets = feature_utils.get_delta_indices(delta_timestamps, meta.fps)
        self.set_image_transforms(image_transforms)

    @property
    def num_frames(self) -> int:
        return len(self._rows)

    @property
    def num_episodes(self) -> int:
        return int(self._meta.total_episodes) if self.episodes is None else len(self.episodes)

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        if self.episodes is None:
            return None
        return {row: position for position, row in enumerate(self._rows.tolist())}

    def get_item(self, idx: int) -> dict[str, Any]:
        return self.get_items([idx])[0]

    def get_items(self, indices: list[int]) -> list[dict[str, Any]]:
        if not len(indices):
            return []
        meta, rows, batch = self._meta, self._rows[indices], {}
        episodes, steps = self._linked.locate(rows)
        for name in meta.features:
            if name not in self._offsets:
                batch[name] = self._column(name, rows)
                continue
            wanted = steps[:, None] + self._offsets[name]
            inside = wanted.clip(0, self._linked.lengths[episodes, None] - 1)
            batch[name] = self._column(name, self._linked.firsts[episodes, None] + inside)
            batch[f"{name}_is_pad"] = torch.from_numpy(inside != wanted)
        items = [{name: values[at] for name, values in batch.items()} for at in range(len(rows))]
        units, cameras = video_utils.image_depth_units(meta), (meta.camera_keys, meta.depth_keys)
        for item in items:
            video_utils.apply_rgb_transforms(item, self._image_transforms, *cameras)
            video_utils.convert_image_depth_units(item, units, self._depth_unit)
            item["task"] = utils.task_name(meta.tasks, item["task_index"])
        return items

    def _column(self, name: str, rows: Array) -> Any:
        """Returns values of the types that LeRobot's loader makes of its own files."""
        values, feature = self._linked.read(name, rows.ravel()), self._meta.features[name]
        shape = () if tuple(feature["shape"]) == (1,) else tuple(feature["shape"])
        values = values.reshape(rows.shape + shape)
        if values.dtype == object:
            return values.tolist()
        if feature["dtype"] != "image":
            dtype = {"f": np.float32, "b": bool}.get(values.dtype.kind, np.int64)
            return torch.from_numpy(values.astype(dtype))
        if values.dtype != np.uint8:
            return torch.from_numpy(values.astype(np.float32)).movedim(-1, -3)
        frames = torch.from_numpy(values).movedim(-1, -3)
        return frames if self._return_uint8 else frames.contiguous().float().div_(255)


# LeRobot looks for these two names.
DATASET_READER = _Reader


def localize_root(repo_id: str | None, root: str | Path, *rest: Any, **options: Any) -> NoReturn:
    """Tells LeRobot that a link is never at a URL, though its dataset may be."""
    raise FileNotFoundError(f"a link must be a local folder, and {root} is none")


storage.register_dataset_reader(STORAGE_FORMAT, __name__)
