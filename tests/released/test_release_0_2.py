"""release-0.2.zip is what 0.2.0 wrote on each of its paths. Every later release opens it.

Its parts are of a full recording, `keep`, `max_bytes`, `add_rollout` and `add_episode`.
"""

import json
import shutil

import gym_recorders as gr
from tests.released.test_datasets import HERE, described, plain


def test_every_value(path):
    shutil.unpack_archive(HERE / "release-0.2.zip", path)
    expected = json.loads((HERE / "release-0.2.json").read_text())
    dataset = gr.open_dataset(path, snapshot=expected["snapshot"])
    for episode, pinned in zip(dataset, expected["episodes"], strict=True):
        about = {"key": episode.key, "labels": plain(episode.labels), "metadata": episode.metadata}
        assert described(episode) | about == pinned
    assert list(dataset.deleted_keys) == expected["deleted"]
    assert [x.episodes["id"].tolist() for x in dataset.split([0.5, 0.5])] == expected["split"]
    assert gr.verify_dataset(path).ok
