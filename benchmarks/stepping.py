"""What recording costs the thread that steps."""

import functools
import time

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.frames import Replay, as_rows, real_frames
from benchmarks.measuring import at_least, at_most, in_turns, scratch, seconds, table

# The options of each way to record, and the most that it may take as a multiple of the bare env.
WAYS = {
    "everything": ({}, 1.5),
    "max_bytes": ({"max_bytes": 10**12}, 1.5),
    "keep, which keeps all": ({"keep": lambda summary: True}, 5),
    "episode_trigger, one in 50": ({"episode_trigger": lambda k: k % 50 == 0}, 3),
}


def cartpoles():
    actions = np.random.default_rng(0).integers(2, size=(10_000, 1024))

    def play(options):
        with scratch() as folder:
            started = time.perf_counter()
            envs = gym.make_vec("CartPole-v1", 1024)
            if options is not None:
                envs = gr.RecordDataset(envs, folder / "run.zarr", **options)
            envs.reset(seed=0)
            for row in actions:
                envs.step(row)
            envs.close()
            return (time.perf_counter() - started) / len(actions) * 1e6

    ways = {"bare": None} | {name: options for name, (options, _) in WAYS.items()}
    took = in_turns({name: functools.partial(play, options) for name, options in ways.items()})
    rows = [
        [name, took["bare"], took[name], at_most(took[name] / took["bare"], target)]
        for name, (_, target) in WAYS.items()
    ]
    table("1,024 native CartPoles: µs a step", ["recording", "bare", "recorded", "ratio"], rows)


def spin(duration):
    """Runs pure Python, which holds the GIL."""
    until = time.perf_counter() + duration
    while time.perf_counter() < until:
        sum(range(50))


def latency(kind, count):
    """Times a step and a plain copy of a row in turns, with pauses for the writer to keep up."""
    rows = as_rows(real_frames(kind), count)
    spare, steps, copies = np.empty_like(rows[0]), [], []
    pause = count * 150e-6
    with scratch() as folder, gr.RecordImages(Replay(rows), folder / "run.zarr") as envs:
        actions = envs.unwrapped.actions
        envs.reset()
        for step in range(10_200):
            steps.append(seconds(envs.step, actions) * 1e6)
            time.sleep(pause / 2)
            copies.append(
                seconds(np.copyto, spare, rows[(step + len(rows) // 2) % len(rows)]) * 1e6
            )
            time.sleep(pause / 2)
    copy, median = float(np.median(copies)), float(np.median(steps))
    early, late = float(np.median(steps[:200])), float(np.median(steps[9_900:10_100]))
    return [f"{count} x {kind}", copy, at_most(median, round(2 * copy + 50), ""), early, late]


def under_python(kind):
    """The writer's rate when it is the bottleneck, with the main thread idle or never idle."""
    rows = as_rows(real_frames(kind), 8)

    def rate(busy):
        with scratch() as folder:
            envs = gr.RecordImages(Replay(rows), folder / "run.zarr")
            actions, started = envs.unwrapped.actions, time.perf_counter()
            envs.reset()
            for step in range(2000):
                envs.step(actions)
                # Bursts of steps keep the writer supplied; in between, Python runs for two whole
                # switch intervals, at a pace that is above half of the writer's.
                if busy and step % 25 == 0:
                    spin(0.010)
            envs.close()
            return 2000 * 8 / (time.perf_counter() - started)

    rates = in_turns({"idle": lambda: rate(False), "busy": lambda: rate(True)})
    return [kind, *rates.values(), at_least(rates["busy"] / rates["idle"], 0.5)]


def main():
    cartpoles()
    cases = [("MsPacman", 1), ("MsPacman", 8), ("4x84x84 stacks", 8), ("MuJoCo 128x128", 4)]
    header = ["row", "a copy", "median step", "around step 100", "around step 10,000"]
    table("A step while the writer keeps up: µs", header, [latency(*case) for case in cases])
    header = ["frames", "alone", "beside Python", "kept"]
    table("The writer's frames a second", header, [under_python("MsPacman")])
