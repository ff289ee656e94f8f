"""Whole commands on a dataset of a million episodes, and on one of frames."""

import contextlib
import subprocess
import sys
import time

import psutil

import gym_recorders as gr
from benchmarks.frames import Replay, as_rows, real_frames, run
from benchmarks.measuring import MIB, folder_bytes, scratch, table
from benchmarks.scaling import record_cartpoles

COMMANDS = [["info"], ["verify"], ["plot", "-o", "plot.png"], ["report", "-o", "report.html"]]


def time_and_memory(command, folder):
    started, peak = time.perf_counter(), 0
    line = [sys.executable, "-m", "gym_recorders", *command, "run.zarr"]
    process = psutil.Popen(line, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0
    return f"{time.perf_counter() - started:.1f} s, {peak / MIB:.0f} MiB"


def record_frames(path):
    run(gr.RecordDataset(Replay(as_rows(real_frames("Breakout"), 8), 499), path), 4500)


def main():
    rows = []
    for name, record in [
        ("CartPole", lambda path: record_cartpoles(path, 23 * 10**6)),
        ("Breakout", record_frames),
    ]:
        with scratch() as folder:
            record(folder / "run.zarr")
            dataset, size = gr.open_dataset(folder / "run.zarr"), folder_bytes(folder) / MIB
            costs = [time_and_memory(command, folder) for command in COMMANDS]
        rows.append([name, f"{len(dataset):,} / {dataset.total_steps:,}", size, *costs])
    header = ["dataset", "episodes / steps", "MiB on disk", *(command[0] for command in COMMANDS)]
    table("Commands: wall time and peak memory", header, rows)
