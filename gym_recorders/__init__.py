"""Record Gymnasium vector envs into Zarr, exactly and fast, and feed training from them."""

import sys

from gym_recorders import augment as augment
from gym_recorders import interop as interop
from gym_recorders.dataset.computing import returns_to_go
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.errors import DamagedDataError, DatasetError, RecordingWarning
from gym_recorders.public import name_classes_publicly
from gym_recorders.reader.columns import ColumnInfo
from gym_recorders.tools.copying import save_dataset
from gym_recorders.tools.editing import delete_episodes, label_episodes, restore_episodes
from gym_recorders.tools.replay import Replay, replay_dataset
from gym_recorders.tools.rollouts import record_rollouts
from gym_recorders.tools.verification import Verification, verify_dataset
from gym_recorders.training.batches import Batches
from gym_recorders.training.mixing import Mixture, mix
from gym_recorders.training.normalization import Normalization
from gym_recorders.training.offsets import Future
from gym_recorders.training.windows import Windows
from gym_recorders.viewers.plot import save_plot
from gym_recorders.viewers.report.page import save_report
from gym_recorders.viewers.rerun.viewer import view_episodes
from gym_recorders.viewers.summary import summarize_dataset
from gym_recorders.viewers.video import save_video
from gym_recorders.wrappers.dataset import RecordDataset
from gym_recorders.wrappers.images import RecordImages
from gym_recorders.wrappers.statistics import RecordEpisodeStatistics
from gym_recorders.writer.dataset_writer import DatasetWriter

__all__ = [
    "Batches",
    "ColumnInfo",
    "DamagedDataError",
    "Dataset",
    "DatasetError",
    "DatasetWriter",
    "Episode",
    "Future",
    "Mixture",
    "Normalization",
    "RecordDataset",
    "RecordEpisodeStatistics",
    "RecordImages",
    "RecordingWarning",
    "Replay",
    "Verification",
    "Windows",
    "delete_episodes",
    "label_episodes",
    "mix",
    "open_dataset",
    "record_rollouts",
    "replay_dataset",
    "restore_episodes",
    "returns_to_go",
    "save_dataset",
    "save_plot",
    "save_report",
    "save_video",
    "summarize_dataset",
    "verify_dataset",
    "view_episodes",
]


__version__ = "0.2.0"

name_classes_publicly(globals())
# Checkpoints of 0.1.0 hold a `Normalization` under the name of the module that it had then.
sys.modules[f"{__name__}.reading.normalization"] = sys.modules[__name__]
