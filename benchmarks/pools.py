"""Asynchronous pools against synchronous ones, and whole rollouts against the wrapper."""

import time

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv

import gym_recorders as gr
from benchmarks.measuring import at_most, in_turns, scratch, seconds, table

FRAMES = 16_000
ENVS, STEPS, ROLLOUTS = 1024, 128, 16


def breakout(batch_size, record):
    """Returns the µs a frame, from the first reset to the end of `close()`."""
    actions = np.random.default_rng(0).integers(4, size=(FRAMES // batch_size, batch_size))
    envs = AtariVectorEnv("breakout", 16, batch_size=batch_size)
    with scratch() as folder:
        started = time.perf_counter()
        envs = gr.RecordDataset(envs, folder / "run.zarr") if record else envs
        envs.reset(seed=0)
        for row in actions:
            envs.step(row)
        envs.close()
        return (time.perf_counter() - started) / FRAMES * 1e6


class Replayed(gym.vector.VectorEnv):
    """Returns stored rows, so that the wrapper is timed on the rollouts' own data."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012
    num_envs = ENVS
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, observations, *outcomes):
        self.first, self.rows = (
            observations[0],
            zip(np.roll(observations, -1, 0), *outcomes, strict=True),
        )

    def reset(self, *, seed=None, options=None):
        return self.first, {}

    def step(self, actions):
        *result, following = next(self.rows)
        return *result, {"final_obs": following}


def rollouts():
    rng, shape = np.random.default_rng(0), (ROLLOUTS * STEPS, ENVS)
    observations, following = rng.normal(size=(2, *shape, 4)).astype(np.float32)
    actions, rewards = rng.integers(2, size=shape), np.ones(shape, np.float32)
    flags = rng.random(shape) < 1 / 22, np.zeros(shape, bool)
    # As in a real rollout. Otherwise each step would look like a reset.
    following[:-1][~flags[0][:-1]] = observations[1:][~flags[0][:-1]]

    def wrapper(env, path):
        with gr.RecordDataset(env, path) as envs:
            envs.reset()
            for row in actions:
                envs.step(row)

    def writer(env, path):
        with gr.DatasetWriter(path, env.single_observation_space, env.single_action_space) as out:
            for rows in np.arange(len(actions)).reshape(-1, STEPS):
                span = slice(rows[0], rows[-1] + 1)
                steps = [x[span] for x in (observations, actions, rewards, *flags)]
                out.add_rollout(*steps, next_observations=following[span])

    def timed(record):
        env = Replayed(observations, rewards, *flags, following)
        with scratch() as folder:
            return seconds(record, env, folder / "run.zarr") / ROLLOUTS * 1000

    took = in_turns({"add_rollout": lambda: timed(writer), "wrapper": lambda: timed(wrapper)})
    row = [*took.values(), at_most(took["add_rollout"] / took["wrapper"], 1)]
    table("A rollout of 1,024 envs by 128 steps: ms", [*took, "ratio"], [row])


def main():
    cases = {
        "sync, bare": (16, False),
        "sync": (16, True),
        "async, bare": (4, False),
        "async": (4, True),
    }
    took = in_turns({name: lambda case=case: breakout(*case) for name, case in cases.items()}, 3)
    row = [*took.values(), at_most(took["async"] / took["sync"], 1.3)]
    table("16 Breakout envs, all at once or in batches of 4: µs a frame", [*took, "ratio"], [row])
    rollouts()
