"""A dataset that is held near a size: what it keeps, what it drops, and who notices."""

import json
import os
import pickle
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.stores.local import LocalStore
from gym_recorders.writer import dropper
from tests.comparing import assert_same, fingerprint
from tests.counters import MODES, NEXT_STEP, counters, play
from tests.platforms import FORK, needs_posix
from tests.waiting import wait_until

LIMIT = 2**21
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def picture(state):
    """Noise before a background that changes now and then."""
    frame = np.random.default_rng(state[1] // 40).integers(0, 255, (40, 48, 3), np.uint8)
    frame[:8] = np.random.default_rng(state).integers(0, 255, (8, 48, 3))
    return frame


def story(state):
    return "the same" if state[1] % 2 else np.random.default_rng(state).bytes(100).hex()


class Noisy(gym.Env):
    """Its state, `(env, episode, step)`, tells what all of its values must be."""

    action_space = spaces.Discrete(100)
    observation_space = spaces.Dict(
        state=spaces.Box(0, 10**6, (3,), np.int32), pixels=spaces.Box(0, 255, (40, 48, 3), np.uint8)
    )

    def __init__(self, index=0, length=None):
        self.state, self.length = [index, -1, 0], length or index + 5

    def observe(self):
        return {"state": np.int32(self.state), "pixels": picture(self.state)}

    def reset(self, *, seed=None, options=None):
        self.state[1:] = self.state[1] + 1, 0
        return self.observe(), {"story": story(self.state)}

    def step(self, action):
        self.state[2] += 1
        done = self.state[2] == self.length
        return self.observe(), 1.0, done, False, {"story": story(self.state)}


def recorder(path, mode=NEXT_STEP, length=None, **options):
    options = {"keep_last_bytes": LIMIT} | options
    return gr.RecordDataset(
        counters(2, mode, kind=Noisy, length=length), path, infos=True, **options
    )


def record(path, steps, **options):
    with recorder(path, **options) as envs:
        play(envs, steps)
    return gr.open_dataset(path, storage_options=options.get("storage_options"))


def size_of(path):
    return sum(LocalStore(path).sizes("parts").values())


def assert_exact(dataset, *, is_lossy=False):
    """The episodes are whole, and those of each env of a part follow each other."""
    latest = {}
    for episode in dataset:
        states = episode.observations["state"].tolist()
        env, number, _ = states[0]
        assert states == [[env, number, step] for step in range(len(episode) + 1)]
        assert number == latest.get((episode.part, env), number - 1) + 1
        latest[episode.part, env] = number
        assert episode.infos["story"].tolist() == list(map(story, states))
        if not is_lossy:
            assert_same(episode.observations["pixels"], np.stack(list(map(picture, states))))
    assert latest


@pytest.fixture
def sizes(monkeypatch):
    """The dataset's size after each file that is written or deleted."""
    found, files = [], {}
    write, delete = LocalStore.write, LocalStore.delete

    def watched_write(store, key, pieces):
        write(store, key, pieces)
        files[key] = sum(map(len, pieces))
        found.append(sum(files.copy().values()))

    def watched_delete(store, keys):
        delete(store, keys)
        [files.pop(key, None) for key in keys]
        found.append(sum(files.copy().values()))

    monkeypatch.setattr(LocalStore, "write", watched_write)
    monkeypatch.setattr(LocalStore, "delete", watched_delete)
    return found


def assert_held_near_limit(sizes):
    full = sizes[next(at for at, size in enumerate(sizes) if size > 0.8 * LIMIT) :]
    assert 0.5 * LIMIT < min(full) < max(full) < 1.25 * LIMIT


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        *((500, {"mode": mode}) for mode in MODES),
        (500, {"episode_trigger": lambda number: True, "flush_interval": 0.01}),
        (500, {"keep": lambda summary: True}),
        (500, {"compression": None, "flush_interval": 0.01}),
        (1500, {"frame_codec": "delta"}),
        (1200, {"frame_codec": "jpeg"}),
        (2500, {"frame_codec": "h264"}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else None,
)
def test_it_keeps_the_newest_episodes_near_the_limit(path, sizes, steps, options):
    dataset = record(path, steps, **options)
    assert_held_near_limit(sizes)
    assert_exact(dataset, is_lossy=dataset.columns["observations/pixels"].lossy)
    assert dataset.episodes["global_step"].min() > 100
    assert dataset.episodes["global_step"].max() == 2 * steps
    assert gr.verify_dataset(path).ok
    batch = dataset.transitions()[np.arange(dataset.total_steps)]
    assert_same(
        batch["observations"]["state"] + np.int32([0, 0, 1]), batch["next_observations"]["state"]
    )


def test_keys_labels_and_sides_stay(path):
    with recorder(path) as envs:
        envs.reset()
        for step in range(900):
            states = envs.step(np.zeros(2, int))[0]["state"]
            envs.label(number=states[:, 1], padding=np.random.default_rng(step).random((2, 40)))
            if step == 850:
                envs.flush()
                before = gr.open_dataset(path)
                sides = {
                    e.key: at for at, side in enumerate(before.split([0.5, 0.5])) for e in side
                }
                gr.label_episodes(before, seen=True)
    after = gr.open_dataset(path)
    kept = after[after.labels["seen"]]
    assert 0 < len(kept) < len(before)
    assert all(sides[e.key] == at for at, side in enumerate(kept.split([0.5, 0.5])) for e in side)
    assert all(e.labels["number"] == e.observations["state"][0, 1] for e in after)


def test_a_reader_that_is_too_late_is_told_so(path):
    with recorder(path) as envs:
        play(envs, 100)
        envs.flush()
        early = gr.open_dataset(path)
        play(envs, 400, reset=False)
    for read in (
        lambda: early[0].observations,
        lambda: gr.open_dataset(path, snapshot=early.snapshot),
        lambda: pickle.loads(pickle.dumps(early)),
    ):
        with pytest.raises(gr.DroppedDataError, match="refresh"):
            read()
    assert_exact(now := early.refresh())
    assert len(gr.open_dataset(path, snapshot=now.snapshot)) == len(now)
    record(path, 400)  # which drops all of that part
    for read in (
        lambda: now[-1].observations,
        lambda: gr.open_dataset(path, snapshot=now.snapshot),
    ):
        with pytest.raises(gr.DroppedDataError):
            read()


def test_real_damage_is_still_damage(path):
    dataset = record(path, 400)
    max(path.glob("parts/*/steps/observations/pixels/c.*"), key=os.path.getmtime).unlink()
    with pytest.raises(gr.DamagedDataError, match="missing"):
        [episode.observations for episode in dataset]
    assert gr.verify_dataset(path).damaged_episodes


def test_restarts_share_the_limit_and_other_data_is_left_alone(path, sizes):
    record(path, 200, keep_last_bytes=None, part="0-for-ever")
    kept, own_bytes = fingerprint(path / "parts/0-for-ever"), size_of(path)
    for steps in [120, 10, 10, 200, 30, 30, 30, 90, 90, 10]:
        dataset = record(path, steps)
    assert_held_near_limit([size - own_bytes for size in sizes])
    assert fingerprint(path / "parts/0-for-ever") == kept
    assert len(dataset.metadata) < 8
    assert len(list(path.glob("roster/parts.*"))) == len(dataset.metadata)
    assert_exact(dataset)
    assert gr.verify_dataset(path).ok
    formats = [json.loads(x.read_text()) for x in sorted(path.glob("parts/*/zarr.json"))]
    assert [x["attributes"]["gym_recorders"]["format"] for x in formats[:2]] == [2, 3]


def test_writers_share_the_limit_and_an_idle_one_lives_on(path, monkeypatch):
    monkeypatch.setattr(dropper, "SILENCE_SECONDS", 1)
    with recorder(path, flush_interval=0.05) as idle, recorder(path) as busy:
        play(idle, 100)
        time.sleep(1.2)
        play(busy, 500)
        busy.flush()
        assert size_of(path) < 1.25 * LIMIT
        play(idle, 20, reset=False)
    assert len(set(gr.open_dataset(path).episodes["part"])) == 2
    assert_exact(gr.open_dataset(path))


def record_until_killed(path, operations):
    """Kills itself just after it has written or deleted so many files."""
    left = iter(range(operations))

    def fatal(method):
        def call(*arguments):
            method(*arguments)
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        return call

    delete = fatal(LocalStore.delete)
    LocalStore.write = fatal(LocalStore.write)
    LocalStore.delete = lambda store, keys: [delete(store, [key]) for key in keys]
    dropper.SILENCE_SECONDS = 0
    record(path, 10**6)


@needs_posix
def test_a_kill_at_any_moment_leaves_a_sound_dataset(path):
    record(path, 250)
    for operations in np.random.default_rng(0).integers(3, 160, 25):
        process = FORK.Process(target=record_until_killed, args=(path, operations))
        process.start(), process.join()
        assert process.exitcode == -signal.SIGKILL
        assert gr.verify_dataset(path).problems == {}
        assert size_of(path) < 1.25 * LIMIT
    assert_exact(gr.open_dataset(path))


@needs_posix
def test_readers_and_verify_keep_up_with_a_running_writer(path):
    process = FORK.Process(target=record, args=(path, 2500))
    process.start()
    wait_until(lambda: list(path.glob("parts/*/horizon/0*")))
    while process.is_alive():
        assert len(gr.open_dataset(path, unfinished=True))
        assert gr.verify_dataset(path).problems == {}
    assert process.exitcode == 0


def test_files_and_a_readers_memory_stay_flat(path):
    counts = []
    space, rng = spaces.Box(0, 1, (64,)), np.random.default_rng(0)
    with gr.DatasetWriter(path, space, None, keep_last_bytes=2**19) as writer:
        for number in range(1500):
            about = {"labels": {"n": number}, "metadata": {"odd": number % 2}}
            values = rng.random((21, 64), np.float32)
            writer.add_episode(values, None, None, terminated=True, truncated=False, **about)
            if number in (300, 1499):
                writer.flush()
                dataset = gr.open_dataset(path)
                counts.append(
                    (len(list(path.rglob("*"))), dataset.catalog.joined.slots.regions[-1].stop)
                )
    assert (np.divide(counts[1], counts[0]) < 1.5).all()
    dataset = dataset.refresh()  # closing may have dropped more
    assert all(e.metadata == {"odd": e.labels["n"] % 2} for e in dataset)
    assert_same(dataset[-1].observations, values)


def test_a_limit_that_is_too_small_names_the_least_that_works(path):
    with pytest.raises(ValueError, match="The least that works is") as caught:
        recorder(path, keep_last_bytes=1000)
    least = int(str(caught.value).split()[-1])
    assert_exact(record(path, 200, keep_last_bytes=least))
    assert 0.5 * least < size_of(path) < 1.25 * least
    with pytest.raises(ValueError, match="Give one"):
        recorder(path, max_bytes=10**7)
    with pytest.raises(TypeError, match="is for recordings"):
        gr.save_dataset(path, path.parent / "copy", keep_last_bytes=least)


def test_an_episode_that_is_too_long_is_dropped_with_a_warning(path):
    with pytest.warns(gr.RecordingWarning, match="too long for it"):
        assert not len(record(path, 500, length=10**6))
    assert size_of(path) < 1.25 * LIMIT
