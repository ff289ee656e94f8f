"""DQN that goes on after a kill, with its replay buffer. Stop it at any moment, and run it again.

Needs: pip install torch
With --atari Breakout it plays that game, which also needs ale-py, and takes a GPU and hours.
"""

import argparse
import copy
import os

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import gym_recorders as gr

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--atari", metavar="GAME")
parser.add_argument("--steps", type=int, help="Steps of all envs together.")
args = parser.parse_args()
torch.manual_seed(0)

if args.atari:
    import ale_py

    gym.register_envs(ale_py)
    envs = gym.make_vec(f"ALE/{args.atari}-v5", 4)
    steps, capacity, warm_up, target_every, rate, batch_size = 10**7, 10**6, 20_000, 8000, 1e-4, 32
    layers = [nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()]
    layers += [nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 256)]
else:
    envs = gym.make_vec("CartPole-v1", 4, "sync")
    steps, capacity, warm_up, target_every, rate, batch_size = 24_000, 20_000, 1000, 400, 1e-3, 64
    layers = [nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 256)]
name, steps = args.atari or "CartPole", args.steps or steps
device = "cuda" if torch.cuda.is_available() else "cpu"
network = nn.Sequential(*layers, nn.ReLU(), nn.Linear(256, envs.single_action_space.n)).to(device)
optimizer, first = torch.optim.Adam(network.parameters(), rate), 0
if os.path.exists(f"{name}.pt"):
    saved = torch.load(f"{name}.pt", device)
    network.load_state_dict(saved["network"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
target = copy.deepcopy(network)

spaces = envs.single_observation_space, envs.single_action_space
buffer = gr.ReplayBuffer(*spaces, capacity, path=f"{name}.zarr", n_step=3, alpha=0.5, seed=first)
print(f"Beginning at step {first} with {len(buffer)} transitions", flush=True)
statistics = gr.RecordEpisodeStatistics(envs, buffer_length=20)
envs = gr.RecordDataset(statistics, buffer, first_step=first)


def values(model, observations):
    inputs = torch.as_tensor(observations, device=device).float()
    return model(inputs / 255 if args.atari else inputs)


def learn():
    drawn = buffer.sample(batch_size)
    batch = {key: torch.as_tensor(value, device=device) for key, value in drawn.items()}
    with torch.no_grad():
        best = values(network, batch["next_observations"]).argmax(1, keepdim=True)
        later = values(target, batch["next_observations"]).gather(1, best)[:, 0]
    taken = values(network, batch["observations"]).gather(1, batch["actions"][:, None])[:, 0]
    wanted = batch["rewards"] + batch["discounts"] * later
    losses = nn.functional.smooth_l1_loss(taken, wanted, reduction="none")
    optimizer.zero_grad()
    (batch["weights"] * losses).mean().backward()
    optimizer.step()
    buffer.update_priorities(drawn["id"], wanted - taken)


def save(step):
    buffer.flush()
    state = {"network": network.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    torch.save(state, f"{name}.tmp")
    os.replace(f"{name}.tmp", f"{name}.pt")


rng = np.random.default_rng(first)
observations, _ = envs.reset(seed=first)
for step in range(first + envs.num_envs, steps + 1, envs.num_envs):
    with torch.no_grad():
        actions = values(network, observations).argmax(1).cpu().numpy()
    explores = rng.random(envs.num_envs) < max(1 - step / (0.2 * steps), 0.02)
    actions[explores] = rng.integers(envs.single_action_space.n, size=explores.sum())
    observations, *_ = envs.step(actions)
    if len(buffer) >= warm_up:
        learn()
    if step % target_every == 0:
        target.load_state_dict(network.state_dict())
    if step % (5 * target_every) == 0:
        save(step)
        print(f"Step {step}. Mean return: {np.mean(statistics.return_queue or 0):.1f}", flush=True)
envs.close()
buffer.close()
