"""Reading one episode of 2,000 frames, from opening the dataset on. Files are in the page cache."""

import functools

import numpy as np

import gym_recorders as gr
from benchmarks import peers
from benchmarks.frames import GAMES, KINDS, Replay, real_frames, run
from benchmarks.measuring import at_least, in_turns, scratch, seconds, table

# Nested lists take a minute for the whole episode, and their time is linear in its length.
NESTED_FRAMES = 20
TARGETS = {"h5py+zstd": 1.2, "Minari": 5, "nested lists": 300, "TensorStore": None}


def measure(kind, folder):
    frames = real_frames(kind)
    run(gr.RecordDataset(Replay(frames[:, None]), folder / "run.zarr"), len(frames) - 1)
    peers.write_h5(folder, frames, 1, peers.H5_ZSTD)
    peers.write_tensorstore(folder, frames, 1)
    peers.write_minari(folder, frames)
    peers.write_nested_lists(folder, frames[:NESTED_FRAMES])
    readers = {
        "ours": lambda: gr.open_dataset(folder / "run.zarr")[0].observations,
        "h5py+zstd": lambda: peers.open_h5(folder)[:],
        "Minari": lambda: peers.open_minari(folder)[0].observations,
        "nested lists": lambda: peers.read_nested_lists(folder),
        "TensorStore": lambda: peers.open_tensorstore(folder).read().result(),
    }
    assert np.array_equal(readers["ours"](), frames)

    def timed(read):
        # A virtual machine hands idle memory back to its host, and whoever touches it next pays
        # more than the whole read costs. So each reader finds as much just freed.
        frames.copy()
        return seconds(read)

    took = in_turns({name: functools.partial(timed, read) for name, read in readers.items()})
    took["nested lists"] *= len(frames) / NESTED_FRAMES
    return {name: value * 1e3 for name, value in took.items()}


def main():
    times, ratios = [], []
    for kind in KINDS:
        with scratch() as folder:
            took = measure(kind, folder)
        times.append([kind, *took.values()])
        ratios.append([kind])
        for peer, target in TARGETS.items():
            ratio = took[peer] / took["ours"]
            ratios[-1].append(
                at_least(ratio, target) if target and kind in GAMES else f"{ratio:.3g}x"
            )
    table("Reading 2,000 frames: ms", ["frames", *took], times)
    table("Reading: ratios", ["frames", *(f"than {peer}" for peer in TARGETS)], ratios)
