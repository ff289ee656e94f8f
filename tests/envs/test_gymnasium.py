"""The corners of Gymnasium's own envs and vector envs."""

import enum

import gymnasium as gym
import minigrid
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

import gym_recorders as gr
from tests.comparing import recording_warnings
from tests.counters import DISABLED, NEXT_STEP, SAME_STEP, Counter, assert_counts, counters, play

gym.register_envs(minigrid)


def record(envs, path, steps=12, **arguments):
    with gr.RecordDataset(envs, path, **arguments) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(steps):
            envs.step(envs.action_space.sample())
    return gr.open_dataset(path)


def test_the_envs_own_mode_wins_over_shared_metadata(path):
    envs = counters(mode=SAME_STEP)
    envs.metadata = {"autoreset_mode": NEXT_STEP}
    dataset = record(envs, path)
    assert dataset.total_steps == 36
    for episode in dataset:
        assert_counts(episode)


class Silent(VectorWrapper):
    """A vector env that does not say how it resets."""

    metadata = VectorEnv.metadata
    unwrapped = property(lambda self: self)


def test_env_that_does_not_say_its_mode(path):
    with pytest.raises(ValueError, match="Pass autoreset_mode="):
        gr.RecordDataset(Silent(counters(mode=SAME_STEP)), path)
    with pytest.raises(ValueError, match="Pass autoreset_mode="):
        gr.RecordEpisodeStatistics(Silent(counters()))
    envs = gr.RecordEpisodeStatistics(Silent(counters(mode=SAME_STEP)), autoreset_mode=SAME_STEP)
    assert record(envs, path).total_steps == 36


def test_wrappers_above_and_below_see_the_reset_mask(path):
    seen = []

    class Spy(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            seen.append(options and "reset_mask" in options)
            return super().reset(seed=seed, options=options)

    options = {"reset_mask": np.array([True, False, False])}
    with gr.RecordDataset(Spy(counters()), path) as envs:
        envs.reset()
        envs.reset(options=options)
    assert seen == [None, True]
    assert "reset_mask" in options


def test_native_cartpole_resets_every_env_and_has_no_seed_for_each(path):
    statistics = gr.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 3, render_mode="rgb_array"))
    with gr.RecordImages(gr.RecordDataset(statistics, path), path, downscale=8) as envs:
        first = envs.reset(seed=0)[0]
        envs.step(np.zeros(3, int))
        second = envs.reset(options={"reset_mask": np.array([True, False, False])})[0]
        assert statistics.episode_lengths.tolist() == [0, 0, 0]
        envs.step(np.zeros(3, int))
    dataset = gr.open_dataset(path)
    np.testing.assert_array_equal([e.observations[0] for e in dataset], [*first, *second])
    assert {(e.seed, e.rewards.tolist()[0], e.images["render"].shape) for e in dataset} == {
        (None, 1.0, (2, 50, 75, 3))
    }


@pytest.mark.parametrize("shared_memory", [True, False])
def test_async_reset_right_after_an_end(path, shared_memory):
    inner = counters(2, vector=AsyncVectorEnv, options={"shared_memory": shared_memory})
    with gr.RecordDataset(statistics := gr.RecordEpisodeStatistics(inner), path) as envs:
        play(envs, 2)
        play(envs, 3, seed=10)
    dataset = gr.open_dataset(path)
    for episode in dataset:
        assert_counts(episode)
    of_first = dataset[dataset.episodes["env"] == 0]
    assert [episode.seed for episode in of_first] == [0, 10 if shared_memory else None]
    assert sorted(statistics.length_queue) == [2, 2, 3]


@pytest.mark.parametrize("single", [True, False])
def test_stepping_a_finished_env_warns_once_and_loses_nothing(path, single):
    inner = Counter() if single else counters(1, DISABLED, AsyncVectorEnv)
    with pytest.warns(gr.RecordingWarning, match="had ended") as caught:
        dataset = record(statistics := gr.RecordEpisodeStatistics(inner), path, 4)
    assert len(recording_warnings(caught)) == 1
    assert [e.observations["state"][:, 2].tolist() for e in dataset] == [[0, 1, 2], [2, 3, 4]]
    assert dataset.episodes["interrupted"].tolist() == [False, True]
    assert statistics.episode_count == 1


def test_frozen_lake(path):
    """Its `prob` flips between int and float, and a final may well equal the first observation."""
    envs = gym.make_vec(
        "FrozenLake-v1", 1, max_episode_steps=2, vector_kwargs={"autoreset_mode": SAME_STEP}
    )
    dataset = record(envs, path, 60, infos=True)
    assert any(episode.observations[-1] == 0 for episode in dataset)
    for episode in dataset:
        assert episode.missing_finals == ()
        assert episode.infos["prob"] == pytest.approx([1] + [1 / 3] * len(episode))


class Reusing(Counter):
    def observe(self):
        self.buffers = getattr(self, "buffers", None) or super().observe()
        self.buffers["state"][:] = self.state
        return {"state": self.buffers["state"], "pixels": super().observe()["pixels"]}


def test_reused_buffer_never_passes_for_a_final(path):
    with pytest.warns(gr.RecordingWarning, match="NEXT_STEP") as caught:
        dataset = record(counters(mode=SAME_STEP, kind=Reusing), path)
    assert len(recording_warnings(caught)) == 1
    for episode in dataset:
        assert episode.missing_finals == ("observations/state",)
        assert_counts(episode)


def test_reused_buffer_in_another_process_is_marked(path):
    with pytest.warns(gr.RecordingWarning, match="Each final observation so far.*NEXT_STEP"):
        dataset = record(counters(2, SAME_STEP, AsyncVectorEnv, kind=Reusing), path)
    for episode in dataset:
        assert_counts(episode)


def test_final_array_that_only_equals_the_first_is_data(path):
    class Ring(Counter):
        observation_space = spaces.Box(0, 1, (2,))
        table = np.eye(2, dtype=np.float32)

        def observe(self):
            return self.table[self.steps % 2]

    for episode in record(counters(1, SAME_STEP, kind=Ring), path):
        assert (episode.observations.argmax(1).tolist(), episode.missing_finals) == ([0, 1, 0], ())


def test_minigrids_mission_is_text(path):
    dataset = record(gym.make_vec("MiniGrid-Fetch-5x5-N2-v0", 2), path, keys=["mission"])
    assert isinstance(dataset.observation_space["mission"], spaces.Text)
    mission = gym.make("MiniGrid-Fetch-5x5-N2-v0").reset(seed=dataset[0].seed)[0]["mission"]
    assert dataset[0].observations["mission"].tolist() == [mission] * (len(dataset[0]) + 1)
    assert mission in dataset.observation_space["mission"]


@pytest.mark.parametrize("space", [spaces.Text(5), spaces.OneOf([spaces.Discrete(2)])])
def test_shared_memory_garbles_some_spaces(path, space):
    class Talker(Counter):
        observation_space = space

    envs = counters(1, vector=AsyncVectorEnv, kind=Talker)
    with pytest.raises(ValueError, match="shared_memory=False"):
        gr.RecordDataset(envs, path)
    envs.close()


def test_seeds(path):
    with gr.RecordDataset(counters(3, length=9), path) as envs:
        play(envs, 1, seed=[4, None, 2**64 - 1])
        envs.reset(seed=20, options={"reset_mask": np.array([False, True, False])})
        play(envs, 1, reset=False)
        play(envs, 1, seed=2**64)
    seeds = [(episode.env, episode.seed) for episode in gr.open_dataset(path)]
    assert seeds == [(1, None), (0, 4), (1, 21), (2, 2**64 - 1), (0, None), (1, None), (2, None)]


@pytest.mark.filterwarnings("ignore:A recorder outside TransformReward")
def test_spec_that_is_no_json_never_fails_a_recording(path):
    class Mode(enum.Enum):
        FAST = 1

    envs = gym.make_vec(
        "Pendulum-v1",
        2,
        "sync",
        g=np.float32(3),
        wrappers=[lambda env: gym.wrappers.TransformReward(env, abs)],
    )
    for env in envs.envs:
        env.unwrapped.spec.kwargs["mode"] = Mode.FAST
    dataset = record(envs, path)
    with pytest.raises(gr.DatasetError, match=r"the argument mode.*TransformReward"):
        dataset.recover_environment()
    assert dataset.recover_environment(approximate=True).unwrapped.g == 3


@pytest.mark.parametrize("vector", [False, True])
def test_a_reset_with_options_leaves_no_seed(path, vector):
    env = gym.make_vec("CartPole-v1", 1, "sync") if vector else gym.make("CartPole-v1")
    with gr.RecordDataset(env, path) as env:
        for options in ({"low": 0.1, "high": 0.15}, {}):
            env.reset(seed=4, options=options)
            env.step(env.action_space.sample())
    assert [episode.seed for episode in gr.open_dataset(path)] == [None, 4]
