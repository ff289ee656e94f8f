"""PPO trains on a whole Dict observation while one key is recorded. The episodes replay exactly.

Needs: pip install ".[sb3]"
"""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import gym_recorders as gr
from gym_recorders.interop import sb3


def make_env():
    """Observes {"obs": CartPole's state, "time": the step}."""
    return gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False)


envs = statistics = sb3.RecordEpisodeStatistics(DummyVecEnv([make_env] * 4))
envs = sb3.RecordDataset(envs, "ppo.zarr", keys=["obs"])
envs = VecNormalize(envs)  # outside the recorder, so that the env's own values are stored
PPO("MultiInputPolicy", envs, n_steps=256, seed=0).learn(4096)
envs.close()

dataset = gr.open_dataset("ppo.zarr")
print(dataset)
returns = dataset.episodes["return"][: statistics.episode_count]
print(f"Mean return of the first and last 20: {returns[:20].mean():g}, {returns[-20:].mean():g}")
replay = gr.replay_dataset(dataset)
print(f"Replayed {replay.episodes} of {len(dataset)} episodes. Difference: {replay.difference}")
