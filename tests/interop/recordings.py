"""Datasets for the converters' tests, and what other tools' writers are given."""

import pathlib

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.interop import import_dataset

SAMPLES = pathlib.Path(__file__).parents[3] / "shared" / "samples"


def needs_samples(test):
    skip = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")
    return pytest.mark.samples(skip(test))


TASKS = ["swing it up", "bleib ruhig, größer", "持ち上げる"]
LENGTHS = (6, 1, 9, 4)


def frames(count, episode=0):
    """Smooth frames that survive lossy codecs, each far from all others."""
    ramp = np.linspace(0, 30, 64)[:, None, None] + np.linspace(0, 30, 96)[:, None]
    levels = [[20 * step % 190, 190 - 15 * step % 190, 50 * episode % 190] for step in range(count)]
    return (ramp + np.array(levels)[:, None, None]).astype(np.uint8)


def plain_episodes(lengths=LENGTHS):
    """Returns `state` and `image` (T + 1), `actions`, `rewards`, a task and an ending for each."""
    rng = np.random.default_rng(0)
    return [
        {
            "state": rng.normal(size=(steps + 1, 3)).astype(np.float32),
            "image": frames(steps + 1, index),
            "actions": rng.normal(size=(steps, 2)).astype(np.float32),
            "rewards": rng.normal(size=steps).astype(np.float32),
            "task": TASKS[index % 3],
            "terminated": index % 2 == 0,
        }
        for index, steps in enumerate(lengths)
    ]


def write_varied(path, lengths=LENGTHS, missing=()):
    """Writes every kind of column and of ending. The episodes in `missing` lack their finals."""
    observation_space = spaces.Dict(
        state=spaces.Box(-np.inf, np.inf, (3,), np.float32),
        image=spaces.Box(0, 255, (64, 96, 3), np.uint8),
        depth=spaces.Box(0, 60000, (48, 48), np.uint16),
        mission=spaces.Text(40),
        arm=spaces.Dict(
            joints=spaces.Box(-9, 9, (2, 3), np.float64),
            grip=spaces.Tuple([spaces.Discrete(5, start=-2), spaces.MultiBinary(2)]),
        ),
        gears=spaces.MultiDiscrete([3, 4]),
    )
    action_space = spaces.Box(-9, 9, (2,), np.float32)
    rng = np.random.default_rng(1)
    options = {"metadata": {"by": "größer"}, "render_fps": 20}
    with gr.DatasetWriter(path, observation_space, action_space, **options) as writer:
        for index, plain in enumerate(plain_episodes(lengths)):
            steps = len(plain["actions"])
            count = steps + (index not in missing)
            observations = {
                "state": plain["state"][:count],
                "image": plain["image"][:count],
                "depth": rng.integers(0, 60000, (count, 48, 48), np.uint16),
                "mission": [TASKS[step % 3] for step in range(count)],
                "arm": {
                    "joints": rng.normal(size=(count, 2, 3)),
                    "grip": (rng.integers(-2, 3, count), rng.integers(0, 2, (count, 2), np.int8)),
                },
                "gears": rng.integers(0, 3, (count, 2)),
            }
            writer.add_episode(
                observations,
                plain["actions"],
                rng.normal(size=steps),
                terminated=index % 4 in (0, 3),
                truncated=index % 4 in (1, 3),
                images={"wrist": rng.integers(0, 256, (steps + 1, 64, 64, 3), np.uint8)},
                infos={"lives": np.arange(steps + 1), "_lives": np.arange(steps + 1) % 2 == 0},
                extras={"task": plain["task"], "success": index == 0, "q": rng.random((steps, 2))},
                seed=[7, None, 0, 2**64 - 1][index % 4],
                missing_finals=["observations"] * (index in missing),
            )
    return gr.open_dataset(path)


def imported(source, folder, **options):
    """Returns the dataset, and the notes as one text."""
    path = folder / f"imported-{len(list(folder.iterdir()))}.zarr"
    conversion = import_dataset(source, path, **options)
    dataset = gr.open_dataset(path)
    assert (conversion.episodes, conversion.steps) == (len(dataset), dataset.total_steps)
    return dataset, "\n".join(conversion.notes)


def without_final(values):
    """Returns what an episode has for a column whose final entry is missing."""
    return values[[*range(len(values) - 1), -2]]


def assert_close_frames(got, expected):
    """Allows for a lossy codec, but not for a frame that is a step early or late."""
    assert (got.shape, got.dtype) == (expected.shape, np.uint8)
    assert np.abs(got.astype(int) - expected).mean(axis=(1, 2, 3)).max() < 4


def write_edited(path):
    """Writes `write_varied`'s episodes, with a deletion, a trim and a span."""
    dataset = write_varied(path, [6, 5, 9, 4])
    gr.delete_episodes(dataset[1])
    gr.trim_episodes(dataset[2], 1, -2)
    gr.label_episodes(dataset[0][2:4], task="grasp")
    return dataset.refresh()
