"""Runs each docstring's example in a folder of its own, with a small dataset in it."""

import importlib.util
import shutil

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr

# Its examples cannot even be imported without the extra.
collect_ignore = (
    [] if importlib.util.find_spec("stable_baselines3") else ["gym_recorders/interop/sb3.py"]
)


@pytest.fixture(scope="session")
def example_dataset(tmp_path_factory):
    """Two CartPoles that are always pushed to the right. The part's name settles its splits."""
    path = tmp_path_factory.mktemp("example") / "cartpole.zarr"
    with gr.RecordDataset(gym.make_vec("CartPole-v1", 2, "sync"), path, part="demo") as envs:
        envs.reset(seed=0)
        for _ in range(39):
            envs.step(np.ones(2, int))
    return path


@pytest.fixture(autouse=True)
def _doctest_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(request.getfixturevalue("example_dataset"), folder / "cartpole.zarr")
        request.getfixturevalue("monkeypatch").chdir(folder)
