"""PPO in CleanRL's style. It keeps every 50th episode with frames, and logs to TensorBoard.

Needs: pip install torch tensorboard "gymnasium[classic-control]"
Afterwards: tensorboard --logdir runs; gym-recorders video ppo.zarr --episode -1 -o last.mp4
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical
from torch.utils.tensorboard import SummaryWriter

import gym_recorders as gr

ENVS, STEPS, ITERATIONS = 8, 128, 40
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2

envs = gym.make_vec(
    "CartPole-v1",
    ENVS,
    "sync",
    vector_kwargs={"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP},
    render_mode="rgb_array",
)
envs = statistics = gr.RecordEpisodeStatistics(envs)
envs = gr.RecordDataset(envs, "ppo.zarr", episode_trigger=lambda k: k % 50 == 0, max_bytes=10**9)
envs = recorder = gr.RecordImages(envs, "ppo.zarr", downscale=2)  # only chosen episodes render
# Whatever changes the rewards goes outside, so that the raw ones are stored and logged.
envs = gym.wrappers.vector.TransformReward(envs, lambda rewards: rewards * (1 - GAMMA) * 5)


def network(outputs):
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


torch.manual_seed(0)
actor, critic = network(2), network(1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3, eps=1e-5)
board = SummaryWriter("runs/ppo")
observation = torch.as_tensor(envs.reset(seed=0)[0])

for iteration in range(ITERATIONS):
    rollout = []
    for step in range(STEPS):
        with torch.no_grad():
            policy = Categorical(logits=actor(observation))
            action, value = policy.sample(), critic(observation)[:, 0]
        log_prob = policy.log_prob(action)
        recorder.annotate(value=value, log_prob=log_prob)
        following, reward, terminated, truncated, infos = envs.step(action.numpy())
        going_on = torch.as_tensor(~(terminated | truncated))
        rollout.append(
            (observation, action, log_prob, value, torch.as_tensor(reward).float(), going_on)
        )
        observation = torch.as_tensor(following)
        if "episode" in infos:
            recorder.label(where=infos["_episode"], iteration=iteration)
            so_far = (iteration * STEPS + step + 1) * ENVS
            for env in np.flatnonzero(infos["_episode"]):
                board.add_scalar("charts/episodic_return", infos["episode"]["r"][env], so_far)
                board.add_scalar("charts/episodic_length", infos["episode"]["l"][env], so_far)

    observations, actions, log_probs, values, rewards, going_on = map(
        torch.stack, zip(*rollout, strict=True)
    )
    advantages, advantage, next_value = (
        torch.zeros(STEPS, ENVS),
        0,
        critic(observation)[:, 0].detach(),
    )
    for step in reversed(range(STEPS)):
        surprise = rewards[step] + GAMMA * next_value * going_on[step] - values[step]
        advantages[step] = advantage = surprise + GAMMA * LAMBDA * going_on[step] * advantage
        next_value = values[step]
    data = [
        x.flatten(0, 1) for x in (observations, actions, log_probs, advantages, advantages + values)
    ]
    for _ in range(4):
        for picks in torch.randperm(STEPS * ENVS).chunk(4):
            seen, taken, before, gain, target = (x[picks] for x in data)
            policy = Categorical(logits=actor(seen))
            ratio = (policy.log_prob(taken) - before).exp()
            gain = (gain - gain.mean()) / (gain.std() + 1e-8)
            loss = -torch.min(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain).mean()
            loss += (
                0.25 * (critic(seen)[:, 0] - target).square().mean()
                - 0.01 * policy.entropy().mean()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

envs.close()
board.close()
dataset = gr.open_dataset("ppo.zarr")
print(dataset)
print(f"Kept {len(dataset)} of {statistics.episode_count} episodes")
print(f"Mean return: {np.mean(list(statistics.return_queue)[-20:]):.1f}")
