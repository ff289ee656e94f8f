import json

import numpy as np

import gym_recorders as gr
from tests.counters import counters, play, record_counters


def test_counts_and_sizes_are_those_on_disk(path):
    record_counters(path, part="a", metadata={"run": 1})
    dataset = record_counters(path, steps=5, part="b", compression=None)
    summary = gr.summarize_dataset(dataset)

    def on_disk(pattern):
        return sum(file.stat().st_size for file in path.glob(pattern) if file.is_file())

    assert summary["total_episodes"] == summary["terminated"] + summary["interrupted"]
    assert summary["total_steps"] == sum(map(len, dataset))
    whole = [episode.rewards.sum() for episode in dataset if not episode.interrupted]
    assert summary["return"]["mean"] == np.mean(whole)
    assert summary["stored_bytes"] == on_disk("parts/*/**/*")
    assert summary["parts"]["a"]["metadata"] == {"run": 1}
    assert summary["parts"]["b"]["steps"] == sum(len(e) for e in dataset if e.part == "b")
    assert summary["columns"]["images/render"] == {
        "dtype": "uint8",
        "shape": [40, 48, 3],
        "is_image": True,
        "raw_bytes": ((12 + 5) * 3 + len(dataset)) * 40 * 48 * 3,
        "stored_bytes": on_disk("parts/*/**/images/render/*"),
        "compression": ["none", "zstd"],
        "codec": None,
        "lossy": False,
    }
    assert gr.summarize_dataset(dataset[:2])["parts"]["b"]["episodes"] == 0


def test_it_reads_no_steps(path):
    before = gr.summarize_dataset(record_counters(path))
    for file in [*path.glob("parts/*/steps/**/c.*"), *path.glob("parts/*/finals/**/c.*")]:
        file.write_bytes(bytes(file.stat().st_size))
    assert gr.summarize_dataset(gr.open_dataset(path)) == before


def test_a_running_writer(path):
    with gr.RecordDataset(counters(), path) as envs:
        assert gr.summarize_dataset(gr.open_dataset(path))["return"]["mean"] is None
        play(envs, 1)
        envs.flush()
        for unfinished in (False, True):
            summary = gr.summarize_dataset(gr.open_dataset(path, unfinished=unfinished))
            assert (summary["unfinished"], summary["total_episodes"]) == (3, 3 * unfinished)
            assert [part["closed"] for part in summary["parts"].values()] == [False]


def test_it_is_strict_json_whatever_the_returns(path):
    with gr.DatasetWriter(path, None, None) as writer:
        for reward in (np.nan, np.inf, 1.7e308, 1.7e308, 2.0):
            writer.add_episode(None, None, [reward], terminated=True, truncated=False)
    summary = gr.summarize_dataset(gr.open_dataset(path))
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert (summary["return"]["not_finite"], summary["return"]["min"]) == (2, 2)
