"""Decoded columns that outgrow the cache, in files without a name."""

import concurrent.futures
import multiprocessing
import os
import pathlib
import pickle
import shutil
import sys

import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.reader.arrays import ChunkReader
from gym_recorders.reader.decoded import SharedFile
from gym_recorders.reader.steps import StepIndex
from tests.comparing import assert_same
from tests.counters import record_counters

SPEC = {"observations/state": [-1, 1], "actions": 0, "infos/step": 1, "extras/note": 0}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")


@pytest.fixture
def expected(path, small_files):
    record_counters(path, steps=70, count=2, part="a")
    return record_counters(path, steps=40, count=5, part="b").windows(SPEC)[:]


def spilling(path, folder):
    return gr.open_dataset(path, cache_bytes=0, cache_dir=folder).windows(SPEC)


def count_decodes(read):
    decoded, decode = [], ChunkReader.decode
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ChunkReader, "decode", lambda *a: (decoded.append(1), decode(*a)))
        read()
    return len(decoded)


def test_an_item_decodes_only_its_own_chunks(path, tmp_path, expected):
    windows = spilling(path, tmp_path / "cache")
    assert 10 * count_decodes(lambda: windows[50]) < count_decodes(lambda: windows[:])
    assert_same(windows[:], expected)


@on_linux
def test_the_files_have_no_name_and_are_private(path, tmp_path, expected):
    windows = spilling(path, tmp_path / "cache")
    windows[:]
    links = pathlib.Path("/proc/self/fd").iterdir()
    files = [x.stat() for x in links if x.exists() and str(tmp_path / "cache") in os.readlink(x)]
    assert files
    assert {(file.st_nlink, file.st_mode & 0o077) for file in files} == {(0, 0)}
    assert not list((tmp_path / "cache").iterdir())


def read_all(windows):
    return windows[:]


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_share_what_they_decode(path, tmp_path, expected, method):
    windows = gr.open_dataset(path, cache_bytes=0).windows({"observations/state": 1, "actions": 0})
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        theirs = pool.submit(read_all, windows).result()
    assert count_decodes(lambda: assert_same(windows[:], theirs)) == 0


def test_a_pickle_outlives_the_files(path, tmp_path, expected):
    saved = pickle.dumps(spilling(path, tmp_path))
    other = gr.open_dataset(path, cache_bytes=0).windows({"rewards": 0})  # takes a descriptor
    other[:]
    assert_same(pickle.loads(saved)[:], expected)


@pytest.mark.parametrize("trouble", ["no folder", "full"])
def test_a_disk_that_cannot_take_it_means_a_warning(path, tmp_path, expected, monkeypatch, trouble):
    if trouble == "full":
        usage = shutil.disk_usage(tmp_path)._replace(free=100)
        monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    else:
        (tmp_path / "cache").touch()
    with pytest.warns(gr.RecordingWarning, match="will be slow.*another cache_dir="):
        assert_same(spilling(path, tmp_path / "cache")[:], expected)


def test_steps_are_found_among_many_uneven_episodes():
    lengths = np.random.default_rng(0).choice([0, 1, 1, 2, 500], 3000)
    episodes, steps = StepIndex(np.arange(3000) + 7, lengths).locate(np.arange(lengths.sum()))
    assert_same(episodes, np.repeat(np.arange(3000) + 7, lengths))
    assert_same(steps, np.concatenate(list(map(np.arange, lengths))))


def test_a_refresh_never_overwrites_what_a_worker_has_decoded(path, tmp_path, expected):
    dataset = gr.open_dataset(path, cache_bytes=0, cache_dir=tmp_path)
    dataset.windows(SPEC)[3]
    windows = dataset.refresh().windows(SPEC)
    worker = pickle.loads(pickle.dumps(windows))
    worker[:]
    windows[0]  # which takes over what was decoded before the refresh
    assert_same(worker[:], expected)


def test_a_shared_file_is_never_zeroed_once_it_is_in_use(tmp_path, monkeypatch):
    """Without fallocate, the C library writes zeros, and the file's size grows only as it does."""
    monkeypatch.setattr(os, "posix_fallocate", lambda *arguments: None, raising=False)
    file = SharedFile.create(str(tmp_path), 10**5)
    monkeypatch.setattr(os, "posix_fallocate", None)
    file.map()[-1] = 7
    assert file.map()[-2:].tolist() == [0, 7]
