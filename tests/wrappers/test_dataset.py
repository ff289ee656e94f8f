"""What `RecordDataset` stores of observations and actions, and what it refuses."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import gym_recorders as gr
from tests.comparing import assert_same, fingerprint, recording_warnings
from tests.counters import MODES, SAME_STEP, Counter, assert_counts, counters, play, record_counters


class Constant(gym.Env):
    action_space = spaces.Discrete(100)

    def __init__(self, space, value=None):
        self.observation_space, self.value = space, space.sample() if value is None else value

    def reset(self, *, seed=None, options=None):
        return self.value, {}

    def step(self, action):
        return self.value, 0.0, False, False, {}


def record_one_step(env, path, action=0, **arguments):
    with gr.RecordDataset(env, path, **arguments) as env:
        env.reset()
        env.step(action)
    return gr.open_dataset(path)


@pytest.mark.parametrize("mode", MODES)
def test_subset_while_the_agent_gets_the_envs_own_objects(path, mode):
    inner = counters(mode=mode)
    returned, step = [], inner.step
    inner.step = lambda actions: returned.append(step(actions)) or returned[-1]
    with gr.RecordDataset(inner, path, keys=["state"]) as envs:
        play(envs, 10)
        assert envs.step(np.zeros(3, int)) is returned[-1]
        assert envs.observation_space == inner.observation_space
    dataset = gr.open_dataset(path)
    assert dataset.observation_space == spaces.Dict(state=Counter.observation_space["state"])
    for episode in dataset:
        assert_counts(episode)


NESTED = spaces.Dict(
    {
        "a": spaces.Dict({"b": spaces.Discrete(2), "c": spaces.Discrete(3)}),
        "a/b": spaces.Discrete(4),
        "t": spaces.Tuple([spaces.Discrete(5), spaces.Discrete(6), spaces.Discrete(7)]),
    }
)
VALUE = {"a": {"b": 1, "c": 2}, "a/b": 3, "t": (4, 5, 6)}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["a/b"], {"a/b": [3, 3]}),
        ([("a", "b")], {"a": {"b": [1, 1]}}),
        ("a/c", {"a": {"c": [2, 2]}}),
        (["a", "a/c"], {"a": {"b": [1, 1], "c": [2, 2]}}),
        (["t/2", "t/0"], {"t": ([4, 4], [6, 6])}),
    ],
)
def test_nested_keys(path, keys, expected):
    episode = record_one_step(Constant(NESTED, VALUE), path, keys=keys)[0]
    np.testing.assert_equal(episode.observations, expected)


@pytest.mark.parametrize("mode", MODES)
def test_own_space_picks_keys_and_dtypes(path, mode):
    space = spaces.Dict(state=spaces.Box(0, 1, (3,), np.uint8))
    with gr.RecordDataset(counters(mode=mode), path, observation_space=space) as envs:
        play(envs, 10)
    dataset = gr.open_dataset(path)
    assert dataset.observation_space == space
    for episode in dataset:  # values above the bound of 1 are not clipped
        assert episode.observations["state"].dtype == np.uint8
        assert_counts(episode)


@pytest.mark.parametrize("mode", MODES)
def test_transforms_get_batches_and_finals(path, mode):
    offsets = np.array([100, 200, 300])
    envs = gr.RecordDataset(
        counters(mode=mode),
        path,
        observation_space=spaces.Box(0, 999, (), np.int16),
        observation_transform=lambda batch: batch["state"][:, 2] + offsets,
        action_space=spaces.Box(0, 50, (1,), np.float32),
        action_transform=lambda actions: actions[:, None] / 2,
        env_indices=[2, 1],
    )
    with envs:
        play(envs, 10)
    dataset = gr.open_dataset(path)
    assert set(dataset.episodes["env"]) == {1, 2}
    assert dataset[0].actions.tolist() == [[0], [0.5], [1]]
    for episode in dataset:
        assert_same(
            episode.observations,
            np.arange(len(episode) + 1, dtype=np.int16) + np.int16(offsets[episode.env]),
        )


def test_transform_of_a_single_env_gets_a_batch_of_one(path):
    space = spaces.Box(0, 9, (2,), np.int32)
    dataset = record_one_step(
        Counter(4),
        path,
        observation_space=space,
        observation_transform=lambda b: b["state"][:, ::2],
    )
    assert dataset[0].observations.tolist() == [[4, 0], [4, 1]]


def test_transform_cannot_change_what_the_agent_sees(path):
    def in_place(batch):
        batch["state"] += 1
        return batch

    with gr.RecordDataset(counters(), path, observation_transform=in_place) as envs:
        with pytest.raises(ValueError, match="read-only"):
            envs.reset()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, np.uint8),
        (0.5, np.uint8),
        (-1, np.uint64),
        (np.nan, np.int32),
        (2, bool),
        (1e300, np.float32),
        (2**53 + 1, np.float64),
        ("x", np.float32),
    ],
)
def test_value_that_does_not_fit(path, value, dtype):
    space = spaces.Dict(depth=spaces.Box(0, 1, (1,), dtype))
    env = Constant(space, {"depth": np.ones(1, dtype)})
    with gr.RecordDataset(env, path) as recorder:
        recorder.reset()
        recorder.step(0)
        env.value = {"depth": np.array([value])}
        with pytest.raises(ValueError, match=f"observations/depth .*{np.dtype(dtype)}"):
            recorder.step(1)
        with pytest.raises(gym.error.ResetNeeded, match="failed midway"):
            recorder.step(1)
    (episode,) = gr.open_dataset(path)
    assert (episode.observations["depth"].tolist(), episode.actions.tolist()) == ([[1], [1]], [0])


def test_action_that_does_not_fit_never_reaches_the_env(path):
    with gr.RecordDataset(counters(1), path) as envs:
        envs.reset()
        for actions, cause in [([0.5], "0.5, which does not fit int64"), ([1, 2], r"shape \(2,\)")]:
            with pytest.raises(ValueError, match=f"actions .*{cause}"):
                envs.step(actions)
        play(envs, 2, reset=False)
    (episode,) = gr.open_dataset(path)
    assert_counts(episode)


def test_rounding_warns_once(path):
    env = Constant(spaces.Box(0, 1, (1,), np.float32), np.array([0.1]))
    with pytest.warns(gr.RecordingWarning, match="rounded to float32") as caught:
        dataset = record_one_step(env, path)
    assert len(recording_warnings(caught)) == 1
    assert_same(dataset[0].observations, np.full((2, 1), 0.1, np.float32))


def test_raw_final_observations_are_cast_as_batching_does(path):
    class Raw(Constant):
        def step(self, action):
            return {"y": 2, "x": np.array([0.1])}, 0, True, False, {}

    space = spaces.Dict(x=spaces.Box(0, 1, (1,), np.float32), y=spaces.Discrete(3))
    envs = SyncVectorEnv([lambda: Raw(space)], autoreset_mode=SAME_STEP)
    wide = spaces.Dict(x=spaces.Box(0, 1, (1,), np.float64), y=spaces.Discrete(3))
    observations = record_one_step(envs, path, [0], observation_space=wide)[0].observations
    assert (observations["x"][1, 0], observations["y"][1]) == (np.float32(0.1), 2)


def test_buffers_and_actions_that_change_in_place(path):
    class Scribbler(Counter):
        action_space = spaces.Box(0, 9, (1,), np.float32)

        def step(self, action):
            action[:] = -1
            return super().step(action)

    with gr.RecordDataset(counters(kind=Scribbler, options={"copy": False}), path) as envs:
        envs.reset()
        for _ in range(9):
            envs.step(np.full((3, 1), 7, np.float32))
    for episode in gr.open_dataset(path):
        assert_counts(episode)
        assert (episode.actions == 7).all()


@pytest.mark.parametrize(
    "actions", [[500, -3, 1], np.array([500.0, -3, 1]), np.array([500, -3, 1], np.int16)]
)
def test_actions_are_forwarded_unchanged(path, actions):
    inner = counters()
    seen, step = [], inner.step
    inner.step = lambda given: seen.append(given) or step(given)
    dataset = record_one_step(inner, path, actions)
    assert seen[0] is actions
    assert [episode.actions[0] for episode in dataset] == [500, -3, 1]


class Custom(spaces.Space):
    def sample(self):
        return object()


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"keys": ["stat"]}, ValueError, r"no key 'stat': its keys are \[.*'state'"),
        ({"keys": []}, ValueError, "keys is empty"),
        ({"keys": ["state"]}, gr.DatasetError, "observation_space has the keys"),
        (
            {"action_space": spaces.Discrete(5)},
            gr.DatasetError,
            r"is Discrete\(100\), not Discrete\(5\)",
        ),
        (
            {"observation_space": spaces.Dict(x=spaces.Discrete(2))},
            ValueError,
            "has observations/x, but",
        ),
        (
            {"observation_space": spaces.Dict(state=spaces.Discrete(2))},
            ValueError,
            r"shape \(\) in",
        ),
        (
            {"observation_space": spaces.Dict(state=Custom())},
            ValueError,
            "observations/state has the custom space Custom.*keys=",
        ),
        ({"part": "first"}, gr.DatasetError, "already has a part 'first'"),
        ({"part": ""}, ValueError, "part must be a name"),
        ({"compression": "jpeg"}, ValueError, "compression must be"),
        ({"compression_level": 99}, ValueError, "from -131072 to 22"),
        ({"buffer_bytes": 0}, ValueError, "buffer_bytes must be"),
        ({"flush_interval": float("nan")}, ValueError, "flush_interval must be"),
        ({"env_indices": [0, 3]}, ValueError, "from 0 to 2"),
        ({"env_indices": [1, 1]}, ValueError, "distinct"),
        ({"metadata": [1]}, TypeError, "metadata must be"),
        ({"storage_options": {"key": "k"}}, ValueError, "for a URL"),
        ({"autoreset_mode": "soon"}, ValueError, "autoreset_mode must be"),
        ({"buffer": 1}, TypeError, "Unknown option 'buffer'"),
    ],
)
def test_bad_arguments_leave_the_dataset_unchanged(path, arguments, error, cause):
    record_counters(path, 3, part="first")
    before = fingerprint(path)
    with pytest.raises(error, match=cause):
        gr.RecordDataset(counters(), path, **arguments)
    assert fingerprint(path) == before


@pytest.mark.parametrize("name", ["notes.txt", "zarr.json"])
def test_folder_that_is_no_dataset(tmp_path, name):
    (tmp_path / name).write_text('{"zarr_format": 3, "node_type": "group"}')
    for call in (gr.open_dataset, lambda path: gr.RecordDataset(counters(), path)):
        with pytest.raises(gr.DatasetError, match="is not a gym_recorders dataset"):
            call(tmp_path)
        with pytest.raises(gr.DatasetError, match="is a file"):
            call(tmp_path / name)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_step_before_reset_and_after_close(path):
    envs = gr.RecordDataset(counters(), path)
    assert len(gr.open_dataset(path)) == 0
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.zeros(3, int))
    play(envs, 2)
    closes = []
    envs.unwrapped.close = lambda: closes.append(1)
    envs.close(), envs.close()
    assert closes == [1]
    with pytest.raises(RuntimeError, match="closed"):
        envs.step(np.zeros(3, int))
    assert gr.open_dataset(path).total_steps == 6


def test_appending_keeps_what_was_there(path):
    record_counters(path, 4, metadata={"round": np.int64(1)})
    before = fingerprint(path)
    dataset = record_counters(path, 4, count=2, metadata={"round": 2}, compression="lz4")
    assert before.items() <= fingerprint(path).items()
    assert list(dataset.metadata.values()) == [{"round": 1}, {"round": 2}]
    assert dataset.episodes["env"].tolist() == [0, 1, 2, 0, 0, 1, 0]


@pytest.mark.parametrize("name", ["../up", "a/b", "zarr.json", "Ünï code", ".", "__x"])
def test_part_names_stay_text(tmp_path, path, name):
    assert record_counters(path, 2, part=name)[0].part == name
    assert list(tmp_path.iterdir()) == [path]
    assert len(list((path / "parts").iterdir())) == 2
