"""Very wide, very large, very many and very long: memory, time and the cost of a commit."""

import time

import numpy as np

import gym_recorders as gr
from benchmarks.frames import Replay, real_frames
from benchmarks.measuring import (
    MIB,
    at_most,
    folder_bytes,
    in_new_process,
    resident_memory,
    scratch,
    seconds,
    table,
)

BUFFER_MIB = 256
COMMITS = 20


def wide(frames):
    """All envs end at once every seven steps, which adds a whole row of finals."""
    return Replay(frames[np.arange(4096) % len(frames)][None], length=7), 40


def large(frames):
    rows = np.tile(frames[:8], (1, 6, 10, 1))[:, :720].reshape(2, 4, 720, 1280, 3)
    return Replay(dict.fromkeys(("left", "right", "wrist"), rows), length=99), 300


def states(envs):
    return np.random.default_rng(0).normal(size=(20_011 // envs, envs, 4)).astype(np.float32)


CASES = {
    "4,096 envs with a 128x128 camera": wide,
    "4 envs with three 1280x720 cameras": large,
    "a million one-step episodes": lambda _: (Replay(states(50), length=1), 40_000),
    "one episode of a million steps": lambda _: (Replay(states(1)), 1_000_000),
}


def measure(name, frames):
    inner, steps = CASES[name](frames)
    row = inner.row()
    row_mib = sum(x.nbytes for x in (row.values() if isinstance(row, dict) else [row])) / MIB
    marks, commits = [], []
    with resident_memory() as bare:
        pass
    with scratch() as folder:
        with resident_memory() as recording, gr.RecordDataset(inner, folder / "run.zarr") as envs:
            envs.reset()
            for _ in range(COMMITS):
                marks.append(time.perf_counter())
                for _ in range(steps // COMMITS - 1):
                    envs.step(inner.actions)
                envs.flush()  # the backlog, so that the next one commits a single step
                envs.step(inner.actions)
                commits.append(seconds(envs.flush) * 1e3)
            marks.append(time.perf_counter())
        dataset = gr.open_dataset(folder / "run.zarr")
        half = COMMITS // 2
        return [
            name,
            f"{len(dataset):,} / {dataset.total_steps:,}",
            folder_bytes(folder) / MIB,
            at_most(max(recording) - max(bare), max(BUFFER_MIB, 2 * row_mib) + 100, ""),
            f"{marks[half] - marks[0]:.1f} / {marks[-1] - marks[half]:.1f}",
            f"{np.median(commits[:half]):.0f} / {np.median(commits[half:]):.0f}",
        ]


def main():
    frames = real_frames("MuJoCo 128x128", 400)
    header = ["run", "episodes / steps", "MiB on disk", "peak MiB over the env"]
    header += ["seconds, 1st / 2nd half", "ms a commit, 1st / 2nd half"]
    table("At size", header, [in_new_process(measure, name, frames) for name in CASES])
