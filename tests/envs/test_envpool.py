import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import assert_same

envpool = pytest.importorskip("envpool")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(gymnasium|envpool)")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1"])
def test_episodes_equal_what_the_env_returned(path, env_id):
    statistics = gr.RecordEpisodeStatistics(envpool.make_gymnasium(env_id, num_envs=3, seed=0))
    with gr.RecordDataset(statistics, path, infos=True) as envs:
        rows, rewards = [envs.reset(seed=1)[0].copy()], []
        for actions in np.random.default_rng(0).integers(2, size=(80, 3)):
            observations, reward, *_ = envs.step(actions)
            rows.append(observations.copy())
            rewards.append(reward.copy())
    dataset = gr.open_dataset(path)
    assert dataset.observation_space == statistics.single_observation_space
    assert dataset.episodes["length"][: statistics.episode_count].tolist() == list(
        statistics.length_queue
    )
    assert len(dataset) > 6
    for episode, start in zip(dataset, dataset.episodes["start"], strict=True):
        stop = start + len(episode)
        expected = np.array(rows, dataset.observation_space.dtype)[start : stop + 1, episode.env]
        assert_same(episode.observations, expected)
        assert episode.rewards.tolist() == np.array(rewards)[start:stop, episode.env].tolist()
        assert episode.infos["elapsed_step"].tolist() == list(range(len(episode) + 1))
        assert episode.infos["players"]["_env_id"].all()
        assert episode.seed is None


def test_partial_reset_is_refused_before_it_happens(path):
    with gr.RecordDataset(envpool.make_gymnasium("CartPole-v1", num_envs=2), path) as envs:
        envs.reset()
        envs.step(np.zeros(2, int))
        with pytest.raises(ValueError, match="envpool answers a reset_mask"):
            envs.reset(options={"reset_mask": np.array([True, False])})
        envs.step(np.zeros(2, int))
    assert gr.open_dataset(path).episodes["length"].tolist() == [2, 2]


@pytest.mark.parametrize("batch_size", [3, 2])
def test_each_envs_frames_and_actions_in_a_dict(path, batch_size):
    pool = envpool.make_gymnasium(
        "CartPole-v1", num_envs=3, batch_size=batch_size, render_mode="rgb_array"
    )
    frames = {}
    with gr.RecordImages(gr.RecordDataset(pool, path), path) as envs:
        envs.async_reset()
        for _ in range(6):
            observations, *_, infos = envs.recv()
            rendered = pool.render(env_ids=infos["env_id"])
            frames |= zip(map(bytes, observations), rendered, strict=True)
            envs.send({"action": np.int32(infos["env_id"] % 2), "env_id": infos["env_id"]})
    dataset = gr.open_dataset(path)
    assert dataset.total_steps > 6
    for episode in dataset:
        assert set(episode.actions) == {episode.env % 2}
        assert_same(
            episode.images["render"], np.array([frames[bytes(x)] for x in episode.observations])
        )
