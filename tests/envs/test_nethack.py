import copy

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import assert_same, recording_warnings, stacked
from tests.counters import SAME_STEP

pytest.importorskip("nle")
pytest.importorskip("minihack")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
KEYS = ["tty_chars", "tty_colors", "tty_cursor"]
IDS = {"NetHackScore-v0": {}, "MiniHack-Room-5x5-v0": {"observation_keys": [*KEYS, "glyphs"]}}


@pytest.mark.parametrize("env_id", IDS)
def test_three_keys_from_reused_buffers(path, capfd, env_id):
    with gr.RecordDataset(gym.make(env_id, **IDS[env_id]), path, keys=KEYS, infos=True) as env:
        seen = [copy.deepcopy(env.reset()[0])]
        seen += [copy.deepcopy(env.step(action)[0]) for action in (1, 2, 3)]
    dataset = gr.open_dataset(path)
    assert "glyphs" in seen[0]
    assert [
        (dataset.columns[f"observations/{key}"].dtype, dataset.columns[f"observations/{key}"].shape)
        for key in KEYS
    ] == [
        (np.uint8, (24, 80)),
        (np.int8, (24, 80)),
        (np.uint8, (2,)),
    ]
    assert_same(dataset[0].observations, stacked(dataset.observation_space, seen))
    assert dataset[0].infos["_end_status"][1:].all()
    assert capfd.readouterr().out == ""  # it renders "human" by default, and was never asked to


@pytest.mark.parametrize("vector", ["sync", "async"])
def test_same_step_overwrites_the_final(path, vector):
    envs = gym.make_vec(
        "NetHackScore-v0", 2, vector, {"autoreset_mode": SAME_STEP}, max_episode_steps=3
    )
    with pytest.warns(gr.RecordingWarning, match="NEXT_STEP") as caught:  # noqa: PT031
        with gr.RecordDataset(envs, path, keys=KEYS) as envs:
            envs.reset()
            for _ in range(9):
                envs.step(np.ones(2, int))
    assert len(recording_warnings(caught)) == 1
    for episode in gr.open_dataset(path):
        assert "observations/tty_chars" in episode.missing_finals
        assert_same(episode.observations["tty_chars"][-1], episode.observations["tty_chars"][-2])
