"""ALE's own vector env."""

import subprocess
import sys

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import gym_recorders as gr
from tests.comparing import assert_same
from tests.counters import NEXT_STEP, SAME_STEP
from tests.platforms import needs_posix

gym.register_envs(ale_py)
FIRE = np.ones(2, int)


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_episodes_equal_what_the_env_returned(path, mode):
    inner = AtariVectorEnv("breakout", 2, autoreset_mode=mode, episodic_life=True)
    AtariVectorEnv(
        "breakout", 1, autoreset_mode=SAME_STEP if mode is NEXT_STEP else NEXT_STEP
    ).close()
    envs = gr.RecordDataset(gr.RecordEpisodeStatistics(inner), path, infos=True)
    with pytest.warns(gr.RecordingWarning, match="both store observations"):
        envs = gr.RecordImages(envs, path)
    with envs:
        running = [[frame] for frame in envs.reset(seed=0)[0]]
        rewards, ended = [[], []], []
        for actions in np.random.default_rng(0).integers(4, size=(250, 2)):
            frames, reward, done, _, info = envs.step(actions)
            for env in range(2):
                rewards[env] += [reward[env]] if running[env] else []
                was_reset = done[env] and mode is SAME_STEP
                running[env].append((info["final_obs"] if was_reset else frames)[env].copy())
                if done[env]:
                    ended.append((np.stack(running[env]), rewards[env]))
                    running[env], rewards[env] = [frames[env]] if was_reset else [], []
    dataset = gr.open_dataset(path)
    finished = dataset[~dataset.episodes["interrupted"]]
    assert len(finished) == len(ended) > 3
    assert finished.episodes["return"].sum() > 0
    for episode, (frames, rewards) in zip(finished, ended, strict=True):
        assert_same(episode.observations, frames)
        assert_same(episode.images["observations"], frames)
        assert (episode.rewards.tolist(), episode.seed, episode.missing_finals) == (
            rewards,
            None,
            (),
        )
        # Its infos have no masks, and there is no final one after a same-step reset.
        assert episode.infos["_lives"].tolist() == [True] * len(episode) + [mode is NEXT_STEP]
        assert episode.infos["episode"]["l"][-1] == len(episode)


def test_partial_reset(path):
    with gr.RecordDataset(
        AtariVectorEnv("breakout", 2), path, infos=["episode_frame_number"]
    ) as envs:
        envs.reset(seed=0)
        envs.step(FIRE)
        envs.reset(options={"reset_mask": np.array([False, True])})
        envs.step(FIRE)
    dataset = gr.open_dataset(path)
    assert [(episode.env, len(episode)) for episode in dataset] == [(1, 1), (0, 2), (1, 1)]
    assert np.diff(dataset[1].infos["episode_frame_number"]).tolist() == [4, 4]


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_life_loss_info_is_refused(path, mode):
    with pytest.raises(ValueError, match="life_loss_info"):
        gr.RecordDataset(gym.make_vec("ALE/Breakout-v5", 2, life_loss_info=True), path)
    with gr.RecordDataset(
        AtariVectorEnv("breakout", 2, life_loss_info=True, autoreset_mode=mode), path
    ) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match="life_loss_info"):
            [envs.step(FIRE) for _ in range(40)]


def test_it_cannot_render(path):
    with pytest.raises(ValueError, match="render_mode"):
        gr.RecordImages(AtariVectorEnv("breakout", 2), path, sources={"screen": "render"})


@pytest.mark.parametrize("copied", [False, True])
def test_the_recovered_env_does_not_preprocess_and_says_so(path, tmp_path, copied):
    with pytest.warns(gr.RecordingWarning, match="reward_clipping=True"):
        envs = gr.RecordDataset(gym.make_vec("ALE/Breakout-v5", 2), path)
    with envs:
        envs.reset(), envs.step(FIRE)
    dataset = gr.save_dataset(path, tmp_path / "copy") if copied else gr.open_dataset(path)
    with pytest.raises(gr.DatasetError, match=r"was shape \(4, 84, 84\) and is shape \(210"):
        dataset.recover_environment()


def test_arguments_that_only_the_vector_env_takes(path):
    with gr.RecordDataset(gym.make_vec("ALE/Breakout-v5", 2, reward_clipping=False), path) as envs:
        envs.reset(), envs.step(FIRE)
    with pytest.raises(gr.DatasetError, match=r"native vector env.*reward_clipping"):
        gr.open_dataset(path).recover_environment()


COLLECT_AFTER_A_FORK = """
import gc, os, threading, time
from ale_py.vector_env import AtariVectorEnv
import gym_recorders as gr

gc.disable()
gr.RecordEpisodeStatistics(AtariVectorEnv("pong", 2)).close()
if os.fork() == 0:
    threads = [threading.Thread(target=time.sleep, args=[0.05]) for _ in range(12)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    gc.collect()
    os._exit(0)
print("status", os.wait()[1])
"""


@needs_posix
def test_a_forked_worker_survives_a_pool_that_was_dropped_before():
    command = [sys.executable, "-c", COLLECT_AFTER_A_FORK]
    assert subprocess.check_output(command, text=True, timeout=60).endswith("status 0\n")
