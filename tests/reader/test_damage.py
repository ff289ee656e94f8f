"""A damaged file gives an error that names it, and never wrong values."""

import shutil

import numpy as np
import pytest

import gym_recorders as gr
from tests.comparing import assert_same
from tests.counters import SAME_STEP, assert_counts, counters, play, record_counters
from tests.platforms import native_paths

pytestmark = pytest.mark.usefixtures("tables_in_arrays")


def flip(file, rng):
    data = bytearray(file.read_bytes())
    data[rng.integers(len(data))] ^= 1 << rng.integers(8)
    file.write_bytes(data)


DAMAGES = {
    "deleted": lambda file, rng: file.unlink(),
    "cut short": lambda file, rng: file.write_bytes(
        file.read_bytes()[: rng.integers(file.stat().st_size)]
    ),
    "flipped": flip,
}


def read_all(path):
    dataset, values = gr.open_dataset(path), {}
    for episode in dataset:
        for name in [*dataset.columns, "missing_finals"]:
            try:
                values[episode.id, name] = (
                    episode[name] if name in dataset.columns else episode.missing_finals
                )
            except gr.DamagedDataError as error:
                values[episode.id, name] = error
    return values


@pytest.mark.parametrize("compression", ["zstd", None])
@pytest.mark.parametrize("damage", DAMAGES)
def test_each_file_in_turn(path, small_files, damage, compression):
    record_counters(path, 4, 2, SAME_STEP, compression=compression)
    truth, rng = read_all(path), np.random.default_rng(0)
    shards = sorted(path.rglob("c.*"))
    noticed = set()
    for file in [*shards, path / "zarr.json", *path.glob("parts/*/zarr.json")]:
        original = file.read_bytes()
        DAMAGES[damage](file, rng)
        try:
            values = read_all(path)
        except gr.DamagedDataError as error:
            values = {None: error}
        else:
            assert values.keys() == truth.keys()
        for key, value in values.items():
            if isinstance(value, Exception):
                assert str(file) in str(value)
                noticed.add(file)
            else:
                assert_same(value, truth[key])
        file.write_bytes(original)
    # A flipped bit may land in bytes that no read needs.
    assert len(noticed) >= (len(shards) / 2 if damage == "flipped" else len(shards) + 2)


def test_other_episodes_and_columns_still_read(path, small_files):
    record_counters(path, 12, part="p")
    (path / "parts/p/steps/images/render/c.0.0.0.0.0").unlink()
    first, *_, last = gr.open_dataset(path)
    with pytest.raises(
        gr.DamagedDataError,
        match=native_paths(r"images/render/c\.0\.0\.0\.0\.0 is damaged: it is missing"),
    ):
        first["images"]
    assert first.rewards.tolist() == [1, 2]
    assert_counts(last)


def test_older_copy_of_a_partly_filled_shard(path):
    shard = path / "parts/p/steps/rewards/c.0.0"
    with gr.RecordDataset(counters(), path, part="p") as envs:
        play(envs, 3)
        envs.flush()
        older = shard.read_bytes()
        play(envs, 9, reset=False)
    shard.write_bytes(older)
    with pytest.raises(
        gr.DamagedDataError, match=native_paths(r"rewards/c\.0\.0 is damaged: it is an older copy")
    ):
        gr.open_dataset(path)[-1]["rewards"]


def test_skipping_a_damaged_part(path):
    record_counters(path, part="a"), record_counters(path, part="b")
    shutil.rmtree(path / "parts/a/episodes/length")
    with pytest.raises(gr.DamagedDataError, match=native_paths("a/episodes/length")):
        gr.open_dataset(path)
    with pytest.warns(gr.RecordingWarning, match=native_paths("a/episodes/length")):
        assert set(gr.open_dataset(path, skip_damaged=True).episodes["part"]) == {"b"}


def test_opening_reads_nothing_but_records_and_tables(path):
    expected = record_counters(path, part="p").episodes
    for tree in ("steps", "finals", "masks", "bytes"):
        shutil.rmtree(path / "parts/p" / tree)
    for file in path.glob("parts/p/episodes/**/zarr.json"):
        file.unlink()
    assert_same(gr.open_dataset(path).episodes, expected)


def test_salvaging_from_under_a_damaged_root(path):
    count = len(record_counters(path))
    (path / "zarr.json").unlink()
    with pytest.warns(gr.RecordingWarning, match=r"zarr\.json is damaged"):
        assert len(gr.open_dataset(path, skip_damaged=True)) == count
