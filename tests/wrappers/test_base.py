"""Each wrapper is of the class that was called, and of the base that Gymnasium has for its env."""

import pickle

import gymnasium as gym
import pytest
from gymnasium.vector import VectorEnv, VectorWrapper

import gym_recorders as gr
from tests.counters import Counter, counters


class Doubling(gr.RecordEpisodeStatistics):
    def __init__(self, length, make):
        self.calls = 0
        super().__init__(make(length=length), stats_key="doubled")

    def step(self, action):
        self.calls += 1
        return super().step(action) and super().step(action)


@pytest.mark.parametrize("wrapper", [gr.RecordEpisodeStatistics, gr.RecordDataset, gr.RecordImages])
@pytest.mark.parametrize("subclass", [False, True])
def test_classes(tmp_path, wrapper, subclass):
    called = type("Mine", (wrapper,), {}) if subclass else wrapper
    arguments = () if wrapper is gr.RecordEpisodeStatistics else (tmp_path,)
    single, vector = called(Counter(), *arguments), called(counters(), *arguments)
    kinds = (called, gym.Wrapper, VectorWrapper, VectorEnv)
    assert [isinstance(single, kind) for kind in kinds] == [True, True, False, False]
    assert [isinstance(vector, kind) for kind in kinds] == [True, False, True, True]
    assert str(single).startswith(f"<{called.__name__}<Counter")
    single.reset(), single.step(action=0), single.close()
    vector.reset(), vector.step(actions=[0] * 3), vector.close()


def test_a_subclass_has_its_own_arguments_and_methods_and_pickles():
    env = Doubling(2, lambda length: gym.make("CartPole-v1", max_episode_steps=length))
    env.reset()
    twin = pickle.loads(pickle.dumps(env))
    assert isinstance(twin, Doubling)
    assert twin.step(0)[-1]["doubled"]["l"] == 2
    assert (twin.calls, env.calls, env.episode_lengths) == (1, 0, 0)


@pytest.mark.parametrize("env", [Counter(), counters(), "no env"], ids=["single", "vector", "none"])
@pytest.mark.parametrize("wrapper", [gr.RecordEpisodeStatistics, gr.RecordDataset, gr.RecordImages])
def test_errors_name_the_public_class(wrapper, env, path):
    with pytest.raises(TypeError, match=rf"^{wrapper.__name__}\b"):
        wrapper(env, path) if env == "no env" else wrapper(env, path, 1, 2)


def test_public_classes_pickle_under_their_public_names():
    assert b"gym_recorders\nNormalization" in pickle.dumps(gr.Normalization(), 2)
