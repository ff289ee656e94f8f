"""The other ways to store frames, each set up as its own docs advise, with a chunk a frame."""

import contextlib
import functools
import os
import warnings

import gymnasium as gym
import h5py
import hdf5plugin
import minari
import numpy as np
import tensorstore
from minari.data_collector import EpisodeBuffer

SHARD_FRAMES = 400
H5_ZSTD = dict(hdf5plugin.Zstd(clevel=1))
H5_GZIP = {"compression": "gzip"}


def write_h5(folder, frames, laps, compression):
    """Writes 400 frames a call into a dataset of the final size, and syncs once."""
    shape = frames.shape[1:]
    with h5py.File(folder / "frames.h5", "w") as file:
        array = file.create_dataset(
            "frames", (laps * len(frames), *shape), frames.dtype, chunks=(1, *shape), **compression
        )
        for start in range(0, len(array), SHARD_FRAMES):
            array[start : start + SHARD_FRAMES] = frames[start % len(frames) :][:SHARD_FRAMES]
    with open(folder / "frames.h5", "rb") as file:
        os.fsync(file.fileno())


def open_h5(folder):
    # Without a chunk cache, HDF5 decodes a whole chunk without a further copy.
    return h5py.File(folder / "frames.h5", rdcc_nbytes=0)["frames"]


def _tensorstore_spec(folder):
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(folder / "frames.zarr")}}


def gathered(frames, step):
    """Copies a step's frames at a time into a block, as whoever records an env must."""
    block = np.empty_like(frames)
    for start in range(0, len(frames), step):
        block[start : start + step] = frames[start : start + step]
    return block


def write_tensorstore(folder, frames, laps, step=None):
    """Writes whole shards without waiting for each. Without `step`, it borrows the frames."""
    block = functools.partial(gathered, step=step) if step else np.asarray
    shape = frames.shape[1:]
    codecs = [{"name": "bytes"}, {"name": "zstd", "configuration": {"level": 1}}]
    sharding = {"chunk_shape": [1, *shape], "codecs": codecs}
    metadata = {
        "shape": [laps * len(frames), *shape],
        "data_type": frames.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [SHARD_FRAMES, *shape]}},
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    array = tensorstore.open(
        {**_tensorstore_spec(folder), "metadata": metadata}, create=True
    ).result()
    writes = [
        array[start : start + SHARD_FRAMES].write(
            block(frames[start % len(frames) :][:SHARD_FRAMES]),
            can_reference_source_data_indefinitely=True,
        )
        for start in range(0, laps * len(frames), SHARD_FRAMES)
    ]
    for write in writes:
        write.result()


def open_tensorstore(folder):
    return tensorstore.open(_tensorstore_spec(folder)).result()


@contextlib.contextmanager
def _minari_root(folder):
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it asks for an author, a description and so on
        yield
    del os.environ["MINARI_DATASETS_PATH"]


class _OneEpisode(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, frames):
        self.frames = frames
        self.observation_space = gym.spaces.Box(0, 255, frames.shape[1:], np.uint8)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.frames[0], {}

    def step(self, action):
        self.steps += 1
        return self.frames[self.steps], 0.0, False, self.steps == len(self.frames) - 1, {}


def record_minari(folder, frames):
    """Records one episode with Minari's wrapper and defaults, which store frames as JPEG."""
    with _minari_root(folder):
        env = minari.DataCollector(_OneEpisode(frames))
        env.reset(seed=0)
        for _ in frames[1:]:
            env.step(0)
        env.create_dataset("frames-v0")
        env.close()


def write_minari(folder, frames):
    """Writes the same from arrays, without the wrapper."""
    steps = len(frames) - 1
    episode = EpisodeBuffer(
        observations=frames,
        actions=np.zeros(steps, np.int64),
        rewards=[0.0] * steps,
        terminations=[False] * steps,
        truncations=[False] * (steps - 1) + [True],
        infos={},
    )
    with _minari_root(folder):
        minari.create_dataset_from_buffers(
            "frames-v0",
            [episode],
            observation_space=gym.spaces.Box(0, 255, frames.shape[1:], np.uint8),
            action_space=gym.spaces.Discrete(2),
        )


def open_minari(folder):
    with _minari_root(folder):
        return minari.load_dataset("frames-v0")


def write_nested_lists(folder, frames):
    """Stores an episode as imitation does: one row of a Hugging Face dataset."""
    import datasets

    datasets.disable_progress_bars()
    datasets.Dataset.from_dict({"obs": [frames]}).save_to_disk(folder / "nested")


def read_nested_lists(folder):
    import datasets

    return np.asarray(datasets.load_from_disk(folder / "nested")[0]["obs"])
