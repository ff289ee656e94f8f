"""What it costs to record only some episodes."""

import time

import gymnasium as gym
import numpy as np

import gym_recorders as gr
from benchmarks.episode_statistics import Outcomes, step_time
from benchmarks.measuring import at_most, folder_bytes, in_turns, scratch, seconds, table


def nothing_chosen(count):
    """The trigger is one C call that says no. Its time is counted too."""
    bare = Outcomes(count)
    with scratch() as folder:
        with gr.RecordDataset(
            bare, folder / "run.zarr", episode_trigger=set().__contains__
        ) as recorder:
            stacks = {"bare": bare, "stats": gr.RecordEpisodeStatistics(bare), "recorder": recorder}
            took = in_turns(
                {name: lambda e=envs: step_time(e) for name, envs in stacks.items()}, 21
            )
    statistics, recording = (took[name] - took["bare"] for name in ("stats", "recorder"))
    return [count, statistics, recording, at_most(recording / statistics, 3)]


def one_in_fifty(steps=6000):
    actions = np.random.default_rng(0).integers(2, size=(steps, 8))
    sizes, renders = [], []

    def cartpoles():
        return gym.make_vec("CartPole-v1", 8, "sync", render_mode="rgb_array")

    def play(envs):
        envs.reset(seed=0)
        for row in actions:
            envs.step(row)
        envs.close()

    def recorded():
        with scratch() as folder:
            path = folder / "run.zarr"
            started = time.perf_counter()
            envs = gr.RecordDataset(cartpoles(), path, episode_trigger=lambda k: k % 50 == 0)
            play(gr.RecordImages(envs, path))
            took = time.perf_counter() - started
            copy = gr.save_dataset(path, folder / "copy.zarr", progress=False)
            renders.append(copy.total_steps + len(copy))
            sizes.append(folder_bytes(path) / folder_bytes(folder / "copy.zarr"))
        return took

    def rendering():
        env = gym.make("CartPole-v1", render_mode="rgb_array")
        env.reset(seed=0)
        return seconds(lambda: [env.render() is None for _ in range(renders[0])])

    took = in_turns(
        {"recorded": recorded, "bare": lambda: seconds(play, cartpoles()), "renders": rendering}
    )
    ratio = took["recorded"] / (took["bare"] + took["renders"])
    return [*(1000 * x for x in took.values()), at_most(ratio, 1.3), at_most(sizes[0], 1.3)]


def editing(count):
    """Returns the ms to label and to delete ten episodes."""
    with scratch() as folder:
        with gr.RecordDataset(gym.make_vec("CartPole-v1", 1024), folder / "run.zarr") as envs:
            envs.reset(seed=0)
            for _ in range(count):
                envs.step(envs.action_space.sample())
        dataset = gr.open_dataset(folder / "run.zarr")
        edits = {
            "label": lambda: seconds(lambda: gr.label_episodes(dataset[:10], success=True)),
            "delete": lambda: seconds(gr.delete_episodes, dataset[:10]),
        }
        return [f"{len(dataset):,}", *(1000 * took for took in in_turns(edits).values())]


def main():
    header = ["envs", "statistics", "recorder", "ratio"]
    table(
        "No episode chosen: µs added to a step", header, [nothing_chosen(n) for n in (8, 128, 1024)]
    )
    header = ["recorded", "bare", "renders", "ratio", "bytes over a copy's"]
    table("One episode in 50 with frames, 8 CartPoles: ms", header, [one_in_fifty()])
    table(
        "Editing ten episodes: ms",
        ["episodes", "label", "delete"],
        [editing(n) for n in (100, 10_000)],
    )
