import json

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from tests.comparing import assert_same
from tests.counters import play
from tests.interop.recordings import imported, plain_episodes, write_varied

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    return tmp_path / "root"


def buffers(lengths=(6, 1, 9, 4), dtype=np.float32):
    for index, plain in enumerate(plain_episodes(lengths)):
        steps = len(plain["actions"])
        last = np.arange(steps) == steps - 1
        yield minari.data_collector.EpisodeBuffer(
            seed=index or None,
            options={"level": {"size": index}},
            observations={
                "state": plain["state"].astype(dtype) / 3,
                "image": plain["image"],
                "pair": (np.arange(steps + 1) % 4, [plain["task"]] * (steps + 1)),
            },
            actions=plain["actions"],
            rewards=plain["rewards"],
            terminations=last & plain["terminated"],
            truncations=last & (not plain["terminated"]),
            infos={"grid": np.arange((steps + 1) * 4).reshape(-1, 2, 2)},
        )


def create(episodes, **options):
    observation_space = spaces.Dict(
        state=spaces.Box(-np.inf, np.inf, (3,)),
        image=spaces.Box(0, 255, (64, 96, 3), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(4), spaces.Text(40)]),
    )
    return minari.create_dataset_from_buffers(
        "tests/theirs-v0",
        list(episodes),
        observation_space=observation_space,
        action_space=spaces.Box(-9, 9, (2,)),
        author="someone",
        **options,
    )


def plain(values):
    """Returns values as Minari has them: text in lists."""
    if isinstance(values, dict):
        return {key: plain(inner) for key, inner in values.items()}
    if isinstance(values, tuple):
        return tuple(map(plain, values))
    return values.tolist() if values.dtype == object else values


@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_what_minari_writes_is_imported(root, tmp_path, data_format, jpeg):
    source = create(buffers([2, 1] * 6), data_format=data_format, jpeg_encoding=jpeg)
    dataset, notes = imported(root, tmp_path)
    assert dataset.observation_space == source.observation_space
    assert dataset.action_space == source.action_space
    for index, (ours, theirs) in enumerate(zip(dataset, source, strict=True)):
        assert_same(plain(ours.observations), theirs.observations)
        for field in ("actions", "terminations", "truncations"):
            assert_same(getattr(ours, field), getattr(theirs, field))
        assert_same(ours.rewards, theirs.rewards.astype(np.float64))
        assert_same(ours.infos["grid"], theirs.infos["grid"])
        assert ours.seed is None  # as its reset had options
        assert set(ours["extras/options/level/size"]) == {index}
    assert "JPEG" in notes if jpeg else not notes


def test_the_env_is_recovered(root, tmp_path):
    env = gym.make("CartPole-v1", max_episode_steps=5)
    observations = np.array([env.reset(seed=3)[0], env.step(0)[0]])
    episode = minari.data_collector.EpisodeBuffer(
        None, 3, None, observations, [0], [1.0], [False], [True], {}
    )
    minari.create_dataset_from_buffers("pole-v0", [episode], env)
    dataset, _ = imported(root / "pole-v0", tmp_path)
    recovered = dataset.recover_environment()
    assert recovered.spec.max_episode_steps == 5
    assert_same(recovered.reset(seed=dataset[0].seed)[0], dataset[0].observations[0])


def test_values_wider_than_their_space_keep_their_digits(root, tmp_path):
    source = create(buffers(dtype=np.float64))
    dataset, notes = imported(root, tmp_path)
    assert_same(dataset[0]["observations/state"], source[0].observations["state"])
    assert "observations/state is widened to float64" in notes


def test_a_later_episode_is_not_rounded(root, tmp_path):
    create([*buffers([2]), *buffers([2], np.float64)])
    exact = minari.load_dataset(minari.list_local_datasets().popitem()[0])[1].observations["state"]
    assert exact.dtype == np.float64
    assert_same(imported(root, tmp_path)[0][1]["observations/state"], exact)


def test_a_wrong_count_of_episodes_is_an_error(root, tmp_path):
    create(buffers([2]))
    file = root / "tests/theirs-v0/data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"total_episodes": 2}))
    with pytest.raises(gr.DamagedDataError, match=r"has 1 episodes, but its metadata says 2"):
        imported(root, tmp_path)


def test_minari_loads_an_export(root, path):
    dataset = write_varied(path, missing=[2])
    notes = export_dataset(dataset, root / "tests/ours-v1", "minari", missing_finals="repeat").notes
    assert "1 episodes lack a final" in notes[0]
    assert list(minari.list_local_datasets()) == ["tests/ours-v1"]
    loaded = minari.load_dataset("tests/ours-v1")
    assert loaded.spec.total_steps == dataset.total_steps
    assert loaded.observation_space == dataset.observation_space
    about = loaded.storage.get_episode_metadata(range(len(dataset)))
    for ours, theirs, attributes in zip(dataset, loaded, about, strict=True):
        assert_same(theirs.observations, plain(ours.observations))
        for field in ("actions", "rewards", "terminations", "truncations"):
            assert_same(getattr(theirs, field), getattr(ours, field))
        assert_same(theirs.infos["images"], ours.images)
        assert_same(theirs.infos["_lives"], ours.infos["_lives"])
        assert_same(theirs.infos["extras"]["q"][:-1], ours.extras["q"])
        assert attributes.get("seed") == ours.seed
        assert ("missing_finals" in attributes) == (ours.id == 2)


def test_minari_recovers_the_env_of_an_export(root, path):
    with gr.RecordDataset(gym.make_vec("Pendulum-v1", 1, "sync", g=3.0), path) as envs:
        envs.reset(seed=0)
        envs.step(np.zeros((1, 1), np.float32))
    export_dataset(path, root / "pendulum-v0", "minari")
    assert minari.load_dataset("pendulum-v0").recover_environment().unwrapped.g == 3.0


def test_episodes_that_minari_adds_to_an_export_are_imported_too(root, path, tmp_path):
    with gr.RecordDataset(gym.make_vec("CartPole-v1", 1, "sync"), path) as envs:
        play(envs, 2)
    export_dataset(path, root / "pole-v0", "minari")
    added = minari.data_collector.EpisodeBuffer(
        None, 5, None, np.ones((2, 4), np.float32), [1], [1.0], [True], [False], {}
    )
    minari.load_dataset("pole-v0").update_dataset_from_buffer([added])
    dataset, notes = imported(root, tmp_path)
    assert [(len(e), e.seed, e.interrupted) for e in dataset] == [(2, 0, True), (1, 5, False)]
    assert "changed after their export" in notes


def test_a_name_that_minari_cannot_list_is_refused_under_its_root(root, path, tmp_path):
    dataset = write_varied(path, [1])
    with pytest.raises(ValueError, match="named like namespace/name-v0"):
        export_dataset(dataset, root / "mine", "minari")
    assert "id is mine-v0" in export_dataset(dataset, tmp_path / "mine", "minari").notes[0]


def test_the_layout_of_minari_0_4(tmp_path):
    (folder := tmp_path / "toy-v0/data").mkdir(parents=True)
    space = json.dumps({"type": "Discrete", "dtype": "int64", "start": 0, "n": 3})
    with h5py.File(folder / "main_data.hdf5", "w") as file:
        file.attrs.update(total_episodes=1, observation_space=space, action_space=space, author="A")
        group = file.create_group("episode_0")
        group.attrs.update(id=0, total_steps=2, seed=5, level="easy")
        group.update(observations=[0, 1, 2], actions=[1, 0], rewards=[[0.0], [1.0]])
        group.update(terminations=[[False], [True]], truncations=[[False], [False]])
    (episode,), _ = imported(folder.parent, tmp_path)
    assert (episode.observations.tolist(), episode.rewards.tolist()) == ([0, 1, 2], [0, 1])
    assert (episode.seed, episode.labels, episode.extras["level"][0]) == (
        5,
        {"level": "easy"},
        "easy",
    )
    assert episode.metadata["minari"]["author"] == "A"
