"""Rewards from an info, ignored terminations, and wrappers that change what is stored."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

import gym_recorders as gr
from tests.comparing import recording_warnings
from tests.counters import DISABLED, MODES, Counter, counters, play

BOTH_WRITERS = pytest.mark.parametrize("options", [{}, {"keep": bool}])


@BOTH_WRITERS
@pytest.mark.parametrize("mode", MODES)
def test_an_info_as_the_reward(path, mode, options):
    envs = counters(3, mode, info=lambda state: {"raw": {"r": 10 * state[2]}} if state[2] else {})
    with gr.RecordDataset(envs, path, rewards="infos/raw/r", **options) as envs:
        play(envs, 12)
    dataset = gr.open_dataset(path)
    for episode, total in zip(dataset, dataset.episodes["return"], strict=True):
        assert episode.rewards.tolist() == [10 * (step + 1) for step in range(len(episode))]
        assert total == episode.rewards.sum()


def test_a_reward_that_the_infos_lack(path):
    with pytest.raises(ValueError, match="must name an info"):
        gr.RecordDataset(counters(), path, rewards="reward")
    with gr.RecordDataset(counters(), path, rewards="infos/reward") as envs:
        with pytest.raises(ValueError, match="infos lack it"):
            play(envs, 1)


@pytest.mark.filterwarnings("ignore:A recorder outside TransformReward")
def test_vector_rewards_say_what_to_do(path):
    env = wrappers.TransformReward(Counter(), lambda reward: np.array([reward, 0]))
    with gr.RecordDataset(env, path) as env, pytest.raises(ValueError, match='rewards="infos/'):
        env.reset(), env.step(0)


@BOTH_WRITERS
def test_ignoring_terminations(path, options):
    statistics = gr.RecordEpisodeStatistics(
        wrappers.TimeLimit(Counter(), 5), ignore_terminations=True
    )
    with gr.RecordDataset(statistics, path, **options) as env:
        for steps in (5, 3):
            env.reset()
            assert [env.step(0)[2] for _ in range(steps)][-1]
    table = gr.open_dataset(path).episodes
    assert (table["length"].tolist(), table["interrupted"].tolist()) == ([5, 3], [False, True])
    assert not table["terminated"].any()
    assert list(statistics.length_queue) == [5]


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_vector_envs_cannot_ignore_terminations(path, mode):
    with pytest.raises(ValueError, match="cannot step on after a termination"):
        gr.RecordImages(counters(mode=mode), path, ignore_terminations=True)


def test_terminations_cannot_be_ignored_where_they_reset(path):
    class Simulator(gym.vector.VectorWrapper):
        unwrapped = property(lambda self: self)

    with pytest.raises(ValueError, match="does not reset itself"):
        gr.RecordImages(Simulator(counters()), path, ignore_terminations=True)
    gr.RecordImages(Simulator(counters(mode=DISABLED)), path, ignore_terminations=True).close()


@pytest.mark.parametrize("name", ["NormalizeReward", "NormalizeObservation"])
@pytest.mark.parametrize("place", ["sync", "async", "vector", "single"])
def test_recording_outside_a_normalizer_warns(path, name, place):
    if place == "single":
        envs = getattr(wrappers, name)(gym.make("Pendulum-v1"))
    elif place == "vector":
        envs = getattr(wrappers.vector, name)(gym.make_vec("Pendulum-v1", 2))
    else:
        envs = gym.make_vec("Pendulum-v1", 2, place, wrappers=[getattr(wrappers, name)])
    with pytest.warns(gr.RecordingWarning, match=f"outside {name} stores normalized") as caught:
        gr.RecordDataset(envs, path).close()
    assert len(recording_warnings(caught)) == 1


def test_recording_outside_clipped_rewards_warns(path):
    envs = gym.make_vec(
        "Pendulum-v1", 2, "sync", wrappers=[lambda x: wrappers.ClipReward(x, -1, 1)]
    )
    with pytest.warns(gr.RecordingWarning, match="outside ClipReward stores clipped rewards"):
        gr.RecordDataset(envs, path).close()


def test_recording_an_episode_for_each_life_warns(path):
    gym.register_envs(pytest.importorskip("ale_py"))
    env = wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"), terminal_on_life_loss=True)
    with pytest.warns(gr.RecordingWarning, match="an episode for each life"):
        gr.RecordDataset(env, path).close()
