"""What timed commits cost: bytes, requests, and how long a step waits to be durable."""

import os
import threading
import time
import warnings
from unittest import mock

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.measuring import (
    at_most,
    folder_bytes,
    in_new_process,
    resident_memory,
    scratch,
    table,
)
from benchmarks.stepping import spin
from gym_recorders.stores.local import LocalStore
from tests.object_store import BUCKET, object_store
from tests.timed_commits import commit_now

# At 10 Hz, with the default `flush_interval`.
STEPS_A_COMMIT = 50
HOUR = 36_000


class Robot(gym.Env):
    """Observes noise, which does not compress, in episodes of a minute."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, camera=False, info=lambda step: {}):
        spaces = {"state": gym.spaces.Box(0, 1, (64,))}
        if camera:
            spaces["camera"] = gym.spaces.Box(0, 255, (84, 84), np.uint8)
        self.observation_space, self.info, self.steps = gym.spaces.Dict(spaces), info, 0

    def observe(self):
        values = {"state": self.np_random.random(64, np.float32)}
        if "camera" in self.observation_space.spaces:
            values["camera"] = self.np_random.integers(256, size=(84, 84), dtype=np.uint8)
        return values

    def reset(self, *, seed=None, options=None):
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, self.steps % 600 == 0, False, self.info(self.steps)


def play(env, steps):
    for _ in range(steps):
        if env.step(0)[2]:
            env.reset()


def amplification(camera, hours):
    """Commits as often as a real run would, without its waiting and its syncs."""
    written, write = [], LocalStore.write

    def counting(store, key, pieces):
        written.append(sum(map(len, pieces)))
        write(store, key, pieces)

    with (
        scratch() as folder,
        mock.patch.object(LocalStore, "write", counting),
        mock.patch.object(os, "fsync", id),
    ):
        with gr.RecordDataset(Robot(camera), folder / "run.zarr", flush_interval=1e6) as env:
            env.reset()
            for _ in range(hours * HOUR // STEPS_A_COMMIT):
                play(env, STEPS_A_COMMIT)
                commit_now(env)
        return sum(written) / folder_bytes(folder)


def with_keys(count):
    return Robot(info=lambda step: dict.fromkeys(map(str, range(count)), float(step)))


def requests(s3, keys):
    options = {"infos": True, "flush_interval": 1e6, "storage_options": s3.options}
    counts = []
    with gr.RecordDataset(with_keys(keys), f"s3://{BUCKET}/keys{keys}", **options) as env:
        env.reset()
        for _ in range(40):
            play(env, STEPS_A_COMMIT)
            s3.requests.clear()
            commit_now(env)
            counts.append(len(s3.requests))
    return max(counts)


def oldest_undurable_step(seconds=40):
    """500 info keys, and an env that spends 10 ms of each step in Python."""
    stepped, ages, write = [], [], LocalStore.write
    durable = [0]

    def watching(store, key, pieces):
        write(store, key, pieces)
        if key == "parts/p/zarr.json" and stepped and running.is_set():
            ages.append(time.monotonic() - stepped[durable[0]])
            durable[0] = int(pieces[0].rpartition(b'"rows":')[2].partition(b",")[0])

    running = threading.Event()
    with scratch() as folder, mock.patch.object(LocalStore, "write", watching):
        with gr.RecordDataset(with_keys(500), folder / "run.zarr", infos=True, part="p") as env:
            env.reset()
            running.set()
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                spin(0.010)
                play(env, 1)
                stepped.append(time.monotonic())
            running.clear()
            return max([*ages, time.monotonic() - stepped[min(durable[0], len(stepped) - 1)]])


def changing_keys(count=1200):
    """Returns the MiB added, and the µs of an early and of a late step."""
    envs = gym.vector.SyncVectorEnv([lambda: Robot(info=lambda step: {f"id{step}": 1.0})] * 4)
    took = []
    with scratch() as folder, resident_memory() as memory, warnings.catch_warnings(action="ignore"):
        with gr.RecordDataset(envs, folder / "run.zarr", infos=True, buffer_bytes=2**25) as envs:
            envs.reset()
            for _ in range(count):
                started = time.thread_time()
                envs.step([0] * 4)
                took.append((time.thread_time() - started) * 1e6)
    return max(memory) - memory[0], float(np.median(took[:100])), float(np.median(took[-100:]))


def main():
    with scratch() as folder, object_store(folder) as s3:
        counts = [requests(s3, keys) for keys in (0, 100)]
    added, early, late = in_new_process(changing_keys)
    rows = [
        ["bytes written over bytes kept: 64 floats, an hour", at_most(amplification(False, 1), 5)],
        ["the same for a day", at_most(amplification(False, 24), 5)],
        ["with a noisy 84x84 camera, an hour", at_most(amplification(True, 1), 3)],
        ["most requests of a commit, no info keys", at_most(counts[0], 5, "")],
        ["with 100 info keys", at_most(counts[1], 5, "")],
        ["oldest step that is not durable", at_most(oldest_undurable_step(), 7, " s")],
        ["1,200 changing keys: memory added", at_most(added, 32, " MiB")],
        ["their last steps over their first", at_most(late / early, 1.5)],
    ]
    table("Timed commits", ["work", "result"], rows)
