"""Datasets that releases wrote. Every later release opens them, so their files never change.

format-1.zip has a part for each compression: NEXT_STEP with a partial reset; SAME_STEP, whose
frames have no final; a writer that was killed; and `DatasetWriter`. It has text, packed values,
escaped keys, an info that changes its dtype, one that begins late, and arrays of several shards.
"""

import json
import pathlib
import shutil

import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import FIELDS, fingerprint

HERE = pathlib.Path(__file__).parent


def plain(value):
    """Returns a value as JSON, with its dtypes and containers."""
    if isinstance(value, dict):
        return {repr(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value)
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype} {value.tolist()}"
    if isinstance(value, tuple):
        return {"tuple": plain(list(value))}
    return [plain(inner) for inner in value] if isinstance(value, list) else value


def described(episode):
    return {field: plain(getattr(episode, field)) for field in ("part", "env", *FIELDS)}


@pytest.fixture(params=["format-1"])
def expected(request, path):
    shutil.unpack_archive(HERE / f"{request.param}.zip", path)
    return json.loads((HERE / f"{request.param}.json").read_text())


def test_every_value(path, expected):
    dataset = gr.open_dataset(path, unfinished=True)
    assert [described(episode) for episode in dataset] == expected["episodes"]
    assert (dataset.metadata, dataset.env_spec) == (expected["metadata"], None)
    assert {name: plain(info.shape) for name, info in dataset.columns.items()} == expected["shapes"]
    assert dataset.observation_space["state"].high.tolist() == [9, np.inf]
    assert dataset.action_space.start == -1
    assert gr.verify_dataset(path).ok


def test_a_snapshot_gives_the_same_split_and_batches(path, expected):
    dataset = gr.open_dataset(path, snapshot=expected["snapshot"])
    sides = dataset.split([0.5, 0.5])
    assert [side.episodes["id"].tolist() for side in sides] == expected["split"]
    batch = dataset.windows({"rewards": [0, 1]}).batches(8, seed=3)[1]
    assert plain(batch) == expected["batch"]


def test_appending_leaves_it_as_it_is(path, expected):
    before, dataset = fingerprint(path), gr.open_dataset(path)
    first = dataset[0]
    with gr.DatasetWriter(path, dataset.observation_space, dataset.action_space, part="z") as more:
        values = first.observations, first.actions, first.rewards
        more.add_episode(*values, images=first.images, terminated=True, truncated=False)
    assert before.items() < fingerprint(path).items()
    added = described(gr.open_dataset(path)[-1])
    assert added["observations"] == expected["episodes"][0]["observations"]
