"""Each stored episode equals what a single env gives for the same seed and actions."""

import ale_py
import gymnasium as gym
import minigrid
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import gym_recorders as gr
from tests.comparing import assert_same, stacked
from tests.counters import DISABLED, MODES, SAME_STEP

gym.register_envs([ale_py, minigrid])
ENVS = {
    "CartPole-v1": {},
    "Blackjack-v1": {},
    "MiniGrid-Fetch-5x5-N2-v0": {"max_episode_steps": 13},
    "ALE/Breakout-v5": {"max_episode_steps": 17, "render_mode": "rgb_array"},
}


def check_against_twin(dataset, make, env, seed):
    twin, episodes = make(), dataset[dataset.episodes["env"] == env]
    assert [episode.seed for episode in episodes] == [seed] + [None] * (len(episodes) - 1)
    assert len(episodes) >= 2
    for episode in episodes:
        observations = [twin.reset(seed=episode.seed)[0]]
        frames, outcomes = [twin.render()] if episode.images else [], []
        for action in episode.actions:
            observation, *outcome, _ = twin.step(action)
            observations.append(observation)
            outcomes.append(outcome)
            frames += [twin.render()] if episode.images else []
        rewards, terminations, truncations = map(list, zip(*outcomes, strict=True))
        truncations[-1] |= episode.interrupted
        assert_same(episode.observations, stacked(dataset.observation_space, observations))
        assert episode.rewards.tolist() == rewards
        assert episode.terminations.tolist() == terminations
        assert episode.truncations.tolist() == truncations
        if episode.images:
            frames[-1] = frames[-2] if episode.missing_finals else frames[-1]
            assert_same(episode.images["render"], np.stack(frames))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("env_id", ENVS)
def test_vector_env(path, env_id, vector, mode):
    spec = gym.spec(env_id)  # a spawned worker does not know the id

    def make():
        return gym.make(spec, **ENVS[env_id])

    options = {"shared_memory": False} if "MiniGrid" in env_id and vector is AsyncVectorEnv else {}
    envs = gr.RecordEpisodeStatistics(vector([make] * 2, autoreset_mode=mode, **options))
    envs = gr.RecordDataset(envs, path)
    if envs.render_mode:
        envs = gr.RecordImages(envs, path)
    envs.reset(seed=5)
    envs.action_space.seed(0)
    returns, steps = [], 60
    for _ in range(steps):
        _, _, terminated, truncated, info = envs.step(envs.action_space.sample())
        if (done := terminated | truncated).any():
            returns += info["episode"]["r"][done].tolist()
            if mode is DISABLED:
                envs.reset(options={"reset_mask": done})
    envs.close()

    dataset = gr.open_dataset(path)
    finished = dataset[~dataset.episodes["interrupted"]]
    assert finished.episodes["return"].astype(np.float32).tolist() == returns
    if mode in (SAME_STEP, DISABLED):
        assert dataset.total_steps == 2 * steps
    for episode in finished:
        lacks_frame = bool(episode.images) and mode is SAME_STEP
        assert episode.missing_finals == (("images/render",) if lacks_frame else ())
    for env in range(2):
        check_against_twin(dataset, make, env, 5 + env)


@pytest.mark.parametrize("autoreset", [None, "inside", "outside"])
@pytest.mark.parametrize("env_id", ENVS)
def test_single_env(path, env_id, autoreset):
    def make():
        return gym.make(env_id, **ENVS[env_id])

    env = gym.wrappers.Autoreset(make()) if autoreset == "inside" else make()
    env = gr.RecordDataset(gr.RecordEpisodeStatistics(env), path)
    env = gr.RecordImages(env, path) if env.render_mode else env
    assert isinstance(env, gym.Wrapper)
    env = gym.wrappers.Autoreset(env) if autoreset == "outside" else env
    env.reset(seed=3)
    env.action_space.seed(0)
    for _ in range(60):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if (terminated or truncated) and not autoreset:
            env.reset()
    env.close()
    check_against_twin(gr.open_dataset(path), make, 0, 3)
