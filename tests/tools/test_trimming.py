"""Trims and span labels, and what each reader makes of them."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_recorders as gr
from tests.comparing import assert_same, assert_same_episodes, fingerprint
from tests.counters import record_counters

NUMBER = spaces.Box(0, 999, (1,))


def write(path, *ranges, whole=range(10)):
    """Writes what is left of episodes whose values are their steps' numbers."""
    with gr.DatasetWriter(path, NUMBER, NUMBER, render_fps=10) as writer:
        for steps in ranges:
            states = np.arange(steps.start, steps.stop + 1)
            writer.add_episode(
                states[:, None],
                states[:-1, None],
                states[:-1],
                terminated=steps.stop == whole.stop,
                truncated=steps.stop < whole.stop,
                images={"front": np.uint8(states[:, None, None, None] + np.zeros((16, 16, 3)))},
                infos={"step": states},
                extras={"text": [f"step {step}" for step in steps]},
                seed=None if steps.start else 7,
                labels={"task": "whole"},
            )
    return gr.open_dataset(path)


@pytest.fixture
def dataset(path):
    return write(path, range(10), range(10), range(10))


BOUNDS = st.tuples(st.integers(-12, 12), st.none() | st.integers(-12, 12))


@settings(max_examples=20)
@given(st.lists(BOUNDS, min_size=1, max_size=3))
def test_trims_equal_slices_written_anew(tmp_path_factory, trims):
    folder, left = tmp_path_factory.mktemp("trims"), range(10)
    write(folder / "trimmed", left, left)
    for start, stop in trims:
        if left[start:stop]:
            left = left[start:stop]
            gr.trim_episodes(gr.open_dataset(folder / "trimmed")[:1], start, stop)
    got, expected = gr.open_dataset(folder / "trimmed"), write(folder / "anew", left, range(10))
    assert_same_episodes(got, expected)
    assert_same_episodes(gr.save_dataset(got, folder / "copy"), expected)
    for name in ("length", "return", "terminated", "truncated", "interrupted"):
        assert_same(got.episodes[name], expected.episodes[name])
    assert_same(got.statistics("observations"), expected.statistics("observations"))
    window = {"observations": [-2, 0, 2], "actions": [0, 3], "images/front": 1}
    for read in (lambda x: x.windows(window), lambda x: x.transitions(n_step=3)):
        ours, theirs = read(got), read(expected)
        assert_same(ours[np.arange(len(ours))], theirs[np.arange(len(theirs))])


def test_keys_sides_and_snapshots_stay_and_a_restore_undoes_it(path):
    before = record_counters(path, 30)
    files = fingerprint(path / "parts")
    long = before[before.episodes["length"] > 2]
    keys = gr.trim_episodes(long, 1, long.episodes["length"] - 1)
    after = gr.open_dataset(path)
    assert after.total_steps == before.total_steps - 2 * len(long)
    assert [episode.key for episode in after[after.episodes["trimmed"]]] == keys
    sides = [[x.key for x in data.split([0.5, 0.5], seed=1)[0]] for data in (before, after)]
    assert sides[0] == sides[1]
    assert_same_episodes(gr.open_dataset(path, snapshot=before.snapshot), before)
    gr.restore_episodes(path, keys)
    assert_same_episodes(gr.open_dataset(path), before)
    assert fingerprint(path / "parts") == files


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"start": [0, 10, 0]}, "none of the 10 steps of episode 1"),
        ({"start": 0.5}, "must be an integer"),
        ({"stop": [1, 2]}, "one for each of the 3 episodes"),
        ({"start": True}, "must be an integer"),
    ],
    ids=str,
)
def test_a_refused_trim_changes_nothing(dataset, path, bounds, message):
    files = fingerprint(path)
    with pytest.raises(ValueError, match=message):
        gr.trim_episodes(dataset, **bounds)
    assert fingerprint(path) == files


def test_a_slice_is_not_deleted(dataset, path):
    with pytest.raises(TypeError, match="trim_episodes"):
        gr.delete_episodes(dataset[0][:4])
    assert len(gr.open_dataset(path)) == 3


def tasks_in(view):
    windows = view.windows({"labels/task": 0})
    return "".join(text[0] for text in windows[np.arange(len(windows))]["labels/task"])


def test_a_span_wins_over_the_episodes_label_and_follows_trims(dataset, path, tmp_path):
    gr.label_episodes(dataset[1][2:8], task="grasp")
    gr.label_episodes(dataset[1][4:6], task="lift")
    labelled = gr.open_dataset(path)
    assert (tasks_in(labelled[:2]), tasks_in(dataset[1:2])) == ("w" * 12 + "ggllggww", "w" * 10)
    assert labelled[1].labels == {"task": "whole"}
    gr.trim_episodes(labelled[1], 3, 7)
    gr.label_episodes(gr.open_dataset(path)[1][1:2], task=None)
    trimmed = gr.open_dataset(path)
    expected = [("task", 0, 1, "grasp"), ("task", 2, 3, "lift"), ("task", 3, 4, "grasp")]
    for view in (trimmed, gr.save_dataset(trimmed, tmp_path / "copy")):
        assert (tasks_in(view[1:2]), list(view[1].spans)) == ("gwlg", expected)
        assert not view[0].spans


def test_a_span_keeps_the_kind_of_its_label(dataset):
    gr.label_episodes(dataset[0][:2], contact=True)
    with pytest.raises(ValueError, match="contact"):
        gr.label_episodes(dataset[0][2:4], contact=0.5)


@pytest.mark.parametrize("format", ["lerobot", "minari", "rlds", "robomimic"])
def test_trims_and_spans_come_back_from_an_export(dataset, path, tmp_path, format):
    gr.label_episodes(dataset[0][4:6], task="grasp")
    gr.trim_episodes(dataset[:2], [2, 0], [10, 5])
    edited = gr.open_dataset(path)
    target = tmp_path / ("out.hdf5" if format == "robomimic" else "out-v0")
    gr.interop.export_dataset(edited, target, format)
    gr.interop.import_dataset(target, tmp_path / "back")
    back = gr.open_dataset(tmp_path / "back")
    assert_same([x.actions for x in back], [x.actions for x in edited])
    assert list(back[0].spans) == [("task", 2, 4, "grasp")]


def test_a_spans_task_is_lerobots(dataset, path, tmp_path):
    pandas = pytest.importorskip("pandas")
    gr.label_episodes(dataset[0][4:6], task="grasp")
    gr.interop.export_dataset(gr.open_dataset(path)[:1], tmp_path / "out", "lerobot")
    texts = pandas.read_parquet(tmp_path / "out/meta/tasks.parquet").index
    rows = pandas.read_parquet(tmp_path / "out/data/chunk-000/file-000.parquet")
    assert texts[rows["task_index"]].tolist() == ["whole"] * 4 + ["grasp"] * 2 + ["whole"] * 4


def test_none_takes_a_nested_label_away(dataset, path):
    gr.label_episodes(dataset[0][1:3], hand={"left": 1, "right": 2})
    gr.label_episodes(dataset[0][:2], hand=None)
    assert [span[:3] for span in gr.open_dataset(path)[0].spans] == [
        ("hand/left", 2, 3),
        ("hand/right", 2, 3),
    ]
