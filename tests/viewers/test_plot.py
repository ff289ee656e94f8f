import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.viewers import plot
from tests.counters import record_counters
from tests.viewers.recordings import write_awkward, write_returns


def test_it_draws_each_episode_and_keeps_the_interrupted_apart(path):
    dataset = record_counters(path)
    table = dataset.episodes
    cut = table["interrupted"]
    axes = plot.draw(dataset, (8, 4)).axes
    for field, run, spread in [("return", *axes[:2]), ("length", *axes[2:])]:
        lines = {line.get_label(): line.get_xydata() for line in run.lines}
        points = np.stack([table["global_step"], table[field]], 1)
        np.testing.assert_array_equal(lines["episode"], points[~cut])
        np.testing.assert_array_equal(lines["interrupted"], points[cut])
        assert spread.patches[0].get_data().values.sum() == (~cut).sum()


def test_a_curve_for_each_run_or_for_each_value(path):
    for part, rate in {"a": 0.1, "b": 0.1, "c": 0.2}.items():
        dataset = record_counters(path, part=part, metadata={"rate": rate})
    for by, names in [(None, ["a", "b", "c"]), ("rate", ["rate=0.1", "rate=0.2"])]:
        *curves, _ = plot.draw(dataset, (8, 4), by).axes[0].lines
        assert [curve.get_label() for curve in curves] == names
        assert max(curves[-1].get_xdata()) <= dataset.episodes["global_step"].max()
    with pytest.raises(ValueError, match="no label or metadata key 'lr'"):
        plot.draw(dataset, (8, 4), "lr")


def test_a_million_episodes_become_bands(path):
    rewards = np.tile([0, 1, 2, 3, 99], (10**4, 20))
    with gr.DatasetWriter(path, None, None) as writer:
        writer.add_rollout(None, None, rewards, rewards >= 0, rewards < 0)
    view = gr.open_dataset(path)
    run = plot.draw(view, (8, 4)).axes[0]
    (mean,) = run.lines
    assert mean.get_ydata().tolist() == [21] * 200
    heights = [set(band.get_paths()[0].vertices[:, 1]) for band in run.collections]
    assert heights == [{0, 99}, {0, 99}, {1, 3}]


@pytest.mark.parametrize(
    "returns", [[0], [1e15, 1e15 + 1], [np.nan], [0.1, -np.inf, 1e308, -1e308, 0.7]], ids=str
)
def test_odd_returns_are_drawn_or_counted(path, tmp_path, returns):
    dataset = write_returns(path, returns)
    gr.save_plot(dataset, tmp_path / "a.svg")
    odd = sum(not abs(value) < 1e300 for value in returns)
    assert (f"{odd} not finite" in (tmp_path / "a.svg").read_text()) == bool(odd)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_envs_name_stays_text(path, tmp_path):
    gr.save_plot(write_awkward(path), tmp_path / "a.PNG")
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")


def test_no_episodes(path, tmp_path):
    with pytest.raises(ValueError, match="no episodes"):
        gr.save_plot(write_returns(path, []), tmp_path / "a.png")
