"""Whole commands on a million episodes, on a dataset of frames, and on one long episode."""

import contextlib
import subprocess
import sys
import time

import psutil

import gym_recorders as gr
from benchmarks.frames import Replay, as_rows, real_frames, run
from benchmarks.measuring import MIB, at_most, folder_bytes, scratch, table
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
    return time.perf_counter() - started, peak / MIB


def shown(cost):
    return "{:.1f} s, {:.0f} MiB".format(*cost)


def view_cost(steps):
    with scratch() as folder:
        rows = as_rows(real_frames("Breakout"), 1)
        run(gr.RecordDataset(Replay(rows), folder / "run.zarr"), steps)
        assert len(gr.open_dataset(folder / "run.zarr")[0]) == steps
        return time_and_memory(["view", "-o", "episode.rrd"], folder)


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
            costs = [shown(time_and_memory(command, folder)) for command in COMMANDS]
        rows.append([name, f"{len(dataset):,} / {dataset.total_steps:,}", size, *costs])
    header = ["dataset", "episodes / steps", "MiB on disk", *(command[0] for command in COMMANDS)]
    table("Commands: wall time and peak memory", header, rows)
    short, long = view_cost(2_000), view_cost(40_000)
    row = [shown(short), shown(long), at_most(long[1] / short[1], 1.25)]
    table("`view` of one episode of Breakout", ["2,000 steps", "40,000 steps", "memory"], [row])
