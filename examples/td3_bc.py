"""Records a clumsy controller on Pendulum, and learns a better one offline with TD3+BC.

The data's mean return is about -480, and the policy's about -160.

Needs: pip install torch
"""

import copy
import os

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import gym_recorders as gr

TORQUE = 2.0
rng = np.random.default_rng(0)


def clumsy_controller(observations):
    """Swings up and then balances, but half of its actions are random."""
    cosine, sine, speed = observations.T
    swinging = np.sign(speed) * (15 * (1 - cosine) - speed**2 / 2)
    balancing = -10 * np.arctan2(sine, cosine) - 2 * speed
    torque = np.where(cosine > 0.85, balancing, swinging).clip(-TORQUE, TORQUE)
    slips = rng.random(len(torque)) < 0.5
    return np.float32(np.where(slips, rng.uniform(-TORQUE, TORQUE, len(torque)), torque))[:, None]


if not os.path.exists("pendulum.zarr"):
    gr.record_rollouts(
        "Pendulum-v1", "pendulum.zarr", envs=100, steps=200, policy=clumsy_controller, seed=0
    )

dataset = gr.open_dataset("pendulum.zarr")
scaled = dataset.with_columns({"rewards": lambda episode: episode.rewards / 10})
transitions = scaled.transitions(
    n_step=3, gamma=0.98, dtype=np.float32, normalize={"observations": "mean_std"}
)


def network(inputs):
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critics = network(3), nn.ModuleList([network(4), network(4)])

    def act(self, states):
        return TORQUE * self.actor(states).tanh()

    def values(self, states, actions):
        return torch.stack(
            [critic(torch.cat([states, actions], 1))[:, 0] for critic in self.critics]
        )


torch.manual_seed(0)
agent = Agent()
target = copy.deepcopy(agent).requires_grad_(False)
actor_optimizer = torch.optim.Adam(agent.actor.parameters(), 2e-3)
critic_optimizer = torch.optim.Adam(agent.critics.parameters(), 2e-3)

for step, arrays in enumerate(transitions.batches(256, num_batches=4000)):
    batch = {name: torch.from_numpy(values) for name, values in arrays.items()}
    states, actions, later = batch["observations"], batch["actions"], batch["next_observations"]
    noise = (0.4 * torch.randn_like(actions)).clamp(-1, 1)
    later_value = target.values(later, (target.act(later) + noise).clamp(-TORQUE, TORQUE)).amin(0)
    # The discounts are 0 after a termination, and allow for sums that an episode's end cut short.
    wanted = batch["rewards"] + batch["discounts"] * later_value
    critic_optimizer.zero_grad()
    (agent.values(states, actions) - wanted).square().mean().backward()
    critic_optimizer.step()
    if step % 2:
        chosen = agent.act(states)
        value = agent.values(states, chosen)[0]
        # Seek a high value, but stay near the data's actions.
        loss = (
            chosen - actions
        ).square().mean() / TORQUE**2 - 10 * value.mean() / value.abs().mean().detach()
        actor_optimizer.zero_grad()
        loss.backward()
        actor_optimizer.step()
        for slow, fast in zip(target.parameters(), agent.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.03)

scale = transitions.normalization["observations"]
envs = gr.RecordEpisodeStatistics(gym.make_vec("Pendulum-v1", 100))
observations, _ = envs.reset(seed=1000)
for _ in range(200):
    observations, *_ = envs.step(
        agent.act(torch.from_numpy(scale.apply(observations))).detach().numpy()
    )
print(f"Mean return of the data: {dataset.episodes['return'].mean():.0f}")
print(f"Mean return of the policy: {np.mean(envs.return_queue):.0f}")
