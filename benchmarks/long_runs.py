"""A recorder that is left on, under `keep_last_bytes`."""

import functools

import gymnasium as gym
import numpy as np
import psutil

import gym_recorders as gr
from benchmarks.frames import Replay, as_rows, real_frames
from benchmarks.measuring import (
    MIB,
    at_most,
    folder_bytes,
    in_new_process,
    in_turns,
    scratch,
    seconds,
    table,
)

LIMIT = 32 * MIB


def play(envs, steps):
    actions = np.zeros(envs.num_envs, int)
    for _ in range(steps):
        envs.step(actions)


def step_time(make, steps, **options):
    """Counts the close too, so that no work is left for later."""
    with scratch() as folder:
        envs = gr.RecordDataset(make(), folder / "run.zarr", **options)
        envs.reset(seed=0)
        return (seconds(play, envs, steps) + seconds(envs.close)) / steps * 1e6


def cost(name, make, steps, limit):
    plain = functools.partial(step_time, make, steps)
    took = in_turns({"all": plain, "last": functools.partial(plain, keep_last_bytes=limit)}, 3)
    return [name, limit // MIB, *took.values(), at_most(took["last"] / took["all"], 1.1)]


def over_time():
    """A step of 1,024 CartPoles stores about 18 kB."""
    rows, written, steps = [], 0, LIMIT // 4 // 18_000
    with scratch() as folder:
        path, envs = folder / "run.zarr", gym.make_vec("CartPole-v1", 1024)
        with gr.RecordDataset(envs, path, keep_last_bytes=LIMIT // 4) as envs:
            envs.reset(seed=0)
            for times in (3, 10, 30, 100):
                play(envs, steps * (times - written))
                envs.flush()
                written, memory = times, psutil.Process().memory_info().rss / MIB
                opening = min(seconds(gr.open_dataset, path) for _ in range(3)) * 1000
                size = f"{folder_bytes(path) / (LIMIT // 4):.2f} n"
                rows.append([f"{times} n", size, len(list(path.rglob("*"))), memory, opening])
    return rows


def main():
    frames = as_rows(real_frames("Breakout"), 8)
    noise = np.random.default_rng(0).integers(0, 256, frames.shape, np.uint8)
    cases = [
        ("1,024 CartPoles", lambda: gym.make_vec("CartPole-v1", 1024), 12_000, 2 * LIMIT),
        ("1,024 CartPoles", lambda: gym.make_vec("CartPole-v1", 1024), 25_000, 8 * LIMIT),
        ("8 CartPoles, Sync", lambda: gym.make_vec("CartPole-v1", 8, "sync"), 25_000, MIB),
        ("8 Atari screens", lambda: Replay(frames), 6000, LIMIT),
        ("8 noisy screens", lambda: Replay(noise, 100), 3000, 32 * LIMIT),
    ]
    header = ["envs", "n in MiB", "keeping all", "keeping the last", "ratio"]
    table("keep_last_bytes: µs a step", header, [cost(*case) for case in cases])
    header = ["written", "on disk", "files", "MiB in memory", "ms to open"]
    table("Over a long run", header, in_new_process(over_time))
