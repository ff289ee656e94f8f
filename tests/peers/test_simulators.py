"""Real ManiSkill, gym-aloha and gym-pusht, against a log of what `reset` and `step` returned.

Unlike the other peers, these run inside their own environment; see `.ci/peers`.
"""

import pathlib
import runpy

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.trees import flatten_tree
from tests.comparing import assert_same

pytest.importorskip("mani_skill")
torch = pytest.importorskip("torch")
from mani_skill.utils.registration import TimeLimitWrapper  # noqa: E402
from mani_skill.utils.wrappers import CPUGymWrapper, RecordEpisode  # noqa: E402
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv  # noqa: E402

CAMERAS = {"render_backend": "cpu", "render_mode": "rgb_array"}
CAMERAS |= {"human_render_camera_configs": {"width": 64, "height": 48}}


def pick_cube(**options):
    options = {"obs_mode": "state", "render_backend": "none"} | options
    return gym.make("PickCube-v1", max_episode_steps=3, **options)


class Witness(gym.Wrapper):
    """Writes down each episode's observations, next to the simulator."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **arguments):
        result = self.env.reset(**arguments)
        self.episodes.append([to_numpy(result[0])[0].copy()])
        return result

    def step(self, action):
        result = self.env.step(action)
        self.episodes[-1].append(to_numpy(result[0])[0].copy())
        return result


STACKS = {
    "bare": lambda env, record: record(env),
    "without the batch axis": lambda env, record: record(CPUGymWrapper(env)),
    "outside": lambda env, record: record(ManiSkillVectorEnv(env)),
    "outside, no autoreset": lambda env, record: record(ManiSkillVectorEnv(env, auto_reset=False)),
    "inside": lambda env, record: ManiSkillVectorEnv(record(env)),
}


@pytest.mark.parametrize("options", [{}, {"keep": bool}])
@pytest.mark.parametrize("stack", STACKS)
def test_maniskill_with_one_env(path, stack, options):
    def record(env):
        return gr.RecordDataset(gr.RecordEpisodeStatistics(env), path, infos=["success"], **options)

    witness = Witness(pick_cube())
    envs = STACKS[stack](witness, record)
    envs.reset(seed=0)
    for step in range(7):
        if step in (3, 6) and stack not in ("outside", "inside"):
            envs.reset()
        envs.step(np.full(8, step / 10, np.float32))
    envs.close()
    dataset = gr.open_dataset(path)
    assert_same(
        [episode.observations for episode in dataset], list(map(np.stack, witness.episodes))
    )
    assert [episode.missing_finals for episode in dataset] == [()] * 3
    assert (dataset[0].observations.shape, dataset[0].infos["success"].shape) == ((4, 42), (4,))
    assert (dataset[0].actions.shape, dataset.render_fps) == ((3, 8), 20)


def test_replay_and_export(path, tmp_path):
    with gr.RecordDataset(pick_cube(), path) as env:
        for seed in range(2):
            env.reset(seed=seed)
            for _ in range(3):
                env.step(env.action_space.sample())
    result = gr.replay_dataset(path)
    assert (result.difference, result.episodes) == (None, 2)
    assert gr.interop.export_dataset(path, tmp_path / "demos.hdf5", "robomimic").steps == 6
    gr.open_dataset(path).recover_environment().close()


@pytest.mark.parametrize("wrap", [lambda env: env, ManiSkillVectorEnv])
def test_cameras(path, tmp_path, wrap):
    env = wrap(pick_cube(obs_mode="rgb+depth", **CAMERAS))
    with gr.RecordImages(gr.RecordDataset(env, path), path) as envs:
        envs.reset(seed=0)
        seen = flatten_tree(envs.step(torch.zeros(1, 8))[0], ("observations",))
        episode_end = {keys: to_numpy(value)[0].copy() for keys, value in seen.items()}
        frame = to_numpy(envs.render())[0]
        inner = gr.RecordDataset(env, tmp_path / "twice")
        with pytest.warns(gr.RecordingWarning, match="both store.*base_camera/rgb"):
            gr.RecordImages(inner, tmp_path / "twice", sources={"cameras": "observations"})
    (episode,) = gr.open_dataset(path)
    assert_same({keys: episode[keys][-1] for keys in episode_end}, episode_end)
    assert_same(episode.images, {"render": episode.images["render"]})
    assert_same(episode.images["render"][-1], frame)


class Batch(gym.Env):
    """Stands in for the simulator under ManiSkill's real wrappers, as several envs need a GPU."""

    __module__ = "mani_skill.envs.sapien_env"
    num_envs, device, reconfiguration_freq = 3, "cpu", 0
    single_observation_space = single_action_space = gym.spaces.Box(0, 99, (1,))
    observation_space = action_space = gym.spaces.Box(0, 99, (3, 1))

    def __init__(self):
        self.elapsed_steps = torch.zeros(3, dtype=torch.int32)

    def reset(self, seed=None, options=None):
        self.elapsed_steps[(options or {}).get("env_idx", slice(None))] = 0
        return self.elapsed_steps[:, None].float(), {}

    def step(self, action):
        self.elapsed_steps += 1
        success = self.elapsed_steps >= torch.tensor([2, 99, 99])
        return self.elapsed_steps[:, None].float(), torch.ones(3), success, ~success & False, {}


@pytest.mark.parametrize("inside", [False, True])
def test_partial_resets_and_stepping_on_after_a_success(path, inside):
    envs = TimeLimitWrapper(Batch(), 6)
    envs = envs if inside else ManiSkillVectorEnv(envs, ignore_terminations=True)
    envs = statistics = gr.RecordEpisodeStatistics(envs, ignore_terminations=inside)
    envs = gr.RecordDataset(envs, path)
    envs = ManiSkillVectorEnv(envs, ignore_terminations=True) if inside else envs
    envs.reset()
    for step in range(6):
        if step == 2:
            envs.reset(options={"env_idx": torch.tensor([2])})
        envs.step(torch.zeros(3, 1))
    envs.close()
    stored = [(e.env, e.observations.ravel().tolist()) for e in gr.open_dataset(path)]
    assert stored == [(env, list(range(n + 1))) for env, n in [(2, 2), (0, 6), (1, 6), (2, 4)]]
    assert list(statistics.length_queue) == [6, 6]


@pytest.mark.parametrize(
    "name", ["gym_pusht:gym_pusht/PushT-v0", "gym_aloha:gym_aloha/AlohaInsertion-v0"]
)
def test_lerobots_envs(path, name):
    env = gym.make(name, obs_type="pixels_agent_pos", max_episode_steps=3)
    with gr.RecordDataset(env, path, infos=["is_success"]) as env:
        env.action_space.seed(0)
        seen = [env.reset(seed=0)[0], *(env.step(env.action_space.sample())[0] for _ in range(3))]
    dataset = gr.open_dataset(path)
    for keys in flatten_tree(seen[0]):
        expected = np.stack([flatten_tree(observation)[keys] for observation in seen])
        assert_same(dataset[0]["observations", *keys], expected)
    assert dataset.render_fps == env.metadata["render_fps"]
    assert gr.replay_dataset(dataset).ok


def test_the_maniskill_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(pathlib.Path(__file__).parents[2] / "examples/maniskill.py")
    dataset = gr.open_dataset("pick_cube.zarr")
    assert dataset.episodes["length"].tolist() == [20] * 3
    assert dataset[0].observations["sensor_data"]["base_camera"]["rgb"].shape == (21, 128, 128, 3)
    assert dataset.labels["_success"].all()


@pytest.mark.parametrize("mode", ["state", "none"])
def test_what_maniskill_records_is_imported(tmp_path, path, mode):
    witness = Witness(pick_cube(obs_mode=mode)) if mode == "state" else pick_cube(obs_mode=mode)
    env = RecordEpisode(witness, str(tmp_path / "theirs"), save_video=False)
    actions = np.random.default_rng(0).uniform(-1, 1, (2, 3, 8)).astype(np.float32)
    for seed, of_episode in enumerate(actions, 5):
        env.reset(seed=seed)
        for action in of_episode:
            env.step(action)
    env.close()
    assert gr.interop.import_dataset(tmp_path / "theirs", path).format == "maniskill"
    dataset = gr.open_dataset(path)
    assert_same(np.stack([episode.actions for episode in dataset]), actions)
    assert [(e.seed, e.labels["success"], e.truncations[-1]) for e in dataset] == [
        (5, False, True),
        (6, False, True),
    ]
    assert dataset[0]["infos/env_states/actors/cube"].shape == (4, 13)
    if mode == "state":
        assert_same([e.observations for e in dataset], list(map(np.stack, witness.episodes)))
