"""A downloaded dataset runs no code, stays in its folder, and gets no memory for mere claims."""

import os
import shutil
import sys
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders import limits
from gym_recorders.writer.row_buffer import RowBuffer
from tests.counters import Counter, assert_counts, record_counters
from tests.forging import forge_record, read_record
from tests.platforms import native_paths, needs_posix

pytestmark = pytest.mark.usefixtures("tables_in_arrays")

BOX = {"type": "Box", "dtype": "uint8", "shape": [1], "low": 0, "high": 1}


@pytest.fixture
def record(path):
    record_counters(path, part="p")
    return read_record(path)


def read_all(path, **options):
    dataset = gr.open_dataset(path, **options)
    return [episode[name] for episode in dataset for name in dataset.columns]


def assert_refused_cheaply(path, cause, **options):
    tracemalloc.start()
    try:
        with pytest.raises(gr.DamagedDataError, match=cause):
            read_all(path, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def nested(wrap, depth):
    space = BOX
    for _ in range(depth):
        space = wrap(space)
    return space


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (BOX | {"shape": [2**20, 2**20]}, "holds more than"),
        ({"type": "MultiBinary", "n": 2**39}, "holds more than"),
        (BOX | {"dtype": "object"}, "no data type"),
        (nested(lambda inner: {"type": "Tuple", "spaces": [inner]}, 40), "nests deeper"),
        (
            nested(lambda inner: {"type": "Sequence", "space": inner, "stack": True}, 30),
            "sub-spaces",
        ),
        ({"type": "Tuple", "spaces": [BOX] * 5000}, "sub-spaces"),
        ({"type": "os.system"}, "unknown type"),
        ({"type": "Box", "dtype": "uint8", "shape": [], "low": 0, "high": 256}, "not fit in uint8"),
    ],
)
def test_spaces_past_the_limits(path, record, space, cause):
    forge_record(path, record | {"action_space": space})
    assert_refused_cheaply(path, cause)


def test_chunks_and_columns_past_the_limits(path, record):
    forge_record(path, record | {"columns": record["columns"] * 1000})
    assert_refused_cheaply(path, "more than 4096 columns")
    record["arrays"]["steps/rewards"] |= {"chunks": [2**30, 1], "shards": [2**30, 1]}
    forge_record(path, record)
    assert_refused_cheaply(path, "bytes a chunk")


def test_metadata_past_the_limit(path, record):
    os.truncate(path / "parts/p/zarr.json", limits.MAX_METADATA_BYTES * 100)
    assert_refused_cheaply(path, "larger than the limit")
    (path / "parts/p/zarr.json").write_text("[" * 100_000)
    assert_refused_cheaply(path, "no commit record")


def claim_counts(record, rows, episodes):
    for name, array in record["arrays"].items():
        if not name.startswith("bytes/"):
            array["shape"][0] = rows if "steps/" in name else episodes
    return record | {"rows": rows, "episodes": episodes}


def test_counts_that_the_files_do_not_back(path, record):
    episodes = record["episodes"]
    forge_record(path, claim_counts(record, 2**39, 2**39))
    assert_refused_cheaply(path, native_paths("episodes/env"))
    forge_record(path, claim_counts(record, 2**39, episodes) | {"open_episodes": [[0, 20, None]]})
    assert_refused_cheaply(path, native_paths("steps/rewards"), unfinished=True)


def test_episode_longer_than_the_files(path, monkeypatch):
    def lengthened(buffer, start, values, extend=RowBuffer.extend):
        extend(buffer, start, values * 2**38 if buffer.path == "episodes/length" else values)

    monkeypatch.setattr(RowBuffer, "extend", lengthened)
    with gr.RecordDataset(Counter(), path, part="p") as env:
        env.reset(), env.step(0)
    assert_refused_cheaply(path, "does not lie within 1 rows")
    forge_record(path, claim_counts(read_record(path), 2**38, 1))
    assert_refused_cheaply(path, native_paths("steps/rewards"))


@pytest.mark.parametrize("escape", ["../../../secret", "/secret", "a/../../b", "a\\..\\b", "C:x"])
def test_paths_that_leave_the_part(path, record, escape):
    record["columns"][0]["path"] = escape
    for side in ("steps", "finals"):
        record["arrays"][f"{side}/{escape}"] = record["arrays"][f"{side}/observations/pixels"]
    forge_record(path, record)
    assert_refused_cheaply(path, "zarr.json is damaged")


@needs_posix
@pytest.mark.parametrize(
    "target", ["parts", "parts/p", "parts/p/steps/actions", "parts/p/steps/actions/c.0.0"]
)
def test_links(path, record, tmp_path, target):
    shutil.move(path / target, tmp_path / "outside")
    (path / target).symlink_to(tmp_path / "outside")
    assert_refused_cheaply(path, "links to outside")
    shutil.move(tmp_path / "outside", path / "inside")
    (path / target).unlink()
    (path / target).symlink_to(path / "inside")
    (tmp_path / "link").symlink_to(path)
    assert_counts(gr.open_dataset(tmp_path / "link")[0])


@needs_posix
def test_pipe_in_place_of_a_file(path, record):
    (path / "parts/p/steps/actions/c.0.0").unlink()
    os.mkfifo(path / "parts/p/steps/actions/c.0.0")
    assert_refused_cheaply(path, "not a regular file")


def test_spec_cannot_choose_code(path, record, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def Wrapper(env): return env")
    monkeypatch.syspath_prepend(tmp_path)
    forge_record(path, record | {"env_spec": {"id": "planted:CartPole-v1"}})
    with pytest.raises(gr.DatasetError, match="not registered"):
        gr.open_dataset(path).recover_environment()
    wrappers = [
        {"name": name, "kwargs": {"video_folder": str(tmp_path / "v")}}
        for name in ("planted:Wrapper", "RecordVideo")
    ]
    forge_record(
        path,
        record
        | {"env_spec": {"id": "CartPole-v1", "entry_point": "planted:Env", "wrappers": wrappers}},
    )
    with pytest.raises(gr.DatasetError, match=r"planted:Wrapper.*RecordVideo"):
        gr.open_dataset(path).recover_environment()
    env = gr.open_dataset(path).recover_environment(approximate=True)
    assert env.action_space == gym.spaces.Discrete(2)
    assert "planted" not in sys.modules
    assert not (tmp_path / "v").exists()


def test_writers_refuse_what_readers_would(path):
    deep = gym.spaces.Discrete(2)
    for _ in range(40):
        deep = gym.spaces.Tuple([deep])
    with pytest.raises(ValueError, match="nests deeper"):
        gr.DatasetWriter(path, deep, None)
    with pytest.raises(ValueError, match="the limit is"):
        gr.DatasetWriter(path, None, None, metadata={"x": "x" * limits.MAX_METADATA_BYTES})
    assert not path.exists()
    frames = np.broadcast_to(np.uint8(0), (2, 2**15, 2**14))
    with (
        gr.DatasetWriter(path, None, None) as writer,
        pytest.raises(ValueError, match="bytes a chunk"),
    ):
        writer.add_episode(None, None, [0], images={"x": frames}, terminated=True, truncated=False)


def test_a_huge_column_that_no_file_backs(path, record):
    for side, axes in (("steps", 2), ("finals", 1)):
        array = record["arrays"][f"{side}/infos/step"]
        array["chunks"] = array["shards"] = [1] * axes + [2**25]
        array["shape"] += [2**25]
        array["first"] = array["shape"][0]
    forge_record(path, record)
    assert_refused_cheaply(path, "claims 268435456 bytes a step for infos/step")


@pytest.mark.parametrize(("count", "cause"), [(1, "its space claims"), (100, "holds more than")])
def test_a_huge_space_that_no_file_backs(path, record, count, cause):
    space = {"type": "Tuple", "spaces": [BOX | {"shape": [2**27]}] * count}
    forge_record(path, record | {"action_space": space})
    assert_refused_cheaply(path, cause)
