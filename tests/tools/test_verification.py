import dataclasses
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr
from gymnasium.spaces import Box, Discrete

import gym_recorders as gr
from gym_recorders.format.record import CommitRecord
from gym_recorders.tools import damage, verification
from gym_recorders.writer import episode_table
from tests.comparing import FIELDS, fingerprint
from tests.conftest import shrink_files
from tests.counters import MODES, counters, play, record_counters

pytestmark = pytest.mark.usefixtures("tables_in_arrays")


def late_text(state):
    return {"step": int(state[2])} | ({"said": f"{state} " * 4} if state[1] >= 2 else {})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two parts of many small files, with frames, masks, text and a column that begins late."""
    path = tmp_path_factory.mktemp("original") / "run.zarr"
    with pytest.MonkeyPatch.context() as patch:
        shrink_files(patch, shard_bytes=2**16)
        patch.setattr(episode_table, "FEW_EPISODES", 0)
        for part, steps in [("a", 4), ("b", 14)]:
            envs = counters(3, MODES[0], info=late_text)
            envs = gr.RecordDataset(envs, path, keys=["state"], infos=True, part=part)
            with gr.RecordImages(envs, path) as envs:
                play(envs, steps)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run.zarr")


def unreadable(path):
    found = []
    for episode in gr.open_dataset(path):
        try:
            for field in FIELDS:
                getattr(episode, field)
        except gr.DamagedDataError:
            found.append(episode.id)
    return found


def flip_first_byte(file):
    data = file.read_bytes()
    file.write_bytes(bytes([data[0] ^ 1]) + data[1:])


def test_a_sound_dataset_passes_unchanged(path):
    before = fingerprint(path)
    shards = len(list(path.rglob("c.*")))
    assert gr.verify_dataset(path) == gr.Verification(len(gr.open_dataset(path)), shards, {}, [])
    assert fingerprint(path) == before


@pytest.mark.parametrize(
    ("mode", "compression"), list(zip(MODES, ["lz4", "gzip", None], strict=True))
)
def test_every_mode_and_codec_passes(tmp_path, mode, compression):
    record_counters(tmp_path, mode=mode, compression=compression)
    assert gr.verify_dataset(tmp_path).problems == {}


@pytest.mark.parametrize(("harm", "which"), [(flip_first_byte, -1), (lambda f: f.unlink(), 0)])
def test_damage_to_any_array_names_the_episodes_that_do_not_read(path, harm, which):
    arrays = {file.parent for file in path.glob("parts/b/**/c.*")}
    harmful = 0
    for array in sorted(array for array in arrays if array.parent.name != "episodes"):
        file = sorted(array.glob("c.*"))[which]
        data = file.read_bytes()
        harm(file)
        result = gr.verify_dataset(path)
        (message,) = result.problems
        assert message.startswith(f"{file} is damaged")
        assert result.damaged_episodes == unreadable(path), file
        harmful += bool(result.damaged_episodes)
        file.write_bytes(data)
    assert harmful >= 10


def test_damage_to_a_row_of_no_episode_is_found(tmp_path):
    with gr.RecordImages(counters(1), tmp_path, part="p", compression=None) as envs:
        play(envs, 5)
    (file,) = tmp_path.glob("parts/p/steps/images/render/c.*")
    data = bytearray(file.read_bytes())
    data[2 * (40 * 48 * 3 + 4) + 9] ^= 1  # row 2 is the step that only resets
    file.write_bytes(data)
    assert list(gr.verify_dataset(tmp_path).problems.values()) == [[]]


@pytest.mark.parametrize("lost", ["zarr.json", "episodes/length/c.0"])
def test_it_carries_on_past_a_lost_part(path, lost):
    (path / "parts/a" / lost).write_bytes(b"{")
    (path / "parts/b/steps/actions/c.0.0").unlink()
    result = gr.verify_dataset(path)
    assert result.lost_parts == ["a"]
    assert len(result.problems) == 2
    shutil.rmtree(path / "parts/a")
    (path / "roster/parts.a").unlink()
    assert result.damaged_episodes == unreadable(path) != []


@pytest.mark.parametrize(
    ("field", "index", "value", "cause", "episodes"),
    [
        ("return", 1, 99.0, "not the sums", [1]),
        ("return", 1, np.nan, "not the sums", [1]),
        ("env", 1, 0, "overlap", [0, 1]),
        ("terminated", 2, False, "no ending", [2]),
    ],
)
def test_a_table_that_was_edited_is_found(path, field, index, value, cause, episodes):
    with zarr.config.set({"array.write_empty_chunks": True}):
        zarr.open_array(path / "parts/a/episodes" / field)[index] = value
    problems = gr.verify_dataset(path).problems
    assert [ids for message, ids in problems.items() if cause in message] == [episodes]


def test_returns_that_round_or_are_not_finite_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(damage, "_BLOCK_STEPS", 7)
    monkeypatch.setattr(verification, "_TASK_EPISODES", 2)
    noisy = np.random.default_rng(0).normal(size=100) * 10.0 ** np.arange(-50, 50)
    with gr.DatasetWriter(tmp_path, Box(0, 1, (0,)), Discrete(1)) as writer:
        for rewards in [noisy, [0.1] * 99, [np.nan], [np.inf, 1], [np.inf, -np.inf]]:
            steps = len(rewards)
            observations = np.zeros((steps + 1, 0), np.float32)
            writer.add_episode(observations, [0] * steps, rewards, terminated=True, truncated=False)
    assert gr.verify_dataset(tmp_path).problems == {}


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("folder", "changes"),
    [
        ("", None),
        ("", {"zarr_format": 2}),
        ("parts", None),
        ("parts/a", {"node_type": "array"}),
        ("parts/a/steps", {"attributes": []}),
        ("parts/a/masks/steps/infos", None),
        ("parts/a/steps/actions", None),
        ("parts/a/steps/actions", {"shape": [5, 3]}),
        ("parts/a/steps/actions", {"data_type": "uint64"}),
        ("parts/a/steps/actions", {"codecs": [{"name": "unheard-of"}]}),
    ],
)
def test_zarr_metadata_is_checked(path, folder, changes):
    file = path / folder / "zarr.json"
    edit_json(file, **changes) if changes else file.unlink()
    ((message, episodes),) = gr.verify_dataset(path).problems.items()
    assert message.startswith(f"{file} is damaged")
    assert episodes == []


def test_attributes_of_the_users_own_are_no_damage(path):
    zarr.open_array(path / "parts/a/steps/actions").attrs["unit"] = "newton"
    assert gr.verify_dataset(path).ok


def test_a_running_writer_may_be_ahead_but_not_behind(tmp_path):
    with gr.RecordDataset(counters(), tmp_path, part="p", flush_interval=1000) as envs:
        assert gr.verify_dataset(tmp_path).ok
        play(envs, 6)
        assert gr.verify_dataset(tmp_path).ok
        envs.flush()
        for rows, ok in [(9, True), (5, False)]:
            edit_json(tmp_path / "parts/p/steps/actions/zarr.json", shape=[rows, 3])
            assert gr.verify_dataset(tmp_path).ok == ok


def test_parts_that_do_not_go_together_are_found(path, tmp_path):
    gr.record_rollouts("CartPole-v1", tmp_path / "other", steps=3, part="c")
    shutil.move(tmp_path / "other/parts/c", path / "parts/c")
    (message,) = gr.verify_dataset(path).problems
    assert "does not go with" in message


def test_a_record_that_claims_endless_rows_ends_quickly(path):
    file = path / "parts/a/zarr.json"
    record = CommitRecord.from_bytes(file.read_bytes())
    arrays = {
        name: dataclasses.replace(layout, rows=2**39) if layout.envs else layout
        for name, layout in record.arrays.items()
    }
    file.write_bytes(dataclasses.replace(record, rows=2**39, arrays=arrays).to_bytes())
    assert any("files are missing" in message for message in gr.verify_dataset(path).problems)


def test_an_executor_gives_the_same_result(path, monkeypatch):
    monkeypatch.setattr(verification, "_TASK_FILES", 3)
    for file in sorted(path.glob("parts/*/steps/**/c.*"))[::5]:
        flip_first_byte(file)
    serial = gr.verify_dataset(path)
    with ThreadPoolExecutor(3) as executor:
        parallel = gr.verify_dataset(path, executor=executor)
    assert parallel == serial
    assert list(parallel.problems) == list(serial.problems) != []
