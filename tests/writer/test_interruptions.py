"""Calls from a signal handler or another thread, at any moment of a step or a reset."""

import contextlib
import gc
import itertools
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Discrete

import gym_recorders as gr
from tests.counters import NEXT_STEP, SAME_STEP, assert_counts, counters, play
from tests.doc_pages import ROOT, blocks
from tests.platforms import needs_posix
from tests.tracing import traced_by
from tests.waiting import wait_until

ACTIONS = np.zeros(2, int)


@pytest.fixture(autouse=True)
def _no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def interrupted(call, moment, handler):
    """Runs `handler` inside `call` at one of the package's lines, as Python runs a signal's.

    Returns whether the call got as far as that line.
    """
    lines, reached = itertools.count(), []

    def trace(frame, event, argument):
        if "gym_recorders" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines) == moment:
            reached.append(True)
            handler()
        return trace

    with traced_by(trace), contextlib.suppress(SystemExit):
        call()
    return bool(reached)


def recorder(path, mode, **options):
    """Blocks hold one row, so that steps wait for room too."""
    envs = counters(2, mode)
    envs = gr.RecordDataset(envs, path, keys=["state"], infos=True, buffer_bytes=1, **options)
    return gr.RecordImages(envs, path)


def checked(path):
    dataset = gr.open_dataset(path, unfinished=True)
    for episode in dataset:
        assert_counts(episode)
        assert episode.observations["state"][0, 0] == episode.env
        present = episode.infos["_step"]
        assert present[:-1].all()
        assert (episode.infos["step"] == np.arange(len(episode) + 1))[present].all()
    return dataset


@pytest.mark.parametrize(
    ("mode", "call", "exits", "options"),
    [
        (NEXT_STEP, "step", True, {}),
        (SAME_STEP, "step", False, {}),
        (NEXT_STEP, "reset", False, {}),
        (SAME_STEP, "step", True, {"keep": bool}),
    ],
)
def test_close_at_any_line(tmp_path, mode, call, exits, options):
    totals = set()
    for moment in itertools.count(0, 11):
        path = tmp_path / str(moment)
        envs = recorder(path, mode, **options)
        play(envs, 1)

        def handler(envs=envs, path=path):
            envs.close()
            assert not gr.open_dataset(path).catalog.left_out  # os._exit may follow
            if exits:
                sys.exit()

        def work(envs=envs):
            try:
                envs.step(ACTIONS) if call == "step" else envs.reset()
            except RuntimeError as error:
                if "closed" not in str(error):
                    raise

        reached = interrupted(work, moment, handler)
        envs.close()
        totals.add(checked(path).total_steps)
        if not reached:
            break
    assert totals == ({2, 4} if call == "step" else {2})


@pytest.mark.filterwarnings("ignore:annotate")
@pytest.mark.parametrize("method", ["flush", "annotate", "label", "step"])
def test_other_methods_at_any_line(path, method):
    def handler():
        if method == "step":
            with contextlib.suppress(RuntimeError, ResetNeeded):
                envs.step(ACTIONS)
        else:
            envs.flush() if method == "flush" else getattr(envs, method)(moment=moment)

    def step():
        try:
            envs.step(ACTIONS)
        except (RuntimeError, ResetNeeded):
            if method != "step":
                raise

    with recorder(path, SAME_STEP) as envs:
        for moment in itertools.count(0, 13 if method == "flush" else 7):
            play(envs, 1)
            if not interrupted(step, moment, handler):
                break
            envs.reset()
            envs.step(ACTIONS)
    dataset = checked(path)
    if method == "annotate":
        stored = np.concatenate([e.extras["moment"][e.extras["_moment"]] for e in dataset])
        assert set(stored) == set(range(0, moment, 7))
    if method == "label":
        assert set(dataset.labels["moment"].compressed()) == set(range(0, moment, 7))


def test_close_at_any_line_of_the_first_reset(tmp_path):
    for moment in itertools.count(0, 41):
        path = tmp_path / str(moment)
        envs = recorder(path, NEXT_STEP, part="p")

        def reset(envs=envs):
            with contextlib.suppress(RuntimeError):
                envs.reset()

        reached = interrupted(reset, moment, envs.close)
        envs.close()
        assert gr.verify_dataset(path, progress=False).ok
        recorder(path, NEXT_STEP, part="p").close()  # the name is free again
        if not reached:
            break


def test_close_at_any_line_of_add_episode(tmp_path):
    counts = set()
    for moment in itertools.count(0, 5):
        writer = gr.DatasetWriter(tmp_path / str(moment), Discrete(9), None, buffer_bytes=1)
        writer.add_steps([1, 2], None, [0, 0], extras={"task": "a"})

        def add(writer=writer):
            with contextlib.suppress(RuntimeError):
                writer.add_episode([3, 4], None, [1], terminated=True, truncated=False)

        reached = interrupted(add, moment, writer.close)
        writer.close()
        (episode,) = gr.open_dataset(tmp_path / str(moment))
        assert episode.observations.tolist() == ([1, 2, 2] if episode.interrupted else [1, 2, 3, 4])
        counts.add(len(episode))
        if not reached:
            break
    assert counts == {2, 3}


@pytest.mark.parametrize("options", [{}, {"keep": bool}])
def test_calls_from_another_thread(tmp_path, options):
    for index, delay in enumerate(np.random.default_rng(0).random(12) * 0.02):
        envs = recorder(tmp_path / str(index), SAME_STEP, **options)
        play(envs, 1)

        def meddle(envs=envs, delay=delay):
            envs.annotate(note="hello")
            envs.flush()
            time.sleep(delay)
            envs.close()

        thread = threading.Thread(target=meddle)
        thread.start()
        with pytest.raises(RuntimeError, match="closed"):
            play(envs, 10**6, reset=False)
        thread.join()
        assert not checked(tmp_path / str(index)).episodes["unfinished"].any()


@needs_posix
def test_the_docs_recipe_for_a_cluster(tmp_path):
    (recipe,) = [b for b in blocks(ROOT / "docs/reliability.md") if "SIGTERM" in b]
    endless = re.sub(r"for _ in range\(\d+\):", "print(flush=True)\nwhile True:", recipe)
    with subprocess.Popen([sys.executable, "-c", endless], cwd=tmp_path, stdout=-1) as job:
        job.stdout.readline()
        time.sleep(0.3)
        job.send_signal(signal.SIGTERM)
        assert job.wait(60) == 128 + signal.SIGTERM
    (path,) = tmp_path.iterdir()
    assert all(part["closed"] for part in gr.summarize_dataset(path)["parts"].values())
    result = gr.replay_dataset(path, progress=False)
    assert result.ok
    assert not result.unchecked


@pytest.mark.parametrize("on_its_own_thread", [False, True])
def test_a_dropped_recorder_closes_itself(path, on_its_own_thread):
    before = set(threading.enumerate())
    gc.disable()
    try:
        play(recorder(path, SAME_STEP), 5)
        name = "gym-recorders" if on_its_own_thread else "user"
        collector = threading.Thread(target=gc.collect, name=name)
        collector.start(), collector.join()
    finally:
        gc.enable()
    # Some threads are still starting, and cannot be joined.
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert checked(path).total_steps == gr.open_dataset(path).total_steps == 10


def test_a_dropped_writer_closes_itself(path):
    gr.DatasetWriter(path, Discrete(9), None).add_steps([1, 2], None, [0, 0])
    assert len(gr.open_dataset(path)[0]) == 2
