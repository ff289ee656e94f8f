"""Shuffled batches of large columns and many parts, mixtures, and augmentation."""

import functools
import importlib.util
import itertools
import multiprocessing
import shutil

import gymnasium as gym
import numpy as np
import psutil

import gym_recorders as gr
from benchmarks.measuring import (
    MIB,
    at_least,
    at_most,
    in_new_process,
    in_turns,
    scratch,
    seconds,
    table,
)
from benchmarks.scaling import record_cartpoles
from gym_recorders import augment

NAMES = ["observations", "actions", "rewards", "next_observations", "terminations", "truncations"]
CACHE_MIB = 256


def write_humanoids(path):
    spaces = gym.spaces.Box(-np.inf, np.inf, (348,), np.float64), gym.spaces.Box(-1, 1, (17,))
    rng = np.random.default_rng(0)
    with gr.DatasetWriter(path, *spaces) as writer:
        for _ in range(400):
            values = (
                rng.normal(size=(1001, 348)),
                rng.random((1000, 17), np.float32),
                rng.random(1000),
            )
            writer.add_episode(*values, terminated=False, truncated=True)


def drain(batches, count=None):
    for _ in itertools.islice(batches, count):
        pass


def private_mib(process):
    """Returns the memory that no file backs. The system can drop a file's pages at any time."""
    memory = process.memory_info()
    return (memory.rss - memory.shared) / MIB


def read_in_order(path):
    dataset = gr.open_dataset(path)
    if len(dataset) < 10_000:
        drain((episode.observations, episode.actions, episode.rewards) for episode in dataset)
    else:  # a million short episodes would time Python
        drain(dataset.transitions().batches(2**16, shuffle=False))


def epochs(path, size):
    process = psutil.Process()
    before = private_mib(process)
    windows = gr.open_dataset(path).transitions()
    first, warm = (seconds(drain, windows.batches(size, seed=seed)) for seed in (0, 1))
    private = private_mib(process) - before
    arrays = {
        name: np.empty((len(windows), *x.shape), x.dtype)
        for name, x in windows[0].items()
        if name in NAMES
    }
    for start in range(0, len(windows), 2**14):
        piece = windows[start : start + 2**14]
        for name, array in arrays.items():
            array[start : start + 2**14] = piece[name]
    order = np.random.default_rng(0).permutation(len(windows))[: len(windows) // size * size]

    def in_ram():  # its shuffle is made beforehand, and is not timed
        for indices in order.reshape(-1, size):
            yield {name: array[indices] for name, array in arrays.items()}

    took = in_turns(
        {
            "ours": lambda: seconds(drain, windows.batches(size), 1000),
            "NumPy": lambda: seconds(drain, in_ram(), 1000),
        }
    )
    return first, warm, private, took


def work_in_worker(batches, ready, done):
    drain(batches)
    ready.release()
    done.wait()


def shared_by_workers(path, size):
    """Returns the MiB of mapped files in four spawned workers, counting a shared page once."""
    windows, context = gr.open_dataset(path).transitions(), multiprocessing.get_context("spawn")
    ready, done = context.Semaphore(0), context.Event()
    of_ranks = [windows.batches(size, seed=seed) for seed in range(4)]
    workers = [context.Process(target=work_in_worker, args=(x, ready, done)) for x in of_ranks]
    for worker in workers:
        worker.start()
    for _ in workers:
        ready.acquire()
    maps = [x for worker in workers for x in psutil.Process(worker.pid).memory_maps()]
    done.set()
    for worker in workers:
        worker.join()
    return sum(x.pss for x in maps if "/#" in x.path) / MIB


def large_columns():
    rows = []
    cartpoles = functools.partial(record_cartpoles, steps=3 * 10**7)
    for name, write, size in [("Humanoid", write_humanoids, 256), ("CartPole", cartpoles, 1024)]:
        with scratch() as folder:
            write(folder)
            in_order = seconds(read_in_order, folder)
            first, warm, private, took = in_new_process(epochs, folder, size)
            rows.append([name, size, *(x * 1e3 for x in took.values())])
            rows[-1] += [at_most(took["ours"] / took["NumPy"], 3), first, warm, in_order]
            rows[-1] += [
                at_most((first - warm) / in_order, 1),
                at_most(private, CACHE_MIB + 100, ""),
            ]
            rows[-1].append(shared_by_workers(folder, size) if name == "Humanoid" else "")
    header = [
        "steps",
        "batch",
        "µs a batch",
        "NumPy",
        "ratio",
        "s, first epoch",
        "warm",
        "in order",
    ]
    table("Large columns", [*header, "extra reads", "private MiB", "MiB shared by 4 workers"], rows)


def many_parts():
    with scratch() as folder:
        record_cartpoles(folder / "one", 10**6, 4000)
        record_cartpoles(folder / "many", 1000, 4, part="0")
        for part in range(1, 1000):
            shutil.copytree(folder / "many/parts/0", folder / f"many/parts/{part}")
        opening = in_turns({"open": lambda: seconds(gr.open_dataset, folder / "many")})["open"]
        dataset = gr.open_dataset(folder / "many")
        refreshing = seconds(dataset.refresh)
        windows = {name: gr.open_dataset(folder / name).transitions() for name in ("many", "one")}
        drain(x[:] for x in windows.values())
        took = in_turns(
            {k: functools.partial(seconds, drain, x.batches(256), 1000) for k, x in windows.items()}
        )
    row = [at_most(opening, 1, " s"), f"{refreshing:.2f}", *(x * 1e3 for x in took.values())]
    header = ["to open", "s to refresh", "µs a batch of 256", "with one part", "ratio"]
    table("1,000 parts", header, [[*row, at_most(took["many"] / took["one"], 2)]])


def mixtures():
    from benchmarks.frames import Replay, as_rows, real_frames, run

    rows = []
    with scratch() as folder:
        for name in "ab":
            record_cartpoles(folder / f"CartPole-{name}", 10**6)
            frames = Replay(as_rows(real_frames("MsPacman"), 8), 249)
            run(gr.RecordDataset(frames, folder / f"MsPacman-{name}"), 500)
        for kind, size, count in (("CartPole", 256, 2000), ("MsPacman", 64, 50)):
            sources = [gr.open_dataset(folder / f"{kind}-{name}").transitions() for name in "ab"]
            both = gr.mix(sources, [0.7, 0.3]).batches(size, num_batches=count)
            contenders = {"mixture": both, "one": sources[0].batches(size)[:count]}
            took = in_turns(
                {k: functools.partial(seconds, drain, x) for k, x in contenders.items()}
            )
            times = (x / count * 1e6 for x in took.values())
            rows.append([kind, size, *times, at_most(took["mixture"] / took["one"], 1.5)])
    table("Two sources: µs a batch", ["steps", "batch", "mixed", "one source", "ratio"], rows)


def augmentation():
    if importlib.util.find_spec("torchvision") is None:
        print("\nThe augmentations are left out, as torchvision is not installed.")
        return
    import cv2
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    rng, rows = np.random.default_rng(0), []
    for side in (84, 224):
        batch = {"x": rng.integers(0, 256, (64, 2, side, side, 3), np.uint8)}
        items, crop = torch.from_numpy(batch["x"]).movedim(-1, -3), side * 9 // 10
        pairs = {
            "RandomCrop": (augment.RandomCrop("x", crop), v2.RandomCrop(crop)),
            "RandomCrop, resized": (
                augment.RandomCrop("x", crop, side),
                v2.Compose([v2.RandomCrop(crop), v2.Resize(side)]),
            ),
            "RandomShift": (augment.RandomShift("x"), v2.RandomCrop(side, 4, padding_mode="edge")),
            "Resize": (augment.Resize("x", 64), v2.Resize(64)),
            "ColorJitter": (
                augment.ColorJitter("x", 0.3, 0.3, 0.3, 0.1),
                v2.ColorJitter(0.3, 0.3, 0.3, 0.1),
            ),
        }
        for name, (ours, theirs) in pairs.items():
            took = in_turns(
                {
                    "ours": functools.partial(seconds, ours, batch, rng),
                    "theirs": lambda f=theirs, x=items: seconds(
                        lambda: torch.stack(list(map(f, x)))
                    ),
                }
            )
            times = (x * 1e3 for x in took.values())
            rows.append([name, side, *times, at_least(took["theirs"] / took["ours"], 1)])
    header = ["transform", "side", "ours", "torchvision", "faster by"]
    table("64 items of two frames, on one thread: ms", header, rows)


def main():
    large_columns()
    many_parts()
    mixtures()
    augmentation()
