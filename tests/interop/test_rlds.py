import json

import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from gym_recorders.interop.containers import tfrecord
from gym_recorders.interop.rlds import writer
from tests.comparing import assert_same, assert_same_episodes
from tests.interop.recordings import SAMPLES, imported, needs_samples, write_varied


@needs_samples
def test_the_files_of_tfds(tmp_path):
    truth = np.load(SAMPLES / "truth.npz")
    dataset, _ = imported(SAMPLES / "rlds", tmp_path)
    assert [len(episode) for episode in dataset] == [6, 9, 4]
    for index, ours in enumerate(dataset):
        assert_same(ours.observations, {key: truth[f"{index}/{key}"] for key in ("state", "image")})
        assert_same(ours.actions, truth[f"{index}/actions"])
        assert_same(ours.rewards, truth[f"{index}/rewards"].astype(np.float64))
        assert set(ours["extras/episode_metadata/episode_id"]) == {index}
        ending = (
            ours.truncations[-1],
            ours.terminations[-1],
            ours.interrupted,
            ours.missing_finals,
        )
        assert ending == (True, False, False, ())
    assert set(dataset[1].extras["language_instruction"]) == {"bleib ruhig, größer"}
    export_dataset(dataset, tmp_path / "again", "rlds")
    assert_same_episodes(imported(tmp_path / "again", tmp_path)[0], dataset)


@pytest.fixture
def source(path, tmp_path):
    """One episode of four steps, as another tool's: without a manifest."""
    export_dataset(write_varied(path, [4]), tmp_path / "rlds", "rlds")
    (tmp_path / "rlds/gym_recorders.json").unlink()
    return tmp_path / "rlds"


def edit(source, name, values):
    (file,) = source.glob("*.tfrecord-*")
    example = tfrecord.read(file, 0)
    feature = example.features.feature[f"steps/{name}"]
    (feature.float_list if name == "action" else feature.int64_list).value[:] = values
    with file.open("wb") as out:
        tfrecord.write(out, example)


def test_an_action_on_the_last_step_is_kept(source, tmp_path):
    assert "last_step/action" not in imported(source, tmp_path)[1]
    edit(source, "action", range(10))
    dataset, notes = imported(source, tmp_path)
    assert dataset[0].actions.ravel().tolist() == list(range(8))
    assert dataset[0]["extras/last_step/action"][0].tolist() == [8, 9]
    assert "is in extras/last_step/action" in notes


def test_an_episode_without_is_last_has_no_final_observation(source, tmp_path):
    for name in ("is_last", "is_terminal"):
        edit(source, name, [0] * 5)
    (episode,) = imported(source, tmp_path)[0]
    assert (len(episode), episode.interrupted) == (5, True)
    assert "observations/state" in episode.missing_finals


def test_fields_of_unequal_lengths(source, tmp_path):
    edit(source, "action", range(8))
    with pytest.raises(gr.DamagedDataError, match=r"number of steps: \[4, 5\]"):
        imported(source, tmp_path)


def test_a_flipped_bit_is_found(source, tmp_path):
    (file,) = source.glob("*.tfrecord-*")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(gr.DamagedDataError, match="fails its checksum"):
        imported(source, tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"shardLengths": ["2"]}, "it has 1 episodes, not 2"),
        ({"shardLengths": ["1", "1"]}, "00000-of-00002 is missing"),
        ({"filepathTemplate": "../{SPLIT}"}, "lies outside"),
    ],
)
def test_an_info_that_does_not_fit(source, tmp_path, change, words):
    info = json.loads((source / "dataset_info.json").read_text())
    info["splits"][0] |= change
    (source / "dataset_info.json").write_text(json.dumps(info))
    with pytest.raises(gr.DatasetError, match=words):
        imported(source, tmp_path)


def test_shards_keep_the_order(path, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    dataset = write_varied(path, [1, 2] * 6)
    export_dataset(dataset, tmp_path / "out", "rlds")
    assert len(list(tmp_path.glob("out/*-of-00012"))) == 12
    assert_same_episodes(imported(tmp_path / "out", tmp_path)[0], dataset)


def test_an_episode_past_the_formats_limit(path, tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecord, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(ValueError, match="Episode 0 is larger than"):
        export_dataset(write_varied(path, [1]), tmp_path / "out", "rlds")
