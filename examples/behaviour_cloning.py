"""Records an expert in MiniGrid, and clones it from the recorded pixels in PyTorch.

The clone reaches a mean return above 0.9, of at most 1.

Needs: pip install torch minigrid matplotlib opencv-python-headless
"""

import os

import gymnasium as gym
import torch
from matplotlib.figure import Figure
from minigrid.wrappers import RGBImgObsWrapper
from torch import nn

import gym_recorders as gr
from gym_recorders.augment import ColorJitter, RandomShift

LEFT, RIGHT, FORWARD = 0, 1, 2
EAST, SOUTH = 0, 1


def make_envs():
    return gym.make_vec("MiniGrid-Empty-Random-6x6-v0", 8, wrappers=[RGBImgObsWrapper])


def expert(grid):
    """Walks east to the wall, and then south to the goal."""
    wanted = EAST if grid.agent_pos[0] < grid.width - 2 else SOUTH
    return [FORWARD, RIGHT, RIGHT, LEFT][(wanted - grid.agent_dir) % 4]


if not os.path.exists("expert.zarr"):
    with gr.RecordDataset(make_envs(), "expert.zarr", keys=["image"], part="expert") as envs:
        envs.reset(seed=0)
        for _ in range(400):
            envs.step([expert(env.unwrapped) for env in envs.unwrapped.envs])

# The validation episodes stay the same from run to run, and when more are recorded.
train, validation = gr.open_dataset("expert.zarr").split([0.9, 0.1], seed=0)
spec = {"pixels": ("observations/image", 0), "actions": 0}
validation_batch = validation.windows(spec)[:]

torch.manual_seed(0)
network = nn.Sequential(
    nn.Conv2d(3, 32, 8, stride=8),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(32 * 6 * 6, 128),
    nn.ReLU(),
    nn.Linear(128, 3),
)
optimizer = torch.optim.Adam(network.parameters(), 2e-3)


def logits(pixels):
    return network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)


def loss_on(batch):
    return nn.functional.cross_entropy(logits(batch["pixels"]), torch.from_numpy(batch["actions"]))


losses, validation_losses = [], {}
augment = [RandomShift("pixels", pad=1), ColorJitter("pixels", brightness=0.2)]
for step, batch in enumerate(train.windows(spec).batches(64, seed=0, epochs=20, transform=augment)):
    loss = loss_on(batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if step % 20 == 0:
        validation_losses[step] = loss_on(validation_batch).item()

figure = Figure(layout="constrained")
axes = figure.add_subplot(xlabel="batch", ylabel="cross-entropy", yscale="log")
axes.plot(losses, label="training")
axes.plot(list(validation_losses), list(validation_losses.values()), label="validation")
axes.legend()
figure.savefig("loss.png")

envs = gr.RecordEpisodeStatistics(make_envs(), buffer_length=None)
observations, _ = envs.reset(seed=1000)
for _ in range(150):  # longer than the time limit, so that failures count too
    observations, *_ = envs.step(logits(observations["image"]).argmax(1).numpy())
print(f"Mean return: {sum(envs.return_queue) / len(envs.return_queue):.3f}. Saved loss.png")
