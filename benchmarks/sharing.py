"""A zip beside its folder, and LeRobot's loader on a link beside its own video.

The second needs LeRobot 0.7.1 in the same environment, as `.ci/peers lerobot` makes one.
"""

import functools
import importlib
import importlib.util
import itertools

import gymnasium as gym
import numpy as np
import torch

import gym_recorders as gr
from benchmarks.measuring import at_least, at_most, in_turns, scratch, seconds, table
from benchmarks.photographs import FPS, photographs
from benchmarks.takes import record_takes

BATCH = 32
CAMERAS = ["observation.images.front", "observation.images.wrist"]


def consume(batches, count):
    for _ in itertools.islice(batches, count):
        pass


def loader(dataset, workers):
    """Returns endless batches, once the workers have started."""
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
    batches = iter(
        torch.utils.data.DataLoader(dataset, BATCH, sampler=sampler, num_workers=workers)
    )
    consume(batches, 5)
    return batches


def items_a_second(make, count):
    """Each turn has workers of its own, so that none reads ahead during another's turn."""
    return count * BATCH / seconds(consume, make(), count)


def record_small_frames(path):
    frames = np.ascontiguousarray(photographs("bikes")[:, :84, :84])
    with gr.DatasetWriter(path, None, gym.spaces.Discrete(2)) as writer:
        for _ in range(100):
            zeros, images = np.zeros(119, int), {"front": frames}
            writer.add_episode(None, zeros, None, terminated=1, truncated=0, images=images)


def zip_row(name, record, count):
    with scratch() as folder:
        record(folder / "run.zarr")
        readers = {}
        for form in ("copy.zarr", "copy.zarr.zip"):
            windows = gr.save_dataset(folder / "run.zarr", folder / form).windows(
                {"images": 0, "actions": [0, 1, 2]}
            )
            readers[form, 0] = functools.partial(windows.batches, BATCH, epochs=99)
            readers[form, 2] = functools.partial(loader, windows, 2)
        rates = in_turns(
            {k: functools.partial(items_a_second, x, count) for k, x in readers.items()}
        )
    return [
        name,
        *(at_most(rates["copy.zarr", n] / rates["copy.zarr.zip", n], 1.2) for n in (0, 2)),
    ]


def write_with_lerobot(dataset, path, lerobot):
    """With its own writer and its default codec."""
    joints = {"dtype": "float32", "shape": (6,), "names": None}
    video = {"dtype": "video", "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    features = {"observation.state": joints, "action": joints} | dict.fromkeys(CAMERAS, video)
    written = lerobot.create(
        "local/takes", FPS, features, path, streaming_encoding=True, encoder_drop_on_full=False
    )
    for take in dataset:
        for step, action in enumerate(take.actions):
            frames = {name: take.images[name.rpartition(".")[2]][step] for name in CAMERAS}
            written.add_frame(
                {"observation.state": action, "action": action, "task": "pick"} | frames
            )
        written.save_episode()
    written.finalize()


def lerobot_rows():
    importlib.import_module("gym_recorders.interop.lerobot_reader")
    lerobot = importlib.import_module("lerobot.datasets.lerobot_dataset").LeRobotDataset
    # As its trainer opens a dataset for ACT.
    options = {"delta_timestamps": {"action": np.arange(100) / FPS}, "return_uint8": True}
    with scratch() as folder:
        datasets, linking = {}, {}
        for codec in ("plain", "h264", "jpeg"):
            record_takes(folder / f"{codec}.zarr", codec, [300] * 4)
            export = (folder / f"{codec}.zarr", folder / codec, "lerobot")
            if codec == "plain":
                write_with_lerobot(gr.open_dataset(export[0]), folder / codec, lerobot)
            else:
                linking[codec] = seconds(lambda x=export: gr.interop.export_dataset(*x, link=True))
            datasets[codec] = lerobot("local/takes", folder / codec, **options)
        rates = {}
        for workers in (2, 0):  # its decoders must not be open at a fork
            makers = {
                (k, workers): functools.partial(loader, x, workers) for k, x in datasets.items()
            }
            readers = {k: functools.partial(items_a_second, x, 15) for k, x in makers.items()}
            rates |= in_turns(readers, 3)
    rows = [["its own video", "", rates["plain", 0], rates["plain", 2], ""]]
    for codec, target in {"h264": 1, "jpeg": 2}.items():
        ratio = at_least(rates[codec, 2] / rates["plain", 2], target)
        rows.append([f"a link to {codec}", linking[codec], rates[codec, 0], rates[codec, 2], ratio])
    return rows


def main():
    takes = functools.partial(record_takes, codec="h264", lengths=[300] * 2)
    rows = [
        zip_row("84x84, lossless", record_small_frames, 300),
        zip_row("640x480, H.264", takes, 8),
    ]
    table(
        "Shuffled batches: a zip's time over its folder's",
        ["frames", "batches", "DataLoader"],
        rows,
    )
    if importlib.util.find_spec("lerobot"):
        header = ["from", "seconds to link", "no workers", "two workers", "ratio"]
        table("LeRobot's loader, two 640x480 cameras: items a second", header, lerobot_rows())
