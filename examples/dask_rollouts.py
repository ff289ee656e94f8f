"""Dask workers record rollouts into one dataset, without locks, and then compute on it.

On a real cluster, the path is a shared folder or a URL such as s3://bucket/rollouts.zarr.

Needs: pip install ".[dask]"
"""

import os

import dask
import gymnasium as gym
from distributed import Client

import gym_recorders as gr


def rollout(path, seed):
    """Writes a part, and returns its name. A try whose worker dies leaves a shorter part."""
    name = f"seed{seed}-{os.urandom(4).hex()}"
    with gr.RecordDataset(gym.make_vec("Pendulum-v1", 4), path, part=name) as envs:
        envs.reset(seed=4 * seed)
        envs.action_space.seed(seed)
        for _ in range(200):
            envs.step(envs.action_space.sample())
    return name


if __name__ == "__main__":
    path = os.path.abspath("rollouts.zarr")
    # Before Python 3.11.12, Dask's profiler can deadlock a worker that starts a thread.
    dask.config.set({"distributed.worker.profile.enabled": False})
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        parts = set(client.gather(client.map(rollout, [path] * 6, range(6))))
        dataset = gr.open_dataset(path).filter(lambda episode: episode.part in parts)
        print(dataset)
        statistics = dataset.statistics("observations", executor=client.get_executor())
    print(f"{len(parts)} parts; mean observation {statistics['mean'].round(2)}")
