"""What a writer accepts reads back, and what it refuses leaves the recording usable."""

import contextlib
import os
import tempfile
import tracemalloc
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_recorders as gr
from tests.comparing import assert_same, assert_same_episodes, recording_warnings
from tests.counters import Counter, counters, play, record_counters
from tests.forging import forge_record, read_record

END = {"terminated": True, "truncated": False}
GOOD = {"observations": [4, 5, 6], "actions": [1, 1], "rewards": [0.0, 1.0], **END}
ODD_VALUES = [
    *(None, True, 3, -1, 2**70, 0.5, float("nan"), 1j, "text", "", b"bytes", object(), {1}),
    *(np.zeros(2), np.zeros(3, np.longlong), np.zeros(3, int), np.zeros((2, 0)), np.float16(1)),
    *(np.zeros((3, 2, 2), np.uint8), np.zeros((1,) * 20), np.array(["a", "b"]), np.array(None)),
    *(np.zeros(2, "M8[s]"), np.zeros(3, np.longdouble), np.zeros(2, ">i4"), [2**60 + 1, 0.5]),
]
odd_keys = st.sampled_from(["a", "_a", "__a", "", "a/b", "x" * 300, 1, None, (1, 2), "\ud800"])
junk = st.recursive(
    st.sampled_from(ODD_VALUES),
    lambda inner: st.lists(inner, min_size=2, max_size=3) | st.dictionaries(odd_keys, inner),
    max_leaves=6,
)
arguments = st.sampled_from([*GOOD, "images", "seed", "interrupted", "missing_finals"])
arguments |= st.sampled_from(["infos", "extras"])


@pytest.fixture(autouse=True)
def _no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def read_all(path):
    dataset = gr.open_dataset(path)
    for episode in dataset:
        for name in dataset.columns:
            assert len(episode[name]) - len(episode) in (0, 1)
    return dataset


@given(st.lists(st.dictionaries(arguments, junk, min_size=1, max_size=2), min_size=4, max_size=8))
@settings(max_examples=60)
def test_malformed_arguments(slips):
    with tempfile.TemporaryDirectory() as path:
        accepted = 0
        with gr.DatasetWriter(path, Discrete(9), Discrete(2)) as writer:
            writer.add_episode(**GOOD)
            for slip in slips:
                with contextlib.suppress(TypeError, ValueError):
                    writer.add_episode(**GOOD | slip)
                    accepted += 1
                writer.add_episode(**GOOD)
        dataset = read_all(path)
        assert len(dataset) == 1 + accepted + len(slips)
        assert dataset[-1].observations.tolist() == GOOD["observations"]


@given(st.lists(junk, min_size=5, max_size=9), st.booleans())
@settings(max_examples=60)
def test_malformed_infos_and_annotations(infos, annotates):
    with tempfile.TemporaryDirectory() as path, warnings.catch_warnings(action="ignore"):
        env = Counter(length=99, info=lambda state: infos[state[2]])
        with gr.RecordDataset(env, path, keys=["state"], infos=True) as env:
            env.reset()
            for value in infos[1:]:
                with contextlib.suppress(ValueError):
                    env.annotate(**{"value": value} if annotates else {})
                try:
                    env.step(0)
                except ValueError:  # an annotation that changed its shape
                    env.step(0)
        assert read_all(path).total_steps == len(infos) - 1


@pytest.mark.parametrize("slip", [{"extras": "text"}, {"infos": [0.1, 0.2, 0.3]}])
def test_values_without_a_name_are_refused(path, slip):
    with gr.DatasetWriter(path, Discrete(9), Discrete(2)) as writer:
        with pytest.raises(ValueError, match="need names: give a dict"):
            writer.add_episode(**GOOD, **slip)


def test_a_refused_episode_leaves_no_column(path):
    with gr.DatasetWriter(path, Discrete(9), Discrete(2)) as writer:
        with pytest.raises(ValueError, match="extras/y"):
            writer.add_episode(**GOOD, infos={"x": "text"}, extras={"y": [1, 2, 3]})
        writer.add_episode(**GOOD, infos={"x": 1})
    assert gr.open_dataset(path)[0].infos["x"].tolist() == [1, 1, 1]


def test_a_nameless_column_that_the_release_wrote_is_left_out(path):
    count = len(record_counters(path, part="p"))
    record = read_record(path)
    (column,) = [column for column in record["columns"] if column["keys"][0] == "extras"]
    column["keys"] = ["extras"]
    forge_record(path, record)
    with pytest.warns(gr.RecordingWarning, match="no dict.*opens without them"):
        dataset = read_all(path)
    assert (len(dataset), dataset[0].extras) == (count, {})


def test_two_codes_of_one_dtype_are_one_column(path):
    with gr.DatasetWriter(path, Discrete(9), Discrete(2)) as writer:
        for dtype in (np.int64, np.longlong, np.intc, np.int32):
            writer.add_episode(**GOOD, extras={"x": np.array([7, 8], dtype)})
    assert [episode.extras["x"].tolist() for episode in gr.open_dataset(path)] == [[7, 8]] * 4


@pytest.mark.parametrize("large", [2**60 + 1, np.int64(2**60 + 1)])
def test_a_large_integer_beside_a_float_is_not_rounded(path, large):
    with gr.DatasetWriter(path, Box(0, 2**62, (), np.int64), None) as writer:
        writer.add_episode([large, 1.0], None, [0], **END)
        with pytest.raises(ValueError, match=r"holds 1\.5"):
            writer.add_episode([large, 1.5], None, [0], **END)
        with pytest.raises(ValueError, match=f"rewards holds {large}"):
            writer.add_episode([0, 0, 0], None, [large, 0.5], **END)
        with pytest.raises(ValueError, match="extras/x"):
            writer.add_episode([0, 0], None, [0], extras={"x": [[large, 0.5]]}, **END)
    assert gr.open_dataset(path)[0].observations.tolist() == [large, 1]


@pytest.mark.parametrize("hidden", [2.5, False])
@pytest.mark.parametrize("format", [None, "minari", "robomimic"])
def test_a_value_whose_key_looks_like_a_mask(path, tmp_path, hidden, format):
    def info(state):
        return {"_score": hidden} | ({"score": 5} if state[2] else {})

    with gr.RecordDataset(Counter(info=info), path, infos=True) as env:
        env.reset(), env.step(0), env.step(0)
    source = gr.open_dataset(path)
    assert (source[0].infos["score"].tolist(), source[0].infos["_score"][1]) == ([0, 5, 5], hidden)
    if format:
        gr.interop.export_dataset(source, tmp_path / "out-v0", format)
        gr.interop.import_dataset(tmp_path / "out-v0", tmp_path / "copy")
        infos = gr.open_dataset(tmp_path / "copy")[0].infos
        assert_same(
            {k: v[:2] for k, v in infos.items()}, {k: v[:2] for k, v in source[0].infos.items()}
        )
    else:
        assert_same_episodes(gr.save_dataset(path, tmp_path / "copy"), source)


def test_keys_that_keep_changing_stay_within_the_buffer(path):
    envs = counters(4, length=999, info=lambda state: {f"object{state[2]}": 1.0})
    envs = gr.RecordDataset(envs, path, keys=["state"], infos=True, buffer_bytes=2**22)
    tracemalloc.start()
    with pytest.warns(gr.RecordingWarning, match=r"keep coming.*infos=") as caught:
        play(envs, 300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    envs.close()
    messages = [message for message in recording_warnings(caught) if "slow" not in message]
    assert (len(messages), peak < 2**23) == (1, True)
    present = gr.open_dataset(path)[0]["infos/_object123"]
    assert np.flatnonzero(present).tolist() == [123]


def test_deep_metadata_is_refused_at_once(path):
    deep = {}
    for _ in range(900):
        deep = {"a": deep}
    with pytest.raises(ValueError, match="nests deeper than 256"):
        gr.RecordDataset(gym.make("CartPole-v1"), path, metadata=deep)
