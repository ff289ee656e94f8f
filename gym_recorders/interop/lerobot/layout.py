"""The names that LeRobot fixes, and the one that this package adds."""

DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
INDICES = ("frame_index", "episode_index", "index", "task_index")
# A row for each episode with its final observation, for which LeRobot has no place.
FINALS = "meta/gym_recorders_finals.parquet"

STATE = "observation.state"
TASK = ("extras", "task")
FLAGS = ("next.done", "next.terminated", "next.truncated")
# The columns that an export adds, with their dtypes.
DERIVED = dict.fromkeys(FLAGS, "bool") | {"timestamp": "float32"} | dict.fromkeys(INDICES, "int64")
