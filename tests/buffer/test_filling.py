"""A replay buffer that recorders and datasets fill, and that a kill does not empty."""

import collections
import multiprocessing
import os
import pickle
import signal

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from tests.cameras import cameras, film
from tests.counters import MODES, NEXT_STEP, counters, play
from tests.platforms import needs_posix

NAMES = ["observations", "actions", "rewards", "next_observations", "next_observations_is_pad"]
NAMES += ["terminations", "truncations", "discounts"]


def as_bytes(values, at):
    if isinstance(values, dict):
        return tuple(as_bytes(values[key], at) for key in sorted(values))
    return np.float32(values[at]).tobytes()


def counted(batch, rows):
    return collections.Counter(tuple(as_bytes(batch[x], at) for x in NAMES) for at in rows)


def contents(buffer):
    batch = buffer.sample(20 * len(buffer))
    rows = np.unique(batch["id"], return_index=True)[1]
    assert len(rows) == len(buffer)
    return counted(batch, rows)


def transitions_of(dataset):
    windows = dataset.transitions(n_step=3, gamma=0.5)
    return counted(windows[:], range(len(windows)))


def buffer_for(envs, capacity=1000, keys=None, **options):
    space = envs.single_observation_space
    space = gym.spaces.Dict({key: space[key] for key in keys}) if keys else space
    return gr.ReplayBuffer(
        space, envs.single_action_space, capacity, n_step=3, gamma=0.5, **options
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("has_path", [False, True])
@pytest.mark.parametrize("options", [{}, {"env_indices": [0, 2], "episode_trigger": bool}], ids=len)
def test_a_recorder_gives_it_the_transitions_of_a_dataset(path, tmp_path, mode, has_path, options):
    envs, where = counters(3, mode), {"path": tmp_path / "buffer"} if has_path else {}
    with buffer_for(envs, keys=["state"], **where) as buffer:
        envs = gr.RecordDataset(envs, path, keys=["state"], **options)
        with gr.RecordDataset(envs, buffer, **options) as envs:
            play(envs, 11), play(envs, 9)
        expected = transitions_of(gr.open_dataset(path))
        assert contents(buffer) == expected
        assert set(buffer.sample(1)) ^ set(gr.open_dataset(path).transitions(gamma=1)[[0]]) == {
            *("id", "weights", "episode_id", "step")
        }
    if has_path:
        assert transitions_of(gr.open_dataset(where["path"])) == expected
        assert contents(buffer_for(envs, keys=["state"], **where)) == expected


def test_an_asynchronous_pool_and_a_transform(path):
    from ale_py.vector_env import AtariVectorEnv

    pool = AtariVectorEnv(
        "breakout", 3, batch_size=2, max_num_frames_per_episode=80, reward_clipping=False
    )
    space = gym.spaces.Box(0, 255, (4, 42, 42), np.uint8)
    buffer = gr.ReplayBuffer(space, pool.single_action_space, 1000, n_step=3, gamma=0.5)
    smaller = {"observation_transform": lambda stacks: stacks[..., ::2, ::2]}
    envs = gr.RecordDataset(pool, path, observation_space=space, **smaller)
    with gr.RecordDataset(envs, buffer, **smaller) as envs:
        envs.reset(seed=0)
        for step in range(45):
            envs.send(np.full(2, step % 4)), envs.recv()
    assert contents(buffer) == transitions_of(gr.open_dataset(path))


@pytest.mark.filterwarnings("ignore::gym_recorders.RecordingWarning")
def test_steps_without_a_final_observation(path, tmp_path):
    """An env that reuses its array loses its finals to a reset in the same step."""

    class Reusing(gym.ObservationWrapper):
        def observation(self, observation):
            self.array = getattr(self, "array", observation)
            self.array[:] = observation
            return self.array

    def make():
        return Reusing(gym.make("CartPole-v1", max_episode_steps=14))

    envs = gym.vector.SyncVectorEnv([make] * 2, autoreset_mode="SameStep")
    buffer = buffer_for(envs)
    with gr.RecordDataset(gr.RecordDataset(envs, path), buffer) as envs:
        envs.reset(seed=0)
        for _ in range(90):
            envs.step(envs.action_space.sample())
    dataset = gr.open_dataset(path)
    assert len(buffer) < dataset.total_steps
    assert buffer.sample(999)["next_observations_is_pad"].any()
    with buffer_for(envs, path=tmp_path / "extended") as extended:
        extended.extend(path)
    for filled in (buffer, extended, buffer_for(envs, path=tmp_path / "extended")):
        assert contents(filled) == transitions_of(dataset)


def test_extend_takes_the_last_transitions_of_a_view(path):
    with gr.RecordDataset(cameras(), path) as envs:
        envs.reset(seed=0), film(envs, 30)
    view, buffer = gr.open_dataset(path)[::-1], buffer_for(envs, 25, ["rgb", "time"])
    buffer.extend(view)
    batch = gr.save_dataset(
        view, path.with_name("some"), columns=["observations/rgb", "observations/time", "actions"]
    ).transitions(n_step=3, gamma=0.5)[-25:]
    assert contents(buffer) == counted(batch, range(25))


def test_add_refuses_the_steps_that_only_reset():
    envs = counters(3, NEXT_STEP)
    buffer, seen = buffer_for(envs, keys=["state"]), envs.reset()[0]
    with pytest.raises(ValueError, match=r"RecordDataset\(envs, buffer\)"):  # noqa: PT012
        for _ in range(30):
            following, *outcome, _ = envs.step(np.zeros(3, int))
            buffer.add(seen, np.zeros(3, int), *outcome, following)
            seen = following


NUMBER = gym.spaces.Box(0, 10**7, (64,), np.int32)


def add_numbers(buffer, rows, length=23):
    for row in rows:
        seen = np.int32(4 * row + np.arange(4))[:, None] + np.zeros(64, np.int32)
        ends = (row + 5 * np.arange(4)) % length == 0
        buffer.add(
            seen, seen, np.ones(4), ends, np.zeros(4, bool), seen + 4 + 10**6 * ends[:, None]
        )


def numbers_in(buffer):
    return np.unique(buffer.sample(30 * len(buffer))["observations"][:, 0]).tolist()


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:An episode has run")
@pytest.mark.parametrize("length", [23, 10**9], ids=["episodes", "endless"])
def test_it_survives_kills_and_stays_near_its_capacity(path, length):
    def run(first):
        buffer = gr.ReplayBuffer(NUMBER, NUMBER, 2000, path=path)
        for start in range(first, first + 1500, 50):
            add_numbers(buffer, range(start, start + 50), length)
            buffer.flush()
        add_numbers(buffer, range(first + 1500, first + 1510), length)
        os.kill(os.getpid(), signal.SIGKILL)

    for first in (1, 10_001):
        child = multiprocessing.get_context("fork").Process(target=run, args=[first])
        child.start(), child.join()
        assert child.exitcode == -signal.SIGKILL
        held = numbers_in(gr.ReplayBuffer(NUMBER, NUMBER, 2000, path=path))
        # An open episode's last step has no next observation on disk yet.
        assert held[-1] >= 4 * (first + 1499) - 1
        assert len(held) == 2000 >= held[-1] - held[0] - 3
        assert gr.verify_dataset(path).ok
        assert length > 23 or gr.open_dataset(path, unfinished=True).total_steps < 3000


def test_what_it_refuses(path, tmp_path):
    envs = counters(3)
    buffer = buffer_for(envs, keys=["state"])
    with pytest.raises(TypeError, match="give it a path"):
        pickle.dumps(buffer)
    with pytest.raises(TypeError, match="keep does not go"):
        gr.RecordDataset(envs, buffer, keep=bool)
    with pytest.raises(ValueError, match="has nothing as observations/state"):
        gr.RecordImages(envs, buffer)
    with gr.RecordDataset(gr.RecordDataset(envs, path), buffer) as envs:
        play(envs, 2)
        with pytest.raises(ValueError, match="cannot discard"):
            envs.discard()
        buffer.close()
        with pytest.raises(RuntimeError, match="buffer is closed"):
            play(envs, 1, reset=False)
    with pytest.raises(gr.DatasetError, match="path of its own"):
        buffer_for(envs, keys=["state"], path=path)
    with gr.ReplayBuffer(NUMBER, NUMBER, 9, path=tmp_path / "numbers") as numbers:
        add_numbers(numbers, [1])
    with pytest.raises(ValueError, match="replay buffer needs"):
        buffer_for(envs, keys=["state"], path=tmp_path / "numbers")


def test_reopening_takes_the_newest_steps_of_all_parts(path, tmp_path):
    with gr.ReplayBuffer(NUMBER, NUMBER, 400, path=tmp_path / "offline") as offline:
        add_numbers(offline, range(1000, 1025))
    with gr.ReplayBuffer(NUMBER, NUMBER, 100, path=path) as buffer:
        add_numbers(buffer, range(1, 4))
        buffer.extend(tmp_path / "offline")
        add_numbers(buffer, range(4, 19))
    assert set(numbers_in(gr.ReplayBuffer(NUMBER, NUMBER, 100, path=path))) >= set(range(16, 76))
