import copy
import pickle
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers.vector import DictInfoToList, TransformReward

import gym_recorders as gr
from tests.counters import DISABLED, MODES, NEXT_STEP, Counter, counters

ACTIONS = np.zeros(3, int)


@pytest.mark.parametrize("mode", MODES)
def test_known_truth(mode):
    envs = gr.RecordEpisodeStatistics(counters(3, mode), buffer_length=4)
    envs.reset()
    lengths = []
    for _ in range(30):
        _, _, done, _, info = envs.step(ACTIONS)
        assert ("episode" in info) == done.any()
        if done.any():
            assert info["_episode"].tolist() == done.tolist()
            assert info["episode"]["l"].tolist() == (done * [2, 3, 4]).tolist()
            assert info["episode"]["r"].tolist() == (done * [3, 6, 10]).tolist()
            assert ((info["episode"]["t"] > 0) == done).all()
            lengths += info["episode"]["l"][done].tolist()
            if mode is DISABLED:
                envs.reset(options={"reset_mask": done})
    assert envs.episode_count == len(lengths) == (23 if mode is NEXT_STEP else 32)
    assert list(envs.length_queue) == lengths[-4:]
    assert list(envs.return_queue) == [n * (n + 1) / 2 for n in lengths[-4:]]
    assert len(envs.time_queue) == 4


def test_equals_gymnasiums_wrapper_on_next_step():
    ours = gr.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 64), dtype=np.float64)
    theirs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 64))
    ours.reset(seed=0), theirs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(100, 64)):
        info, expected = ours.step(actions)[-1], theirs.step(actions)[-1]
        assert info.keys() == expected.keys()
        for key in "rl" if info else "":
            np.testing.assert_array_equal(
                info["episode"][key], expected["episode"][key], strict=True
            )
        np.testing.assert_array_equal(ours.episode_returns, theirs.episode_returns)
        np.testing.assert_array_equal(ours.episode_lengths, theirs.episode_lengths)
    assert ours.return_queue == theirs.return_queue
    assert ours.episode_count == theirs.episode_count > 100


def test_sums_in_float64_and_reports_float32():
    class Large(Counter):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, {1: 2.0**30, 2: 1.0, 3: -(2.0**30)}[self.steps], *rest

    envs = gr.RecordEpisodeStatistics(counters(3, kind=Large, length=3))
    envs.reset()
    statistics = [envs.step(ACTIONS)[-1] for _ in range(3)][-1]["episode"]
    assert statistics["r"].tolist() == [1, 1, 1]
    assert [statistics[key].dtype for key in "rlt"] == [np.float32, np.int32, np.float32]


def test_each_env_has_its_own_clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    envs = gr.RecordEpisodeStatistics(counters(3, length=2))
    envs.reset()
    envs.step(ACTIONS)
    now[0] = 107.0
    options = {"reset_mask": np.array([False, True, False])}
    envs.reset(options=options)
    assert "reset_mask" in options
    assert envs.episode_start_times.tolist() == [100, 107, 100]
    assert envs.episode_lengths.tolist() == [1, 0, 1]
    now[0] = 110.0
    assert envs.step(ACTIONS)[-1]["episode"]["t"].tolist() == [10, 0, 10]
    assert envs.step(ACTIONS)[-1]["episode"]["t"].tolist() == [0, 3, 0]


@pytest.mark.filterwarnings("ignore:A recorder outside TransformReward")
def test_reward_of_a_reset_step_counts_nowhere(path):
    envs = TransformReward(counters(1), lambda rewards: rewards + 100)
    with gr.RecordDataset(statistics := gr.RecordEpisodeStatistics(envs), path) as envs:
        envs.reset()
        for _ in range(8):
            envs.step(ACTIONS[:1])
    assert list(statistics.return_queue) == [203] * 3
    assert gr.open_dataset(path).episodes["return"].tolist() == [203] * 3


def test_single_env_gets_python_numbers():
    env = gr.RecordEpisodeStatistics(Counter(), stats_key="stats")
    for _ in range(2):
        env.reset()
        assert "stats" not in env.step(0)[-1]
        info = env.step(0)[-1]
        assert {key: type(value) for key, value in info["stats"].items()} == dict(
            r=float, l=int, t=float
        )
        assert (info["stats"]["r"], info["stats"]["l"]) == (3.0, 2)
        assert (env.episode_returns, env.episode_lengths) == (3.0, 2)
        assert "_stats" not in info


@pytest.mark.parametrize("above", [True, False])
def test_infos_as_a_list(above):
    envs = counters(3)
    envs = (
        DictInfoToList(gr.RecordEpisodeStatistics(envs))
        if above
        else gr.RecordEpisodeStatistics(DictInfoToList(envs))
    )
    envs.reset()
    infos = [envs.step(ACTIONS)[-1] for _ in range(2)][-1]
    assert [info.get("episode", {}).get("r") for info in infos] == [3, None, None]


def test_key_clash():
    envs = gr.RecordEpisodeStatistics(gr.RecordEpisodeStatistics(counters(3, length=1)))
    envs.reset()
    with pytest.raises(ValueError, match="already has the key 'episode'"):
        envs.step(ACTIONS)


def test_info_dict_that_the_env_reuses():
    shared = {}
    env = gr.RecordEpisodeStatistics(Counter(info=lambda _: shared))
    for _ in range(2):
        assert env.reset()[1] == {}
        assert ["episode" in env.step(0)[-1] for _ in range(2)] == [False, True]


def test_bad_use():
    with pytest.raises(gym.error.ResetNeeded):
        gr.RecordEpisodeStatistics(counters()).step(ACTIONS)
    with pytest.raises(ValueError, match="float32 or float64"):
        gr.RecordEpisodeStatistics(counters(), dtype=int)
    with pytest.raises(ValueError, match="reset_mask must be a bool array of shape"):
        gr.RecordEpisodeStatistics(counters()).reset(options={"reset_mask": np.array([0, 1])})
    with pytest.raises(TypeError, match="wraps a Gymnasium env"):
        gr.RecordEpisodeStatistics("CartPole-v1")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_can_be_copied(clone):
    envs = gr.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 3))
    envs.reset(seed=0)
    twin = clone(envs)
    twin.step(ACTIONS)
    assert (twin.episode_lengths.tolist(), envs.episode_lengths.tolist()) == ([1] * 3, [0] * 3)


@pytest.mark.parametrize("vector", [True, False])
def test_counters_can_be_assigned_and_changed_in_place(vector):
    envs = gr.RecordEpisodeStatistics(counters(1, length=3) if vector else Counter(length=3))
    action = [0] if vector else 0
    envs.reset(), envs.step(action)
    envs.episode_returns, envs.episode_lengths = 100, 10
    envs.step(action)
    if vector:
        envs.episode_returns[:] *= 2
        envs.episode_lengths[:] *= 2
    else:
        envs.episode_returns *= 2
        envs.episode_lengths *= 2
    envs.step(action)
    assert (list(envs.return_queue), list(envs.length_queue)) == ([207], [23])


def test_vector_rewards_of_a_single_env_are_summed_as_gymnasium_does():
    def returns(wrapper):
        env = wrapper(gym.wrappers.TransformReward(Counter(), lambda r: np.array([r, -r])))
        for _ in range(2):
            env.reset(), env.step(0)
            so_far = env.episode_returns.tolist()
            info = env.step(0)[-1]
        return so_far, info["episode"]["r"].tolist(), np.array(env.return_queue).tolist()

    expected = ([1, -1], [3, -3], [[3, -3]] * 2)
    assert returns(gr.RecordEpisodeStatistics) == expected
    assert returns(gym.wrappers.RecordEpisodeStatistics) == expected


def test_an_env_made_from_the_spec_has_the_statistics_and_no_recorder(path):
    env = gr.RecordEpisodeStatistics(gym.make("CartPole-v1"), 17, "stats", dtype=np.float64)
    with gr.RecordDataset(env, path) as env:
        twin = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert isinstance(twin, gr.RecordEpisodeStatistics)
    assert "RecordDataset" not in str(twin)
    assert twin.spec.additional_wrappers == env.spec.additional_wrappers
    assert (twin.time_queue.maxlen, twin._stats_key, twin._dtype) == (17, "stats", np.float64)
