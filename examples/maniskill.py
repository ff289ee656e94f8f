"""Records ManiSkill's PickCube with its camera, on the CPU, and labels each episode's success.

Needs: pip install mani-skill, and a Vulkan driver. See docs/environments.md.
"""

import gymnasium as gym
import mani_skill.envs

import gym_recorders as gr

gym.register_envs(mani_skill.envs)
env = gym.make("PickCube-v1", obs_mode="rgb+depth", render_backend="cpu", max_episode_steps=20)
# ManiSkill never resets by itself, and it is usual to step on after a success. The cameras are in
# the observation, so no RecordImages is needed.
with gr.RecordDataset(env, "pick_cube.zarr", ignore_terminations=True, infos=["success"]) as env:
    for seed in range(3):
        env.reset(seed=seed)
        truncated = False
        while not truncated:
            _, _, _, truncated, info = env.step(env.action_space.sample())
        env.label(success=bool(info["success"]))

print(gr.open_dataset("pick_cube.zarr"))
