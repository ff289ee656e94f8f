"""Our own parsers give a right value or our own error, whatever they are fed."""

import copy
import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import gym_recorders as gr
from gym_recorders.format import paths, shards
from gym_recorders.format.codecs.compression import Codec, with_checksum, without_checksum
from gym_recorders.spaces.casting import Caster
from gym_recorders.spaces.packing import pack, unpack
from gym_recorders.spaces.serialization import from_json, to_json
from tests.comparing import assert_same
from tests.counters import SAME_STEP, record_counters
from tests.forging import forge_record, read_record
from tests.strategies import AWKWARD_KEYS, any_space

JUNK = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    2**40 - 1,
    10**30,
    0.5,
    "",
    "x",
    "../x",
    "/etc",
    "Box",
    "Dict",
]
JUNK += [
    "object",
    "uint8",
    "text",
    "packed",
    [],
    [0],
    [[]],
    [2**20] * 3,
    ["infos"],
    {},
    {"type": "Box"},
]


def mutated(document, rng):
    """Returns JSON with one node replaced by junk or by another node, or deleted."""
    holder = [copy.deepcopy(document)]
    places, queue = [], [holder]
    while queue:
        node = queue.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            queue += [node[key]] if isinstance(node[key], dict | list) else []
    (node, key), (other, other_key) = (places[i] for i in rng.integers(len(places), size=2))
    if rng.random() < 0.1 and node is not holder:
        del node[key]
    else:
        node[key] = copy.deepcopy(
            other[other_key] if rng.random() < 0.3 else JUNK[rng.integers(len(JUNK))]
        )
    return holder[0]


@given(any_space, st.integers(0, 99))
@settings(max_examples=60)
@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
def test_space_json(space, seed):
    document = json.loads(json.dumps(to_json(space), allow_nan=False))
    assert from_json(document) == space
    rng = np.random.default_rng(seed)
    for _ in range(20):
        try:
            parsed = from_json(mutated(document, rng))
        except ValueError:
            continue
        assert to_json(from_json(to_json(parsed))) == to_json(parsed)


@given(any_space, st.integers(0, 99))
@settings(max_examples=60)
def test_packed_values(inner, seed):
    space = spaces.Sequence(inner, seed=seed)
    value, rng = space.sample(), np.random.default_rng(seed)
    data = pack(space, value, Caster("x"))
    assert_same(unpack(space, data), value)
    for _ in range(20):
        damaged = bytearray(data[: rng.integers(1, len(data) + 1)] if rng.random() < 0.3 else data)
        damaged[rng.integers(min(len(damaged), 64))] = rng.integers(256)
        try:
            parsed = unpack(space, bytes(damaged))
        except ValueError:
            continue
        assert pack(space, parsed, Caster("x")) == damaged


@pytest.mark.filterwarnings("ignore:.*no dict:gym_recorders.RecordingWarning")
def test_commit_record(path):
    """The checksum is put right, so that the checks behind it are reached."""
    record_counters(path, 4, mode=SAME_STEP, part="p")
    record, rng, outcomes = read_record(path), np.random.default_rng(0), set()
    for _ in range(700):
        forge_record(path, mutated(record, rng))
        try:
            dataset = gr.open_dataset(path, unfinished=True)
            for episode in dataset[:2]:
                assert episode.missing_finals is not None
                for name, column in dataset.columns.items():
                    assert episode[name].shape[1:] == column.shape
                    assert len(episode[name]) - len(episode) in (0, 1)
            assert repr(dataset)
            outcomes.add("read")
        except gr.DatasetError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


extremes = st.sampled_from([0, 1, 7, 20, 2**32, 2**63, 2**64 - 2, 2**64 - 1])


@given(
    st.lists(st.tuples(extremes, extremes), min_size=1, max_size=3),
    st.integers(0, 40),
    st.binary(max_size=20),
)
@settings(max_examples=300)
def test_shard_index(entries, room, stamp):
    tail = stamp + with_checksum(np.array(entries, "<u8").tobytes())
    try:
        index = shards.ShardIndex.parse(tail, room + len(tail), len(entries))
        ranges = [index.locate(slot) for slot in range(len(entries))]
    except ValueError:
        ends = [start + size for start, size in entries]
        assert max(*ends, sum(size for _, size in entries)) > room + len(stamp)
        return
    assert ranges == [(start, start + size) for start, size in entries]
    assert all(stop <= room + len(stamp) for _, stop in ranges)


@given(st.lists(st.none() | st.binary(max_size=9), min_size=1, max_size=6), st.integers(0, 2**40))
def test_a_packed_shard_is_accepted(chunks, rows):
    slots = [slot for slot, chunk in enumerate(chunks) if chunk is not None]
    data = b"".join(
        shards.pack(
            [chunks[s] for s in slots], np.array(slots, int), len(chunks), rows, b"origin!!"
        )
    )
    index = shards.ShardIndex.parse(data[-shards.tail_size(len(chunks)) :], len(data), len(chunks))
    assert (index.rows, index.origin) == (rows, b"origin!!")
    for slot, chunk in enumerate(chunks):
        if chunk is None:
            with pytest.raises(ValueError, match="missing"):
                index.locate(slot)
        else:
            assert data[slice(*index.locate(slot))] == chunk


@pytest.mark.parametrize("name", ["zstd", "lz4", "gzip", None])
@pytest.mark.parametrize("size", [3, 500])
def test_chunks_of_the_wrong_size_or_cut_short(name, size):
    codec = Codec.choose(name, None)
    rows = np.random.default_rng(0).integers(256, size=(2, size + 1), dtype=np.uint8)
    right, longer, shorter = (
        [without_checksum(chunk) for chunk in codec.encode([rows[:, :stop].copy()])]
        for stop in (size, size + 1, size - 1)
    )
    out = np.zeros((2, size), np.uint8)
    codec.decode(right, out)
    assert_same(out, rows[:, :size])
    for last in (longer[1], shorter[1], b"", right[1][: len(right[1]) // 2]):
        with pytest.raises(ValueError, match="chunk"):
            codec.decode([right[0], last], out)


keys = st.sampled_from(
    [*AWKWARD_KEYS, "Zarr.JSON", "con.txt", "a.", "\ud800", "~41", "a~~2"]
) | st.text(max_size=12)


@given(keys)
@settings(max_examples=300)
def test_key_escaping(key):
    name = paths.escape(key)
    assert paths.unescape(name) == key
    assert paths.is_safe_path(name)
    assert "/" not in name
    assert name.lower().split(".")[0] not in ("", "con", "nul")
    assert name.lower() != "zarr.json"
    assert not name.startswith("__")
    assert not name.endswith(".")
    assert paths.escape(paths.unescape(key)) == key or paths.unescape(key) == key


@given(st.lists(st.lists(keys | st.integers(0, 2), min_size=1, max_size=3).map(tuple), unique=True))
def test_no_column_is_on_or_inside_anothers_path(columns):
    allocator = paths.PathAllocator()
    found = [allocator.allocate(keys).lower() + "/" for keys in columns]
    assert sum(first.startswith(second) for first in found for second in found) == len(found)


def test_ordinary_keys_stay_readable():
    assert (
        paths.PathAllocator().allocate(("observations", "agentView_RGB-2.left", 0))
        == "observations/agentView_RGB-2.left/0"
    )
