"""Kills, interrupts, and disks that are full, slow or gone."""

import contextlib
import copy
import errno
import itertools
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.stores.local import LocalStore
from tests.comparing import recording_warnings
from tests.counters import (
    MODES,
    NEXT_STEP,
    SAME_STEP,
    Counter,
    assert_counts,
    counters,
    play,
    record_counters,
)
from tests.platforms import FORK, needs_posix
from tests.tracing import traced_by
from tests.waiting import wait_until

ACTIONS = np.zeros(3, int)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def recorder(path, mode=SAME_STEP, **options):
    return gr.RecordImages(gr.RecordDataset(counters(3, mode), path, infos=True, **options), path)


def checked_part(path, part):
    dataset = gr.open_dataset(path, unfinished=True)
    view = dataset[dataset.episodes["part"] == part]
    for episode in view:
        assert_counts(episode)
        assert episode.infos["step"][:-1].tolist() == list(range(len(episode)))
    return view


@needs_posix
def test_sigkill_at_random_moments(path):
    def record(part, confirmed):
        envs = recorder(path, part=part, flush_interval=0.02, buffer_bytes=2**18)
        envs.reset()
        for steps in itertools.count(5, 5):
            play(envs, 5, reset=False)
            envs.flush()
            confirmed.value = steps

    kept = {}
    for round_, delay in enumerate(np.random.default_rng(0).random(8) * 0.12):
        part, confirmed = f"round{round_}", FORK.RawValue("i", 0)
        child = FORK.Process(target=record, args=(part, confirmed))
        child.start()
        while round_ % 4 != 3 and not confirmed.value and child.is_alive():
            time.sleep(0.002)
        time.sleep(delay)
        child.kill(), child.join()
        assert child.exitcode == -signal.SIGKILL
        kept[part] = checked_part(path, part).total_steps
        assert kept[part] >= 3 * confirmed.value
    assert {part: checked_part(path, part).total_steps for part in kept} == kept


@needs_posix
def test_a_stop_at_each_write_of_a_commit(path):
    def record(part, stop_at):
        envs = gr.RecordDataset(counters(3, SAME_STEP), path, keys=["state"], infos=True, part=part)
        play(envs, 3)
        envs.flush()
        replace, writes, lock = os.replace, itertools.count(), threading.Lock()

        def stopping(*arguments):
            with lock:
                if next(writes) == stop_at:
                    os._exit(9)
                replace(*arguments)

        os.replace = stopping
        play(envs, 4, reset=False)
        envs.flush()
        os._exit(0)

    for stop_at in itertools.count():
        child = FORK.Process(target=record, args=(f"stop{stop_at}", stop_at))
        child.start(), child.join()
        assert checked_part(path, f"stop{stop_at}").total_steps == {9: 9, 0: 21}[child.exitcode]
        if child.exitcode == 0:
            break
    assert stop_at > 30


@needs_posix
def test_commit_order_and_syncs(path, monkeypatch):
    events, replace, fsync = [], os.replace, os.fsync
    with recorder(path, part="p") as envs, monkeypatch.context() as patches:
        play(envs, 3)
        envs.flush()
        patches.setattr(
            os, "replace", lambda a, b: (replace(a, b), events.append((b, os.stat(b).st_ino)))
        )
        patches.setattr(
            os, "fsync", lambda fd: (fsync(fd), events.append((None, os.fstat(fd).st_ino)))
        )
        play(envs, 3, reset=False)
        envs.flush()
    stages = [
        (name.endswith("zarr.json") + name.endswith("/p/zarr.json"), at)
        for at, (name, _) in enumerate(events)
        if name
    ]
    assert [stage for stage, _ in stages] == sorted(stage for stage, _ in stages)
    assert {stage for stage, _ in stages} == {0, 1, 2}
    for stage, at in stages:
        name, inode = events[at]
        next_stage = min((i for s, i in stages if s > stage), default=None)
        assert (None, inode) in events[:at]
        assert (None, os.stat(os.path.dirname(name)).st_ino) in events[at:next_stage]


def test_commits_go_on_while_nobody_steps(path):
    with recorder(path, part="p", flush_interval=0.05) as envs:
        play(envs, 5)
        wait_until(lambda: checked_part(path, "p").total_steps >= 15)
        assert "3 unfinished" in repr(gr.open_dataset(path))


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
@pytest.mark.parametrize("mode", MODES)
def test_exception_in_the_envs_step(path, mode, error):
    def fail(action):
        raise error

    with recorder(path, mode, part="p") as envs:
        play(envs, 1)
        last = envs.unwrapped.envs[2]
        last.step = fail
        with pytest.raises(error):
            envs.step(ACTIONS)
        del last.step
        play(envs, 1)
        last.step = fail
        with pytest.raises(error):
            envs.step(ACTIONS)
    assert checked_part(path, "p").episodes["length"].tolist() == [1] * 6


@needs_posix
@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_ctrl_c_at_each_call_of_a_step(tmp_path, mode, monkeypatch):
    """The step ends two episodes, and blocks hold one row, so it waits for room too."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    totals = set()
    for stop_at in itertools.count(0, 3):
        calls = itertools.count()

        def interrupt(frame, event, argument, calls=calls, stop_at=stop_at):
            if "gym_recorders" in frame.f_code.co_filename and next(calls) == stop_at:
                raise KeyboardInterrupt

        path = tmp_path / str(stop_at)
        envs = gr.RecordDataset(
            counters(2, mode, length=2), path, infos=True, part="p", buffer_bytes=1
        )
        with gr.RecordImages(envs, path) as envs:
            play(envs, 1)
            with traced_by(interrupt), contextlib.suppress(KeyboardInterrupt):
                envs.step(ACTIONS[:2])
                break
        totals.add(checked_part(path, "p").total_steps)
    assert totals == {2, 4}


@pytest.mark.parametrize("ending", ["pass", "raise KeyboardInterrupt", "raise SystemExit(3)"])
def test_exit_without_close(path, ending):
    program = f"""
import sys, gym_recorders as gr
from tests.counters import SAME_STEP, counters, play
play(gr.RecordDataset(counters(3, SAME_STEP), sys.argv[1], infos=True, part="p"), 5)
{ending}
"""
    result = subprocess.run([sys.executable, "-c", program, path], timeout=120, capture_output=True)
    assert b"gym_recorders" not in result.stderr
    assert checked_part(path, "p").total_steps == gr.open_dataset(path).total_steps == 15


@needs_posix
def test_child_process_that_ends_without_close(path):
    child = FORK.Process(target=lambda: play(recorder(path), 5))
    child.start(), child.join()
    assert gr.open_dataset(path).total_steps == 15


@pytest.mark.parametrize("call", ["step", "flush", "close"])
@pytest.mark.parametrize("failing", ["write", "fsync", "replace"])
def test_disk_full(path, monkeypatch, failing, call):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    envs = recorder(path, part="p", flush_interval=0.01 if call == "step" else 60)
    play(envs, 4)
    envs.flush()
    with monkeypatch.context() as patches:
        patches.setattr(os, failing, full)
        with pytest.raises(OSError, match="No space left"):  # noqa: PT012
            play(envs, 10**6 if call == "step" else 2, reset=False)
            getattr(envs, call)()
    if call != "close":
        with pytest.raises(OSError, match="No space left"):
            envs.step(ACTIONS)
    envs.close()
    assert checked_part(path, "p").total_steps == 12
    assert not list(path.rglob(".tmp*"))


@pytest.mark.parametrize("folder", ["", "parts/p", "parts/p/steps"])
def test_folder_removed(path, folder):
    with recorder(path, part="p") as envs:
        play(envs, 4)
        envs.flush()
        shutil.rmtree(path / folder)
        play(envs, 1, reset=False)
        with pytest.raises(FileNotFoundError, match=r"run\.zarr"):
            envs.flush()
    assert not (path / folder).exists()


def test_slow_disk(path, monkeypatch):
    class Noisy(Counter):
        def render(self):
            return np.random.default_rng(self.steps).integers(
                256, size=(256, 256, 3), dtype=np.uint8
            )

    write = LocalStore.write

    def slowly(store, key, pieces):
        time.sleep(sum(map(len, pieces)) / 40e6)
        write(store, key, pieces)

    monkeypatch.setattr(LocalStore, "write", slowly)
    tracemalloc.start()
    with pytest.warns(gr.RecordingWarning, match="slowing the env.*Nothing is dropped") as caught:
        with gr.RecordImages(counters(2, kind=Noisy, length=999), path, buffer_bytes=2**22) as envs:
            play(envs, 250)  # 100 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(recording_warnings(caught)) == 1
    assert peak < 2**22 + 2**24
    twin = Noisy()
    for twin.steps, frame in enumerate(gr.open_dataset(path)[1].images["render"]):
        assert (frame == twin.render()).all()
    assert twin.steps == 250


@needs_posix
def test_fork(path):
    def in_child():
        for call in (envs.flush, envs.reset, lambda: envs.step(ACTIONS)):
            with pytest.raises(RuntimeError, match="another process"):
                call()
        envs.close()
        record_counters(path, 2, part="child")

    with recorder(path, part="parent") as envs:
        play(envs, 3)
        child = FORK.Process(target=in_child)
        child.start(), child.join()
        assert child.exitcode == 0
        assert checked_part(path, "parent").total_steps == 0
        play(envs, 3, reset=False)
    assert [checked_part(path, part).total_steps for part in ("parent", "child")] == [18, 6]


@pytest.mark.parametrize("clone", [pickle.dumps, copy.deepcopy])
def test_recorders_refuse_to_be_copied(tmp_path, clone):
    with (
        gr.RecordDataset(Counter(), tmp_path / "a") as env,
        gr.DatasetWriter(tmp_path / "b", None, None) as writer,
    ):
        for original in (env, writer):
            with pytest.raises(TypeError, match="cannot be pickled or copied"):
                clone(original)


def test_no_thread_is_left_behind(path):
    before = threading.enumerate()
    record_counters(path)
    assert set(threading.enumerate()) <= set(before)
