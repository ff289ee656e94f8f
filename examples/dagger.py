"""DAgger on CartPole: the learner acts, the expert labels, and each round is appended.

The last round's learner keeps the pole up for more than 400 of 500 steps on average.

Needs: pip install torch
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import gym_recorders as gr

torch.manual_seed(0)
learner = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(learner.parameters(), 1e-2)


def expert(observations):
    return (observations @ [0.1, 0.3, 3.0, 1.0] > 0).astype(np.int64)


for round_ in range(4):
    statistics = gr.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 16), buffer_length=None)
    with gr.RecordDataset(statistics, "dagger.zarr", metadata={"round": round_}) as envs:
        observations, _ = envs.reset(seed=round_)
        for _ in range(500):
            envs.annotate(expert_action=expert(observations))
            actions = learner(torch.from_numpy(observations)).argmax(1).numpy()
            observations, *_ = envs.step(actions)

    dataset = gr.open_dataset("dagger.zarr")  # all rounds so far
    windows = dataset.windows({"observations": 0, "labels": ("extras/expert_action", 0)})
    for batch in windows.batches(256, seed=round_, epochs=5):
        logits = learner(torch.from_numpy(batch["observations"]))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, torch.from_numpy(batch["labels"])).backward()
        optimizer.step()
    mean = np.mean(statistics.return_queue)
    print(f"Round {round_}: {dataset.total_steps:,} steps in all. Mean return: {mean:.1f}")
