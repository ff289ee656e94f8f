"""format-2.zip never changes, and every later release opens it.

It has each frame codec; chosen episodes of two envs, with a label and a discard; the journals of a
writer that was killed; and edit files that label and delete.
"""

import json
import pathlib
import shutil

import pytest

import gym_recorders as gr
from tests.cameras import assert_filmed

HERE = pathlib.Path(__file__).parent


@pytest.fixture
def expected(path):
    shutil.unpack_archive(HERE / "format-2.zip", path)
    return json.loads((HERE / "format-2.json").read_text())


def test_every_value(path, expected):
    dataset = gr.open_dataset(path, unfinished=True)
    for episode, pinned in zip(dataset, expected["episodes"], strict=True):
        found = {"key": episode.key, "env": episode.env, "labels": episode.labels}
        assert found | {"times": episode.observations["time"].tolist()} == pinned
        assert_filmed(episode.observations, lossy=["rgb", "grey"])
    assert list(dataset.deleted_keys) == expected["deleted"]
    assert dataset.columns["observations/grey"].codec == "h264:30, jpeg:60, plain"
    assert gr.verify_dataset(path).ok


def test_a_snapshot_from_before_a_deletion(path, expected):
    dataset = gr.open_dataset(path, snapshot=expected["snapshot"])
    assert [episode.key for episode in dataset] == expected["before"]
