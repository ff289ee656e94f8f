"""Processes that create and append to one dataset at once, while a reader opens it."""

import time

import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.format import root
from tests.comparing import assert_same_episodes
from tests.counters import SAME_STEP, assert_counts, counters, play
from tests.platforms import FORK, needs_posix

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def write(path, barrier, steps, options):
    barrier.wait()
    with gr.RecordDataset(counters(2, SAME_STEP), path, flush_interval=0.05, **options) as envs:
        envs.reset()
        for _ in range(steps // 6):
            play(envs, 6, reset=False)
            envs.flush()


def race(path, **options):
    """Four writers end, and a fifth is killed."""
    barrier = FORK.Barrier(5)
    writers = [
        FORK.Process(target=write, args=(path, barrier, steps, options))
        for steps in (24, 24, 24, 24, 10**9)
    ]
    for writer in writers:
        writer.start()
    seen = []
    try:
        while any(writer.is_alive() for writer in writers[:4]):
            time.sleep(0.02)
            try:
                dataset = gr.open_dataset(path, **options)
            except (FileNotFoundError, gr.DatasetError) as error:
                if seen or not ("no dataset at" in str(error) or "it is empty" in str(error)):
                    raise
                continue
            assert not seen or len(dataset) >= len(seen[-1])
            for episode in dataset[::-7]:
                assert_counts(episode)
            seen.append(dataset)
    finally:
        writers[4].kill()
        for writer in writers:
            writer.join()
    assert [writer.exitcode for writer in writers[:4]] == [0] * 4

    dataset = gr.open_dataset(path, **options)
    counts = [(dataset.episodes["part"] == part).sum() for part in dataset.metadata]
    assert counts.count(12 + 8) >= 4
    names = {(e.part, *e["observations/state"][0]) for e in dataset}
    assert len(names) == len(dataset)
    earlier = next((view for view in seen if len(view)), dataset)
    assert_same_episodes(gr.open_dataset(path, snapshot=earlier.snapshot, **options), earlier)


@needs_posix
def test_writers_and_a_reader_at_once(path):
    race(path)


@needs_posix
@pytest.mark.parametrize("was_used", [False, True])
def test_one_name_goes_to_one_writer(path, was_used):
    def claim(barrier, results):
        barrier.wait()
        try:
            writer = gr.DatasetWriter(path, None, None, part="mine")
        except Exception as error:
            results.put("refused" if "already has a part" in str(error) else repr(error))
            barrier.wait()
        else:
            results.put("won")
            barrier.wait()  # closing without a step would free the name for a slower writer
            writer.close()

    if was_used:
        gr.DatasetWriter(path, None, None, part="mine").close()
    barrier, results = FORK.Barrier(4), FORK.SimpleQueue()
    children = [FORK.Process(target=claim, args=(barrier, results)) for _ in range(4)]
    [child.start() for child in children], [child.join() for child in children]
    assert sorted(results.get() for _ in children) == ["refused", "refused", "refused", "won"]


def lose_a_freed_name(path, monkeypatch, **options):
    """A rival takes the name, and flushes, right after we have last seen that it is free."""
    arguments = {"part": "mine", **options}
    gr.DatasetWriter(path, spaces.Discrete(3), None, **arguments).close()
    mark, read, rivals = root.mark_as_dataset, root.read_record, []

    def read_and_be_overtaken(*where):
        monkeypatch.setattr(root, "read_record", read)
        record = read(*where)
        rivals.append(gr.DatasetWriter(path, spaces.Discrete(3), None, **arguments))
        rivals[0].add_episode([1, 2], None, [0], terminated=True, truncated=False)
        rivals[0].flush()
        return record

    def begin_taking(store):
        monkeypatch.setattr(root, "mark_as_dataset", mark)
        monkeypatch.setattr(root, "read_record", read_and_be_overtaken)
        mark(store)

    monkeypatch.setattr(root, "mark_as_dataset", begin_taking)
    with pytest.raises(gr.DatasetError, match="already has a part 'mine'"):
        gr.DatasetWriter(path, spaces.Discrete(3), None, **arguments)
    rivals[0].close()
    (episode,) = gr.open_dataset(path, **options)
    assert episode.observations.tolist() == [1, 2]


def test_a_slow_writer_leaves_a_freed_name_to_its_rival(path, monkeypatch):
    lose_a_freed_name(path, monkeypatch)
    assert {file.name for file in (path / "parts/mine").iterdir()} == {
        "episodes",
        "finals",
        "steps",
        "zarr.json",
    }


def test_spaces_are_compared_again_on_opening(tmp_path):
    for name, size in (("a", 2), ("b", 3)):
        with gr.DatasetWriter(tmp_path / name, spaces.Discrete(size), None, part=name) as writer:
            writer.add_episode([0, 1], None, [0], terminated=True, truncated=False)
    (tmp_path / "b/parts/b").rename(tmp_path / "a/parts/b")  # as if both had checked at once
    with pytest.raises(
        gr.DatasetError, match=r"parts/a does not go with .*parts/b: .*Discrete\(3\)"
    ):
        gr.open_dataset(tmp_path / "a")


@pytest.mark.parametrize("cache_bytes", [0, 10_000, 2**28])
def test_reading_while_commits_replace_the_shards(path, cache_bytes):
    with gr.RecordDataset(counters(), path) as envs:
        play(envs, 9)
        envs.flush()
        dataset = gr.open_dataset(path, cache_bytes=cache_bytes)
        for episode in dataset:
            assert_counts(episode)
            play(envs, 3, reset=False)
            envs.flush()
