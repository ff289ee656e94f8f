import collections
import sys
from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from rerun.chunk import RrdReader

import gym_recorders as gr
from gym_recorders.reader import steps as pieces
from tests.comparing import assert_same
from tests.viewers.recordings import write_awkward


def read_back(file):
    """Returns the rows of each entity, in the order of their steps."""
    rows = collections.defaultdict(list)
    for chunk in RrdReader(file).stream():
        rows[chunk.entity_path] += chunk.to_record_batch().to_pylist()
    return {entity: sorted(x, key=lambda row: row.get("step", -1)) for entity, x in rows.items()}


@pytest.fixture
def robot(path):
    space = Dict(
        joints=Box(-1, 1, (3,)),
        rgb=Box(0, 255, (40, 48, 3), np.uint8),
        depth=Box(0, 9000, (48, 48, 1), np.int16),
        seed=0,
    )
    options = {"render_fps": 4, "names": {"actions": ["left", "right"]}}
    with gr.DatasetWriter(path, space, Box(0, 99, (2,)), **options) as writer:
        for steps in (3, 5):
            writer.add_episode(
                {key: np.stack([space[key].sample() for _ in range(steps + 1)]) for key in space},
                np.arange(2 * steps).reshape(steps, 2),
                np.arange(steps),
                terminated=True,
                truncated=False,
                extras=[{"phase": "reach"}, {"phase": "reach", "force": 2.5}]
                + [{"phase": "lift"}] * (steps - 2),
                labels={"task": f"take {steps}"},
            )
    return gr.open_dataset(path)


def test_everything_reads_back(robot, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 600)
    gr.view_episodes(robot[[1]], tmp_path / "one.rrd")
    found, episode = read_back(tmp_path / "one.rrd"), robot[1]
    names, *actions = found["/actions"]
    assert names["SeriesLines:names"] == ["left", "right"]
    assert [row["Scalars:scalars"] for row in actions] == episode.actions.tolist()
    assert [(row["step"], row["time"].total_seconds()) for row in actions] == [
        (t, t / 4) for t in range(5)
    ]
    joints = [row["Scalars:scalars"] for row in found["/observations/joints"][1:]]
    assert joints == episode.observations["joints"].tolist()
    for key, kind in (("rgb", "Image"), ("depth", "DepthImage")):
        rows, expected = found[f"/observations/{key}"], episode.observations[key]
        data = np.uint8([row[f"{kind}:buffer"][0] for row in rows])
        assert_same(data.view(expected.dtype).reshape(expected.shape), expected)
    assert rows[0]["DepthImage:meter"] == [1000]
    assert [(x["step"], x["TextLog:text"]) for x in found["/extras/phase"]] == [
        (0, ["reach"]),
        (2, ["lift"]),
    ]
    assert [(x["step"], x["Scalars:scalars"]) for x in found["/extras/force"][1:]] == [(1, [2.5])]
    assert "task: take 5" in found["/episode"][0]["TextDocument:text"][0]
    assert len(RrdReader(tmp_path / "one.rrd").blueprints()) == 1


def test_episodes_follow_one_another(robot, tmp_path):
    gr.view_episodes(robot[::-1], tmp_path / "both.rrd")
    found = read_back(tmp_path / "both.rrd")
    assert [(x["step"], x["TextDocument:text"][0][:9]) for x in found["/episode"]] == [
        (0, "Episode 1"),
        (6, "Episode 0"),
    ]
    assert [row["step"] for row in found["/rewards"][1:]] == [0, 1, 2, 3, 4, 6, 7, 8]


def test_awkward_names(path, tmp_path):
    gr.view_episodes(write_awkward(path)[0], tmp_path / "odd.rrd")
    assert sum(entity.startswith("/images/") for entity in read_back(tmp_path / "odd.rrd")) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a screen")
def test_without_a_screen_it_says_what_to_do(robot, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(OSError, match=r"no screen.*-o"):
        gr.view_episodes(robot)


@pytest.fixture
def small_cameras(path):
    space = Dict(
        thumbnail=Box(0, 255, (32, 32, 3), np.uint8),
        board=Box(0, 9, (7, 7, 3), np.uint8),
        depth=Box(0, 9, (1, 40, 48)),
        seed=0,
    )
    observations = {key: np.stack([space[key].sample() for _ in range(3)]) for key in space}
    with gr.DatasetWriter(path, space, Box(0, 1, (1,))) as writer:
        writer.add_episode(observations, [[0], [1]], [0, 0], terminated=True, truncated=False)
    return gr.open_dataset(path)


def shown_as(file):
    """Returns the Rerun archetype of each observation."""
    return {
        entity.removeprefix("/observations/"): next(x.split(":")[0] for x in rows[-1] if ":" in x)
        for entity, rows in read_back(file).items()
        if entity.startswith("/observations/")
    }


def test_small_pictures_and_channels_first_depth(small_cameras, tmp_path):
    gr.view_episodes(small_cameras, file := tmp_path / "all.rrd")
    assert shown_as(file) == {"thumbnail": "Image", "board": "Scalars", "depth": "DepthImage"}


def test_column_chooses_the_images(small_cameras, tmp_path):
    gr.view_episodes(small_cameras, file := tmp_path / "one.rrd", column="observations/board")
    assert shown_as(file) == {"board": "Image"}


def test_the_viewer_stays_on_this_machine_and_sends_no_statistics(robot, monkeypatch):
    started = mock.Mock(return_value=mock.Mock(returncode=0))
    monkeypatch.setattr("subprocess.run", started)
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.delenv("CI", raising=False)
    gr.view_episodes(robot[0])
    assert "--bind 127.0.0.1" in " ".join(started.call_args.args[0])
    assert started.call_args.kwargs["env"]["CI"]
