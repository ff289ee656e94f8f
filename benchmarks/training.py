"""Feeding training: shuffled batches, long windows, and memory over a pass."""

import functools
import itertools

import gymnasium as gym
import numpy as np
import zarr

import gym_recorders as gr
from benchmarks.frames import GAMES, Replay, as_rows, real_frames, run
from benchmarks.measuring import (
    at_least,
    at_most,
    in_new_process,
    in_turns,
    resident_memory,
    scratch,
    seconds,
    table,
)


def per_batch(batches, count):
    """Returns the µs for each of the first batches of an iterable."""
    return seconds(lambda: sum(1 for _ in itertools.islice(batches(), count))) / count * 1e6


def frame_batches(kind, folder):
    from benchmarks import peers

    frames, laps = real_frames(kind), 4
    total = laps * len(frames)
    run(gr.RecordDataset(Replay(as_rows(frames, 8), 249), folder / "run.zarr"), total // 8)
    peers.write_h5(folder, frames, laps, peers.H5_ZSTD)
    peers.write_tensorstore(folder, frames, laps)
    peers.write_minari(folder, frames[:250])
    windows = gr.open_dataset(folder / "run.zarr").windows({"observations": 0})
    h5, store = peers.open_h5(folder), peers.open_tensorstore(folder)
    array, episodes = zarr.open_array(folder / "frames.zarr"), peers.open_minari(folder)
    order = np.sort(np.random.default_rng(0).permutation(total).reshape(-1, 64))

    def from_h5(indices):
        # Frame by frame into place, which is several times faster than its list indexing.
        out = np.empty((len(indices), *frames.shape[1:]), np.uint8)
        for position, index in enumerate(indices.tolist()):
            h5.read_direct(out, np.s_[index], np.s_[position])
        return out

    def from_zarr(indices):
        # Likewise: its own list indexing takes four times as long.
        return np.stack([array[index] for index in indices.tolist()])

    def from_store():
        reads = [store[indices].read() for indices in order[:3]]  # it reads ahead, as we do
        for indices in order[3:]:
            reads.append(store[indices].read())
            yield reads.pop(0).result()

    contenders = {
        "ours": (lambda: windows.batches(64), 100),
        "ours, no threads": (lambda: windows.batches(64, workers=0), 100),
        "h5py+zstd": (lambda: map(from_h5, order), 100),
        "zarr-python": (lambda: map(from_zarr, order), 8),
        "TensorStore": (from_store, 100),
        # It reads whole episodes only. This flatters it: one of 250 frames serves a whole batch.
        "Minari": (lambda: (episodes[0].observations[indices % 250] for indices in order), 3),
    }
    return in_turns({name: functools.partial(per_batch, *how) for name, how in contenders.items()})


def frames_table():
    rows = []
    for kind in GAMES:
        with scratch() as folder:
            took = frame_batches(kind, folder)
        ratios = [
            at_least(took[p] / took["ours"], x) for p, x in (("h5py+zstd", 2), ("zarr-python", 10))
        ]
        rows.append([kind, *(value / 1e3 for value in took.values()), *ratios])
    table("Shuffled batches of 64 frames: ms", ["frames", *took, "than h5py", "than zarr"], rows)


def transitions(folder):
    with gr.RecordDataset(gym.make_vec("CartPole-v1", 256), folder / "cartpole.zarr") as envs:
        envs.reset(seed=0)
        for _ in range(4100):
            envs.step(envs.action_space.sample())
    windows = gr.open_dataset(folder / "cartpole.zarr").transitions()
    everything = windows[:]
    names = [
        "observations",
        "actions",
        "rewards",
        "next_observations",
        "terminations",
        "truncations",
    ]
    arrays = {name: everything[name].copy() for name in names}
    count = len(windows) // 1024

    def in_ram():
        order = np.random.default_rng(0).permutation(len(windows))
        for start in range(0, len(order), 1024):
            indices = order[start : start + 1024]
            yield {name: array[indices] for name, array in arrays.items()}

    def ours():  # opened anew, so that the pass includes decoding everything
        return gr.open_dataset(folder / "cartpole.zarr").transitions().batches(1024)

    took = in_turns(
        {"ours": lambda: per_batch(ours, count), "NumPy": lambda: per_batch(in_ram, count)}
    )
    row = [len(windows), *took.values(), at_most(took["ours"] / took["NumPy"], 5)]
    table("Shuffled CartPole transitions: µs a batch of 1,024", ["steps", *took, "ratio"], [row])


def action_windows(folder):
    frames = as_rows(real_frames("MuJoCo 128x128"), 4)
    envs = Replay({"front": frames, "wrist": frames}, length=400, action_size=7)
    with gr.RecordDataset(envs, folder / "robot.zarr") as envs:
        envs.reset()
        for _ in range(5000):
            envs.step(envs.action_space.sample())
    dataset, rows = gr.open_dataset(folder / "robot.zarr"), []
    for name, cameras, count in (
        ("actions only", {}, 300),
        ("with both cameras", {"observations": 0}, 30),
    ):
        specs = {steps: dataset.windows({**cameras, "actions": range(steps)}) for steps in (1, 50)}
        took = in_turns(
            {k: lambda w=w, n=count: per_batch(lambda: w.batches(64), n) for k, w in specs.items()},
            9,
        )
        rows.append([name, *took.values(), at_most(took[50] / took[1], 3)])
    table("Action windows: µs a batch of 64", ["spec", "1 step", "50 steps", "ratio"], rows)


def memory_over_a_pass(path):
    batches = gr.open_dataset(path).windows({"observations": 0, "actions": 0}).batches(64)
    with resident_memory() as samples:
        decoded = sum(batch["observations"].nbytes for batch in batches)
    return [decoded / 1e9, *(float(quarter.max()) for quarter in np.array_split(samples, 4))]


def one_pass(folder):
    rows = as_rows(real_frames("MsPacman"), 8)
    run(gr.RecordDataset(Replay(rows, 999), folder / "large.zarr"), 10_100)
    row = in_new_process(memory_over_a_pass, folder / "large.zarr")
    header = ["GB decoded", "1st quarter", "2nd", "3rd", "4th", "peak"]
    table("One shuffled pass: resident MiB", header, [[*row, at_most(max(row[1:]), 700, "")]])


def main():
    frames_table()
    with scratch() as folder:
        transitions(folder)
        action_windows(folder)
        one_pass(folder)
