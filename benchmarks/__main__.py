"""Runs the named benchmarks, or all of them, and prints Markdown tables."""

import argparse
import importlib
import os
import platform
import warnings

NAMES = ["episode_statistics", "writing", "stepping", "reading", "footprint", "training"]
NAMES += ["conversion", "commands", "commits", "choosing", "pools", "frame_codecs"]
NAMES += [
    "long_runs",
    "takes",
    "sharing",
    "labels",
    "replay_buffer",
    "sampling",
    "at_size",
    "scaling",
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {NAMES}")
    os.environ.setdefault("CI", "1")  # Rerun then sends no usage statistics
    os.environ.setdefault("HF_HUB_OFFLINE", "1")
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    # Most envs here only replay frames, so they are meant to outrun the writer.
    warnings.filterwarnings("ignore", "The recorder is slow")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}")
    for name in names:
        importlib.import_module(f"benchmarks.{name}").main()
