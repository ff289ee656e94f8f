"""A robot's loop: one step at a time, and then the take is ended or dropped."""

import multiprocessing
import os

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from tests.cameras import CODECS, view_of
from tests.comparing import assert_same, assert_same_episodes
from tests.platforms import needs_posix
from tests.waiting import wait_until

JOINTS = spaces.Box(0, 999, (2,))


def writer_at(path, **options):
    return gr.DatasetWriter(path, JOINTS, JOINTS, **options)


def move(writer, times):
    for time in times:
        frames = {"front": view_of(time)["rgb"]}
        writer.add_step([time, 0], [0, time], time, images=frames, extras={"time": time / 30})


def times_of(dataset):
    return [episode.actions[:, 1].tolist() for episode in dataset]


@pytest.mark.parametrize("codec", CODECS)
def test_a_take_equals_the_same_episode_given_whole(tmp_path, codec):
    frames, times = np.stack([view_of(time)["rgb"] for time in range(12)]), np.arange(12)
    with writer_at(tmp_path / "steps", frame_codec=codec) as writer:
        move(writer, range(11))
        writer.end_episode([11, 0], images={"front": frames[11]})
    with writer_at(tmp_path / "whole", frame_codec=codec) as writer:
        writer.add_episode(
            np.outer(times, [1, 0]),
            np.outer(times[:11], [0, 1]),
            times[:11],
            terminated=True,
            truncated=False,
            images={"front": frames},
            extras={"time": times[:11] / 30},
        )
    assert_same_episodes(gr.open_dataset(tmp_path / "steps"), gr.open_dataset(tmp_path / "whole"))


def test_finals_that_are_not_given_are_missing(path):
    with writer_at(path) as writer:
        move(writer, [1, 2])
        writer.end_episode(truncated=True)
        move(writer, [3])
        writer.end_episode([4, 0])
    first, second = gr.open_dataset(path)
    assert first.missing_finals == ("observations", "images/front")
    assert (first.terminations[-1], first.truncations[-1], first.interrupted) == (0, 1, 0)
    assert (second.missing_finals, second.terminations[-1]) == (("images/front",), True)


def test_labels_belong_to_one_take(path):
    with writer_at(path) as writer:
        writer.label(task="early", tries=1)
        move(writer, [1])
        writer.label(tries=2)
        writer.end_episode(labels={"success": True})
        move(writer, [2])
        writer.end_episode()
        writer.label(task="cut short")
        move(writer, [3])
    dataset = gr.open_dataset(path)
    labels = [{"task": "early", "tries": 2, "success": True}, {}, {"task": "cut short"}]
    assert [episode.labels for episode in dataset] == labels
    assert dataset.episodes["interrupted"].tolist() == [False, False, True]


def test_a_discarded_take_is_hidden_with_its_labels(path):
    with writer_at(path) as writer:
        writer.label(task="never begun")
        writer.discard()
        move(writer, [1])
        writer.end_episode()
        with pytest.warns(gr.RecordingWarning, match="no open take"):
            writer.discard()
        writer.label(task="bad")
        move(writer, [2, 3])
        writer.discard()
        move(writer, [4])
        writer.end_episode()
    dataset = gr.open_dataset(path)
    assert (times_of(dataset), [episode.labels for episode in dataset]) == ([[1], [4]], [{}, {}])
    gr.restore_episodes(path, dataset.deleted_keys)
    assert times_of(gr.open_dataset(path)) == [[1], [2, 3], [4]]


@pytest.mark.parametrize(
    "wrong",
    [
        {"observation": [1]},
        {"action": [[1, 2], [3, 4]]},
        {"reward": [1, 2]},
        {"images": {"front": np.zeros((2, 2, 3), np.uint8)}},
        {"images": None},
        {"extras": {"time": [1, 2]}},
    ],
    ids=str,
)
def test_a_refused_step_leaves_the_take_as_it_was(path, wrong):
    good = {"observation": [9, 9], "action": [9, 9], "images": {"front": view_of(9)["rgb"]}}
    with writer_at(path) as writer:
        move(writer, [1])
        with pytest.raises(ValueError, match=next(iter(wrong))):
            writer.add_step(**good | wrong)
        with pytest.raises(ValueError, match="observations"):
            writer.end_episode([1])
        move(writer, [2])
        writer.end_episode()
    (take,) = gr.open_dataset(path)
    assert_same(take.observations[:2], np.float32([[1, 0], [2, 0]]))
    assert_same(take.images["front"][1], view_of(2)["rgb"])


def test_a_take_needs_a_step(path):
    with writer_at(path) as writer:
        with pytest.raises(ValueError, match="at least one step"):
            writer.end_episode(labels={"score": True})
        move(writer, [1])
        writer.end_episode(labels={"score": 0.5})
    assert gr.open_dataset(path)[0].labels == {"score": 0.5}


def test_labels_that_reach_no_take_warn(path):
    writer = writer_at(path)
    move(writer, [1])
    writer.end_episode()
    writer.label(success=True)
    with pytest.warns(gr.RecordingWarning, match="no take followed"):
        writer.close()


def test_the_callers_arrays_may_be_used_again(path):
    state, frame = np.zeros(2, np.float32), np.zeros((16, 16, 3), np.uint8)
    with writer_at(path) as writer:
        for time in range(3):
            state[:] = frame[:] = time
            writer.add_step(state, state, images={"front": frame}, infos={"state": state})
        writer.end_episode()
    (take,) = gr.open_dataset(path)
    for column in (take.actions, take.images["front"], take.infos["state"]):
        assert column[:3].reshape(3, -1).max(1).tolist() == [0, 1, 2]


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_keeps_the_finished_take_and_the_early_labels(path):
    def record():
        writer = writer_at(path, flush_interval=3600)
        move(writer, [1, 2])
        writer.end_episode()
        wait_until(lambda: (path / "zarr.json").exists() and len(gr.open_dataset(path)))
        writer.label(task="early")
        move(writer, [3])
        writer.flush()
        os._exit(9)

    child = multiprocessing.get_context("fork").Process(target=record)
    child.start(), child.join()
    assert child.exitcode == 9
    dataset = gr.open_dataset(path, unfinished=True)
    assert (times_of(dataset), dataset[1].labels) == ([[1, 2], [3]], {"task": "early"})
