"""Small datasets to look at."""

import numpy as np
from gymnasium.spaces import Box

import gym_recorders as gr

# What a page, a terminal or a plot would act on.
AWKWARD = "</script><img src=x onerror=alert(1)>$\\frac{ ${x} \x1b[2J\n\u202e日本"


def write_frames(path, frames, fps=10, **ending):
    """Returns an episode whose images are the given frames."""
    with gr.DatasetWriter(path, None, None, render_fps=fps) as writer:
        rewards, images = np.zeros(len(frames) - 1 + bool(ending)), {"camera": np.asarray(frames)}
        writer.add_episode(
            None, None, rewards, terminated=True, truncated=False, images=images, **ending
        )
    return gr.open_dataset(path)[0]


def write_returns(path, returns):
    with gr.DatasetWriter(path, None, None) as writer:
        for value in returns:
            writer.add_episode(None, None, [value], terminated=True, truncated=False)
    return gr.open_dataset(path)


def write_awkward(path):
    options = {"part": AWKWARD, "metadata": {AWKWARD: AWKWARD}, "env_spec": {"id": AWKWARD}}
    with gr.DatasetWriter(path, None, Box(0, 1, (2,)), **options) as writer:
        images, actions = {AWKWARD: np.zeros((2, 8, 8), np.uint8)}, np.ones((1, 2), np.float32)
        writer.add_episode(None, actions, [1], terminated=True, truncated=False, images=images)
    return gr.open_dataset(path)
