"""Timed commits, which write one journal whatever the columns."""

import itertools
import multiprocessing
import os
import shutil
import threading
import time

import numpy as np
import pytest
from gymnasium.spaces import Box

import gym_recorders as gr
from gym_recorders import limits
from gym_recorders.format import identity, journal
from gym_recorders.stores.local import LocalStore
from tests.comparing import assert_same_episodes, recording_warnings
from tests.conftest import shrink_files
from tests.counters import SAME_STEP, assert_counts, counters, play
from tests.forging import read_record
from tests.platforms import native_paths, needs_posix
from tests.timed_commits import commit_now


def info(state):
    step = int(state[2])
    return {"step": step, "text": f"t{step}"} | ({"late": 0.5} if state[1] % 9 == 5 else {})


def recorder(path, count=3, **options):
    envs = counters(count, SAME_STEP, info=info)
    options = {"part": "p", "flush_interval": 1e6} | options
    return gr.RecordImages(gr.RecordDataset(envs, path, infos=True, **options), path)


@pytest.mark.parametrize(
    ("count", "compression", "small"), [(1, "zstd", False), (5, "lz4", True), (19, None, True)]
)
def test_each_commit_reads_as_the_closed_part_does(path, monkeypatch, count, compression, small):
    if small:
        shrink_files(monkeypatch)
    rng, opened = np.random.default_rng(count), []
    with recorder(path, count, compression=compression) as envs:
        envs.reset()
        for _ in range(14):
            play(envs, rng.integers(1, 9), reset=False)
            envs.flush() if rng.random() < 0.15 else commit_now(envs)
            dataset = gr.open_dataset(path, unfinished=True)
            for episode in dataset[-count - 2 :]:
                assert_counts(episode)
            opened.append(gr.open_dataset(path, unfinished=True, cache_bytes=0))
        play(envs, 1, reset=False)
        commit_now(envs)
        assert gr.verify_dataset(path, progress=False).ok
        shutil.copytree(path, path.with_name("killed"))
    assert not (path / "parts/p/journal").exists()
    killed = gr.open_dataset(path.with_name("killed"))
    assert_same_episodes(killed[::count], gr.open_dataset(path)[: len(killed) : count])
    for dataset in opened:  # their journals are long gone
        again = gr.open_dataset(path, snapshot=dataset.snapshot)
        assert_same_episodes(dataset[-2:], again[-2:])


def test_a_commit_writes_two_files_and_journals_stay_few(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    monkeypatch.setattr(limits, "MAX_JOURNALS", 20)
    written, write = [], LocalStore.write
    rows = np.random.default_rng(0).random((60, 20, 64), np.float32)
    with gr.DatasetWriter(path, Box(0, 1, (64,)), None, part="p", flush_interval=1e6) as writer:
        writer.add_steps(rows[0], None, np.zeros(20))
        monkeypatch.setattr(LocalStore, "write", lambda *a: (written.append(a[1]), write(*a)))
        for index, observations in enumerate(rows[1:]):
            writer.add_steps(observations, None, np.zeros(20), extras={str(index % 9): 1})
            commit_now(writer)
            assert written[2 * index :] == [f"parts/p/journal/{index}", "parts/p/zarr.json"]
            assert len(list(path.glob("parts/p/journal/*"))) <= 20
        (episode,) = gr.open_dataset(path, unfinished=True)
        assert (episode.observations[:-1] == rows.reshape(-1, 64)).all()


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_stop_at_each_write_and_deletion(path):
    def record(part, stop_at, confirmed):
        envs = gr.RecordDataset(counters(2, SAME_STEP), path, keys=["state"], part=part)
        envs.reset()
        changes, lock = itertools.count(), threading.Lock()

        def stopping(call):
            def stop(*arguments):
                with lock:
                    if next(changes) == stop_at:
                        os._exit(9)
                    call(*arguments)

            return stop

        os.replace, os.unlink, os.fsync = stopping(os.replace), stopping(os.unlink), id
        for commit in (commit_now, commit_now, commit_now, type(envs).flush, commit_now):
            play(envs, 3, reset=False)
            commit(envs)
            confirmed.value += 6
        os._exit(0)

    fork = multiprocessing.get_context("fork")
    for stop_at in itertools.count():
        confirmed = fork.RawValue("i", 0)
        child = fork.Process(target=record, args=("p", stop_at, confirmed))
        child.start(), child.join()
        dataset = gr.open_dataset(path, unfinished=True)
        assert dataset.total_steps - confirmed.value in (0, 6)
        for episode in dataset:
            assert_counts(episode)
        assert gr.verify_dataset(path, progress=False).ok
        shutil.rmtree(path)
        if child.exitcode == 0:
            break
    assert stop_at > 30


def test_a_journal_is_synced_before_its_record_and_deleted_after(path, monkeypatch):
    events = []
    with recorder(path) as envs:
        play(envs, 3)
        for name in ("write", "sync_folder", "delete"):

            def noting(store, key, *rest, name=name, call=getattr(LocalStore, name)):  # noqa: B008
                events.append((name, key))
                call(store, key, *rest)

            monkeypatch.setattr(LocalStore, name, noting)
        commit_now(envs)
        record = [("write", "parts/p/zarr.json"), ("sync_folder", "parts/p")]
        journal = [("write", "parts/p/journal/0"), ("sync_folder", "parts/p/journal")]
        assert events == [("sync_folder", "parts/p"), *journal, *record]
        envs.flush()
        assert events[-3:] == [*record, ("delete", ["parts/p/journal/0"])]


@pytest.fixture
def killed(path):
    """A part with journals, as a kill would leave it, and the same part once it was closed."""
    with recorder(path.with_name("closed")) as envs:
        envs.reset()
        for _ in range(2):
            play(envs, 4, reset=False)
            commit_now(envs)
        shutil.copytree(path.with_name("closed"), path)
    return max(path.glob("parts/p/journal/*"))


def test_a_damaged_journal_is_named(path, killed):
    original, truth = killed.read_bytes(), gr.open_dataset(path.with_name("closed"))
    rng, noticed = np.random.default_rng(0), 0
    for position in rng.integers(len(original), size=30):
        flipped = bytearray(original)
        flipped[position] ^= 4
        for data in (flipped, original[:position]):
            killed.write_bytes(data)
            try:
                dataset = gr.open_dataset(path)
                assert_same_episodes(dataset, truth[: len(dataset)])
            except gr.DamagedDataError as error:
                assert f"journal{os.sep}{killed.name} is damaged" in str(error)  # noqa: PT017
                noticed += not gr.verify_dataset(path, progress=False).ok
    assert noticed > 45
    killed.unlink()
    with pytest.raises(
        gr.DamagedDataError, match=native_paths(r"journal/\d is damaged: it is missing")
    ):
        gr.open_dataset(path)


def test_a_journal_cannot_claim_rows_that_it_lacks(path, killed):
    origin = identity.origin_of(read_record(path)["id"], f"journal/{killed.name}")
    killed.write_bytes(
        b"".join(journal.pack({"episodes/env": journal.NewRows(0, 2**39, [])}, origin))
    )
    with pytest.raises(gr.DamagedDataError, match="episodes/env"):
        gr.open_dataset(path)
    killed.write_bytes(b"".join(journal.pack({}, b"another!")))
    with pytest.raises(gr.DamagedDataError, match="written for another part"):
        gr.open_dataset(path)


def test_a_reader_beside_a_writer(path):
    """On Windows, an open file cannot be replaced, and one that is being replaced not opened."""
    stop, errors, reads = threading.Event(), [], []

    def read():
        try:
            while not stop.is_set():
                for episode in gr.open_dataset(path, unfinished=True)[-3:]:
                    assert_counts(episode)
                    reads.append(len(episode))
        except BaseException as error:
            errors.append(error)

    with recorder(path, flush_interval=0.01) as envs:
        envs.reset()
        reader = threading.Thread(target=read)
        reader.start()
        try:
            for index in itertools.count():
                play(envs, 2, reset=False)
                envs.flush() if index % 10 == 9 else commit_now(envs)
                if errors or (index > 40 and len(reads) > 60):
                    break
        finally:
            stop.set()
            reader.join()
    assert not errors


def test_one_warning_when_commits_fall_behind(path, monkeypatch):
    write = LocalStore.write
    with recorder(path, flush_interval=0.1) as envs, monkeypatch.context() as patches:
        play(envs, 1)
        patches.setattr(LocalStore, "write", lambda *a: (time.sleep(0.5), write(*a)))
        with pytest.warns(gr.RecordingWarning, match="slow to commit") as caught:  # noqa: PT031
            for _ in range(12):
                time.sleep(0.1)
                play(envs, 1, reset=False)
        assert len(recording_warnings(caught)) == 1
