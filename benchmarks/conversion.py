"""Importing against reading in place: imitation's trajectories, and batches from RLDS."""

import hashlib
import os

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.frames import real_frames
from benchmarks.measuring import at_least, in_new_process, scratch, seconds, table
from gym_recorders.interop import export_dataset, import_dataset

FRAMES = 2000


def import_and_index(kind, folder):
    """Returns the seconds of each. imitation takes up to a minute, so it is timed once."""
    os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
    from imitation.data import serialize, types

    frames = real_frames(kind, FRAMES)
    actions, rewards = np.zeros(FRAMES - 1, int), np.zeros(FRAMES - 1)
    serialize.save(
        folder / "saved", [types.TrajectoryWithRew(frames, actions, None, True, rewards)]
    )
    ours = [seconds(import_dataset, folder / "saved", folder / f"{n}.zarr") for n in range(3)]
    np.testing.assert_array_equal(gr.open_dataset(folder / "0.zarr")[0].observations, frames)
    trajectories = serialize.load(folder / "saved")
    return float(np.median(ours)), seconds(trajectories.__getitem__, 0)


def imitation_table():
    rows = []
    for kind in ("MsPacman", "4x84x84 stacks"):
        with scratch() as folder:
            ours, theirs = in_new_process(import_and_index, kind, folder)
        rows.append([kind, f"{ours:.2f}", theirs, at_least(theirs / ours, 20)])
    header = ["Frames", "Importing it", "imitation indexing it once", "Faster"]
    table(f"A trajectory of {FRAMES:,} frames saved by imitation (s)", header, rows)


def digest(batches):
    total = hashlib.sha256()
    for batch in batches:
        for name in sorted(batch):
            total.update(batch[name].tobytes())
    return total.hexdigest()[:12]


def rlds_table():
    frames, rng = real_frames("MsPacman", FRAMES), np.random.default_rng(0)
    spaces = gym.spaces.Box(0, 255, frames.shape[1:], np.uint8), gym.spaces.Box(-1, 1, (7,))
    with scratch() as folder:
        with gr.DatasetWriter(folder / "run.zarr", *spaces) as writer:
            for seen in np.split(frames, 20):
                actions = rng.uniform(-1, 1, (len(seen) - 1, 7)).astype(np.float32)
                writer.add_episode(seen, actions, actions[:, 0], terminated=True, truncated=False)
        export_dataset(folder / "run.zarr", folder / "rlds", "rlds")
        (folder / "rlds" / "gym_recorders.json").unlink()  # so that it is read as anyone's
        took = seconds(import_dataset, folder / "rlds", folder / "imported.zarr")
        digests = []
        for workers in range(5):
            dataset = gr.open_dataset(folder / "imported.zarr")
            windows = dataset.windows({"observations/image": [-1, 0], "actions": range(4)})
            digests.append(digest(windows.batches(64, seed=0, workers=workers)))
    verdict = "met" if len(set(digests)) == 1 else "MISSED"
    table(
        f"{FRAMES:,} MsPacman frames in RLDS: five shuffled passes, on 0 to 4 threads",
        ["Importing it (s)", "SHA-256 of each pass", "Identical"],
        [[took, " ".join(digests), verdict]],
    )


def main():
    imitation_table()
    rlds_table()
