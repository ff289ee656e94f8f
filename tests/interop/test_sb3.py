import functools

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from tests.counters import Counter, assert_counts

pytest.importorskip("stable_baselines3")
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common import vec_env

from gym_recorders.interop import sb3


def counters(vector=vec_env.DummyVecEnv, **options):
    return vector([functools.partial(Counter, index) for index in range(3)], **options)


@pytest.mark.parametrize("processes", [False, True])
def test_three_wrappers(path, processes):
    inner = counters(vec_env.SubprocVecEnv, start_method="fork") if processes else counters()
    statistics = sb3.RecordEpisodeStatistics(inner)
    with sb3.RecordImages(sb3.RecordDataset(statistics, path, infos=True), path) as envs:
        envs.seed(40)
        envs.reset()
        for _ in range(7):
            _, rewards, _, infos = envs.step(np.zeros(3, int))
            rewards[:] = -1  # as PPO and outer wrappers do
            for info in infos:
                info.clear()
    dataset = gr.open_dataset(path)
    assert dataset.total_steps == 21
    assert [episode.seed for episode in dataset[:4]] == [40, 41, None, 42]
    assert dataset.episodes["length"][:6].tolist() == list(statistics.length_queue)
    for episode in dataset:
        assert_counts(episode)
        assert episode.missing_finals == (() if episode.interrupted else ("images/render",))
        assert episode.infos["step"].tolist() == list(range(len(episode) + 1))
        assert episode.infos["_episode"].tolist() == [False] * len(episode) + [
            not episode.interrupted
        ]


def test_time_limits(path):
    makers = [lambda n=n: gym.wrappers.TimeLimit(Counter(length=n), 2) for n in (1, 2, 3)]
    with sb3.RecordDataset(vec_env.DummyVecEnv(makers), path, env_indices=[1, 2]) as envs:
        envs.reset(), envs.step(np.zeros(3, int)), envs.step(np.zeros(3, int))
    table = gr.open_dataset(path).episodes
    assert (table["terminated"].tolist(), table["truncated"].tolist()) == (
        [True, False],
        [False, True],
    )
    assert not table["interrupted"].any()


@pytest.mark.parametrize(
    "wrap", [vec_env.VecNormalize, lambda envs: vec_env.VecFrameStack(envs, 2)]
)
def test_recording_another_wrappers_output_warns(path, wrap):
    envs = wrap(vec_env.DummyVecEnv([lambda: gym.make("CartPole-v1")]))
    with pytest.warns(gr.RecordingWarning, match="stores its output"):
        sb3.RecordDataset(envs, path).close()


def test_ppo_learns_twice_and_sees_the_statistics(path):
    inner = vec_env.DummyVecEnv([lambda: gym.make("CartPole-v1")] * 2)
    with sb3.RecordDataset(sb3.RecordEpisodeStatistics(inner), path) as envs:
        model = PPO("MlpPolicy", vec_env.VecNormalize(envs), n_steps=64, n_epochs=1, seed=0)
        model.learn(128), model.learn(128)
    dataset = gr.open_dataset(path)
    assert dataset.total_steps == 256
    assert dataset.episodes["interrupted"].sum() >= 3
    assert (dataset.episodes["return"] == dataset.episodes["length"]).all()
    assert model.ep_info_buffer[-1]["l"] in dataset.episodes["length"]


def test_the_other_kind_of_env(path):
    with pytest.raises(TypeError, match=r"gym_recorders\.interop\.sb3"):
        gr.RecordDataset(counters(), path)
    with pytest.raises(TypeError, match="wraps a Stable-Baselines3 VecEnv"):
        sb3.RecordDataset(Counter(), path)


def test_a_reset_with_options_leaves_no_seed(path):
    from stable_baselines3.common.env_util import make_vec_env

    with sb3.RecordDataset(make_vec_env("CartPole-v1", 2, seed=5), path) as envs:
        envs.set_options([{"low": 0.1, "high": 0.15}, {}])
        envs.reset(), envs.step([0, 0])
    assert [episode.seed for episode in gr.open_dataset(path)] == [None, 6]


def test_global_step_is_that_of_a_resumed_model(path, tmp_path):
    def cartpoles():
        return vec_env.DummyVecEnv([lambda: gym.make("CartPole-v1")] * 2)

    PPO("MlpPolicy", cartpoles(), n_steps=32, n_epochs=1, seed=0).learn(128).save(tmp_path / "m")
    with sb3.RecordDataset(cartpoles(), path) as envs:
        PPO.load(tmp_path / "m", envs).learn(128, reset_num_timesteps=False)
    table = gr.open_dataset(path).episodes
    assert table["global_step"][0] == 128 + 2 * table["length"][0]
    assert table["global_step"].max() == 256


def pendulums_with_dicts():
    def make():
        env = gym.make("Pendulum-v1", max_episode_steps=9)
        space = gym.spaces.Dict(state=env.observation_space, side=gym.spaces.Discrete(2))
        return gym.wrappers.TransformObservation(
            env, lambda x: {"state": x, "side": int(x[0] > 0)}, space
        )

    return vec_env.VecNormalize(vec_env.DummyVecEnv([make] * 2), norm_obs_keys=["state"])


def rows_of(samples):
    columns = [
        x for field in samples[:5] for x in (field.values() if isinstance(field, dict) else [field])
    ]
    kinds = [(x.dtype, x.shape) for x in columns]
    return kinds, {tuple(row) for row in np.hstack([x.numpy() for x in columns]).tolist()}


@pytest.mark.parametrize(
    ("algorithm", "policy", "make"),
    [
        (DQN, "MlpPolicy", lambda: gym.make("FrozenLake-v1", max_episode_steps=4)),
        (TD3, "MlpPolicy", lambda: gym.make("Pendulum-v1", max_episode_steps=9)),
        (SAC, "MultiInputPolicy", pendulums_with_dicts),
    ],
)
def test_the_replay_buffer_gives_what_its_own_does(path, tmp_path, algorithm, policy, make):
    found, options = [], {"buffer_size": 40, "seed": 0, "learning_starts": 60, "batch_size": 8}
    for own in (
        {},
        {"replay_buffer_class": sb3.ReplayBuffer, "replay_buffer_kwargs": {"path": path}},
    ):
        model = algorithm(policy, make(), **options, **own).learn(60)
        found.append(rows_of(model.replay_buffer.sample(2000, model.get_vec_normalize_env())))
    assert found[0] == found[1]
    model.learn(8, reset_num_timesteps=False).save(tmp_path / "model")
    model.replay_buffer.buffer.close()
    loaded = algorithm.load(tmp_path / "model", make())
    assert len(loaded.replay_buffer.buffer) == 40
    loaded.learn(8, reset_num_timesteps=False).replay_buffer.buffer.close()


def test_several_steps_need_the_models_discount():
    options = {"replay_buffer_class": sb3.ReplayBuffer, "gamma": 0.5}
    with pytest.raises(ValueError, match="gamma"):
        DQN("MlpPolicy", "CartPole-v1", **options, replay_buffer_kwargs={"n_steps": 3})
    model = DQN(
        "MlpPolicy", "CartPole-v1", **options, replay_buffer_kwargs={"n_steps": 3, "gamma": 0.5}
    )
    assert model.learn(4).replay_buffer.sample(99).discounts.unique().tolist() == [0.125, 0.25, 0.5]
