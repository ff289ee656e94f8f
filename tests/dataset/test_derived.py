"""Computed columns, unions of views, and refreshed datasets."""

import pickle
import shutil

import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders import interop
from gym_recorders.reader.arrays import ChunkReader
from tests.comparing import assert_same, assert_same_episodes
from tests.counters import assert_counts, counters, play, record_counters
from tests.timed_commits import commit_now


def test_returns_to_go(path):
    view = record_counters(path)[::-2].with_columns({"extras/rtg": gr.returns_to_go(0.5)})
    for episode in view:
        rewards = episode.rewards
        expected = [rewards[t:] @ 0.5 ** np.arange(len(rewards) - t) for t in range(len(rewards))]
        assert episode.extras["rtg"].tolist() == expected
    everything = np.concatenate([episode.extras["rtg"] for episode in view])
    assert_same(view.windows({"extras/rtg": 0})[:]["extras/rtg"], everything)
    assert view.statistics("extras/rtg")["mean"] == pytest.approx(everything.mean())


def test_each_function_runs_once_for_each_episode(path):
    calls = []
    view = record_counters(path)[[3, 1, 3]]
    view = view.with_columns({"extras/x": lambda e: calls.append(e.id) or e.actions})
    list(pickle.loads(pickle.dumps(view)).windows({"extras/x": 0}).batches(2, epochs=2))
    assert calls == [1, 3]


def test_new_rewards_and_observations_reach_returns_copies_and_exports(path, tmp_path):
    dataset = record_counters(path).filter(lambda episode: not episode.interrupted)
    view = dataset.with_columns(
        {
            "rewards": lambda episode: episode.rewards - 1,
            "observations/state": lambda episode: episode.observations["state"][:, 1:] / 2,
            "observations/time": lambda episode: np.arange(len(episode) + 1),
        }
    ).with_columns({"extras/rtg": gr.returns_to_go()})
    assert_same(view.episodes["return"], dataset.episodes["return"] - dataset.episodes["length"])
    assert [episode.extras["rtg"][0] for episode in view] == view.episodes["return"].tolist()
    assert view.observation_space["state"].shape == (2,)
    assert dataset[0].rewards.tolist() == [1, 2]
    copy = gr.save_dataset(view, tmp_path / "copy")
    assert_same_episodes(copy, view)
    assert_same(copy.episodes["return"], view.episodes["return"])
    interop.export_dataset(view, tmp_path / "demos.hdf5", "robomimic")
    interop.import_dataset(tmp_path / "demos.hdf5", tmp_path / "back")
    assert_same_episodes(gr.open_dataset(tmp_path / "back"), view)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("rtg", len, 'such as "extras/rtg"'),
        ("terminations", len, "cannot make"),
        ("observations", len, "beside observations/state"),
        ("extras/x", lambda e: np.zeros(len(e) + 1), "must give 2 entries"),
        ("infos/x", lambda e: e.rewards, "one more than steps"),
        ("extras/x", lambda e: np.eye(len(e)), "earlier entries were"),
        ("extras/x", lambda e: [None] * len(e), "array of numbers"),
    ],
)
def test_a_bad_column_is_refused(path, name, function, message):
    with pytest.raises(ValueError, match=message):
        record_counters(path).with_columns({name: function})


def test_a_union_of_views_has_each_episode_once(tmp_path):
    first, second = record_counters(tmp_path / "a"), record_counters(tmp_path / "b", steps=7)
    again = gr.open_dataset(tmp_path / "a")
    views = [first[[4, 2]], second[1:3], again[1:3], first[[4]]]
    expected = [first[4], first[2], second[1], second[2], first[1]]
    union = gr.open_dataset(views)
    for found in (union, pickle.loads(pickle.dumps(union)), gr.save_dataset(views, tmp_path / "c")):
        assert_same_episodes(found, expected)
    assert_same(union.transitions()[:]["rewards"], np.concatenate([e.rewards for e in expected]))
    assert gr.open_dataset([first[:2], first[1:3]]).episodes["id"].tolist() == [0, 1, 2]
    assert len(gr.open_dataset([first[:1], tmp_path / "b"])) == 1 + len(second)


def test_a_union_keeps_computed_columns(tmp_path):
    first, second = record_counters(tmp_path / "a"), record_counters(tmp_path / "b")
    doubled = second[:2].with_columns({"rewards": lambda episode: 2 * episode.rewards})
    assert gr.open_dataset([first[:2], doubled]).episodes["return"].tolist() == [3, 6, 6, 12]
    with pytest.raises(ValueError, match="Only some of these views have extras/rtg"):
        gr.open_dataset([first, second.with_columns({"extras/rtg": gr.returns_to_go()})])


@pytest.mark.parametrize("options", [{}, {"cache_bytes": 0}, {"unfinished": True}])
def test_refresh_equals_opening_again(path, small_files, options):
    dataset = record_counters(path, part="m") and gr.open_dataset(path, **options)
    spec = {"observations/state": [0, 1], "rewards": 0, "infos/step": 1}
    envs = gr.RecordDataset(counters(), path, infos=True, part="a", flush_interval=1e6)
    with gr.RecordImages(envs, path) as envs:
        envs.reset(seed=0)
        for lap in range(8):
            before = dataset.windows(spec)[:]
            play(envs, 1 + 3 * lap, reset=False)
            envs.flush() if lap % 2 else commit_now(envs)
            if lap == 4:
                gr.delete_episodes(dataset[:1])
            if lap == 6:
                gr.restore_episodes(path, dataset.deleted_keys)
            old, dataset, fresh = dataset, dataset.refresh(), gr.open_dataset(path, **options)
            assert_same(dataset.episodes, fresh.episodes)
            assert dataset.snapshot == fresh.snapshot
            assert_same(dataset.windows(spec)[:], fresh.windows(spec)[:])
            assert_same(old.windows(spec)[:], before)


def test_refresh_reads_only_what_is_new(path, monkeypatch):
    spec = {"observations/state": [0, 1], "actions": 0}
    dataset = record_counters(path, part="old")
    dataset.windows(spec)[:]
    record_counters(path, part="new")
    read, fetch = set(), ChunkReader.fetch
    monkeypatch.setattr(ChunkReader, "fetch", lambda r, c: read.add(r._files.folder) or fetch(r, c))
    assert len(dataset.refresh().refresh().windows(spec)[:]["step"]) == 2 * dataset.total_steps
    assert read == {"parts/new"}


def test_refresh_sees_a_dataset_that_was_recorded_again(path):
    dataset = record_counters(path, part="p")
    dataset.transitions()[:]
    shutil.rmtree(path)
    fresh = record_counters(path, steps=20, count=2, part="p")
    assert_same(dataset.refresh().transitions()[:], fresh.transitions()[:])
    assert_counts(dataset.refresh()[-1])
    with pytest.raises(ValueError, match="A view cannot be refreshed"):
        fresh[1:].refresh()


def test_a_replaced_extra_keeps_its_gaps_unless_it_brings_its_own(path):
    dataset = record_counters(path)
    view = dataset.with_columns(
        {
            "extras/note": lambda episode: ["new"] * len(episode),
            "extras/late": lambda episode: np.ma.masked_less(episode.rewards, 2),
        }
    )
    for found in (
        view[0],
        gr.open_dataset([view[:1], dataset[1:].with_columns({"extras/late": len_of})])[0],
    ):
        extras = {name: values.tolist() for name, values in found.extras.items()}
        assert extras == {
            "note": ["new", ""],
            "_note": [True, False],
            "late": [0, 2],
            "_late": [False, True],
        }


def len_of(episode):
    return np.full(len(episode), len(episode))


def test_two_versions_of_an_episode_are_no_union(path):
    dataset = record_counters(path)
    with pytest.raises(ValueError, match="share episodes"):
        gr.open_dataset([dataset, dataset.with_columns({"rewards": len_of})])
    with pytest.raises(ValueError, match="see the old rewards"):
        dataset.with_columns({"rewards": len_of, "extras/rtg": gr.returns_to_go()})
    twice = gr.open_dataset([dataset[:2], gr.open_dataset(path)[2:4]])
    assert twice.snapshot == dataset.snapshot
