"""When each episode ended, in steps of the training and in time."""

import argparse
import pathlib
import time

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from tests.counters import MODES, NEXT_STEP, counters, play


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "options",
    [{}, {"env_indices": [1]}, {"episode_trigger": lambda k: k > 4}, {"keep": lambda x: x["env"]}],
    ids=lambda options: "".join(options),
)
def test_every_env_counts_whatever_is_recorded(path, tmp_path, mode, options):
    started = time.time()
    with gr.RecordDataset(counters(3, mode), path, first_step=1000, **options) as envs:
        play(envs, 19)
    dataset = gr.open_dataset(path)
    # Each action is the number of its call.
    expected = [1000 + 3 * (episode.actions[-1] + 1) for episode in dataset]
    assert dataset.episodes["global_step"].tolist() == expected
    times = dataset.episodes["end_time"]
    assert started <= times.min() <= times.max() <= time.time()
    copy = gr.save_dataset(dataset[::-1], tmp_path / "copy").episodes
    assert (copy["global_step"].tolist(), copy["end_time"].tolist()) == (
        expected[::-1],
        times[::-1].tolist(),
    )


def test_an_episode_that_has_not_ended_has_neither(path):
    with gr.RecordDataset(counters(2, NEXT_STEP), path) as envs:
        play(envs, 2)
        envs.flush()
        table = gr.open_dataset(path, unfinished=True).episodes
    np.testing.assert_array_equal(table["global_step"], [4, np.nan])
    assert np.isnan(table["end_time"]).tolist() == [False, True]


def test_a_writer_counts_the_steps_that_it_is_given(path):
    ends, zeros = np.array([[0, 1], [1, 0], [0, 0]]), np.zeros((3, 2), int)
    with gr.DatasetWriter(path, None, spaces.Discrete(2), first_step=10) as writer:
        for _ in range(2):
            writer.add_rollout(None, zeros, None, ends, zeros)
    assert gr.open_dataset(path).episodes["global_step"].tolist() == [12, 14, 18, 20, 22, 22]


def test_a_sweep_is_one_groupby(path):
    class Device:
        def __str__(self):
            return "cuda:0"

    for rate in (0.1, 0.2):
        args = argparse.Namespace(
            rate=rate, seed=7, out=pathlib.PurePosixPath("a/b"), device=Device(), clip=-np.inf
        )
        with gr.RecordDataset(counters(1), path, metadata=vars(args), part=f"run {rate}") as envs:
            play(envs, 5)
            envs.label(success=True, pose=[[1, 2]])
    frame = gr.open_dataset(path).to_pandas()
    assert frame.groupby("rate")["global_step"].agg(list).to_dict() == {0.1: [2, 5], 0.2: [2, 5]}
    about = frame.loc[0, ["run", "seed", "out", "device", "clip"]]
    assert about.tolist() == ["run 0.1", 7, "a/b", "cuda:0", "-inf"]
    assert frame["success"].tolist() == [None, True] * 2
    assert frame["pose"][1].tolist() == [1, 2]
