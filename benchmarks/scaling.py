"""Ten million steps, a thousand parts, and an object store with latency."""

import os
import shutil
import time

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.frames import Replay, as_rows, real_frames, run
from benchmarks.measuring import (
    MIB,
    at_least,
    at_most,
    folder_bytes,
    in_new_process,
    in_turns,
    resident_memory,
    scratch,
    seconds,
    table,
)
from gym_recorders.stores.locations import open_store

LATENCY = 0.02


def record_cartpoles(path, steps, count=1024, **options):
    with gr.RecordDataset(gym.make_vec("CartPole-v1", count), path, **options) as envs:
        envs.reset(seed=0)
        actions = np.random.default_rng(0)
        for _ in range(round(steps / count * 1.045)):  # a reset takes a row and is no step
            envs.step(actions.integers(2, size=count))


def later_batch(path):
    """Returns the ms for a shuffled batch once the cache is as full as it gets."""
    batches = gr.open_dataset(path).transitions().batches(1024)
    list(batches[:100])
    return seconds(list, batches[100:120]) / 20 * 1e3


def record_and_open(steps):
    with scratch() as folder:
        with resident_memory() as memory:
            recording = seconds(record_cartpoles, folder, steps)
        started = time.perf_counter()
        dataset = gr.open_dataset(folder)
        dataset.transitions().batches(1024)[0]
        opening = time.perf_counter() - started
        share = opening / recording
        share = at_most(share, 0.333) if steps >= 10**7 else f"{share:.3g}x"
        sizes = [folder_bytes(folder) / MIB, max(memory) - memory[0]]
        steps = f"{dataset.total_steps:,}"
        return [steps, f"{recording:.2f}", *sizes, f"{opening:.2f}", share, later_batch(folder)]


def many_steps():
    rows = [in_new_process(record_and_open, steps) for steps in (10**6, 10**7, 3 * 10**7)]
    header = ["steps", "s to record", "MiB on disk", "peak MiB added"]
    header += ["s to open and get a shuffled batch", "of the recording"]
    table("Many steps", [*header, "ms a later batch"], rows)


def many_parts():
    rows = []
    with scratch() as folder:
        record_cartpoles(folder, 1000, 4, part="0")
        for array_metadata in folder.glob("parts/0/*/**/zarr.json"):
            array_metadata.unlink()  # proof that opening needs none of it
        for count in (10, 100, 1000):
            for part in range(len(os.listdir(folder / "parts")) - 1, count):
                shutil.copytree(folder / "parts/0", folder / f"parts/{part}")
            took = in_turns({"open": lambda: seconds(gr.open_dataset, folder)}, 3)["open"]
            batches = gr.open_dataset(folder).transitions().batches(256, epochs=9)[:40]
            list(batches)
            rows.append(
                [count, took * 1e3, f"{took * 1e3 / count:.2f}", seconds(list, batches) / 40 * 1e3]
            )
    table("Many parts", ["parts", "ms to open", "ms a part", "ms a batch of 256"], rows)


def remote_batch(s3, url):
    options = {"storage_options": s3.options}
    rows = as_rows(real_frames("MsPacman"), 8)
    s3.latency = 0
    run(gr.RecordDataset(Replay(rows, 999), url, **options), 4000)
    batches = gr.open_dataset(url, **options).windows({"observations": 0}).batches(64)
    list(batches[:20])  # from here on, the shards' indexes are cached
    store = open_store(url, s3.options)
    key = max(sizes := store.sizes("parts"), key=sizes.get)
    version = store.read_tail(key, 4).version
    frame_bytes = sum(sizes.values()) // 32_000
    indices = iter(range(20, 99))

    def one_by_one():
        for start in range(0, 64 * frame_bytes, frame_bytes):
            store.read_ranges(key, version, [(start, start + frame_bytes)])

    s3.latency = LATENCY
    s3.requests.clear()
    batches[next(indices)]
    requests = len(s3.requests)
    took = in_turns(
        {
            "ours": lambda: seconds(batches.__getitem__, next(indices)),
            "serial": lambda: seconds(one_by_one),
        },
        9,
    )
    row = [
        requests,
        took["ours"] * 1e3,
        took["serial"] * 1e3,
        at_least(took["serial"] / took["ours"], 10),
    ]
    header = ["requests", "ms", "ms for 64 requests in turn", "faster by"]
    table("A batch of 64 frames at 20 ms of latency", header, [row])


def remote_parts(s3, url):
    options = {"storage_options": s3.options}
    s3.latency = 0
    for _ in range(100):
        record_cartpoles(url, 1000, 4, **options)
    s3.latency = LATENCY
    s3.requests.clear()
    took = seconds(lambda: gr.open_dataset(url, **options))
    row = [len(s3.requests), f"{took:.2f}", f"{len(s3.requests) * LATENCY:.1f}"]
    table("Opening 100 parts at 20 ms of latency", ["requests", "s", "s of latency in all"], [row])

    s3.latency = 0
    with gr.RecordDataset(gym.make_vec("CartPole-v1", 64), url, **options) as envs:
        envs.reset()
        for _ in range(2):
            s3.requests.clear()
            for _ in range(50):
                envs.step(envs.action_space.sample())
            envs.flush()
        print(f"\nA flush of CartPole takes {len(s3.requests)} requests.")


def main():
    from tests.object_store import BUCKET, object_store

    many_steps()
    many_parts()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print(f"\nThe S3 server is {'SeaweedFS' if shutil.which('weed') else 'moto'}, on loopback.")
    with scratch() as folder, object_store(folder) as s3:
        remote_batch(s3, f"s3://{BUCKET}/frames.zarr")
        remote_parts(s3, f"s3://{BUCKET}/parts.zarr")
