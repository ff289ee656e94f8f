"""Infos and annotations."""

import enum

import numpy as np
import pytest
from gymnasium.wrappers.vector import DictInfoToList

import gym_recorders as gr
from tests.comparing import assert_same, recording_warnings
from tests.counters import MODES, SAME_STEP, Counter, counters, play


class Status(enum.IntEnum):
    RUNNING = 0
    DEAD = 1


class Colour(enum.Enum):
    RED = "red"


def rich_info(state):
    step = int(state[2])
    info = {
        "step": step,
        "flag": np.bool_(step % 2),
        "text": f"stép {step}",
        "list": [step, 7],
        "status": Status(step % 2),
        "colour": Colour.RED,
        "nested": {"array": np.full((2, 2), step, np.float32), 5: step},
    }
    return info | ({"at_steps": 1.5} if step else {"at_reset": True})


def record(envs, path, steps=9, **arguments):
    with gr.RecordDataset(envs, path, keys=["state"], **arguments) as envs:
        play(envs, steps)
    return gr.open_dataset(path)


def check_rich(episode):
    steps = np.arange(len(episode) + 1)
    values = {
        "step": steps,
        "flag": steps % 2 == 1,
        "text": np.array([f"stép {step}" for step in steps], object),
        "list": np.stack([steps, steps * 0 + 7], 1),
        "status": steps % 2,
        "colour": np.full(len(steps), "red", object),
    }
    array = np.float32(steps[:, None, None] * np.ones((2, 2)))
    values["nested"] = {"array": array, 5: steps, "_array": steps >= 0, "_5": steps >= 0}
    expected = values | {f"_{key}": steps >= 0 for key in values}
    expected |= {"at_steps": 1.5 * (steps > 0), "_at_steps": steps > 0}
    assert_same(episode.infos, expected | {"at_reset": steps == 0, "_at_reset": steps == 0})


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_value(path, mode):
    for episode in record(counters(mode=mode, info=rich_info), path, infos=True):
        check_rich(episode)


def test_single_env(path):
    with gr.RecordDataset(Counter(info=rich_info), path, infos=True) as env:
        env.reset(), env.step(0), env.step(0)
    check_rich(gr.open_dataset(path)[0])


@pytest.mark.parametrize("mode", MODES)
def test_infos_as_a_list(path, mode):
    for episode in record(DictInfoToList(counters(mode=mode)), path, infos=True):
        assert episode.infos["step"].tolist() == list(range(len(episode) + 1))
        assert episode.observations["state"][:, 2].tolist() == list(range(len(episode) + 1))


def test_chosen_keys(path):
    dataset = record(counters(info=rich_info), path, infos=["text", "nested/5"])
    assert {name for name in dataset.columns if "infos" in name} == {"infos/text", "infos/nested/5"}
    assert dataset[0]["infos/nested/_5"].all()


def test_key_that_never_comes(path):
    with pytest.warns(gr.RecordingWarning, match=r"\['lifes'\], which the env's infos never had"):
        record(counters(), path, infos=["step", "lifes"])


def test_late_keys_and_widening(path, small_files):
    def info(state):
        step = int(state[2])
        return {} if step < 70 else {"x": step if step % 3 else step + 0.5}

    (episode,) = record(counters(1, length=200, info=info), path, 200, infos=True)
    assert episode.infos["_x"].tolist() == [step >= 70 for step in range(201)]
    assert episode.infos["x"].dtype == np.float64
    assert episode.infos["x"].tolist() == [info([0, 0, t]).get("x", 0) for t in range(201)]


def test_integers_too_large_for_a_float_survive_a_widening(path):
    values = [2**60 + 1, 0.5, 3]
    (episode,) = record(
        counters(1, info=lambda state: {"x": values[state[2]]}), path, 2, infos=True
    )
    assert episode.infos["x"].tolist() == values


def test_key_that_only_some_parts_have(path):
    record(counters(1), path, 2)
    without, having = record(counters(1), path, 2, infos=True)
    assert (without.infos["_step"].tolist(), having.infos["_step"].tolist()) == (
        [False] * 3,
        [True] * 3,
    )


def unstorable(state):
    return {"fine": 1, "function": print, "set": {1}, "grows": [0] * (1 + state[2])}


def test_what_cannot_be_stored_is_named_once(path):
    with pytest.warns(gr.RecordingWarning) as caught:
        dataset = record(counters(info=unstorable), path, infos=True)
    first, second = recording_warnings(caught)
    assert "infos/function" in first
    assert "infos/set" in first
    assert "infos/grows (it was numbers of shape (1,) and is now numbers of shape (2,))" in second
    assert dataset[0].infos["_fine"].all()
    assert dataset[0].infos["_grows"].tolist() == [True, False, False]


def test_named_key_that_cannot_be_stored(path):
    with pytest.raises(ValueError, match="Cannot store infos/set"):
        record(counters(info=unstorable), path, infos=["set"])


@pytest.mark.parametrize("key", ["episode", "mine"])
def test_statistics_go_to_the_episode_that_ended(path, key):
    envs = gr.RecordEpisodeStatistics(counters(mode=SAME_STEP), stats_key=key)
    for episode in record(envs, path, infos=True):
        last = [False] * len(episode) + [not episode.interrupted]
        assert episode.infos[f"_{key}"].tolist() == last
        assert episode.infos[key]["l"].tolist() == [len(episode) * flag for flag in last]


def test_annotations(path):
    with gr.RecordDataset(counters(3, length=3), path, env_indices=[1, 2]) as envs:
        envs.reset()
        envs.step(np.zeros(3, int))
        values = np.arange(3, dtype=np.float32)
        envs.annotate(value=values, expert={"action": [4, 5, 6]})
        envs.annotate(task="lift")
        values[:] = -1
        envs.step(np.zeros(3, int))
        with pytest.raises(ValueError, match=r"value \(it has 2 values, expected 3\)"):
            envs.annotate(value=[1, 2])
        envs.annotate(value=np.zeros((3, 2)))
        with pytest.raises(ValueError, match=r"extras/value .*shape"):
            envs.step(np.zeros(3, int))
        envs.step(np.zeros(3, int))
    mask = np.array([False, True, False])
    expected = {
        "value": np.float32([0, 2, 0]),
        "expert": {"action": np.array([0, 6, 0]), "_action": mask},
        "task": np.array(["", "lift", ""], object),
    }
    assert_same(gr.open_dataset(path)[1].extras, expected | {f"_{key}": mask for key in expected})


def test_annotations_of_a_single_env(path):
    with gr.RecordDataset(Counter(), path) as env:
        env.reset()
        env.annotate(expert=np.array([1.0, 2.0]))
        env.step(0)
    assert gr.open_dataset(path)[0].extras["expert"].tolist() == [[1, 2]]
