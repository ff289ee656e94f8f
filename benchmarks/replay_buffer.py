"""The replay buffer beside those of Stable-Baselines3 and cpprb."""

import functools
import gc
import statistics
import time

import ale_py
import cpprb
import gymnasium as gym
import numpy as np
import psutil
from stable_baselines3.common.buffers import ReplayBuffer as Theirs

import gym_recorders as gr
from benchmarks.measuring import (
    at_least,
    at_most,
    in_new_process,
    in_turns,
    scratch,
    seconds,
    table,
)
from gym_recorders.interop.sb3 import ReplayBuffer as Ours

USUAL_GAMES = ["Pong", "Breakout", "MsPacman"]
BUSY_GAMES = ["SpaceInvaders", "Enduro", "Riverraid", "BeamRider"]
CAPACITY = 20_480
gym.register_envs(ale_py)


def atari(game, envs):
    options = {"reward_clipping": False, "autoreset_mode": "SameStep"}
    return gym.make_vec(f"ALE/{game}-v5", envs, **options)


def play(envs, count):
    """Returns the spaces, and the arguments of `count` calls of Stable-Baselines3's `add`."""
    seen, calls, infos = envs.reset(seed=0)[0], [], [{}] * envs.num_envs
    envs.action_space.seed(0)
    for _ in range(count):
        actions = envs.action_space.sample()
        after, rewards, terminated, truncated, about = envs.step(actions)
        following, done = after, terminated | truncated
        if done.any():
            following = after.copy()
            following[done] = np.stack(about["final_obs"][done])
        calls.append((seen, following, actions, np.float32(rewards), done, infos))
        seen = after
    return (envs.single_observation_space, envs.single_action_space), calls


def steps_of(name, envs, count):
    if name in USUAL_GAMES + BUSY_GAMES:
        return play(atari(name, envs), count)
    mode = {"autoreset_mode": "SameStep"}
    return play(gym.make_vec(name, envs, "sync", vector_kwargs=mode), count)


def fill(buffer, calls):
    for call in calls:
        buffer.add(*call)


def bytes_each(kind, name, capacity, count):
    """Returns the process's growth after two rounds of the ring, for each transition."""
    spaces, calls = steps_of(name, 8, count // 8)
    fill(kind(64, *spaces, "cpu", 8), calls[:20])
    gc.collect()
    before = psutil.Process().memory_info().rss
    buffer = kind(capacity, *spaces, "cpu", 8)
    for _ in range(2 * capacity // count):
        fill(buffer, calls)
    return (psutil.Process().memory_info().rss - before) / capacity


def memory():
    theirs = in_new_process(bytes_each, Theirs, "Pong", CAPACITY, CAPACITY)
    games = USUAL_GAMES + BUSY_GAMES
    ours = {x: in_new_process(bytes_each, Ours, x, 2 * CAPACITY, CAPACITY) for x in games}
    rows = [[game, theirs, size, at_least(theirs / size, 20)] for game, size in ours.items()]
    mean = statistics.mean(ours[game] for game in USUAL_GAMES)
    rows.append(["mean of the first three", theirs, mean, at_least(theirs / mean, 50)])
    sizes = [in_new_process(bytes_each, x, "Hopper-v5", 10**6, 8000) for x in (Theirs, Ours)]
    return [*rows, ["Hopper-v5", *sizes, at_least(sizes[0] / sizes[1], 1)]]


def microseconds(call, *arguments, count=50):
    return seconds(lambda: [call(*arguments) is None for _ in range(count)]) / count * 1e6


def speed(name, envs):
    """Both have been round their rings once, so that no memory is touched for the first time."""
    spaces, calls = steps_of(name, envs, CAPACITY // envs)
    buffers = [kind(CAPACITY, *spaces, "cpu", envs) for kind in (Theirs, Ours)]

    def row(work, measure, target):
        took = in_turns({x: functools.partial(measure, x) for x in buffers}).values()
        return [name, work, *took, at_most(np.divide(*reversed(took)), target)]

    for buffer in buffers:
        fill(buffer, calls)
    rows = [row(f"add {envs}", lambda x: seconds(fill, x, calls) / len(calls) * 1e6, 2)]
    for size in (32, 256) if envs > 1 else ():
        rows.append(row(f"sample {size}", lambda x, n=size: microseconds(x.sample, n), 1))
    return rows


def prioritized(count=10**6, envs=1000):
    rng, space = np.random.default_rng(0), gym.spaces.Box(-9, 9, (17,))
    ours = gr.ReplayBuffer(space, gym.spaces.Box(-1, 1, (6,)), count, alpha=0.6)
    shapes = {"obs": 17, "act": 6, "rew": 1, "done": 1, "next_obs": 17}
    theirs = cpprb.PrioritizedReplayBuffer(count, {k: {"shape": x} for k, x in shapes.items()})
    for _ in range(count // envs):
        row = {k: rng.random((envs, x), np.float32) for k, x in shapes.items()}
        theirs.add(**row)
        ours.add(row["obs"], row["act"], row["rew"], *np.zeros((2, envs), bool), row["next_obs"])

    def use(buffer, ids):
        buffer.update_priorities(buffer.sample(256, beta=0.4)[ids], rng.random(256))

    took = in_turns(
        {
            "cpprb": lambda: microseconds(use, theirs, "indexes"),
            "ours": lambda: microseconds(use, ours, "id"),
        },
        15,
    )
    return [
        "a million states, cpprb",
        "sample and update 256",
        *took.values(),
        at_most(took["ours"] / took["cpprb"], 1),
    ]


def reopening(count=10**6):
    """The env runs alone for a tenth of the steps, which gives its time without the recorder's."""
    envs = atari("Breakout", 8)
    spaces, actions = (
        (envs.single_observation_space, envs.single_action_space),
        np.random.default_rng(0).integers(4, size=(count // 8, 8)),
    )
    envs.reset(seed=0)
    making = 10 * seconds(lambda: [envs.step(row) is None for row in actions[::10]])
    with scratch() as folder:
        with (
            gr.ReplayBuffer(*spaces, count, path=folder / "b") as buffer,
            gr.RecordDataset(envs, buffer) as envs,
        ):
            envs.reset(seed=0)
            for row in actions:
                envs.step(row)
        started = time.perf_counter()
        buffer = gr.ReplayBuffer(*spaces, count, path=folder / "b")
        took = time.perf_counter() - started
    return [f"{len(buffer):,}", buffer.nbytes / 1e6, making, took, at_most(took / making, 0.1)]


def main():
    table("Replay buffer: bytes a transition", ["env", "SB3", "ours", "smaller by"], memory())
    cases = [(name, envs) for name in ("Breakout", "MsPacman", "Hopper-v5") for envs in (1, 8)]
    rows = [row for case in cases for row in in_new_process(speed, *case)]
    table("Replay buffer: µs", ["env", "work", "theirs", "ours", "ratio"], [*rows, prioritized()])
    header = ["transitions", "MB in memory", "seconds of the env", "to reopen", "ratio"]
    table("Reopening a replay buffer of Breakout", header, [reopening()])
