import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.reader import steps as pieces
from tests.counters import DISABLED, MODES, NEXT_STEP, SAME_STEP, Counter, counters, play


def record(path, env_id="CartPole-v1", mode=NEXT_STEP, runs=((0, 60),), wrap=None, **options):
    """Each run is a reset's seed and the number of random steps after it."""
    envs = gym.make_vec(env_id, 2, "sync", {"autoreset_mode": mode})
    with gr.RecordDataset(wrap(envs) if wrap else envs, path, **options) as envs:
        envs.action_space.seed(0)
        for seed, steps in runs:
            envs.reset(seed=seed)
            for _ in range(steps):
                _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
                if mode is DISABLED and (terminated | truncated).any():
                    envs.reset(options={"reset_mask": terminated | truncated})
    return gr.open_dataset(path)


def rewrite(episode, path, space, spec=None, **changes):
    values = {field: getattr(episode, field) for field in ("observations", "actions", "rewards")}
    values |= {"terminated": True, "truncated": False, "seed": episode.seed}
    spec = spec or {"id": "CartPole-v1"}
    with gr.DatasetWriter(path, space, spaces.Discrete(2), env_spec=spec) as writer:
        writer.add_episode(**values | changes)
    return gr.open_dataset(path)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Blackjack-v1", "Pendulum-v1"])
def test_it_follows_each_env_through_its_autoresets(path, mode, env_id, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 500)
    dataset = record(path, env_id, mode, [(0, 210 if env_id == "Pendulum-v1" else 60)])
    assert not dataset.episodes["seeded"].all()
    assert gr.replay_dataset(dataset) == gr.Replay(len(dataset), dataset.total_steps, None, {}, [])


def test_a_reset_without_a_seed_ends_a_chain_and_a_seed_begins_one(path):
    dataset = record(path, mode=SAME_STEP, runs=[(0, 5), (None, 5), (7, 60)])
    result = gr.replay_dataset(dataset)
    assert result.ok
    assert (result.episodes, result.unchecked) == (len(dataset) - 2, {"with no known seed": 2})


def test_a_view_runs_what_leads_up_to_it(path):
    view = record(path)[[-1]]
    assert view[0].seed is None
    assert gr.replay_dataset(view) == gr.Replay(1, view.total_steps, None, {}, [])


def test_a_copy_has_no_chain(path, tmp_path):
    copy = gr.save_dataset(record(path, mode=SAME_STEP), tmp_path / "copy")
    result = gr.replay_dataset(copy)
    assert result.ok
    assert (result.episodes, result.unchecked) == (2, {"with no known seed": len(copy) - 2})


def test_a_copy_with_a_renumbered_tuple_does_not_compare_it(path, tmp_path):
    dataset = record(path, "Blackjack-v1")
    copy = gr.save_dataset(dataset, tmp_path / "copy", columns=["observations/1", "actions"])
    result = gr.replay_dataset(copy)
    assert (result.ok, result.not_compared) == (True, ["observations/0"])


def test_the_first_difference_is_named(path, tmp_path):
    dataset = record(path)
    episode, space = dataset[0], dataset.observation_space
    observations, rewards = episode.observations.copy(), episode.rewards.copy()
    observations[-1, 2] = np.nextafter(observations[-1, 2], np.float32(9))
    rewards[3] = 2
    last = len(episode) - 1
    cases = {
        f"step {last}: observations[2] is": {"observations": observations},
        "step 3: rewards is 2.0 in the dataset, but 1.0 in the env": {"rewards": rewards},
        "step 0: observations[1]": {"actions": 1 - episode.actions},
        f"step {last}: terminations is False": {"terminated": False, "truncated": True},
        f"step {last}: truncations is True": {"truncated": True},
        "reset with seed 99: observations[0]": {"seed": 99},
        "step 0: the env raised AssertionError": {"actions": episode.actions + 5},
    }
    for index, (text, changes) in enumerate(cases.items()):
        result = gr.replay_dataset(rewrite(episode, tmp_path / str(index), space, **changes))
        assert text in result.difference
        assert (result.ok, result.unchecked) == (False, {"at or after the difference": 1})
    assert gr.replay_dataset(gr.open_dataset(tmp_path / "0"), tolerance=1e-6).ok


def test_missing_finals_are_not_compared_and_it_says_so(path):
    with gr.RecordDataset(gym.make("CartPole-v1"), path) as env:
        env.reset(seed=3)
        env.step(0)
        env.flush()
        result = gr.replay_dataset(gr.open_dataset(path, unfinished=True))
    assert result == gr.Replay(1, 1, None, {}, ["the missing finals of observations"])


@pytest.mark.filterwarnings("ignore::gym_recorders.RecordingWarning")
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_observations_in_another_dtype(path, dtype):
    dataset = record(path, observation_space=spaces.Box(-np.inf, np.inf, (4,), dtype))
    assert gr.replay_dataset(dataset) == gr.Replay(len(dataset), dataset.total_steps, None, {}, [])


def test_some_keys_and_text(path):
    env_id = "MiniGrid-GoToDoor-5x5-v0"
    dataset = gr.record_rollouts(env_id, path, steps=30, keys=["mission"], render=True, seed=0)
    assert len(dataset) > 1
    result = gr.replay_dataset(dataset)
    assert (result.episodes, result.not_compared) == (len(dataset), ["images/render"])

    def shouting():
        env = gym.make(env_id)
        return gym.wrappers.TransformObservation(env, lambda o: o | {"mission": "GO"}, None)

    assert "but 'GO' in the env" in gr.replay_dataset(dataset, make_env=shouting).difference


def test_transformed_observations_are_not_compared(path):
    space = spaces.Box(-np.inf, np.inf, (4,))
    dataset = record(path, observation_space=space, observation_transform=np.negative)
    result = gr.replay_dataset(dataset)
    assert (result.ok, result.not_compared) == (True, ["observations"])


def test_what_cannot_be_checked_is_no_success(path, tmp_path):
    flipped = {"action_space": spaces.Discrete(2), "action_transform": lambda a: 1 - a}
    dataset = record(path)
    cases = {
        "with transformed actions": record(tmp_path / "a", **flipped),
        "with no known seed": record(tmp_path / "b", mode=SAME_STEP, runs=[(None, 30)]),
        "without actions": gr.save_dataset(dataset, tmp_path / "c", columns=["observations"]),
        "with other actions than the env takes": rewrite(
            dataset[0], tmp_path / "d", dataset.observation_space, {"id": "Pendulum-v1"}
        ),
    }
    for reason, data in cases.items():
        result = gr.replay_dataset(data)
        assert (result.ok, result.episodes, result.unchecked) == (False, 0, {reason: len(data)})
    assert not gr.replay_dataset(dataset[:0]).ok


def test_a_wrapper_that_cannot_be_recovered_is_named(path):
    with pytest.warns(gr.RecordingWarning, match="clip"):
        dataset = record(path, wrap=lambda envs: gym.wrappers.vector.ClipReward(envs, 0, 0.5))
    with pytest.warns(gr.RecordingWarning, match="ClipReward"):
        assert "rewards is 0.5" in gr.replay_dataset(dataset).difference


def test_arguments_that_the_env_does_not_take(path, tmp_path):
    dataset, spec = record(path), {"id": "CartPole-v1", "kwargs": {"wings": 2}}
    with pytest.raises(gr.DatasetError, match="wings"):
        gr.replay_dataset(rewrite(dataset[0], tmp_path / "a", dataset.observation_space, spec))


def play_pendulums(path, kind="sync", steps=60, dtype=np.float32, **options):
    """Returns all that the agent saw. Episodes have five steps, and no reset has a seed."""
    modes = {"disabled": "Disabled", "same": "SameStep"}
    envs = gym.make("Pendulum-v1", max_episode_steps=5)
    if kind != "single":
        settings = {"autoreset_mode": modes.get(kind, "NextStep")}
        envs = gym.make_vec("Pendulum-v1", 2, "sync", settings, max_episode_steps=5)
    envs.unwrapped.reset(seed=0)
    envs = gr.RecordDataset(envs, path, **options) if path else envs
    seen, rng = [envs.reset()[0]], np.random.default_rng(0)
    for _ in range(steps):
        observations, _, _, ended, _ = envs.step(rng.random(envs.action_space.shape).astype(dtype))
        seen.append(observations)
        if kind in ("single", "disabled") and np.any(ended):
            seen.append(envs.reset(options=None if kind == "single" else {"reset_mask": ended})[0])
    envs.close()
    return seen


@pytest.mark.parametrize("kind", ["single", "sync", "disabled"])
@pytest.mark.parametrize("options", [{}, {"episode_trigger": lambda k: k % 4 == 3}])
def test_any_episode_replays_on_its_own(path, tmp_path, kind, options):
    np.testing.assert_array_equal(play_pendulums(path, kind, **options), play_pendulums(None, kind))
    dataset = gr.open_dataset(path)
    assert gr.replay_dataset(dataset).episodes == len(dataset) > 2
    assert gr.replay_dataset(dataset[-2]).ok
    assert gr.replay_dataset(gr.save_dataset(dataset[::-2], tmp_path / "copy")).unchecked == {}
    assert gr.replay_dataset(tmp_path / "copy").ok
    env, episode = dataset.recover_environment(), dataset[-1]
    env.np_random = episode.np_random
    np.testing.assert_array_equal(env.reset()[0], episode.observations[0])


@pytest.mark.parametrize("options", [{}, {"episode_trigger": lambda k: True}])
def test_an_unfinished_episode_replays(path, options):
    with gr.RecordDataset(gym.make("Pendulum-v1"), path, **options) as env:
        env.reset(), env.step(np.zeros(1, np.float32)), env.flush()
        assert gr.replay_dataset(gr.open_dataset(path, unfinished=True)).ok


def test_it_says_which_episodes_cannot_be_checked(path):
    play_pendulums(path, "same", steps=10)
    assert gr.replay_dataset(path).unchecked_ids == {"with no known seed": [0, 1, 2, 3]}


def test_an_env_with_a_memory_is_led_up_to_a_deleted_episode_and_past_it(path):
    def make():
        return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1", max_episode_steps=3))

    with pytest.warns(gr.RecordingWarning, match="normalized"):
        envs = gr.RecordDataset(gym.vector.SyncVectorEnv([make]), path)
    with envs:
        envs.reset(seed=0)
        [envs.step(np.zeros((1, 1), np.float32)) for _ in range(15)]
    gr.delete_episodes(gr.open_dataset(path)[:2])
    assert gr.replay_dataset(gr.open_dataset(path)[-1], make_env=make).ok


def test_rounded_actions_are_named_as_the_cause(path, tmp_path):
    with pytest.warns(gr.RecordingWarning, match="rounded"):
        play_pendulums(path, dtype=np.float64)
    assert "action_space=" in gr.replay_dataset(path).difference
    other = gr.replay_dataset(path, make_env=lambda: gym.make("Pendulum-v1", g=1))
    assert "action_space=" not in other.difference
    exact = gym.spaces.Box(-2, 2, (1,), np.float64)
    play_pendulums(tmp_path / "exact", dtype=np.float64, action_space=exact)
    assert gr.replay_dataset(tmp_path / "exact").ok


@pytest.mark.parametrize("options", [{}, {"keep": lambda summary: "error" in summary["labels"]}])
def test_a_step_that_raises_leaves_its_action_and_its_error(path, options):
    class Fragile(Counter):
        def step(self, action):
            if action == 99:
                raise FloatingPointError("NaN in qacc")
            return super().step(action)

    with gr.RecordDataset(counters(3, kind=Fragile), path, **options) as envs:
        play(envs, 2)
        with pytest.raises(FloatingPointError):
            envs.step(np.array([1, 2, 99]))
    assert [(e.env, e.interrupted, e.labels) for e in gr.open_dataset(path) if e.labels] == [
        (env, True, {"error": "FloatingPointError: NaN in qacc", "error_action": action})
        for env, action in [(1, 2), (2, 99)]
    ]
