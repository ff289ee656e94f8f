"""A selection picks what the user meant: by labels, by a split, and by names."""

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Box, Discrete

import gym_recorders as gr
from gym_recorders.cli.main import main
from gym_recorders.writer import part_folder
from tests.counters import counters, play, record_counters

ENDED = {"terminated": True, "truncated": False}


@pytest.fixture
def labelled(path):
    dataset = record_counters(path)
    gr.label_episodes(dataset[:2], success=[True, False], hits=[0, 3], task=["a", "b"], won=[1, 0])
    return gr.open_dataset(path)


def test_an_unknown_label_selects_nothing(labelled):
    labels, is_whole = labelled.labels, ~labelled.episodes["interrupted"]
    for selection, expected in [
        (~labels["success"], [1]),
        (is_whole & ~labels["success"], [1]),
        (labels["hits"] == 0, [0]),
        (labels["hits"] < 5, [0, 1]),
        (~(labels["hits"] > 0), [0]),
        (labels["task"] != "a", [1]),
    ]:
        assert labelled[selection].episodes["id"].tolist() == expected
    batch = labelled.transitions().batches(32, num_batches=1, weights=1 / (labels["hits"] + 1))[0]
    assert set(batch["episode_id"]) == {0, 1}


def test_a_label_that_is_made_from_an_unknown_one_is_unknown(labelled):
    gr.label_episodes(labelled, failed=~labelled.labels["success"])
    assert labelled.refresh().labels["failed"].tolist()[:3] == [False, True, None]


def test_zeros_and_ones_are_no_positions(labelled):
    with pytest.raises(TypeError, match="Compare it"):
        labelled[labelled.labels["won"]]


@pytest.mark.parametrize(
    ("given", "meant"), [(1, True), (0.0, False), ("FALSE", False), ("no", False)]
)
def test_a_label_of_bools_stays_one(labelled, path, given, meant):
    gr.label_episodes(labelled[2], success=given)
    arguments = ["label", str(path), "--episodes", "3", f"success={given}", f"task={given}"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    with (
        gr.RecordDataset(counters(2), path, infos=True) as envs,
        gr.RecordImages(envs, path) as envs,
    ):
        play(envs, 1)
        envs.label(success=True, where=[0])
        envs.label(success=given, where=[1])
    labels = gr.open_dataset(path).labels
    assert labels["success"].dtype == bool
    assert labels["success"].compressed().tolist() == [True, False, meant, meant, True, meant]
    assert isinstance(labels["task"][3], str)


@pytest.mark.parametrize(
    "labels", [{"success": 2}, {"success": "maybe"}, {"hits": "few"}, {"task": 1}]
)
def test_another_kind_is_refused(labelled, tmp_path, labels):
    with pytest.raises(ValueError, match=r"The label \w+ holds"):
        gr.label_episodes(labelled[2], **labels)
    with gr.DatasetWriter(tmp_path / "other", None, None) as writer:
        writer.add_episode(None, None, [0], labels=labelled[0].labels, **ENDED)
        with pytest.raises(ValueError, match=r"The label \w+ holds"):
            writer.add_episode(None, None, [0], labels=labels, **ENDED)


def test_a_loop_of_edits_keeps_the_first_kind(labelled):
    gr.label_episodes(labelled[0], new=True, count=1)
    gr.label_episodes(labelled[1], count=True)
    with pytest.raises(ValueError, match="holds bools"):
        gr.label_episodes(labelled[1], new="maybe")
    assert labelled.refresh().labels["count"].dtype == np.int64


def test_another_writers_ones_join_bools(path):
    for success in (True, 0):
        with gr.DatasetWriter(path, None, None) as writer:
            writer.add_episode(None, None, [0], labels={"success": success}, **ENDED)
    dataset = gr.open_dataset(path)
    assert dataset[~dataset.labels["success"]].episodes["id"].tolist() == [1]


def sides(dataset):
    return [{x.observations[0].tobytes() for x in side} for side in dataset.split([0.5, 0.5])]


@pytest.mark.parametrize("options", [{}, {"episode_trigger": lambda number: number % 2}])
def test_a_rerun_splits_alike(tmp_path, options):
    def run(name, steps, **more):
        return gr.record_rollouts(
            "CartPole-v1", tmp_path / name, envs=4, steps=steps, seed=0, **options, **more
        )

    train, validation = sides(run("first", 200))
    assert sides(run("second", 200, flush_interval=0.001)) == [train, validation]
    longer_train, longer_validation = sides(run("first", 400))
    assert train < longer_train
    assert not longer_train & longer_validation


def test_runs_that_begin_alike_do_not_share_a_side(path):
    for take in range(12):
        with gr.DatasetWriter(path, Discrete(99), None) as writer:
            writer.add_episode([0, 0, take, 0], None, None, **ENDED)
    assert all(map(len, gr.open_dataset(path).split([0.5, 0.5])))


def write_pose(path, order):
    box, names = Box(-9, 9, (2,)), order and {"actions": order}
    with gr.DatasetWriter(path, box, box, names=names) as writer:
        writer.add_episode(np.zeros((2, 2)), [[1, -1]], None, **ENDED)


def test_other_names_are_not_appended_or_joined(path, tmp_path):
    for order in (None, ["a", "b"], None):
        write_pose(path, order)
    with pytest.raises(gr.DatasetError, match="actions are named"):
        write_pose(path, ["b", "a"])
    write_pose(other := tmp_path / "other", ["b", "a"])
    for sources in ([path, other], [gr.open_dataset(path), gr.open_dataset(other)]):
        with pytest.raises(gr.DatasetError, match="cannot be mixed"):
            gr.open_dataset(sources)
    with pytest.raises(ValueError, match="cannot be mixed"):
        gr.mix([source.transitions() for source in sources])


def test_a_recorder_checks_its_names_too(path):
    gr.RecordDataset(gym.make("Pendulum-v1"), path, names={"actions": ["torque"]}).reset()
    with pytest.raises(gr.DatasetError, match="actions are named"):
        gr.RecordDataset(gym.make("Pendulum-v1"), path, names={"actions": ["speed"]})


def test_stored_names_that_differ_open_and_are_not_mixed(path, tmp_path, monkeypatch):
    monkeypatch.setattr(part_folder, "names_difference", lambda held, new: None)
    for order in (["a", "b"], ["b", "a"]):
        write_pose(path, order)
    dataset = gr.open_dataset(path)
    for mix in (
        dataset.transitions,
        lambda: dataset.statistics("actions"),
        lambda: gr.save_dataset(dataset, tmp_path / "copy"),
        lambda: gr.interop.export_dataset(dataset, tmp_path / "export", "rlds"),
    ):
        with pytest.raises(gr.DatasetError, match="cannot be mixed"):
            mix()
    assert len(dataset[:1].transitions()) == 1
    assert len(dataset.windows({"observations": 0})) == 2
