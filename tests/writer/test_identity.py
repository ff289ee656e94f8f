"""A folder that is deleted and recorded again, and files that end up in the wrong place."""

import pickle
import re
import shutil
from pathlib import Path

import pytest
from gymnasium.spaces import Discrete

import gym_recorders as gr
from tests.comparing import fingerprint
from tests.counters import counters, play, record_counters
from tests.timed_commits import commit_now


@pytest.mark.parametrize("call", ["flush", "close", "timer", "shard"])
def test_a_stale_recorder_leaves_the_new_recording_alone(path, small_files, call):
    stale = gr.RecordDataset(counters(), path, part="main", flush_interval=1e6, buffer_bytes=2**16)
    play(stale, 1)
    stale.flush()
    shutil.rmtree(path)
    record_counters(path, part="main")
    before = fingerprint(path)
    with pytest.raises(FileExistsError, match="now holds another recording"):  # noqa: PT012
        play(stale, 999 if call == "shard" else 1, reset=False)
        commit_now(stale) if call == "timer" else getattr(stale, call)()
    stale.close()
    assert fingerprint(path) == before


def test_a_stale_recorder_that_never_began_does_not_delete_the_new_one(path):
    stale = gr.RecordDataset(counters(), path, part="main")
    shutil.rmtree(path)
    count = len(record_counters(path, part="main"))
    stale.close()
    assert len(gr.open_dataset(path)) == count


def test_a_stale_recorder_that_is_collected_only_warns(path):
    stale = gr.RecordDataset(counters(), path)
    play(stale, 1)
    shutil.rmtree(path)
    with pytest.warns(gr.RecordingWarning, match="never closed.*was removed"):
        del stale
    assert not path.exists()


def test_readers_and_snapshots_notice_a_new_recording(path):
    dataset = record_counters(path, 6, part="main")
    assert dataset[0].actions.tolist() == [0, 1]
    pickled = pickle.dumps(dataset)
    shutil.rmtree(path)
    record_counters(path, 12, part="main")
    with pytest.raises(gr.DatasetError, match="replaced by another recording since it was opened"):
        dataset[0]["observations"]
    with pytest.raises(gr.DatasetError, match="snapshot is of another recording"):
        gr.open_dataset(path, snapshot=dataset.snapshot)
    with pytest.raises(gr.DatasetError, match="snapshot is of another recording"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    "source", ["b/steps/actions/c.0.0", "a/steps/rewards/c.0.0", "a/steps/actions/c.1.0"]
)
def test_a_shard_from_another_part_column_or_position(path, small_files, source):
    record_counters(path, 40, part="a"), record_counters(path, 40, part="b")
    shutil.copy(path / "parts" / source, path / "parts/a/steps/actions/c.0.0")
    shard = Path("a/steps/actions/c.0.0")
    cause = f"{shard} is damaged: it was written for another part, column or position"
    with pytest.raises(gr.DamagedDataError, match=re.escape(cause)):
        gr.open_dataset(path)[0]["actions"]
    (problem,) = gr.verify_dataset(path, progress=False).problems
    assert cause in problem


def test_a_part_can_be_moved_and_renamed(path, tmp_path):
    first = record_counters(path, part="a")[0]
    actions = first.actions.tolist()
    (path / "parts/a").rename(path / "parts/b")
    (path / "roster/parts.a").unlink()
    moved = gr.open_dataset(path.rename(tmp_path / "elsewhere"))
    assert moved[0].actions.tolist() == actions
    assert first in moved


def test_a_writer_that_wrote_nothing_leaves_its_name_free(path):
    gr.DatasetWriter(path, Discrete(5), None, part="p").close()
    with gr.RecordDataset(counters(), path, part="p") as envs:
        envs.reset()
        with pytest.raises(gr.DatasetError, match="already has a part"):
            gr.RecordDataset(counters(), path, part="p")
    assert len(record_counters(path, part="p")) > 0


def test_a_reader_does_not_take_another_recordings_journal(path):
    def write(value):
        writer = gr.DatasetWriter(path, Discrete(9), None, part="p", compression=None)
        writer.add_episode([value] * 2, None, [0], terminated=True, truncated=False)
        commit_now(writer)
        return writer

    first = write(1)
    dataset = gr.open_dataset(path)
    shutil.rmtree(path)
    with write(2), pytest.raises(gr.DatasetError, match="replaced by another recording"):
        dataset[0]["observations"]
    with pytest.raises(FileExistsError):
        first.close()
