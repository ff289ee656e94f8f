"""Each rank records a part of one dataset. Then the ranks train on disjoint batches of all of it.

Needs: pip install torch
Run: torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/torchrun_ranks.py
"""

import gymnasium as gym
import torch
import torch.distributed as dist
from torch import nn

import gym_recorders as gr

dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

with gr.RecordDataset(
    gym.make_vec("Pendulum-v1", 8), "ranks.zarr", metadata={"rank": rank}
) as envs:
    envs.reset(seed=8 * rank)
    envs.action_space.seed(rank)
    for _ in range(200):
        envs.step(envs.action_space.sample())
dist.barrier()

# With one snapshot, all ranks see the same episodes even while others are still recording.
shared = [gr.open_dataset("ranks.zarr").snapshot]
dist.broadcast_object_list(shared)
transitions = gr.open_dataset("ranks.zarr", snapshot=shared[0]).transitions()

torch.manual_seed(0)
dynamics = nn.parallel.DistributedDataParallel(nn.Linear(4, 3))
optimizer = torch.optim.Adam(dynamics.parameters(), 0.05)
seen = []
for batch in transitions.batches(32, seed=0, rank=rank, world_size=world_size):
    inputs = torch.hstack([torch.from_numpy(batch[key]) for key in ("observations", "actions")])
    loss = nn.functional.mse_loss(dynamics(inputs), torch.from_numpy(batch["next_observations"]))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    seen += zip(batch["episode_id"].tolist(), batch["step"].tolist(), strict=True)

by_rank = [None] * world_size
dist.all_gather_object(by_rank, seen)
if rank == 0:
    distinct = len(set().union(*by_rank))
    print(f"Ranks saw {list(map(len, by_rank))} steps, {distinct} distinct of {len(transitions)}")
    print(f"Last loss: {loss.item():.3f}")
dist.barrier()
dist.destroy_process_group()
