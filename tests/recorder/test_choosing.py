"""`episode_trigger`, `keep` and `max_bytes`."""

import gc
import os
import signal
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import gym_recorders as gr
from gym_recorders.writer.episode_log import EpisodeLog
from tests.comparing import FIELDS, assert_same
from tests.counters import (
    DISABLED,
    MODES,
    NEXT_STEP,
    SAME_STEP,
    Counter,
    assert_counts,
    counters,
    play,
)
from tests.platforms import FORK, needs_posix
from tests.recorder.test_infos import rich_info
from tests.timed_commits import commit_now
from tests.waiting import wait_until


def run(path, mode, **options):
    """Records with everything: frames, infos, extras, labels, seeds, and both kinds of reset."""
    envs = gr.RecordEpisodeStatistics(counters(4, mode, info=rich_info))
    infos = [*rich_info([0, 0, 0]), "at_steps", "episode/l"]
    envs = gr.RecordDataset(envs, path, infos=infos, **options)
    sources = {"render": "render", "seen": "observations/pixels", "made": lambda o, i: o["pixels"]}
    with gr.RecordImages(envs, path, sources=sources) as envs:
        envs.reset(seed=3)
        for step in range(40):
            envs.annotate(step=np.arange(4) + step, **{"word": f"w{step}"} if step % 3 else {})
            play(envs, 1, reset=False)
            if step % 4 == 0:
                envs.label(where=[0, 3], at=step)
            if step == 17:
                envs.reset(seed=50, options={"reset_mask": np.array([False, True, False, True])})
            if step == 30:
                envs.reset()
    return gr.open_dataset(path)


@pytest.fixture(autouse=True)
def _no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def identity(episode):
    return tuple(episode.observations["state"][0, :2])


def assert_among(chosen, full):
    twins = {identity(episode): episode for episode in full}
    assert [twins[identity(e)].id for e in chosen] == sorted(twins[identity(e)].id for e in chosen)
    for episode in chosen:
        for field in (*FIELDS, "env", "labels"):
            assert_same(getattr(episode, field), getattr(twins[identity(episode)], field), field)
    returns = [full.episodes["return"][twins[identity(episode)].id] for episode in chosen]
    assert chosen.episodes["return"].tolist() == returns


@pytest.mark.filterwarnings("ignore:annotate", "ignore:.*both store")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("more", [{}, {"buffer_bytes": 2**17, "env_indices": [0, 2, 3]}])
def test_chosen_episodes_equal_those_of_a_full_recording(tmp_path, mode, more):
    full = run(tmp_path / "full", mode, **more)
    everything = run(tmp_path / "all", mode, keep=lambda episode: True, **more)
    assert len(everything) == len(full)
    assert_among(everything, full)
    some = run(tmp_path / "some", mode, episode_trigger=lambda k: k % 3 == 0, **more)
    assert len(full) / 4 < len(some) < len(full) / 2
    assert_among(some, full)
    assert gr.verify_dataset(some, progress=False).ok


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (SAME_STEP, [(0, 0), (2, 0), (0, 1), (0, 2), (2, 1), (0, 3)]),
        (NEXT_STEP, [(0, 0), (2, 0), (0, 1), (2, 1), (0, 2)]),
    ],
)
def test_k_counts_by_step_and_then_env(tmp_path, mode, expected):
    for k, beginning in enumerate(expected):
        asked, path = [], tmp_path / str(k)
        options = {"episode_trigger": lambda n, k=k, asked=asked: asked.append(n) or n == k}
        with gr.RecordDataset(counters(3, mode), path, env_indices=[0, 2], **options) as envs:
            play(envs, 7)
        assert asked == list(range(len(expected)))
        assert list(map(identity, gr.open_dataset(path))) == [beginning]


@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_rendered_or_transformed_for_the_others(path, mode):
    transformed, inner = [], counters(3, mode)

    def transform(batch):
        transformed.append(1)
        return batch

    envs = gr.RecordDataset(inner, path, observation_transform=transform)
    with gr.RecordImages(envs, path, episode_trigger=lambda k: k == 4) as envs:
        play(envs, 2)
        assert (transformed, [env.renders for env in inner.envs]) == ([], [0, 0, 0])
        play(envs, 30, reset=False)
    (episode,) = gr.open_dataset(path)
    assert_counts(episode)
    assert [env.renders for env in inner.envs] == [0, 3 + (mode is not SAME_STEP), 0]
    assert len(transformed) <= 5


def test_a_recording_that_chose_nothing_is_empty(path):
    with gr.RecordImages(
        gr.RecordDataset(counters(), path, episode_trigger=lambda k: False), path
    ) as envs:
        play(envs, 9)
        envs.label(x=1), envs.discard(), envs.flush()
    dataset = gr.open_dataset(path)
    assert (len(dataset), dataset.action_space) == (0, Counter.action_space)


@pytest.mark.parametrize("mode", MODES)
def test_what_keep_is_told_and_when(path, mode):
    seen = []
    envs = gr.RecordEpisodeStatistics(counters(2, mode))
    with gr.RecordDataset(
        envs, path, infos=True, keep=lambda e: seen.append(e) or e["env"]
    ) as envs:
        envs.reset()
        envs.step([0, 0]), envs.step([0, 0])
        envs.label(success=[True, False])
        envs.annotate(only_in_env_0=[1, None]) if mode is SAME_STEP else None
        assert not seen
        envs.flush()
        assert seen[0]["info"].pop("episode")["l"] == 2
        flags = {"terminated": True, "truncated": False, "interrupted": False}
        facts = {"env": 0, "length": 2, "return": 3.0, "labels": {"success": True}}
        assert seen == [facts | flags | {"info": {"step": 2}}]
        if mode is SAME_STEP:
            envs.step([0, 0])
    dataset = gr.open_dataset(path)
    assert [(episode.env, episode.labels) for episode in dataset] == [(1, {"success": False})]
    assert not dataset.deleted_keys
    assert not any("only_in" in name for name in dataset.columns)
    assert (seen[-1]["interrupted"], seen[-1]["info"]["step"]) == (True, seen[-1]["length"])


def test_an_error_in_keep_loses_nothing(path):
    with gr.RecordDataset(Counter(), path, keep=lambda episode: episode["labels"]["typo"]) as env:
        env.reset(), env.step(0), env.step(0)
        with pytest.raises(KeyError, match="typo"):
            env.reset()
        env.reset(), env.step(0)
        env.label(typo=False)
    assert gr.open_dataset(path).episodes["length"].tolist() == [2]


def test_a_keep_that_flushes_or_a_step_past_the_end(path):
    with gr.RecordDataset(
        Counter(), path, keep=lambda e: e["length"] == 1 or not env.flush()
    ) as env:
        env.reset(), env.step(0), env.step(0)
        with pytest.warns(gr.RecordingWarning, match="without a reset"):
            env.step(0)
    assert [e.observations["state"][:, 2].tolist() for e in gr.open_dataset(path)] == [
        [0, 1, 2],
        [2, 3],
    ]


class Noisy(Counter):
    def render(self):
        return np.random.default_rng(self.steps).integers(256, size=(128, 128, 3), dtype=np.uint8)


def test_max_bytes(path):
    limit, episode_bytes = 2**21, 4 * 128 * 128 * 3
    with pytest.warns(gr.RecordingWarning, match="max_bytes is 2,097,152") as caught:
        with gr.RecordImages(counters(2, kind=Noisy, length=3), path, max_bytes=limit) as envs:
            play(envs, 200)
    assert len([w for w in caught if "max_bytes" in str(w.message)]) == 1
    assert limit <= gr.summarize_dataset(path)["stored_bytes"] < limit + 3 * episode_bytes
    assert not gr.open_dataset(path).episodes["interrupted"].any()


def test_long_episodes_wait_on_disk(path, monkeypatch):
    spilled, write = [], EpisodeLog.spill
    monkeypatch.setattr(EpisodeLog, "spill", lambda *a: spilled.append(1) or write(*a))
    tracemalloc.start()
    envs = counters(2, kind=Noisy, length=500)  # 25 MB each
    with gr.RecordImages(envs, path, buffer_bytes=2**21, keep=lambda e: e["env"], part="p") as envs:
        play(envs, 499)
        assert [file.name for file in (path / "parts/p").iterdir() if os.name != "nt"] in (
            [],
            ["zarr.json"],
        )
        play(envs, 1, reset=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spilled
    assert peak < 2**24
    twin, (episode,) = Noisy(), gr.open_dataset(path)
    for twin.steps, frame in enumerate(episode.images["render"]):
        assert (frame == twin.render()).all()
    assert twin.steps == 500


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_keeps_what_was_flushed_and_no_half_episode(path):
    def record():
        envs = gr.RecordDataset(counters(3, DISABLED), path, keep=bool, buffer_bytes=1)
        play(envs, 7)
        envs.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    child = FORK.Process(target=record)
    child.start(), child.join()
    assert gr.open_dataset(path, unfinished=True).episodes["length"].tolist() == [2, 3, 2, 4, 2, 3]
    assert not list(path.rglob(".tmp*"))


def test_episodes_become_durable_while_nobody_steps(path):
    with gr.RecordDataset(Counter(), path, episode_trigger=lambda k: 1, flush_interval=0.05) as env:
        env.reset(), env.step(0), env.step(0)
        env.label(late=True)
        env.reset()  # up to here, it could have been discarded
        wait_until(lambda: "late" in gr.open_dataset(path).labels)


def test_an_episode_discarded_after_a_pause_is_never_stored(path):
    with gr.RecordDataset(Counter(), path, episode_trigger=lambda k: 1) as env:
        for _ in range(2):
            env.reset(), env.step(0), env.step(0)
        commit_now(env)
        env.discard()
    dataset = gr.open_dataset(path)
    assert (len(dataset), dataset.deleted_keys) == (1, [])


@pytest.mark.parametrize("rules", [{}, {"keep": bool}])
@pytest.mark.parametrize("kind", ["label", "annotate"])
@pytest.mark.filterwarnings("ignore:.*begins no more")
def test_max_bytes_counts_what_comes_seldom(path, rules, kind):
    rng = np.random.default_rng(0)
    with gr.RecordDataset(Counter(), path, max_bytes=10**6, **rules) as env:
        for _ in range(200):
            env.reset()
            getattr(env, kind)(goal=rng.integers(0, 255, (84, 84, 3), np.uint8))
            env.step(0), env.step(0)
    assert 10**6 < sum(x.stat().st_size for x in path.rglob("*") if x.is_file()) < 1.1 * 10**6


def test_max_bytes_alone_keeps_open_episodes_and_hides_discards(path):
    with gr.RecordDataset(counters(), path, max_bytes=10**9) as envs:
        play(envs, 1)
        envs.discard(where=[0])
        envs.flush()
        dataset = gr.open_dataset(path, unfinished=True)
    assert (len(dataset), len(dataset.deleted_keys)) == (envs.num_envs - 1, 1)


def test_an_error_in_the_trigger_comes_before_the_next_step_and_loses_nothing(path):
    def trigger(number):
        return {0: True, 2: False}[number]

    with gr.RecordDataset(counters(1, SAME_STEP), path, episode_trigger=trigger) as envs:
        play(envs, 2)
        with pytest.raises(KeyError, match="episode_trigger"):
            envs.step([0])
        play(envs, 3, reset=False)
    dataset = gr.open_dataset(path)
    assert dataset.episodes["terminated"].tolist() == [True, True]
    for episode in dataset:
        assert_counts(episode)


def test_a_failed_write_is_raised(path, monkeypatch):
    envs = gr.RecordDataset(counters(), path, keep=bool, buffer_bytes=1)
    monkeypatch.setattr(EpisodeLog, "spill", lambda *a: open("/no/such/folder"))  # noqa: SIM115
    with pytest.raises(FileNotFoundError):
        play(envs, 99)
    envs.close()


def test_chosen_episodes_of_a_real_env_replay(path):
    envs = SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 4)
    envs = gr.RecordDataset(envs, path, episode_trigger=lambda k: k % 2)
    envs.reset(seed=0)
    for _ in range(60):
        envs.step(np.ones(4, int))
    del envs
    gc.collect()
    result = gr.replay_dataset(path, progress=False)
    assert (result.ok, result.episodes, result.unchecked) == (True, 12, {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"episode_trigger": 50}, "episode_trigger must be a function"),
        ({"max_bytes": "1 GB"}, "max_bytes must be a number"),
        ({"trigger": bool}, "Unknown option 'trigger'.*episode_trigger"),
        ({"render_fps": -1}, "render_fps must be"),
        ({"names": {"action": ["a"]}}, "names has 'action', but the columns are"),
        ({"names": {"observations/state": ["a"]}}, "3 entries along its last axis, but 1 names"),
        ({"names": {"actions": "xyz"}}, "list of strings"),
    ],
)
def test_bad_options(path, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        gr.RecordDataset(counters(), path, **options)
    assert not path.exists()


def test_labels_for_an_episode_that_was_not_chosen_reach_no_other(path):
    with gr.RecordDataset(counters(1, SAME_STEP), path, episode_trigger=lambda k: k % 2) as envs:
        envs.reset()
        for k in range(4):
            play(envs, 2, reset=False)
            envs.label(k=k)
            if k % 2 == 0:
                envs.discard()
    assert gr.open_dataset(path).labels["k"].tolist() == [1, 3]


def test_max_bytes_when_frames_stop_compressing(path):
    class Brightening(Noisy):
        def render(self):
            return super().render() * np.uint8(self.episode > 0)

    with pytest.warns(gr.RecordingWarning, match="max_bytes"):
        with gr.RecordImages(
            counters(1, kind=Brightening, length=9), path, max_bytes=10**6
        ) as envs:
            play(envs, 300)
    assert gr.summarize_dataset(path)["stored_bytes"] < 10**6 + 10 * 128 * 128 * 3 + 10**5


def test_keep_gets_each_envs_own_last_info(path):
    seen = {}
    with gr.RecordDataset(
        counters(2), path, keep=lambda e: seen.update({e["env"]: e["info"]})
    ) as envs:
        play(envs, 1)
        envs.reset(options={"reset_mask": np.array([True, False])})
    assert seen == {0: {"step": 1}, 1: {"step": 1}}


def test_a_label_after_keep_has_said_no_warns(path):
    with gr.RecordDataset(counters(1), path, keep=lambda episode: episode["labels"]) as envs:
        play(envs, 2)
        envs.flush()
        with pytest.warns(gr.RecordingWarning, match="too late"):
            envs.label(success=True)
