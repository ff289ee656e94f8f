"""Programs that follow the last release keep working. The pinned file is that release's."""

import json
import pathlib
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from tests.counters import counters
from tests.released import interface

RELEASED = json.loads((pathlib.Path(__file__).parent / "interface-0.3.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
WRITER_OPTIONS = {
    "part": "mine",
    "metadata": {"run": 1},
    "compression": "gzip",
    "compression_level": 2,
    "buffer_bytes": 2**20,
    "flush_interval": 1,
    "storage_options": None,
}


def breaks(old, new):
    """Returns the parameters through which a call that fitted `old` would now go wrong."""
    positional = [parameter for parameter in old if parameter[1] in POSITIONAL]
    moved = [p[0] for index, p in enumerate(positional) if new[index : index + 1] != [p]]
    changed = [p[0] for p in old if p not in new]
    required = [p[0] for p in new if p not in old and p[2] is None and "VAR" not in p[1]]
    return {*moved, *changed, *required}


def test_the_comparison_tells_growth_from_a_break():
    def against(function):
        return breaks(
            interface.parameters(lambda a, b=1, *, c=2: 0), interface.parameters(function)
        )

    assert against(lambda a, b=1, d=0, *, e=0, c=2, **more: 0) == set()
    assert against(lambda a, d=0, b=1, *, c=2: 0) == {"b"}
    assert against(lambda a, b=1, *, c=3: 0) == against(lambda a, b=1: 0) == {"c"}
    assert against(lambda a, b=1, *, c=2, d: 0) == {"d"}


def test_names():
    assert set(RELEASED["names"]) <= set(interface.public_names())
    assert set(RELEASED["formats"]) <= set(gr.interop.FORMATS)
    assert issubclass(gr.DamagedDataError, gr.DatasetError)
    assert issubclass(gr.DatasetError, ValueError)
    assert issubclass(gr.RecordingWarning, UserWarning)


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_arguments_and_defaults(name):
    assert not breaks(RELEASED["signatures"][name], interface.parameters(interface.resolve(name)))


@pytest.mark.heavy
def test_stable_baselines3_twins():
    pytest.importorskip("stable_baselines3")
    from gym_recorders.interop import sb3

    for name in ("RecordEpisodeStatistics", "RecordDataset", "RecordImages"):
        today = interface.parameters(getattr(sb3, name).__init__)
        assert not breaks(RELEASED["signatures"][f"{name}.__init__"], today)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_flags(command):
    old, new = RELEASED["commands"][command], interface.command_line()[command]
    assert [p["opts"] for p in new if p["required"]] == [p["opts"] for p in old if p["required"]]
    for parameter in old:
        (today,) = (p for p in new if set(parameter["opts"]) <= set(p["opts"]))
        assert set(parameter["choices"]) <= set(today["choices"])
        for field in ("nargs", "multiple", "default", "is_flag"):
            assert today[field] == parameter[field], (parameter["opts"], field)


def test_options_that_no_signature_shows(tmp_path):
    for recorder in (gr.RecordDataset, gr.RecordImages):
        path = tmp_path / recorder.__name__
        with recorder(counters(), path, env_indices=[1], **WRITER_OPTIONS) as envs:
            envs.reset()
            envs.step(np.zeros(3, int))
        assert gr.open_dataset(path).metadata == {"mine": {"run": 1}}
    copy = gr.save_dataset(gr.open_dataset(path), tmp_path / "copy", **WRITER_OPTIONS)
    assert gr.summarize_dataset(copy)["columns"]["rewards"]["compression"] == ["gzip"]


def test_attributes_and_keys(example_dataset, tmp_path):
    dataset = gr.open_dataset(example_dataset)
    statistics = "episode_count episode_start_times episode_returns episode_lengths return_queue"
    statistics += " length_queue time_queue"
    for owner, names in [
        (dataset, "total_episodes total_steps observation_space action_space columns metadata"),
        (dataset, "env_spec render_fps snapshot episodes"),
        (dataset[0], "observations images infos actions rewards terminations truncations extras"),
        (dataset[0], "id part env seed interrupted missing_finals"),
        (dataset.columns["actions"], "dtype shape is_image"),
        (dataset.transitions(), "normalization"),
        (gr.Normalization(), "method statistics mask"),
        (gr.verify_dataset(example_dataset), "ok problems damaged_episodes lost_parts"),
        (gr.verify_dataset(example_dataset), "episodes files"),
        (gr.replay_dataset(dataset), "ok difference episodes steps unchecked not_compared"),
        (gr.interop.export_dataset(dataset, tmp_path / "x", "rlds"), "format episodes steps notes"),
        (gr.RecordEpisodeStatistics(counters()), statistics),
        (gr.RecordEpisodeStatistics(gym.make("CartPole-v1")), f"{statistics} episode_start_time"),
    ]:
        assert [name for name in names.split() if not hasattr(owner, name)] == []
    summary = gr.summarize_dataset(dataset)
    today = {
        "episodes": dataset.episodes,
        "statistics": dataset.statistics("rewards"),
        "summary": summary,
        "summary of returns": summary["return"],
        "summary of a part": summary["parts"]["demo"],
        "summary of a column": summary["columns"]["rewards"],
    }
    for name, keys in RELEASED["keys"].items():
        assert set(keys) <= today[name].keys(), name


def test_interop_needs_no_import_of_its_own():
    program = "import gym_recorders as gr; print(gr.interop.import_dataset.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"import_dataset"
