"""PettingZoo's envs, through SuperSuit."""

import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import assert_same

# Not the module itself, which raises ImportError when doctest looks at it.
as_vector_env = pytest.importorskip("supersuit").pettingzoo_env_to_vec_env_v1
concatenate = pytest.importorskip("supersuit").concat_vec_envs_v1
simple_spread = pytest.importorskip("mpe2.simple_spread_v4")


@pytest.mark.parametrize("copies", [1, 2])
def test_each_agent_is_an_env(path, copies):
    envs = as_vector_env(simple_spread.parallel_env(max_cycles=4))
    envs = concatenate(envs, copies) if copies > 1 else envs
    statistics = gr.RecordEpisodeStatistics(envs)
    with gr.RecordDataset(statistics, path) as envs:
        rows, rewards = [envs.reset(seed=0)[0]], []
        for step in range(4):
            observations, reward, *_, infos = envs.step(np.full(3 * copies, step))
            rows.append(observations)
            rewards.append(reward)
        rows[-1] = [info["terminal_observation"] for info in infos]
    dataset = gr.open_dataset(path)
    assert len(dataset) == statistics.episode_count == 3 * copies
    for episode in dataset:
        assert_same(episode.observations, np.array(rows)[:, episode.env])
        assert episode.rewards.tolist() == np.array(rewards)[:, episode.env].tolist()
        assert (episode.missing_finals, episode.truncations[-1]) == ((), True)


@pytest.mark.parametrize("make", ["env", "parallel_env"])
def test_a_bare_env_says_what_to_do(path, make):
    with pytest.raises(TypeError, match="pettingzoo_env_to_vec_env_v1"):
        gr.RecordDataset(getattr(simple_spread, make)(), path)
