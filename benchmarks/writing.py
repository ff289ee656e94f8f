"""Writing frames, from the first reset to the end of `close()`."""

import functools

import zstandard

import gym_recorders as gr
from benchmarks import peers
from benchmarks.frames import GAMES, KINDS, Replay, as_rows, real_frames, run
from benchmarks.measuring import at_least, at_most, folder_bytes, in_turns, scratch, seconds, table

ENVS = 8
LAPS = 4
# The slow peers get a part of the frames.
SHORT = 800


def per_frame(write, count, sizes=None):
    with scratch() as folder:
        took = seconds(write, folder)
        if sizes is not None:
            sizes.append(folder_bytes(folder) / count)
    return took / count * 1e6


def measure(kind):
    frames = real_frames(kind)
    rows, count, sizes = as_rows(frames, ENVS), LAPS * len(frames), []
    compressor = zstandard.ZstdCompressor(level=1)

    def ours(folder):
        run(gr.RecordImages(Replay(rows), folder / "run.zarr"), count // ENVS - 1)

    writers = {
        "ours": (ours, count, sizes),
        "zstd": (lambda _: [compressor.compress(frame) for frame in frames], len(frames)),
        "h5py+zstd": (lambda to: peers.write_h5(to, frames, LAPS, peers.H5_ZSTD), count),
        "TensorStore": (lambda to: peers.write_tensorstore(to, frames, LAPS, ENVS), count),
        "TensorStore, borrowing": (lambda to: peers.write_tensorstore(to, frames, LAPS), count),
        "h5py+gzip": (lambda to: peers.write_h5(to, frames[:SHORT], 1, peers.H5_GZIP), SHORT),
        "Minari": (lambda to: peers.record_minari(to, frames[:SHORT]), SHORT),
        "Minari from arrays": (lambda to: peers.write_minari(to, frames[:SHORT]), SHORT),
    }
    times = in_turns({name: functools.partial(per_frame, *how) for name, how in writers.items()})
    return times, frames[0].nbytes / sizes[0]


def main():
    targets = {
        "h5py+zstd": 1.2,
        "TensorStore": 1,
        "TensorStore, borrowing": 1,
        "h5py+gzip": 5,
        "Minari": 15,
    }
    times, ratios = [], []
    for kind in KINDS:
        took, shrinks = measure(kind)
        times.append([kind, *took.values(), f"{shrinks:.1f}x"])
        ratios.append([kind, at_most(took["ours"] / took["zstd"], 1.5)])
        for peer, target in targets.items():
            ratio = took[peer] / took["ours"]
            ratios[-1].append(at_least(ratio, target) if kind in GAMES else f"{ratio:.3g}x")
    table("Writing: µs a frame", ["frames", *took, "ours is smaller by"], times)
    table("Writing: ratios", ["frames", "of zstd alone", *(f"than {p}" for p in targets)], ratios)
