"""Bytes on disk for NetHack, and memory while recording."""

import importlib.util

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.frames import Replay, as_rows, real_frames, run
from benchmarks.measuring import (
    MIB,
    at_most,
    folder_bytes,
    in_new_process,
    resident_memory,
    scratch,
    table,
)


def nethack():
    if importlib.util.find_spec("nle") is None:
        print("\nNetHack is not installed, so its size is not measured.")
        return
    import nle  # noqa: F401

    rows = []
    for count in (1, 8):
        with scratch() as folder:
            envs = gym.make_vec("NetHackScore-v0", count, disable_env_checker=True)
            keys = ["tty_chars", "tty_colors", "tty_cursor"]
            with gr.RecordDataset(envs, folder / "run.zarr", keys=keys) as envs:
                envs.reset(seed=0)
                envs.action_space.seed(0)
                for _ in range(40_000 // count):
                    envs.step(envs.action_space.sample())
            steps = gr.open_dataset(folder / "run.zarr").total_steps
            rows.append([count, steps, at_most(folder_bytes(folder) / steps, 100, "")])
    table("NetHack's three tty keys", ["envs", "steps", "bytes a step, all files"], rows)


def memory_over_bare(kind, steps, buffer_bytes):
    """The env outruns the writer, so the buffer is always full. The one episode never ends."""
    frames = real_frames("MsPacman", 400)
    if kind == "noise":
        frames = np.random.default_rng(0).integers(256, size=frames.shape, dtype=np.uint8)
    rows = as_rows(frames, 8)
    with resident_memory() as bare:
        run(Replay(rows), steps)
    with scratch() as folder, resident_memory() as recording:
        run(gr.RecordDataset(Replay(rows), folder / "run.zarr", buffer_bytes=buffer_bytes), steps)
    return max(recording) - max(bare)


def main():
    nethack()
    rows = []
    for kind, steps, buffer in [
        ("MsPacman", 1_000, 256),
        ("MsPacman", 20_000, 256),
        ("MsPacman", 20_000, 16),
        ("noise", 2_000, 256),
        ("noise", 2_000, 16),
    ]:
        used = in_new_process(memory_over_bare, kind, steps, buffer * MIB)
        rows.append([kind, steps, buffer, at_most(used, buffer + 100, "")])
    header = ["frames of 8 envs", "episode length", "buffer_bytes", "peak over the bare env"]
    table("Memory while recording: MiB", header, rows)
