"""`add_rollout`, against what a recorder stores of the same steps."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Text

import gym_recorders as gr
from tests.comparing import assert_same, assert_same_episodes
from tests.counters import SAME_STEP, Counter, counters, frame_of


def convert(kind):
    if kind == "numpy":
        return np.asarray
    return (
        pytest.importorskip("jax.numpy").asarray
        if kind == "jax"
        else pytest.importorskip("torch").tensor
    )


@pytest.mark.parametrize(
    "kind", ["numpy", *(pytest.param(x, marks=pytest.mark.heavy) for x in ("jax", "torch"))]
)
@pytest.mark.parametrize("cuts", [[0, 23], [0, 1, 1, 6, 12, 23]])
def test_it_equals_a_recording(tmp_path, kind, cuts, small_files):
    rows, as_array = [], convert(kind)
    with gr.RecordDataset(counters(3, SAME_STEP), tmp_path / "wrapper") as envs:
        observations, _ = envs.reset()
        for step in range(23):
            actions, state = np.arange(3) + step, observations["state"]
            envs.annotate(value=np.float32(actions))
            observations, rewards, terminated, truncated, infos = envs.step(actions)
            following = observations["state"].copy()
            for env in np.flatnonzero(terminated):
                following[env] = infos["final_obs"][env]["state"]
            rows.append((state, actions, rewards, terminated, truncated, following))
    columns = list(map(np.stack, zip(*rows, strict=True)))

    def observed(states):
        pixels = np.array([frame_of(s) for s in states.reshape(-1, 3)], np.uint8)
        return {"state": as_array(states), "pixels": as_array(pixels.reshape(-1, 3, 40, 48, 3))}

    with gr.DatasetWriter(
        tmp_path / "rollout", Counter.observation_space, Counter.action_space
    ) as writer:
        for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            states, *middle, following = (column[start:stop] for column in columns)
            writer.add_rollout(
                observed(states),
                *map(as_array, middle),
                next_observations=observed(following),
                extras={"value": as_array(np.float32(middle[0]))},
            )
    ours, theirs = (gr.open_dataset(tmp_path / name) for name in ("rollout", "wrapper"))
    assert_same_episodes(ours, theirs)
    for field in ("env", "start", "return"):
        assert_same(ours.episodes[field], theirs.episodes[field])


def test_without_next_observations_finals_are_missing(path):
    states, ends = np.array([[0, 5], [1, 6], [0, 7]]), np.array([[0, 0], [1, 0], [0, 0]])
    images = {"top": np.broadcast_to(states[..., None, None], (3, 2, 4, 4)).astype(np.uint8)}
    infos = {"lives": states, "_lives": states > 0, "level": "one"}
    with gr.DatasetWriter(path, Discrete(9), Text(2)) as writer:
        writer.add_rollout(
            states, states.astype(str), None, ends, 0 * ends, images=images, infos=infos
        )
    dataset = gr.open_dataset(path)
    assert [e.observations.tolist() for e in dataset] == [[0, 1, 1], [0, 0], [5, 6, 7, 7]]
    assert [e.interrupted for e in dataset] == [False, True, True]
    for episode in dataset:
        assert episode.missing_finals == ("observations", "images/top")
        assert_same(episode.images["top"][:, 0, 0], episode.observations.astype(np.uint8))
        assert episode.actions.tolist() == list(map(str, episode.observations[:-1]))
    assert dataset[0].infos["_lives"].tolist() == [False, True, False]
    assert dataset[2].infos["level"].tolist() == ["one"] * 3 + [""]


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ({"observations": np.zeros((1, 4, 2))}, r"observations has shape \(1, 4, 2\)"),
        ({"terminated": np.zeros(4)}, r"shape \(steps, envs\)"),
        ({"truncated": np.full((4, 1), 0.5)}, "truncated holds 0.5"),
        ({"next_observations": np.zeros((3, 1, 2))}, "next_observations has shape"),
        ({"extras": {"x": np.zeros(4)}}, "extras/x has shape"),
        ({"terminated": np.zeros((4, 2))}, "terminated has 4 steps of 2 envs"),
        (
            dict.fromkeys(["rewards", "terminated", "truncated"], np.zeros((4, 2)))
            | {"observations": np.zeros((4, 2, 2))},
            "has steps of 1 envs",
        ),
    ],
)
def test_a_rollout_that_does_not_fit_adds_nothing(path, slip, cause):
    zeros = np.zeros((4, 1))
    good = {"observations": np.zeros((4, 1, 2)), "actions": None, "rewards": zeros}
    good |= {"terminated": zeros, "truncated": zeros}
    with gr.DatasetWriter(path, Box(0, 1, (2,)), None) as writer:
        writer.add_rollout(**good)
        with pytest.raises(ValueError, match=cause):
            writer.add_rollout(**good | slip)
        writer.add_rollout(**good)
    assert gr.open_dataset(path).episodes["length"].tolist() == [8]


@pytest.mark.heavy
def test_gymnaxs_own_spaces_say_what_to_do(path):
    spaces = pytest.importorskip("gymnax.environments.spaces")
    with pytest.raises(TypeError, match="gymnax_space_to_gym_space"):
        gr.DatasetWriter(path, spaces.Box(0, 1, (2,)), None)


def test_an_episode_is_not_joined_to_an_open_rollout(path):
    with gr.DatasetWriter(path, gym.spaces.Discrete(99), None) as writer:
        never = np.zeros((2, 1), bool)
        writer.add_rollout(np.array([[1], [2]]), None, None, never, never)
        with pytest.raises(ValueError, match="add_rollout has left an episode open"):
            writer.add_episode([50, 51], None, None, terminated=True, truncated=False)
    assert [episode.observations.tolist() for episode in gr.open_dataset(path)] == [[1, 2, 2]]


@pytest.mark.parametrize("cuts", [[0, 6], [0, 3, 6], [0, 2, 5, 6]])
def test_a_reset_that_no_flag_shows_interrupts(path, cuts):
    states = np.array([[0, 1, 2, 20, 21, 22], [0, 1, 2, 3, 4, 5]], np.float32).T
    states, no = np.stack([states, states * np.nan], -1), np.zeros((6, 2), bool)
    with gr.DatasetWriter(path, Box(0, 99, (2,)), None) as writer:
        for rows in map(slice, cuts, cuts[1:]):
            led_to = states[rows] + 1
            writer.add_rollout(
                states[rows], None, None, no[rows], no[rows], next_observations=led_to
            )
    dataset = gr.open_dataset(path)
    walked = [episode.observations[:, 0].tolist() for episode in dataset]
    assert walked == [[0, 1, 2, 3], [20, 21, 22, 23], [0, 1, 2, 3, 4, 5, 6]]
    assert dataset.episodes["interrupted"].all()


def test_the_rollout_of_an_env_that_resets_in_the_next_step_is_refused(path):
    envs, rows = gym.make_vec("CartPole-v1", 2, "sync"), []
    observations, _ = envs.reset(seed=0)
    for actions in np.zeros((30, 2), int):
        led_to, *outcome, _ = envs.step(actions)
        rows.append((observations, actions, *outcome, observations := led_to))
    *columns, led_to = map(np.array, zip(*rows, strict=True))
    with gr.DatasetWriter(path, envs.single_observation_space, envs.single_action_space) as writer:
        with pytest.raises(ValueError, match="resets in the next step"):
            writer.add_rollout(*columns, next_observations=led_to)
