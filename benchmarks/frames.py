"""Real frames, and an env that replays them at no cost."""

import functools
import os
import sys

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

gym.register_envs(ale_py)
ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
GAMES = ["MsPacman", "Breakout", "Seaquest"]
KINDS = [*GAMES, "4x84x84 stacks", "MuJoCo 128x128"]


@functools.cache
def real_frames(kind, count=2000):
    """Returns frames of random play. MuJoCo renders slowly, so its first 400 repeat."""
    if kind.startswith("MuJoCo"):
        if sys.platform == "linux":
            os.environ.setdefault("MUJOCO_GL", "osmesa")
        env = gym.make("Hopper-v5", render_mode="rgb_array", width=128, height=128)
        frames = _play(env, min(count, 400), lambda _: env.render())
        return frames[np.arange(count) % len(frames)]
    if kind.startswith("CartPole"):
        env = gym.make("CartPole-v1", render_mode="rgb_array")
        return _play(env, count, lambda _: env.render())
    if kind.endswith("stacks"):
        env = gym.make_vec("ALE/MsPacman-v5", 1)
        return _play(env, count, lambda observation: observation[0])
    return _play(gym.make(f"ALE/{kind}-v5"), count, lambda observation: observation)


def _play(env, count, frame_of):
    env.reset(seed=0)
    env.action_space.seed(0)
    frames = []
    for _ in range(count):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        frames.append(np.array(frame_of(observation)))
        if np.any(terminated | truncated):
            env.reset()
    env.close()
    return np.stack(frames)


class Replay(VectorEnv):
    """Returns views of given rows, round and round. All envs end every `length` steps."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, rows, length=10**9, action_size=1):
        first = next(iter(rows.values())) if isinstance(rows, dict) else rows
        self.rows, self.period, self.num_envs = rows, len(first), first.shape[1]
        self.length, self.steps = length, 0
        space = gym.spaces.Box(0, 255, first.shape[2:], first.dtype)
        if isinstance(rows, dict):
            space = gym.spaces.Dict(dict.fromkeys(rows, space))
        self.single_observation_space = space
        self.single_action_space = gym.spaces.Box(-1, 1, (action_size,), np.float32)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.actions = self.action_space.sample()
        self._rewards = np.ones(self.num_envs)
        self._no, self._yes = np.zeros(self.num_envs, bool), np.ones(self.num_envs, bool)

    def row(self):
        index = self.steps % self.period
        if isinstance(self.rows, dict):
            return {key: rows[index] for key, rows in self.rows.items()}
        return self.rows[index]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.row(), {}

    def step(self, actions):
        self.steps += 1
        ended = self.steps % (self.length + 1) == self.length
        return self.row(), self._rewards, self._no, self._yes if ended else self._no, {}


def as_rows(frames, envs):
    """Deals frames out to envs so that each env plays consecutive ones."""
    rows = frames[: len(frames) // envs * envs].reshape(envs, -1, *frames.shape[1:])
    return np.ascontiguousarray(rows.swapaxes(0, 1))


def run(envs, steps):
    """Resets, steps and closes."""
    actions = envs.unwrapped.actions
    envs.reset()
    for _ in range(steps):
        envs.step(actions)
    envs.close()
