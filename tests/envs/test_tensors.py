"""Batched simulators in the style of Isaac Lab and ManiSkill, with real torch tensors."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import gym_recorders as gr
from tests.counters import assert_counts, counters

torch = pytest.importorskip("torch")
SINGLE = spaces.Dict(
    policy=spaces.Dict(step=spaces.Box(0, 9, (1,)), half=spaces.Box(0, 9, (1,))),
    camera=spaces.Box(0, 255, (40, 40, 3), np.uint8),
)


class Simulator(gym.Env):
    """Env i's episodes last i + 2 steps. It resets in the same step, and reuses its info dict."""

    num_envs = 3
    observation_space = batch_space(SINGLE, 3)
    action_space = spaces.Box(-1, 1, (3, 2))

    def __init__(self, gives_finals, has_single_spaces=True):
        self.gives_finals, self.extras = gives_finals, {}
        self.steps, self.gain = torch.zeros(3), torch.ones(1, requires_grad=True)
        if has_single_spaces:
            self.single_observation_space = SINGLE
            self.single_action_space = spaces.Box(-1, 1, (2,))

    def observe(self):
        step = self.steps[:, None] * self.gain
        camera = self.steps.to(torch.uint8).reshape(3, 1, 1, 1).expand(3, 40, 40, 3)
        return {"policy": {"step": step, "half": step.bfloat16()}, "camera": camera}

    def reset(self, *, seed=None, options=None):
        self.steps[(options or {}).get("env_idx", slice(None))] = 0
        return self.observe(), self.extras

    def step(self, actions):
        self.steps = self.steps + 1
        rewards, done = self.steps * self.gain, self.steps >= torch.arange(3) + 2
        self.extras |= {"log": {"mean": self.steps.mean()}, "success": done}
        if self.gives_finals:
            self.extras |= {"final_observation": self.observe(), "final_info": {"success": done}}
        self.steps = self.steps * ~done
        return self.observe(), rewards, done, torch.zeros(3, dtype=torch.bool), self.extras


@pytest.mark.parametrize("has_single_spaces", [True, False])
@pytest.mark.parametrize("gives_finals", [True, False])
def test_simulator(path, gives_finals, has_single_spaces):
    statistics = gr.RecordEpisodeStatistics(Simulator(gives_finals, has_single_spaces))
    envs = gr.RecordImages(gr.RecordDataset(statistics, path, keys=["policy"], infos=True), path)
    actions = torch.full((3, 2), 0.5, requires_grad=True)
    with envs:
        assert envs.num_envs == 3
        envs.reset(seed=0)
        for _ in range(12):
            envs.annotate(value=actions[:, 0] * 2)
            observations, rewards, *_ = envs.step(actions)
        assert observations["policy"]["step"].requires_grad
        assert rewards.requires_grad

    dataset = gr.open_dataset(path)
    assert dataset.episodes["length"].tolist() == list(statistics.length_queue)
    assert dataset.total_steps == 36
    for episode in dataset:
        steps = [*range(episode.env + 2), episode.env + 1 + gives_finals]
        assert episode.observations["policy"]["step"].ravel().tolist() == steps
        assert episode.observations["policy"]["half"].ravel().tolist() == steps
        assert episode.images["camera"][:, 0, 0, 0].tolist() == steps
        assert len(episode.missing_finals) == (0 if gives_finals else 3)
        assert episode.actions.tolist() == [[0.5, 0.5]] * len(episode)
        assert episode.extras["value"].tolist() == [1.0] * len(episode)
        assert episode.infos["_episode"].tolist() == [False] * len(episode) + [True]
        assert episode.infos["success"][-1] == gives_finals
        assert episode.seed is None


def test_partial_reset_by_index(path):
    with gr.RecordDataset(Simulator(False), path, env_indices=[1, 2]) as envs:
        envs.reset()
        envs.step(torch.zeros(3, 2))
        envs.reset(options={"env_idx": torch.tensor([2])})
        envs.step(torch.zeros(3, 2))
    assert [(e.env, len(e)) for e in gr.open_dataset(path)] == [(2, 1), (1, 2), (2, 1)]


def test_numpy_to_torch_below(path):
    pytest.importorskip("array_api_compat")
    envs = gr.RecordEpisodeStatistics(gym.wrappers.vector.NumpyToTorch(counters()))
    with gr.RecordDataset(envs, path, infos=True) as envs:
        envs.reset(seed=0)
        for _ in range(9):
            assert isinstance(envs.step(torch.zeros(3, dtype=torch.int64))[1], torch.Tensor)
    for episode in gr.open_dataset(path):
        assert_counts(episode)
        assert episode.infos["step"].tolist() == list(range(len(episode) + 1))
