import collections
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_recorders as gr
from gym_recorders.format.codecs.compression import Codec
from gym_recorders.reader.arrays import ChunkReader
from tests.comparing import assert_same, stacked
from tests.conftest import shrink_files
from tests.counters import NEXT_STEP, SAME_STEP, counters, play, record_counters
from tests.strategies import any_space

COLUMNS = ["observations", "observations/state", "images/render", "actions", "rewards"]
COLUMNS += ["terminations", "truncations", "infos", "infos/step", "extras/note"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three parts, with episodes of one step, missing finals and unfinished episodes."""
    path = tmp_path_factory.mktemp("windows")
    with pytest.MonkeyPatch.context() as patches:
        shrink_files(patches)
        record_counters(path, 7, 3, NEXT_STEP, part="a", compression="lz4")
    record_counters(path, 5, 2, SAME_STEP, part="b")
    with gr.RecordImages(gr.RecordDataset(counters(), path, part="c"), path) as envs:
        play(envs, 2)
        envs.flush()
        return path, gr.open_dataset(path, unfinished=True).snapshot


def pick(tree, index):
    if isinstance(tree, dict):
        return {key: pick(inner, index) for key, inner in tree.items()}
    values = tree[index]
    return values.tolist() if tree.dtype == object and not isinstance(values, str) else values


def plain_window(episode, step, spec):
    item = {"episode_id": np.int64(episode.id), "step": np.int64(step)}
    for name, (column, offsets) in spec.items():
        is_state = column.startswith(("observations", "images", "infos"))
        last = len(episode) - (not is_state)
        lacks_final = any(missing.startswith(column) for missing in episode.missing_finals)
        lacks_final |= column.startswith("infos") and episode.part == "c" and episode.interrupted
        wanted = step + np.array(offsets)
        at = np.clip(wanted, 0, last)
        item[name] = pick(episode[column], at)
        item[f"{name}_is_pad"] = (wanted != at) | (lacks_final & (at == last))
        if column in ("infos/step", "extras/note"):
            item[f"_{name}"] = episode[column.replace("/", "/_")][at]
    return item


offsets = st.integers(-6, 6) | st.lists(st.integers(-6, 6), min_size=1, max_size=4)
specs = st.dictionaries(
    st.sampled_from("abcd"), st.tuples(st.sampled_from(COLUMNS), offsets), min_size=1
)


@given(
    specs, st.lists(st.integers(0, 14), min_size=1, max_size=5), st.sampled_from([0, 3000, 2**28])
)
@settings(max_examples=60)
def test_windows_equal_a_plain_loop(folder, spec, picks, cache_bytes):
    dataset = gr.open_dataset(folder[0], snapshot=folder[1], cache_bytes=cache_bytes)
    assert len(dataset) == 15
    view = dataset[picks]
    expected = [
        plain_window(episode, step, spec) for episode in view for step in range(len(episode))
    ]
    windows = view.windows(spec)
    assert len(windows) == len(expected)
    order = np.random.default_rng(0).permutation(len(windows))
    assert_same(windows.__getitems__(order), [expected[index] for index in order])
    assert_same(pickle.loads(pickle.dumps(windows))[-1], expected[-1])


def test_transitions(folder):
    dataset = gr.open_dataset(folder[0])[:1]
    batch, episode = dataset.transitions()[:], dataset[0]
    assert_same(batch["observations"], pick(episode.observations, slice(-1)))
    assert_same(batch["next_observations"], pick(episode.observations, slice(1, None)))
    for name in ("actions", "rewards", "terminations", "truncations"):
        assert_same(batch[name], episode[name])
    assert not batch["next_observations_is_pad"].any()
    assert dataset.transitions()[[]]["observations"]["pixels"].shape == (0, 40, 48, 3)


@pytest.mark.parametrize("cache_bytes", [0, 2**28])
def test_only_the_columns_asked_for_are_read_and_each_chunk_once(folder, monkeypatch, cache_bytes):
    windows = gr.open_dataset(folder[0], cache_bytes=cache_bytes).windows(
        {
            "images/render": [-2, -1, 0],
            "next": ("images/render", 1),
            "actions": range(4),
            "last": ("actions", -1),
        }
    )
    fetched, decoded, fetch, decode = collections.Counter(), [], ChunkReader.fetch, Codec.decode

    def counting(reader, chunks):
        chunks = list(chunks)
        fetched.update((f"{reader._files.folder}/{reader._path}", chunk) for chunk in chunks)
        return fetch(reader, chunks)

    monkeypatch.setattr(ChunkReader, "fetch", counting)
    monkeypatch.setattr(
        Codec, "decode", lambda c, chunks, out: (decoded.extend(chunks), decode(c, chunks, out))
    )
    windows[:]
    assert set(fetched.values()) == {1}
    assert len(decoded) == len(fetched)
    assert {name.split("/")[-1] for name, _ in fetched} == {"render", "actions"}


@given(space=any_space)
@settings(max_examples=50)
def test_flatten_equals_gymnasiums(tmp_path_factory, space):
    path = tmp_path_factory.mktemp("flat")
    space.seed(0)
    values = [space.sample() for _ in range(3)]
    with gr.DatasetWriter(path, space, None) as writer:
        writer.add_episode(stacked(space, values), None, [0, 0], terminated=True, truncated=False)
    try:
        expected = [spaces.flatten(space, value) for value in values]
    except (ValueError, IndexError, TypeError):  # Gymnasium cannot flatten every space it has
        return
    windows = gr.open_dataset(path).windows(
        {"observations": 0, "pair": ("observations", [0, 1])}, flatten=True
    )
    for step in range(2):
        assert_same(windows[step]["observations"], expected[step])
    if space.is_np_flattenable:
        assert_same(windows[:]["pair"], np.array([expected[:2], expected[1:]]))


def test_values_of_varying_length_come_as_lists(path):
    space = spaces.Sequence(spaces.Discrete(9), stack=True)
    with gr.DatasetWriter(path, space, None) as writer:
        writer.add_episode([[1], [], [2, 3]], None, [0, 0], terminated=True, truncated=False)
    batch = gr.open_dataset(path).windows({"observations": [0, 1]})[[0, 1]]
    one, none, two = np.array([1]), np.zeros(0, int), np.array([2, 3])
    assert_same(batch["observations"], [[one, none], [none, two]])


def test_value_outside_its_space_is_not_flattened_wrongly(path):
    with gr.DatasetWriter(path, spaces.Discrete(3), None) as writer:
        writer.add_episode([-1, 0], None, [0], terminated=True, truncated=False)
    with pytest.raises(ValueError, match=r"Cannot flatten -1, which is not in Discrete\(3\)"):
        gr.open_dataset(path).windows({"observations": 0}, flatten=True)[0]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"action": 0}, "no column 'action'.*'actions'"),
        ({"x": ("observations/rgb", 0)}, "no column 'observations/rgb'"),
        ({"actions": []}, "one or more integers"),
        ({"actions": [0.5]}, "one or more integers"),
        ({"step": ("actions", 0)}, "name 'step' twice"),
        ({}, "A spec maps columns"),
        (["actions"], "A spec maps columns"),
    ],
)
def test_bad_specs(folder, spec, cause):
    with pytest.raises(ValueError, match=cause):
        gr.open_dataset(folder[0]).windows(spec)


def test_empty_dataset_and_indices_out_of_range(folder):
    dataset = gr.open_dataset(folder[0])
    with pytest.raises(ValueError, match="dataset is empty"):
        dataset[:0].transitions()
    for index in (2, -3, [0, 2]):
        with pytest.raises(IndexError, match="out of range for 2 windows"):
            dataset[:1].transitions()[index]
