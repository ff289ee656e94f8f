"""Ordinary calls that one expects to work."""

import importlib.metadata
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete

import gym_recorders as gr
from gym_recorders.reader.arrays import ChunkReader
from tests.counters import record_counters


def test_paths_and_datasets_stand_for_each_other(example_dataset, tmp_path):
    path, dataset = example_dataset, gr.open_dataset(example_dataset)
    assert gr.summarize_dataset(path) == gr.summarize_dataset(dataset)
    assert gr.replay_dataset(str(path)).episodes == gr.verify_dataset(dataset).episodes == 8
    assert len(gr.save_dataset(path, tmp_path / "copy")) == len(gr.open_dataset(dataset)) == 8
    assert gr.verify_dataset(gr.open_dataset([path, tmp_path / "copy"])).episodes == 16
    gr.save_plot(path, tmp_path / "a.png"), gr.save_report(path, tmp_path / "a.html")
    with pytest.raises(TypeError, match="a Dataset or the path of one, got Episode"):
        gr.summarize_dataset(dataset[0])


def test_a_tilde_is_home_in_every_path(example_dataset, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    gr.save_dataset(example_dataset, "~/a.zarr")
    gr.interop.export_dataset("~/a.zarr", "~/b.hdf5", "robomimic")
    gr.interop.import_dataset("~/b.hdf5", "~/c.zarr")
    gr.save_plot("~/c.zarr", "~/d.png")
    made = {file.name for file in tmp_path.iterdir()}
    assert made >= {"a.zarr", "b.hdf5", "c.zarr", "d.png"}
    assert not list((tmp_path / "work").iterdir())


def test_a_file_url_keeps_a_hash(tmp_path):
    record_counters(f"{tmp_path.as_uri()}/trial#1/d.zarr")
    assert (tmp_path / "trial#1/d.zarr/zarr.json").exists()


def test_a_dataset_under_a_damaged_root_pickles(path):
    record_counters(path)
    (path / "zarr.json").write_text("{")
    with pytest.warns(gr.RecordingWarning):
        dataset = gr.open_dataset(path, skip_damaged=True)
    twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(dataset))))
    assert twice[0].actions.tolist() == [0, 1]


def test_in(path, example_dataset):
    dataset = record_counters(path)
    episode = gr.open_dataset(path)[2]
    assert episode in dataset
    assert (dataset[1:].index(episode), dataset[[2, 2]].count(episode)) == (1, 2)
    assert all(
        other not in dataset[3:] for other in (episode, gr.open_dataset(example_dataset)[0], 1)
    )
    assert all(name in episode for name in ("rewards", "observations/state", "infos/_step"))
    assert not any(name in episode for name in ("reward", "infos/_none", 0))


def test_columns_of_one_name_are_both_listed(path):
    space = Dict({"a/b": Discrete(9), "a": Dict(b=Discrete(9))})
    with gr.DatasetWriter(path, space, None) as writer:
        observations = {"a/b": [1, 2], "a": {"b": [3, 4]}}
        writer.add_episode(observations, None, [0], terminated=True, truncated=False)
    dataset = gr.open_dataset(path)
    values = {name: dataset[0][name].tolist() for name in list(dataset.columns)[:2]}
    assert values == {"observations/a/b": [1, 2], ("observations", "a", "b"): [3, 4]}
    assert len(gr.summarize_dataset(dataset)["columns"]) == 3


def test_version():
    assert gr.__version__ == importlib.metadata.version("gym-recorders")


def test_interrupted_episodes_are_not_ranked(path):
    with gr.RecordDataset(gym.make_vec("Pendulum-v1", 2, "sync"), path) as envs:
        envs.reset(seed=0)
        for _ in range(205):
            envs.step(np.zeros((2, 1), np.float32))
    dataset = gr.open_dataset(path)
    whole, summary = dataset.episodes["return"][:2], gr.summarize_dataset(dataset)
    assert (summary["return"]["max"], summary["return"]["left_out"]) == (whole.max(), 2)
    assert summary["length"]["min"] == 200
    assert f"mean return {whole.mean():g} (without 2 interrupted)" in repr(dataset)
    assert "(all interrupted)" in repr(dataset[2:])


def test_each_chunk_is_decoded_once_whatever_the_cache(path, monkeypatch):
    space = Dict({key: gym.spaces.Box(0, 1, (64,)) for key in "abcde"})
    with gr.DatasetWriter(path, space, None) as writer:
        values = dict.fromkeys(space, np.zeros((4097, 64), np.float32))
        writer.add_episode(values, None, np.zeros(4096), terminated=True, truncated=False)
    decoded, decode = [], ChunkReader.decode
    monkeypatch.setattr(ChunkReader, "decode", lambda *a: (decoded.append(1), decode(*a)))
    counts = []
    for mebibytes in (1, 3, 4, 5, 7):
        windows = gr.open_dataset(path, cache_bytes=mebibytes * 2**20).windows({"observations": 0})
        list(windows.batches(256))
        counts.append(len(decoded))
        decoded.clear()
    chunks = 5 * 4096 * 64 * 4 // 2**16
    assert set(counts) == {chunks}
