"""Sets up each test and docstring example, and leaves the heavy tests out unless asked for."""

import os
import pathlib
import random
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import seeding

import gym_recorders as gr

os.environ.setdefault("CI", "1")  # Rerun then sends no usage statistics

# These run only when they are named, as .ci/peers does.
collect_ignore = ["tests/peers", "gym_recorders/interop/lerobot_reader.py"]

# A marker cannot deselect a file whose very imports are heavy.
HEAVY_FILES = {
    pathlib.Path(__file__).parent / name
    for name in (
        "gym_recorders/interop/sb3.py",
        "gym_recorders/interop/sb3_buffer.py",
        "tests/envs/test_envpool.py",
        "tests/envs/test_nethack.py",
        "tests/envs/test_pettingzoo.py",
        "tests/envs/test_tensors.py",
        "tests/interop/test_sb3.py",
        "tests/training/test_torch.py",
    )
}


def pytest_ignore_collect(collection_path, config):
    return (collection_path in HEAVY_FILES and "not heavy" in config.option.markexpr) or None


def pytest_itemcollected(item):
    if item.path in HEAVY_FILES:
        item.add_marker("heavy")


@pytest.fixture(autouse=True)
def _repeatable_seeds(request):
    """Gives a test's unseeded envs and spaces the same seeds in every run."""
    seeds, process, np_random = random.Random(request.node.nodeid), os.getpid(), seeding.np_random

    def seeded(seed=None):
        if seed is None and os.getpid() == process:  # forked workers would all draw the same
            seed = seeds.getrandbits(128)
        return np_random(seed)

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(seeding, "np_random", seeded)
        yield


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
    """Runs each example in a folder of its own, with a small dataset in it."""
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        shutil.copytree(request.getfixturevalue("example_dataset"), folder / "cartpole.zarr")
        request.getfixturevalue("monkeypatch").chdir(folder)
