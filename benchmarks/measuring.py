"""Timing contenders in turns, watching memory, and printing the results."""

import contextlib
import multiprocessing
import pathlib
import statistics
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import psutil

MIB = 2**20


@contextlib.contextmanager
def scratch():
    """Yields a folder that is deleted afterwards. TMPDIR chooses the disk."""
    with tempfile.TemporaryDirectory() as folder:
        yield pathlib.Path(folder)


def seconds(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def in_turns(contenders, rounds=5):
    """Returns the median of what each contender returns. Taking turns, they share the noise."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: statistics.median(values) for name, values in results.items()}


def folder_bytes(folder):
    return sum(file.stat().st_size for file in pathlib.Path(folder).rglob("*") if file.is_file())


@contextlib.contextmanager
def resident_memory():
    """Yields a list that gets the process's resident MiB every 5 ms."""
    process, samples, done = psutil.Process(), [], threading.Event()

    def watch():
        while not samples or not done.wait(0.005):
            samples.append(process.memory_info().rss / MIB)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def in_new_process(call, *arguments):
    """Runs a call where nothing measured earlier is in memory."""
    quiet = ("ignore", "The recorder is slowing")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, warnings.filterwarnings, quiet) as pool:
        return pool.submit(call, *arguments).result()


def at_least(value, target, unit="x"):
    shown = f"{value:.3g}" if value < 999 else f"{value:,.0f}"
    return f"{shown}{unit} (at least {target}: {'met' if value >= target else 'MISSED'})"


def at_most(value, target, unit="x"):
    return f"{value:.3g}{unit} (at most {target:g}: {'met' if value <= target else 'MISSED'})"


def table(title, header, rows):
    print(f"\n### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        cells = [f"{c:,.{1 if c < 100 else 0}f}" if isinstance(c, float) else str(c) for c in row]
        print("| " + " | ".join(cells) + " |", flush=True)
