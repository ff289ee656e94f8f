"""release-0.3.zip has format 3, as 0.3.0 wrote it. Every later release opens it.

`rolling` has been cut, and has trims, spans and a large label. `copy.zip` is a copy of it. `video`
is a copy of trimmed H.264, and `buffer` is a replay buffer's.
"""

import json
import shutil

import numpy as np
import pytest

import gym_recorders as gr
from tests.cameras import assert_filmed
from tests.released.test_datasets import HERE, described, plain


@pytest.fixture
def expected(tmp_path):
    shutil.unpack_archive(HERE / "release-0.3.zip", tmp_path)
    return json.loads((HERE / "release-0.3.json").read_text())


def about(dataset):
    """Returns all that is known of a dataset, with every value of its last episodes."""
    episodes = [
        described(x) | {"key": x.key, "labels": plain(x.labels), "spans": plain(x.spans)}
        for x in dataset[-3:]
    ]
    total = [float(np.sum(x.observations, dtype=float)) for x in dataset]
    sides = [side.episodes["id"].tolist() for side in dataset.split([0.5, 0.5])]
    return {"episodes": episodes, "sums": total, "table": plain(dataset.episodes), "split": sides}


@pytest.mark.parametrize("name", ["rolling", "copy.zip", "buffer"])
def test_every_value(tmp_path, expected, name):
    assert about(gr.open_dataset(tmp_path / name)) == expected[name]
    assert gr.verify_dataset(tmp_path / name).ok


def test_an_episode_replays_and_the_buffer_refills(tmp_path, expected):
    dataset = gr.open_dataset(tmp_path / "copy.zip")
    # It was recorded with NumPy 2, under which Pendulum computes more in float32.
    tolerance = 1e-5 if np.__version__.startswith("1.") else 1e-6
    assert gr.replay_dataset(dataset[0], tolerance=tolerance).ok
    spaces = dataset.observation_space, dataset.action_space
    assert len(gr.ReplayBuffer(*spaces, 100, path=tmp_path / "buffer")) == 100


def test_trimmed_video(tmp_path, expected):
    dataset = gr.open_dataset(tmp_path / "video")
    assert [x.observations["time"].tolist() for x in dataset] == expected["video"]
    for episode in dataset:
        assert_filmed(episode.observations, lossy=["rgb"])
