"""Records a MuJoCo camera, colour and depth, and saves both as a picture.

Needs: pip install "gymnasium[mujoco]" pillow. Without a screen, set MUJOCO_GL=egl or osmesa.
"""

import gymnasium as gym
import numpy as np
from PIL import Image

import gym_recorders as gr

envs = gym.make_vec("Hopper-v5", 2, render_mode="rgbd_tuple", width=128, height=128)
envs = gr.RecordDataset(envs, "hopper.zarr")
with gr.RecordImages(envs, "hopper.zarr", sources={"camera": "render"}) as envs:
    envs.reset(seed=0)
    envs.action_space.seed(0)
    for _ in range(40):
        envs.step(envs.action_space.sample())

dataset = gr.open_dataset("hopper.zarr")
print(dataset)
camera = dataset[0].images["camera"]
shown = np.linspace(0, len(dataset[0]), 6, dtype=int)
colour, depth = np.hstack(camera["rgb"][shown]), np.hstack(camera["depth"][shown])
nearness = np.uint8(255 * (depth.max() - depth) / np.ptp(depth))
Image.fromarray(np.vstack([colour, np.dstack([nearness] * 3)])).save("hopper.png")
print("Saved colour above depth to hopper.png")
