"""Record Gymnasium vector envs into Zarr, exactly and fast, and feed training from them."""

from gym_recorders.checking.replay import Replay, replay_dataset
from gym_recorders.checking.verification import Verification, verify_dataset
from gym_recorders.cli.plot import save_plot
from gym_recorders.cli.report import save_report
from gym_recorders.cli.rollouts import record_rollouts
from gym_recorders.cli.video import save_video
from gym_recorders.errors import DamagedDataError, DatasetError, RecordingWarning
from gym_recorders.interop.copying import save_dataset
from gym_recorders.reading.batches import Batches
from gym_recorders.reading.columns import ColumnInfo
from gym_recorders.reading.dataset import Dataset
from gym_recorders.reading.episode import Episode
from gym_recorders.reading.normalization import Normalization
from gym_recorders.reading.opening import open_dataset
from gym_recorders.reading.summary import summarize_dataset
from gym_recorders.reading.windows import Windows
from gym_recorders.wrappers.dataset import RecordDataset
from gym_recorders.wrappers.images import RecordImages
from gym_recorders.wrappers.statistics import RecordEpisodeStatistics
from gym_recorders.writing.dataset_writer import DatasetWriter

__all__ = [
    "Batches",
    "ColumnInfo",
    "DamagedDataError",
    "Dataset",
    "DatasetError",
    "DatasetWriter",
    "Episode",
    "Normalization",
    "RecordDataset",
    "RecordEpisodeStatistics",
    "RecordImages",
    "RecordingWarning",
    "Replay",
    "Verification",
    "Windows",
    "open_dataset",
    "record_rollouts",
    "replay_dataset",
    "save_dataset",
    "save_plot",
    "save_report",
    "save_video",
    "summarize_dataset",
    "verify_dataset",
]
