import contextlib

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings

import gym_recorders as gr
from gym_recorders.writer.part_writer import PartWriter
from tests.comparing import assert_same, assert_same_episodes, fingerprint, stacked
from tests.strategies import any_space

SPACE = spaces.Dict(x=spaces.Box(0, 9, (2,), np.uint8), y=spaces.Text(9))
ENDED = {"terminated": True, "truncated": False}


def steps(start, stop, last=0):
    states = np.arange(start, stop + last)
    return {
        "observations": {"x": np.stack([states, states], 1), "y": [f"s{t}" for t in states]},
        "actions": np.arange(start, stop),
        "rewards": np.arange(start, stop) / 10,
        "images": {"camera": {"depth": np.uint16(states[:, None, None] * np.ones((3, 3)))}},
        "infos": [{"odd": t} if t % 2 else {} for t in states],
        "extras": {"task": "lift"},
    }


def writer_at(path, **options):
    return gr.DatasetWriter(path, SPACE, spaces.Discrete(99), **options)


@given(space=any_space)
@settings(max_examples=25)
def test_any_space_round_trips(tmp_path_factory, space):
    path = tmp_path_factory.mktemp("any")
    space.seed(0)
    values = stacked(space, [space.sample() for _ in range(4)])
    with gr.DatasetWriter(path, space, None) as writer:
        writer.add_episode(values, None, np.zeros(3), **ENDED)
    dataset = gr.open_dataset(path)
    assert dataset.observation_space == space
    assert_same(dataset[0].observations, values)


def test_all_fields(path):
    with writer_at(
        path, env_spec={"id": "CartPole-v1"}, render_fps=30, metadata={"a": 1}
    ) as writer:
        writer.add_episode(**steps(0, 2, 1), terminated=False, truncated=True, seed=2**64 - 1)
        writer.flush()
        dataset = gr.open_dataset(path)
    (episode,) = dataset
    assert (episode.seed, episode.interrupted, episode.missing_finals) == (2**64 - 1, False, ())
    assert episode.observations["y"].tolist() == ["s0", "s1", "s2"]
    assert episode.truncations.tolist() == [False, True]
    assert_same(episode.images, steps(0, 2, 1)["images"])
    assert_same(episode.infos, {"odd": np.array([0, 1, 0]), "_odd": np.array([False, True, False])})
    assert episode.extras["task"].tolist() == ["lift", "lift"]
    env = dataset.recover_environment(approximate=True)
    assert (dataset.render_fps, env.spec.id) == (30, "CartPole-v1")


@pytest.mark.parametrize("cuts", [[0, 7, 40], [0, 40, 40]])
@pytest.mark.parametrize("missing", [(), ("observations", "images", "infos")])
def test_an_episode_in_stretches_equals_a_whole_one(tmp_path, small_files, cuts, missing):
    end = {**ENDED, "missing_finals": missing}
    with writer_at(tmp_path / "whole") as writer:
        writer.add_episode(**steps(0, 40, not missing), **end)
    with writer_at(tmp_path / "cut", buffer_bytes=1) as writer:
        writer.add_steps(**steps(*cuts[:2]))
        writer.add_episode(**steps(*cuts[1:], not missing), **end)
    whole, cut = gr.open_dataset(tmp_path / "whole"), gr.open_dataset(tmp_path / "cut")
    assert_same_episodes(cut, whole)
    assert cut.episodes["return"] == whole.episodes["return"]
    assert cut[0].observations["y"][-1] == ("s39" if missing else "s40")
    assert len(cut[0].missing_finals) == (3 if missing else 0)


def test_steps_without_an_end_are_kept_as_interrupted(path):
    with writer_at(path) as writer:
        writer.add_steps(**steps(0, 3))
    (episode,) = gr.open_dataset(path)
    assert (len(episode), episode.interrupted, len(episode.missing_finals)) == (3, True, 3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            steps(0, 2),
            r"observations/x has 2 entries, but 2 rewards call for 3 \(or 2, with missing_finals",
        ),
        (steps(0, 0, 1), "at least one step"),
        (steps(254, 256, 1), "observations/x holds 256"),
        ({"actions": [0]}, "actions has 1 entries"),
        ({"rewards": 1.0}, "rewards must have an entry"),
        ({"observations": {"x": np.zeros((3, 2))}}, "observations/y is in the space but not"),
        ({"observations": {"x": np.zeros((3, 2)), "y": [1, 2, 3]}}, "observations/y must be text"),
        ({"images": {"camera": np.zeros(3)}}, "images must map names"),
        ({"extras": {"x": [1, 2, 3]}}, r"extras/x \(it has 3 values, expected 2\)"),
        ({"missing_finals": ["actions"]}, "no observation or image"),
        ({"seed": -1}, "seed must be"),
        ({"interrupted": True}, "both terminated and interrupted"),
    ],
)
def test_bad_episode_adds_nothing(path, change, cause):
    good = steps(0, 2, 1) | ENDED
    with writer_at(path) as writer:
        before = fingerprint(path)
        for attempt in range(2):
            with pytest.raises(ValueError, match=cause):
                writer.add_episode(**good | change)
            assert attempt or fingerprint(path) == before
            writer.add_episode(**good)
    dataset = gr.open_dataset(path)
    assert dataset.episodes["start"].tolist() == [0, 2]
    assert_same_episodes(dataset[:1], dataset[1:])


def test_images_stay_the_same(path):
    with writer_at(path) as writer:
        writer.add_episode(**steps(0, 2, 1), **ENDED)
        with pytest.raises(ValueError, match=r"earlier steps had \['camera/depth'\]"):
            writer.add_episode(**steps(0, 2, 1) | {"images": None}, **ENDED)
    with pytest.raises(RuntimeError, match="closed"):
        writer.add_episode(**steps(0, 2, 1), **ENDED)


def test_more_episodes_than_the_table_buffers(path):
    with gr.DatasetWriter(path, None, None) as writer:
        for index in range(5000):
            writer.add_episode(None, None, [index], **ENDED)
    assert gr.open_dataset(path).episodes["return"].tolist() == list(range(5000))


def test_an_interrupt_gives_no_episode_anothers_metadata(path, monkeypatch):
    def interrupt_once(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with gr.DatasetWriter(path, None, None) as writer:
        for name in "abcd":
            if name == "b":
                monkeypatch.setattr(PartWriter, "_publish", interrupt_once)
            with contextlib.suppress(KeyboardInterrupt):
                writer.add_episode(
                    None, None, [0], terminated=True, truncated=False, metadata={"name": name}
                )
    assert [episode.metadata["name"] for episode in gr.open_dataset(path)] == list("abcd")
