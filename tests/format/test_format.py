"""Other Zarr libraries read what we write."""

import json
import warnings

import numpy as np
import pytest
import tensorstore
import zarr
import zstandard
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.spaces.serialization import DTYPES
from tests.comparing import assert_same
from tests.conftest import shrink_files
from tests.counters import MODES, SAME_STEP, assert_counts, counters, play, record_counters
from tests.strategies import AWKWARD_KEYS


def assert_libraries_agree(path):
    """Compares every array of every part between zarr-python, TensorStore and our reader."""
    for part in gr.open_dataset(path).catalog.parts:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # zarr warns of whatever is no node of the hierarchy
            members = zarr.open_group(path, mode="r")[part.folder].members(max_depth=None)
        arrays = {name: node for name, node in members if isinstance(node, zarr.Array)}
        assert arrays.keys() == part.record.arrays.keys()
        for name, array in arrays.items():
            reader = part.array(name)
            rows, envs = np.indices((reader.layout.rows, reader.layout.width)).reshape(2, -1)
            ours = reader.take(rows, envs).reshape(array.shape)
            spec = {
                "driver": "zarr3",
                "kvstore": {"driver": "file", "path": str(path / part.folder / name)},
            }
            assert_same(array[...], ours, name)
            assert_same(tensorstore.open(spec).result().read().result(), ours, name)


@pytest.mark.parametrize("compression", ["zstd", "lz4", "gzip", None])
@pytest.mark.parametrize("small", [False, True])
def test_zarr_and_tensorstore_read_every_array(path, monkeypatch, compression, small):
    if small:
        shrink_files(monkeypatch)
    envs = counters(5, SAME_STEP, info=lambda state: {"late": 1.5} if state[1] > 6 else {})
    envs = gr.RecordDataset(envs, path, infos=True, compression=compression)
    with gr.RecordImages(envs, path) as envs:
        play(envs, 9)
        envs.flush()
        envs.annotate(note=list("abcdé"))
        play(envs, 14, reset=False)
    assert_libraries_agree(path)
    for episode in gr.open_dataset(path):
        assert_counts(episode)


def test_every_dtype_and_awkward_key(path):
    space = spaces.Dict({key: spaces.Discrete(99) for key in [*AWKWARD_KEYS, "x" * 300, "x" * 301]})
    observations = {key: np.array([index, 0]) for index, key in enumerate(space)}
    extras = {name: np.ones((1, 2), name) for name in DTYPES} | {
        7: [1],
        "7": [2],
        "none": np.ones((1, 0)),
    }
    with gr.DatasetWriter(path, space, None) as writer:
        writer.add_episode(observations, None, [0], extras=extras, terminated=True, truncated=False)
    episode = gr.open_dataset(path)[0]
    assert_same(episode.observations, observations)
    assert_same(
        {key: episode.extras[key] for key in extras}, {k: np.array(v) for k, v in extras.items()}
    )
    assert_libraries_agree(path)
    names = [str(file).lower() for file in path.rglob("*")]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("mode", MODES)
def test_an_episode_is_a_slice_and_a_final(path, mode):
    dataset = record_counters(path, mode=mode, part="p")
    part = zarr.open_group(path, mode="r")["parts/p"]
    for episode in dataset:
        env, start, length = (
            int(part[f"episodes/{f}"][episode.id]) for f in ("env", "start", "length")
        )
        for column in ("observations/state", "images/render", "infos/step"):
            steps, final = (
                part[f"steps/{column}"][start : start + length, env],
                part[f"finals/{column}"][episode.id],
            )
            assert_same(np.concatenate([steps, [final]]), episode[column])
        assert_same(part["steps/actions"][start : start + length, env], episode.actions)


def test_metadata_is_strict_json_even_with_infinite_bounds(path):
    gr.DatasetWriter(path, spaces.Box(-np.inf, np.array([1, np.inf], np.float32)), None).close()
    for file in path.rglob("zarr.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)
    assert gr.open_dataset(path).observation_space.high.tolist() == [1, np.inf]


def test_files_grow_with_bytes_and_not_with_episodes(tmp_path):
    counts = []
    for steps in (5, 100):
        record_counters(tmp_path / str(steps), steps)
        counts.append(len(list((tmp_path / str(steps)).rglob("*"))))
    assert counts[0] == counts[1]


def test_zstandard_without_its_batch_call(path, monkeypatch):
    monkeypatch.setattr(zstandard, "backend_features", set())
    monkeypatch.setattr(zstandard, "ZstdCompressor", None)
    for episode in record_counters(path):
        assert_counts(episode)
    assert_libraries_agree(path)


def test_shards_that_zarr_has_rewritten_still_read(path):
    record_counters(path, part="p")
    zarr.open_array(path / "parts/p/steps/actions", mode="r+")[0, 0] = 77
    assert gr.open_dataset(path)[0].actions.tolist() == [77, 1]


def test_a_newer_format_says_to_upgrade(path):
    record_counters(path)
    (path / "zarr.json").write_text(
        (path / "zarr.json").read_text().replace('"format":2', '"format":4')
    )
    for call in (gr.open_dataset, record_counters):
        with pytest.raises(gr.DatasetError, match=r"format 4.*upgrade"):
            call(path)
