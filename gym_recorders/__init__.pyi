from . import augment as augment
from . import interop as interop
from .buffer.replay_buffer import ReplayBuffer
from .dataset.computed_columns import returns_to_go
from .dataset.dataset import Dataset
from .dataset.episode import Episode, Span
from .dataset.opening import open_dataset
from .errors import DamagedDataError, DatasetError, DroppedDataError, RecordingWarning
from .reader.columns import ColumnInfo
from .tools.copying import save_dataset
from .tools.editing import delete_episodes, label_episodes, restore_episodes, trim_episodes
from .tools.replay import Replay, replay_dataset
from .tools.rollouts import record_rollouts
from .tools.verification import Verification, verify_dataset
from .training.batches import Batches
from .training.mixture import Mixture, mix
from .training.normalization import Normalization
from .training.window_spec import Future
from .training.windows import Windows
from .viewers.plot import save_plot
from .viewers.report.page import save_report
from .viewers.rerun_viewer import view_episodes
from .viewers.summary import summarize_dataset
from .viewers.video import save_video
from .wrappers.episode_statistics import RecordEpisodeStatistics
from .wrappers.recorders import RecordDataset, RecordImages
from .writer.dataset_writer import DatasetWriter

__version__: str
__all__ = [
    "Batches",
    "ColumnInfo",
    "DamagedDataError",
    "Dataset",
    "DatasetError",
    "DatasetWriter",
    "DroppedDataError",
    "Episode",
    "Future",
    "Mixture",
    "Normalization",
    "RecordDataset",
    "RecordEpisodeStatistics",
    "RecordImages",
    "RecordingWarning",
    "Replay",
    "ReplayBuffer",
    "Span",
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
    "trim_episodes",
    "verify_dataset",
    "view_episodes",
]
