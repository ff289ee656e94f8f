"""Records Atari with all three wrappers, reads it back, and saves a strip of frames.

Needs: pip install ".[examples]"
"""

import pathlib
import time

import ale_py
import gymnasium as gym
import numpy as np
from PIL import Image

import gym_recorders as gr

PATH, STRIP = pathlib.Path("quickstart.zarr"), "quickstart.png"
ENVS, STEPS = 4, 1000

gym.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
envs = gym.make_vec("ALE/MsPacman-v5", ENVS, "sync", obs_type="ram", render_mode="rgb_array")
envs = statistics = gr.RecordEpisodeStatistics(envs)
envs = gr.RecordDataset(envs, PATH, infos=["lives"])  # the console's RAM, actions and rewards
envs = gr.RecordImages(envs, PATH)  # the same path adds the screen to the same dataset

started = time.perf_counter()
envs.reset(seed=0)
envs.action_space.seed(0)
for _ in range(STEPS):
    envs.step(envs.action_space.sample())
envs.close()
print(f"Recorded {ENVS * STEPS / (time.perf_counter() - started):,.0f} steps a second")
print(f"Returns of the episodes that ended: {list(statistics.return_queue)}")

dataset = gr.open_dataset(PATH)  # a second run appends to it
print(dataset)
started = time.perf_counter()
frame_bytes = sum(episode.images["render"].nbytes for episode in dataset)
print(f"Read {dataset.total_steps / (time.perf_counter() - started):,.0f} frames a second")
stored = sum(file.stat().st_size for file in PATH.rglob("*") if file.is_file())
print(f"{frame_bytes / 1e6:,.0f} MB of frames take {stored / 1e6:.1f} MB on disk")

# The first episode is exactly what a single env gives for its seed and actions.
episode, env = dataset[0], dataset.recover_environment()
frames = episode.images["render"]
env.reset(seed=episode.seed)
for action, frame in zip(episode.actions, frames[1:], strict=True):
    env.step(action)
    np.testing.assert_array_equal(env.render(), frame)
print(f"Replayed without a difference: {episode}")

Image.fromarray(np.hstack(frames[np.linspace(0, len(episode), 8, dtype=int)])).save(STRIP)
print(f"Saved eight of its frames to {STRIP}")
