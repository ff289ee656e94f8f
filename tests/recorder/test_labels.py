"""Labels and discards that are given while recording, and what describes the data."""

import json

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete

import gym_recorders as gr
from tests.comparing import assert_same, recording_warnings
from tests.counters import MODES, NEXT_STEP, SAME_STEP, Counter, counters, play

BOTH_WRITERS = pytest.mark.parametrize("options", [{}, {"episode_trigger": lambda k: True}])
END = {"terminated": True, "truncated": False}


@BOTH_WRITERS
def test_a_single_envs_takes(path, options):
    with gr.RecordDataset(Counter(), path, part="p", **options) as env:
        with pytest.raises(ResetNeeded):
            env.label(task="too early")
        env.reset()
        env.label(task="never stepped", stale=1), env.discard()
        for take in range(4):
            env.reset()
            env.label(task=f"take {take}", success=False)
            env.step(0)
            if take == 1:
                env.discard()
            env.step(0)
            env.flush()
            env.label(success=True, pose=np.eye(2, dtype=np.float32) * take)
            if take == 2:
                env.discard()
    dataset = gr.open_dataset(path)
    assert_same(
        dataset[1].labels, {"task": "take 3", "success": True, "pose": 3 * np.eye(2, dtype="f")}
    )
    assert dataset.labels["task"].tolist() == ["take 0", "take 3"]
    assert "stale" not in dataset.labels
    assert len(dataset.deleted_keys) == (1 if options else 2)
    gr.restore_episodes(path, dataset.deleted_keys[-1])
    assert gr.open_dataset(path).labels["task"].tolist() == ["take 0", "take 2", "take 3"]


@BOTH_WRITERS
@pytest.mark.parametrize("mode", MODES)
def test_a_label_goes_to_the_episode_of_the_latest_step(path, mode, options):
    with gr.RecordDataset(counters(3, mode), path, env_indices=[0, 2], **options) as envs:
        envs.reset()
        for _ in range(13):
            observations, _, terminated, _, infos = envs.step(np.zeros(3, int))
            states = observations["state"]
            if "final_obs" in infos:
                states[terminated] = [final["state"] for final in infos["final_obs"][terminated]]
            envs.label(last_state=states)
            envs.label(where=terminated, success=True)
            if mode not in (NEXT_STEP, SAME_STEP) and terminated.any():
                envs.reset(options={"reset_mask": terminated})
    dataset = gr.open_dataset(path)
    for episode in dataset:
        assert_same(episode.labels["last_state"], episode.observations["state"][-1])
    assert_same(dataset.labels["_success"], ~dataset.episodes["interrupted"])
    assert len(dataset[dataset.labels["success"]]) == dataset.episodes["terminated"].sum() > 5


@BOTH_WRITERS
def test_a_partial_reset_leaves_the_other_envs_latest_episodes(path, options):
    with gr.RecordDataset(counters(2, SAME_STEP, length=2), path, **options) as envs:
        play(envs, 2)
        envs.reset(options={"reset_mask": np.array([True, False])})
        envs.label(x=[10, 11])
        play(envs, 1, reset=False)
    assert [e.labels.get("x") for e in gr.open_dataset(path)] == [None, 11, 10, None]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"x": [1, 2]}, r"x \(it has 2 values, expected 3"),
        ({"x": print}, "is no text"),
        ({"x": None}, "is no text"),
        ({"x": np.zeros((3, 10**4))}, "at most 65536"),
        ({"x": 1, "where": [0, 0, 1]}, "must hold bools"),
        ({"x": 1, "where": [3]}, "out of range for 3 envs"),
        ({"x": 1, "where": [True]}, "does not fit 3 envs"),
    ],
)
def test_bad_labels_change_nothing(path, arguments, cause):
    with gr.RecordDataset(counters(), path) as envs:
        play(envs, 1)
        with pytest.raises((ValueError, IndexError), match=cause):
            envs.label(fine=1, **arguments)
    assert gr.open_dataset(path).labels == {}


@pytest.mark.parametrize("then", ["reset", "close", "step"])
def test_an_annotation_after_the_last_step_warns_and_stays_as_it_was(path, then):
    envs = gr.RecordDataset(counters(1), path)
    play(envs, 2)
    envs.annotate(success=True)
    with pytest.warns(gr.RecordingWarning, match=r"success reached no step.*label\(\)") as caught:  # noqa: PT031
        if then != "close":
            play(envs, 2, reset=then == "reset")
            envs.annotate(success=True)
        envs.close()
    assert len(recording_warnings(caught)) == 1
    stored = [episode.extras.get("success", np.zeros(1)).any() for episode in gr.open_dataset(path)]
    assert stored == {"reset": [False, True], "close": [False], "step": [False, False]}[then]


def test_annotating_every_step_does_not_warn(path):
    with gr.RecordDataset(counters(1), path) as envs:
        envs.reset()
        for _ in range(9):
            envs.annotate(value=[0.5])
            envs.step([0])


@pytest.fixture
def written(path):
    labels = [
        {"task": "lift", "score": 1, "rig": {"arm": "left"}},
        {},
        {"task": "é\n", "score": 2**60 + 1, "pose": np.eye(2)},
        {"score": 0.5, "pose": np.ones(3)},
    ]
    names = {"actions": ["x", "y"]}
    with gr.DatasetWriter(
        path, Discrete(9), Box(0, 1, (2,)), names=names, metadata={"day": 1}
    ) as w:
        for index, of_episode in enumerate(labels):
            metadata = {"day": 2} if index % 2 else None
            w.add_episode(
                [0, 1, 2], np.zeros((2, 2), "f"), None, labels=of_episode, metadata=metadata, **END
            )
    return labels


def assert_as_written(dataset, labels):
    assert_same([episode.labels for episode in dataset], labels)
    assert [episode.metadata["day"] for episode in dataset] == [1, 2, 1, 2]
    assert dataset.names == {"actions": ["x", "y"]}
    assert dataset[0].rewards.tolist() == [0, 0]


def test_labels_of_any_type_read_back(path, written):
    dataset = gr.open_dataset(path)
    assert_as_written(dataset, written)
    assert dataset.labels["score"].tolist() == [1, None, 2**60 + 1, 0.5]
    assert dataset.labels["_task"].tolist() == [True, False, True, False]
    assert dataset[[2, 0]].labels["rig"]["arm"].tolist() == [None, "left"]
    batch = dataset.windows({"labels/task": 0, "actions": 0})[[1, 2, 4]]
    assert (batch["labels/task"], batch["_labels/task"].tolist()) == (
        ["lift", "", "é\n"],
        [1, 0, 1],
    )
    summary = gr.summarize_dataset(dataset)["labels"]
    assert json.loads(json.dumps(summary))["task"]["commonest"] == {"lift": 1, "é\n": 1}


@pytest.mark.parametrize(
    "format", [None, "minari", "robomimic", "lerobot", "rlds", "diffusion-policy"]
)
def test_copies_and_exports_keep_labels_metadata_and_names(path, tmp_path, written, format):
    view = gr.open_dataset(path)[::-1]
    if format:
        pytest.importorskip("google.protobuf"), pytest.importorskip("pandas")
        gr.interop.export_dataset(
            view, tmp_path / "out-v0", format, fps=9 if format == "lerobot" else None
        )
        gr.interop.import_dataset(tmp_path / "out-v0", tmp_path / "copy")
    else:
        gr.save_dataset(gr.save_dataset(view, tmp_path / "first"), tmp_path / "copy")
    assert_as_written(gr.open_dataset(tmp_path / "copy")[::-1], written)
    if format == "lerobot":
        tasks = pytest.importorskip("pandas").read_parquet(tmp_path / "out-v0/meta/tasks.parquet")
        assert set(tasks.index) == {"lift", "é\n", "unknown"}


def test_a_copy_knows_which_episode_had_which_metadata(path, tmp_path):
    for day in (1, 2):
        options = {"metadata": {"day": day}, "render_fps": 15, "names": {"actions": ["push"]}}
        with gr.RecordImages(gr.RecordDataset(counters(2), path), path, **options) as envs:
            play(envs, 1)
    copy = gr.save_dataset(gr.open_dataset(path)[[3, 0, 2]], tmp_path / "copy")
    assert [episode.metadata for episode in copy] == [{"day": 2}, {"day": 1}, {"day": 2}]
    assert (copy.render_fps, copy.names) == (15, {"actions": ["push"]})
