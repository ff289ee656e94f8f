"""The time that a statistics wrapper adds to a step."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

import gym_recorders as gr
from benchmarks.measuring import at_least, at_most, in_turns, seconds, table

STEPS = 1000
IMPORTS = """
import time
started = time.perf_counter()
import gymnasium
between = time.perf_counter()
from gym_recorders import RecordEpisodeStatistics
print((time.perf_counter() - between) / (between - started))
"""


class Outcomes(VectorEnv):
    """Replays what real CartPoles returned, so that the env's own time does not blur the rest."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, count):
        envs = gym.make_vec("CartPole-v1", count)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        self.num_envs = count
        self.single_observation_space = envs.single_observation_space
        self.single_action_space = envs.single_action_space
        self.outcomes = [envs.step(envs.action_space.sample())[1:4] for _ in range(STEPS)]

    def reset(self, *, seed=None, options=None):
        self.remaining = iter(self.outcomes)
        return None, {}

    def step(self, actions):
        return None, *next(self.remaining), {}


def step_time(envs):
    envs.reset()
    return seconds(lambda: [envs.step(None)[0] for _ in range(STEPS)]) / STEPS * 1e6


def import_share():
    """Returns the time to import the wrapper in a new process, in percent of Gymnasium's."""
    return 100 * float(subprocess.check_output([sys.executable, "-c", IMPORTS]))


def main():
    rows = []
    for count, target in ((8, 4), (1024, 4), (16384, 6.5)):
        bare = Outcomes(count)
        ours = gr.RecordEpisodeStatistics(bare)
        theirs = gym.wrappers.vector.RecordEpisodeStatistics(bare)
        stacks = {"bare": bare, "ours": ours, "theirs": theirs}
        times = in_turns({name: lambda e=envs: step_time(e) for name, envs in stacks.items()}, 41)
        assert np.array_equal(ours.return_queue, theirs.return_queue)
        added = [times[name] - times["bare"] for name in ("ours", "theirs")]
        rows.append([count, *added, at_least(added[1] / added[0], target)])
    table("Statistics: µs added to a step", ["envs", "ours", "Gymnasium", "less by"], rows)
    share = at_most(in_turns({"share": import_share}, 11)["share"], 10, "%")
    table("Importing the wrapper", ["time added to importing Gymnasium"], [[share]])
