"""Many large labels: the memory and the time to read a few."""

import tracemalloc

import numpy as np

import gym_recorders as gr
from benchmarks.measuring import MIB, in_new_process, scratch, seconds, table


def reading(path):
    def small_labels():
        return gr.open_dataset(path).labels["success"].sum()

    took, dataset = seconds(small_labels), gr.open_dataset(path)
    tracemalloc.start()
    _ = dataset.labels["success"]
    batches = dataset.windows({"labels/goal": 0}).batches(32)
    return [took, seconds(batches.__getitem__, 0) * 1e3, tracemalloc.get_traced_memory()[1] / MIB]


def row(count):
    goal = np.random.default_rng(0).integers(0, 256, (84, 84, 3), np.uint8)
    with scratch() as folder:
        with gr.DatasetWriter(folder, None, None) as writer:
            for index in range(count):
                labels = {"goal": goal + np.uint8(index % 256), "success": index % 2 == 0}
                writer.add_episode(None, None, [0], terminated=True, truncated=False, labels=labels)
        return [count, count * goal.nbytes / MIB, *in_new_process(reading, folder)]


def main():
    header = ["episodes", "MiB of labels", "s to a small label", "ms for 32 large ones", "peak MiB"]
    table("Large labels", header, [row(1000), row(20_000)])
