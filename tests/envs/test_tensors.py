"""Batched simulators in the style of Isaac Lab and ManiSkill, with real torch tensors."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import gym_recorders as gr
from tests.comparing import recording_warnings
from tests.counters import assert_counts, counters

torch = pytest.importorskip("torch")
SINGLE = spaces.Dict(
    policy=spaces.Dict(step=spaces.Box(0, 9, (1,)), half=spaces.Box(0, 9, (1,))),
    camera=spaces.Box(0, 255, (40, 40, 3), np.uint8),
)


class Simulator(gym.Env):
    """Env i's episodes last i + 2 steps. It resets in the same step, and reuses its info dict."""

    num_envs, metadata = 3, {"autoreset_mode": "SameStep"}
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


def test_a_simulator_that_states_no_mode_is_refused(path):
    env = Simulator(False)
    env.metadata = {}
    for wrap in (gr.RecordEpisodeStatistics, lambda env: gr.RecordDataset(env, path)):
        with pytest.raises(ValueError, match=r"Simulator does not say.*autoreset_mode="):
            wrap(env)
    gr.RecordDataset(env, path, autoreset_mode="disabled").close()


class IsaacLab(gym.Env):
    """Follows Isaac Lab 3.0's `step`, which neither clones `final_obs` nor ever removes it."""

    __module__ = "isaaclab.envs.direct_rl_env"
    num_envs, step_dt, viewer_resets = 2, 0.02, False
    single_observation_space, single_action_space = spaces.Box(0, 99, (2,)), spaces.Box(-1, 1, (1,))
    observation_space, action_space = spaces.Box(0, 99, (2, 2)), spaces.Box(-1, 1, (2, 1))

    def __init__(self, reuses_buffer=False):
        self.reuses_buffer, self.extras = reuses_buffer, {}
        self.buffer, self.steps = torch.zeros(2, 2), torch.zeros(2, 2)

    def observe(self):
        return self.buffer.copy_(self.steps) if self.reuses_buffer else self.steps.clone()

    def reset(self, *, seed=None, options=None):
        return self.observe(), self.extras

    def step(self, action):
        self.steps += 1
        done = self.steps[:, 0] >= 3
        if done.any():
            self.extras["final_obs"] = self.observe()
        done |= self.viewer_resets
        self.steps[done] = 0
        return self.observe(), torch.ones(2), done, torch.zeros(2, dtype=bool), self.extras


@pytest.mark.parametrize("options", [{}, {"keep": bool}])
@pytest.mark.parametrize("reuses_buffer", [False, True])
def test_isaac_labs_stale_or_overwritten_finals_are_missing(path, reuses_buffer, options):
    env = IsaacLab(reuses_buffer)
    with warnings.catch_warnings(record=True, action="always") as caught:
        with gr.RecordDataset(env, path, env_indices=[1], **options) as envs:
            envs.reset()
            for step in range(7):
                env.viewer_resets = step == 3
                envs.step(torch.zeros(2, 1))
    messages = recording_warnings(caught)
    assert ["share their memory" in message for message in messages] == [True] * reuses_buffer
    dataset, whole = gr.open_dataset(path), [0, 1, 2, 2 if reuses_buffer else 3]
    assert [episode.observations[:, 0].tolist() for episode in dataset] == [whole, [0, 0], whole]
    assert [bool(episode.missing_finals) for episode in dataset] == [
        reuses_buffer,
        True,
        reuses_buffer,
    ]
    assert dataset.render_fps == 50


@pytest.mark.parametrize("has_finals", [False, True])
def test_isaac_labs_wrapper_for_stable_baselines(path, has_finals):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    from gym_recorders.interop import sb3

    class Sb3VecEnvWrapper(vec_env.VecEnv):
        """As in isaaclab_rl: `unwrapped` is the simulator; an older terminal is after the reset."""

        close = set_attr = env_method = env_is_wrapped = lambda *arguments: None

        def __init__(self, env):
            self.env = env
            super().__init__(2, env.single_observation_space, env.single_action_space)

        @property
        def unwrapped(self):
            return self.env

        def get_attr(self, name, indices=None):
            return [getattr(self.env, name)] * 2

        def reset(self):
            return self.env.reset()[0].numpy()

        def step_async(self, actions):
            self.result = [x.numpy() for x in self.env.step(actions)[:3]]

        def step_wait(self):
            pairs = zip(self.result[0] + 3 * has_finals, self.result[2], strict=True)
            return *self.result, [
                {"terminal_observation": x if done else None} for x, done in pairs
            ]

    statistics = sb3.RecordEpisodeStatistics(Sb3VecEnvWrapper(IsaacLab()))
    with sb3.RecordDataset(statistics, path, infos=True) as envs:
        envs.reset()
        for _ in range(3):
            envs.step(np.zeros((2, 1), np.float32))
    episode = gr.open_dataset(path)[0]
    assert (episode.observations[:, 0].tolist(), episode.missing_finals) == (
        [0, 1, 2, 2 + has_finals],
        () if has_finals else ("observations",),
    )
    assert list(statistics.length_queue) == [3, 3]


class IsaacCameras(Simulator):
    """Declares float32 for all observations, as Isaac Lab's `_configure_gym_env_spaces` does."""

    __module__ = "isaaclab.envs.manager_based_rl_env"

    def __init__(self):
        super().__init__(gives_finals=False)
        frames = spaces.Box(-np.inf, np.inf, (40, 40, 3))
        self.single_observation_space = spaces.Dict(camera=frames, scaled=frames)

    def observe(self):
        camera = super().observe()["camera"]
        return {"camera": camera, "scaled": camera / 2}


@pytest.mark.parametrize("recorder", [gr.RecordDataset, gr.RecordImages])
def test_isaac_labs_uint8_cameras_are_stored_so(path, recorder):
    kind = "observations" if recorder is gr.RecordDataset else "images"
    for _ in range(2):
        with recorder(IsaacCameras(), path, frame_codec={f"{kind}/camera": "jpeg"}) as envs:
            envs.reset()
            envs.step(torch.zeros(3, 2))
    dataset = gr.open_dataset(path)
    assert len(dataset) == 6
    assert dataset[5][f"{kind}/camera"].dtype == np.uint8
    assert dataset[5][f"{kind}/scaled"][:, 0, 0, 0].tolist() == [0, 0.5]
