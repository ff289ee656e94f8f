"""Episodes that wait in a queue survive a kill, as those of a full recording do."""

import pickle
import shutil

import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import gym_recorders as gr
from gym_recorders.writer import held_writer
from tests.comparing import assert_same, assert_same_episodes
from tests.counters import MODES, SAME_STEP, Counter, assert_counts, counters, play
from tests.recorder.test_infos import rich_info
from tests.timed_commits import commit_now


def every(number):
    return True


def as_if_killed(recorder, path, commit=commit_now):
    """Returns what a kill right after a commit would leave."""
    commit(recorder)
    left = path.with_name(f"{path.name}-killed-{len(list(path.parent.iterdir()))}")
    # On Windows a scratch file has a name and cannot be read, and a kill deletes it.
    shutil.copytree(path, left, ignore=shutil.ignore_patterns(".tmp-*"))
    return gr.open_dataset(left, unfinished=True)


def in_order(dataset):
    return sorted(dataset, key=lambda episode: episode.observations["state"][0].tolist())


@pytest.mark.parametrize("buffer_bytes", [2**28, 2**16])
@pytest.mark.parametrize("mode", MODES)
def test_they_equal_those_of_a_full_recording(tmp_path, mode, buffer_bytes, monkeypatch):
    monkeypatch.setattr(held_writer, "_MOST_FILE_BYTES", 300)
    found = {}
    for name, options in {"full": {}, "chosen": {"episode_trigger": every}}.items():
        path, found[name] = tmp_path / name, []
        envs = counters(6, mode, info=rich_info)
        envs = gr.RecordDataset(envs, path, infos=[*rich_info([0, 0, 0])], **options)
        with gr.RecordImages(envs, path, buffer_bytes=buffer_bytes) as envs:
            envs.reset(seed=3)
            for step in range(12):
                envs.annotate(word=f"w{step}")
                play(envs, 1, reset=False)
                envs.label(at=step, where=[1, 4])
                found[name].append(as_if_killed(envs, path))
    for full, chosen in zip(*found.values(), strict=True):
        assert_same_episodes(in_order(chosen), in_order(full))
        assert [(x.env, x.labels) for x in in_order(chosen)] == [
            (x.env, x.labels) for x in in_order(full)
        ]
        assert sorted(chosen.episodes["return"]) == sorted(full.episodes["return"])
    assert not list(path.glob("parts/*/held"))


def test_those_of_a_pool_survive_a_flush(path):
    with gr.RecordDataset(AtariVectorEnv("pong", 2, batch_size=1), path) as envs:
        envs.reset(seed=0)
        for _ in range(50):
            envs.step(np.ones(1, int))
        left = as_if_killed(envs, path, lambda envs: envs.flush())
    whole = gr.open_dataset(path)
    assert left.total_steps == whole.total_steps == 49
    for episode, expected in zip(left, whole, strict=True):
        assert_same(episode.observations[:-1], expected.observations[:-1])
        assert episode.missing_finals == ("observations",)


@pytest.fixture
def killed(path):
    with gr.RecordDataset(counters(3, SAME_STEP, length=5), path, episode_trigger=every) as envs:
        play(envs, 6)
        commit_now(envs)
        play(envs, 2, reset=False)
        envs.discard(where=[1])
        return as_if_killed(envs, path)


def test_they_are_left_out_by_default_and_a_discarded_one_always(killed):
    assert killed.episodes["env"].tolist() == [0, 1, 2, 0, 2]
    assert killed.episodes["unfinished"].tolist() == [False] * 3 + [True] * 2
    assert "3 episodes, 15 steps, mean return 15; 2 unfinished left out" in repr(
        gr.open_dataset(killed.catalog.locations)
    )


def test_all_that_reads_takes_them(killed, tmp_path):
    (location,) = killed.catalog.locations
    assert gr.verify_dataset(location).ok
    assert_same_episodes(gr.save_dataset(killed, tmp_path / "copy"), killed)
    assert_same_episodes(pickle.loads(pickle.dumps(killed)), killed)
    assert_same_episodes(gr.open_dataset(location, snapshot=killed.snapshot), killed)
    batch = killed.transitions()[np.random.default_rng(0).permutation(19)]
    assert_same(batch["next_observations"]["state"][:, 2], np.int32(batch["step"] + 1))
    gr.delete_episodes(killed[3])
    assert gr.open_dataset(location, unfinished=True).episodes["env"].tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"?" + data[1:], None])
def test_damage_to_them_is_named(killed, tmp_path, damage):
    file = min(tmp_path.glob("*killed*/parts/*/held/*"))
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(gr.DamagedDataError, match=r"held.\d+ is damaged"):
        list(map(assert_counts, gr.open_dataset(killed, unfinished=True)))
    assert any("held" in problem for problem in gr.verify_dataset(killed).problems)
    assert len(gr.open_dataset(killed)) == 3


def test_a_reader_and_its_edits_outlast_their_writer(path):
    with gr.RecordDataset(counters(3, length=4), path, episode_trigger=every) as envs:
        play(envs, 6), envs.flush()
        dataset = gr.open_dataset(path, unfinished=True)
        gr.label_episodes(dataset[3:], number=[0, 1, 2])
        gr.delete_episodes(dataset[4])
        envs.discard(where=[0])
        play(envs, 6, reset=False)
    assert_counts(dataset[5])
    after = gr.open_dataset(path)
    assert after.episodes["env"].tolist() == [0, 1, 2, 2, 0, 1, 2]
    assert after.labels["number"].tolist() == [None] * 3 + [2] + [None] * 3
    with pytest.raises(gr.DatasetError, match="has moved on"):
        gr.open_dataset(path, snapshot=dataset.snapshot)


def test_their_files_stay_in_proportion(path):
    makers = [lambda: Counter(length=10**6), lambda: Counter(1, length=3)]
    with gr.RecordDataset(gym.vector.SyncVectorEnv(makers), path, episode_trigger=every) as envs:
        envs.reset()
        for _ in range(100):
            play(envs, 1, reset=False)
            commit_now(envs)
        assert len(list(path.glob("parts/*/held/*"))) < 10
        for episode in as_if_killed(envs, path):
            assert_counts(episode)


def test_those_that_wait_for_keep_do_not_reach_the_dataset(path):
    with gr.RecordDataset(Counter(length=9), path, keep=lambda summary: False) as env:
        env.reset(), env.step(0), env.flush()
        assert not len(gr.open_dataset(path, unfinished=True))
