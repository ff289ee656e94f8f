"""What a release stored still loads, and what is stored today still has its form."""

import json
import pathlib

import google_crc32c
import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr

STORED = json.loads((pathlib.Path(__file__).parent / "stored-0.1.json").read_text())


def record_example(path):
    """Records text, infos and extras. Returns the attributes after a flush and after a close."""

    def attributes():
        return json.loads((path / "parts/p/zarr.json").read_text())["attributes"]

    envs = gym.make_vec("FrozenLake-v1", 3, "sync", is_slippery=False, max_episode_steps=3)
    options = {"part": "p", "metadata": {"run": 1}, "env_indices": [0, 2]}
    with gr.RecordDataset(envs, path, infos=True, **options) as envs:
        envs.reset(seed=0)
        for _ in range(5):
            envs.annotate(task="cross")
            envs.step(np.zeros(3, int))
        envs.flush()
        flushed = attributes()
    return {"flushed": flushed, "closed": attributes()}


@pytest.mark.parametrize("moment", ["flushed", "closed"])
def test_commit_record_has_every_released_field_as_it_was(path, moment):
    attributes = record_example(path)[moment]
    record, released = attributes["gym_recorders"], STORED["records"][moment]
    text = json.dumps(record, separators=(",", ":"))
    assert attributes["checksum"] == google_crc32c.value(text.encode())
    for field in released.keys() - {"arrays", "env_spec", "format"}:
        assert record[field] == released[field], field
    assert record["env_spec"].keys() >= released["env_spec"].keys()  # its values are Gymnasium's
    assert record["arrays"].keys() >= released["arrays"].keys()
    for name, array in released["arrays"].items():
        assert record["arrays"][name].keys() == array.keys()  # the release refuses any other key
        for field in ("dtype", "shape", "first"):  # chunks and shards are the writer's choice
            assert record["arrays"][name][field] == array[field], (name, field)


def test_a_saved_snapshot_opens_and_todays_has_its_fields(path):
    record_example(path)
    flushed, closed = STORED["snapshots"]
    assert gr.open_dataset(path, snapshot=json.dumps(flushed)).episodes["length"].tolist() == [3, 3]
    assert gr.open_dataset(path).snapshot.items() >= closed.items()
