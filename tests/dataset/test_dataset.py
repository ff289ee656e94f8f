"""Datasets, views, episodes and snapshots."""

import json
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.reader.decoded import Cache
from tests.comparing import assert_same, assert_same_episodes
from tests.counters import SAME_STEP, assert_counts, counters, play, record_counters
from tests.platforms import needs_posix


@pytest.fixture
def dataset(path):
    record_counters(path, 6, part="b")
    return record_counters(path, 5, 2, SAME_STEP, part="a")


def test_order_is_by_part_then_end_then_env(dataset):
    table = dataset.episodes
    rows = list(zip(table["part"], table["start"] + table["length"], table["env"], strict=True))
    assert rows == [
        *[("a", 2, 0), ("a", 3, 1), ("a", 4, 0), ("a", 5, 0), ("a", 5, 1)],
        *[("b", 2, 0), ("b", 3, 1), ("b", 4, 2), ("b", 5, 0), ("b", 6, 1), ("b", 6, 2)],
    ]
    assert (dataset.total_episodes, dataset.total_steps) == (11, 24)
    assert table["return"].tolist() == [episode.rewards.sum() for episode in dataset]
    with pytest.raises(ValueError, match="read-only"):
        table["length"][0] = 9


def test_views(dataset):
    def ids(view):
        assert view.episodes["id"].tolist() == [episode.id for episode in view]
        assert view.total_steps == sum(map(len, view))
        return [episode.id for episode in view]

    assert dataset[-1].id == dataset[np.int64(10)].id == 10
    assert ids(dataset[2:9:3][::-1]) == [8, 5, 2]
    assert ids(dataset[[7, -1, 7]][1:]) == [10, 7]
    assert ids(dataset[dataset.episodes["interrupted"]]) == [3, 4, 9, 10]
    assert ids(dataset.filter(lambda episode: episode.env == 2)) == [7, 10]
    assert ids(dataset[[]]) == ids(dataset[5:2]) == []
    for index in (11, -12, [0, 11], np.ones(3, bool)):
        with pytest.raises(IndexError, match="11 episodes"):
            dataset[index]
    for index in ("0", 0.5, [0.5]):
        with pytest.raises(TypeError, match="Episodes take an integer"):
            dataset[index]


def test_stretches_of_an_episode(path):
    episode = record_counters(path, 4, mode=SAME_STEP)[3]
    assert (len(episode), episode.missing_finals) == (4, ("images/render",))
    middle, end = episode[1:3], episode[1:][-2:]
    assert middle.observations["state"][:, 2].tolist() == [1, 2, 3]
    assert (middle.rewards.tolist(), middle.terminations.tolist()) == ([2, 3], [False, False])
    assert (middle.missing_finals, end.missing_finals) == ((), ("images/render",))
    assert_same(end["images/render"], episode.images["render"][2:])
    assert end.terminations.tolist() == [False, True]
    assert (episode[3:1].actions.shape, episode[3:1].observations["state"].shape) == ((0,), (1, 3))
    with pytest.raises(ValueError, match="cannot skip"):
        episode[::2]
    with pytest.raises(KeyError, match=r"no column 'observations/rgb'.*'observations/state'"):
        episode["observations/rgb"]


def test_arrays_are_the_callers_own(dataset):
    for name in dataset.columns:
        dataset[0][name][...] = 0
    assert_counts(dataset[0])


def test_union(dataset, path, tmp_path):
    other = record_counters(tmp_path / "other", 2, part="a", metadata={"x": 1})
    union = gr.open_dataset([tmp_path / "other", path])
    assert_same_episodes(union, [*other, *dataset])
    assert union.metadata == {"a": {"x": 1}, "a (2)": {}, "b": {}}
    assert len(gr.open_dataset([tmp_path / "other", path], snapshot=union.snapshot)) == len(union)
    with pytest.raises(ValueError, match="listed twice"):
        gr.open_dataset([path, path])


def test_snapshot_reopens_the_same_after_growth(path):
    with gr.RecordDataset(counters(), path, part="m") as envs:
        empty = gr.open_dataset(path)
        play(envs, 5)
        envs.flush()
        before = gr.open_dataset(path)
        envs.annotate(new=[1, 2, 3])
        play(envs, 5, reset=False)
    with gr.RecordDataset(counters(), path, part="a") as envs:
        play(envs, 5)
    again = gr.open_dataset(path, snapshot=json.dumps(before.snapshot))
    assert_same_episodes(again, before)
    assert again.columns == before.columns != gr.open_dataset(path).columns
    assert len(gr.open_dataset(path, snapshot=empty.snapshot)) == 0


def test_snapshot_of_something_else(dataset, tmp_path):
    record_counters(tmp_path / "other", 2, part="a")
    with pytest.raises(gr.DatasetError, match="has the part 'b'"):
        gr.open_dataset(tmp_path / "other", snapshot=dataset.snapshot)
    record_counters(tmp_path / "other", 2, part="b")
    with pytest.raises(gr.DatasetError, match="of another recording"):
        gr.open_dataset(tmp_path / "other", snapshot=dataset.snapshot)
    without_ids = {key: dataset.snapshot[key] for key in ("parts", "unfinished")}
    with pytest.raises(gr.DatasetError, match="of another dataset"):
        gr.open_dataset(tmp_path / "other", snapshot=without_ids)
    with pytest.raises(ValueError, match="snapshot must be"):
        gr.open_dataset(tmp_path / "other", snapshot={"rows": 1})


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_pickles_small_and_survives_growth_and_fork(dataset, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    view = gr.open_dataset(path.name)[[8, 2]]
    assert_counts(view[0])
    data = pickle.dumps(view)
    assert len(data) < 1000
    monkeypatch.chdir("/")
    record_counters(path, part="0")
    assert_same_episodes(pickle.loads(data), dataset[[8, 2]])
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_counts(view[1]))
    child.start(), child.join()
    assert child.exitcode == 0


def test_split_keeps_its_sides_as_the_dataset_grows(path):
    def sides(**options):
        views = gr.open_dataset(path).split([0.7, 0.3, 0], **options)
        return [
            set(zip(*(v.episodes[f] for f in ("part", "env", "start")), strict=True)) for v in views
        ]

    def record(part):
        with gr.RecordDataset(gym.make_vec("CartPole-v1", 64), path, part=part) as envs:
            envs.reset(seed=0)
            for _ in range(300):
                envs.step(np.ones(64, int))

    record("m")
    train, validation, none = sides()
    assert len(train) / (len(train) + len(validation)) == pytest.approx(0.7, abs=0.03)
    assert (len(train | validation), none) == (len(gr.open_dataset(path)), set())
    assert sides(seed=1)[0] != train
    record("a")
    assert [{key for key in side if key[0] == "m"} for side in sides()] == [train, validation, none]
    with pytest.raises(ValueError, match="add up to 1"):
        gr.open_dataset(path).split([80, 20])


def test_nothing_there(tmp_path):
    with pytest.raises(FileNotFoundError, match="no dataset at"):
        gr.open_dataset(tmp_path / "absent")
    with pytest.raises(gr.DatasetError, match="it is empty"):
        gr.open_dataset(tmp_path)


def test_recovered_env_has_its_arguments_and_wrappers_and_does_not_record(path):
    env = gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1", g=3.0, max_episode_steps=4), 2)
    with gr.RecordDataset(gr.RecordEpisodeStatistics(env), path) as env:
        env.reset(seed=1)
        for _ in range(4):
            env.step(np.ones(1, np.float32))
        assert "RecordDataset" not in str(gym.make(env.spec))
    dataset = gr.open_dataset(path)
    twin = dataset.recover_environment()
    twin.reset(seed=dataset[0].seed)
    *_, (observation, _, _, truncated, _) = map(twin.step, dataset[0].actions)
    assert_same(observation, dataset[0].observations[-1])
    assert truncated
    assert "Record" not in str(twin)


def test_env_without_a_spec(dataset):
    with pytest.raises(gr.DatasetError, match="no spec"):
        dataset.recover_environment()


def test_cache_keeps_to_its_size():
    cache = Cache(10_000)
    for key in range(9):
        cache.put(key, key, 2000)
        assert cache.get(0) == 0
    cache.put("huge", 1, 10_000)
    assert [key for key in [*range(9), "huge"] if cache.get(key) is not None] == [0, 6, 7, 8]
