"""Stores three keys of NetHack's observation, while the agent gets all of them.

Needs: pip install nle==1.3.0
"""

import pathlib

import gymnasium as gym
import nle

import gym_recorders as gr

PATH = pathlib.Path("nethack.zarr")

gym.register_envs(nle)
envs = gym.make_vec("NetHackScore-v0", 4, disable_env_checker=True)
with gr.RecordDataset(envs, PATH, keys=["tty_chars", "tty_colors", "tty_cursor"]) as envs:
    observations, _ = envs.reset()
    for _ in range(2000):
        observations, *_ = envs.step(envs.action_space.sample())

seen = sum(batch[0].nbytes for batch in observations.values())
dataset = gr.open_dataset(PATH)
stored = sum(file.stat().st_size for file in PATH.rglob("*") if file.is_file())
print(dataset)
print(f"The agent saw {len(observations)} keys and {seen:,} bytes a step")
print(f"The dataset takes {stored / dataset.total_steps:.0f} bytes a step")

for line in dataset[0].observations["tty_chars"][0]:
    print(line.tobytes().decode("latin-1").rstrip())
