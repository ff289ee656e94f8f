"""Envs whose right recording is known."""

import functools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import gym_recorders as gr

MODES = list(AutoresetMode)
NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
DISABLED = AutoresetMode.DISABLED


def frame_of(state):
    """A frame that says which env, episode and step it shows."""
    return np.broadcast_to(np.asarray(state).astype(np.uint8), (40, 48, 3)).copy()


class Counter(gym.Env):
    """Observes `(env, episode, step)`. Env i's episodes last `i + 2` steps; step t pays t."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"
    action_space = spaces.Discrete(100)
    observation_space = spaces.Dict(
        state=spaces.Box(0, 10**6, (3,), np.int32),
        pixels=spaces.Box(0, 255, (40, 48, 3), np.uint8),
    )

    def __init__(self, index=0, length=None, info=lambda state: {"step": int(state[2])}):
        self.index, self.length, self.info = index, length or index + 2, info
        self.episode, self.steps, self.renders = -1, 0, 0

    @property
    def state(self):
        return np.array([self.index, self.episode, self.steps], np.int32)

    def observe(self):
        return {"state": self.state, "pixels": frame_of(self.state)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps = self.episode + 1, 0
        return self.observe(), self.info(self.state)

    def step(self, action):
        self.steps += 1
        done = self.steps >= self.length
        return self.observe(), float(self.steps), done, False, self.info(self.state)

    def render(self):
        self.renders += 1
        return frame_of(self.state)


def counters(count=3, mode=NEXT_STEP, vector=SyncVectorEnv, kind=Counter, options=None, **kwargs):
    makers = [functools.partial(kind, index, **kwargs) for index in range(count)]
    return vector(makers, autoreset_mode=mode, **(options or {}))


def play(envs, steps, *, seed=0, reset=True):
    """Steps with the step's number as every action, resetting by hand where that is needed."""
    if reset:
        envs.reset(seed=seed)
    by_hand = getattr(envs.unwrapped, "autoreset_mode", None) is DISABLED
    for step in range(steps):
        _, _, terminated, truncated, _ = envs.step(np.full(envs.num_envs, step % 100))
        if by_hand and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})


def record_counters(path, steps=12, count=3, mode=NEXT_STEP, **options):
    """Records observations, frames, infos and extras."""
    envs = gr.RecordDataset(counters(count, mode), path, infos=True, **options)
    with gr.RecordImages(envs, path) as envs:
        envs.reset(seed=0)
        envs.annotate(note=["first"] * count)
        play(envs, steps, reset=False)
    return gr.open_dataset(path, storage_options=options.get("storage_options"))


def assert_counts(episode):
    """Checks an episode of a `Counter` against what it must be."""
    state = episode.observations["state"]
    expected = np.array([[*state[0, :2], step] for step in range(len(episode) + 1)])
    repeated = expected[[*range(len(episode)), -2]]

    def of(column):
        return repeated if column in episode.missing_finals else expected

    np.testing.assert_array_equal(state, of("observations/state"))
    np.testing.assert_array_equal(episode.rewards, expected[1:, 2])
    for column in ("observations/pixels", "images/render"):
        kind, name = column.split("/")
        if name in getattr(episode, kind):
            np.testing.assert_array_equal(episode[column], [frame_of(s) for s in of(column)])
    assert episode.terminations.tolist() == [False] * (len(episode) - 1) + [not episode.interrupted]
    assert episode.truncations.tolist() == [False] * (len(episode) - 1) + [episode.interrupted]
