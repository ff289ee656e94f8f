"""A copy has the frames of its source bit for bit, and all that is known of each episode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.format.codecs.h264 import H264
from gym_recorders.format.paths import Tree
from tests.cameras import CODECS, record_cameras, view_of
from tests.comparing import assert_same, assert_same_episodes
from tests.counters import counters, play


def write_takes(path, cameras=("front",), bound=1, lengths=(21, 12, 30), **options):
    joints = spaces.Box(-bound, bound, (2,))
    with gr.DatasetWriter(path, joints, joints, **options) as writer:
        for take, length in enumerate(lengths):
            for time in range(100 * take, 100 * take + length):
                writer.add_step([0, 1], [1, 0], images=dict.fromkeys(cameras, view_of(time)["rgb"]))
            writer.end_episode([1, 1], images=dict.fromkeys(cameras, view_of(999)["rgb"]))
    return gr.open_dataset(path)


def size_of(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("options", [{}, {"keep": bool}], ids=["all", "chosen"])
def test_copies_of_trimmed_copies(path, tmp_path, codec, options):
    source = record_cameras(path, codec, 45, **options)
    for generation in range(3):
        view = source[::-1]
        source = gr.save_dataset(view, tmp_path / str(generation))
        assert_same_episodes(source, view)
        assert gr.verify_dataset(source).ok
        gr.trim_episodes(source[source.episodes["length"] > 3], 2, -1)
        source = source.refresh()


def test_a_video_holds_no_frame_that_was_trimmed_or_deleted(path, tmp_path):
    source = write_takes(path, frame_codec="h264")
    gr.delete_episodes(source[1])
    gr.trim_episodes(source[::2], 3, -3)
    copy = gr.save_dataset(path, tmp_path / "copy")
    kept = {frame.tobytes() for episode in copy for frame in episode.images["front"]}
    (part,) = copy.catalog.parts
    chunks = part.array(Tree.STEPS.of("images/front")).chunks
    assert isinstance(chunks.codec, H264)
    cells = [(row, 0) for row in range(-(-part.record.rows // chunks.layout.chunk_rows))]
    stored = []
    for data in map(bytes, chunks.fetch(cells).values()):
        frames = np.empty((chunks.codec.count(data), *chunks.codec.shape), np.uint8)
        chunks.codec.decode_frames(data, range(len(frames)), frames)
        stored += [frame.tobytes() for frame in frames if frame.max() > 3]  # gaps are black
    assert len(stored) == copy.total_steps
    assert set(stored) <= kept


@pytest.mark.parametrize("codec", ["jpeg", "h264"])
def test_a_copy_is_hardly_larger(path, tmp_path, codec):
    write_takes(path, lengths=(300, 301, 299), frame_codec=codec)
    gr.save_dataset(path, tmp_path / "copy")
    assert size_of(tmp_path / "copy") < 1.1 * size_of(path)


def test_only_another_lossy_codec_warns(path, tmp_path):
    source = write_takes(path, frame_codec="h264")
    assert_same_episodes(gr.save_dataset(source, tmp_path / "same", frame_codec="h264"), source)
    with pytest.warns(gr.RecordingWarning, match="images/front are encoded a second time"):
        gr.save_dataset(source, tmp_path / "other", frame_codec="jpeg")


def test_days_with_other_codecs_cameras_and_bounds_merge(tmp_path):
    days = [
        write_takes(tmp_path / "a", ["cam0"], frame_codec="jpeg"),
        write_takes(tmp_path / "b", ["front", "side"], bound=2, frame_codec="h264"),
    ]
    rename = {"images/cam0": "images/front"}
    with pytest.raises(gr.DatasetError, match=r"has images/side.*columns="):
        gr.save_dataset(days, tmp_path / "both", rename=rename)
    columns = ["observations", "actions", "images/front"]
    both = gr.save_dataset(days, tmp_path / "both", rename=rename, columns=columns)
    frames = [x.images["cam0"] for x in days[0]] + [x.images["front"] for x in days[1]]
    assert_same([episode.images for episode in both], [{"front": x} for x in frames])
    assert both.action_space == spaces.Box(-2, 2, (2,))
    codecs = [{x.frame_codec.name for x in part.columns} for part in both.catalog.parts]
    assert ["jpeg" in codecs[0], "h264" in codecs[1]] == [True, True]


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ({"images/front": "images/side"}, "would put both"),
        ({"images/front": "wrist"}, "whole new name"),
        ({"actions": "observations/x"}, "keeps its kind"),
        ({"images/frnt": "images/x"}, "images/front"),
    ],
    ids=str,
)
def test_a_rename_that_would_lose_a_column(path, tmp_path, rename, message):
    source = write_takes(path, ["front", "side"], lengths=[2])
    with pytest.raises((ValueError, KeyError), match=message):
        gr.save_dataset(source, tmp_path / "copy", rename=rename)
    assert not (tmp_path / "copy").exists()


def test_each_episode_keeps_its_side_of_every_split(path, tmp_path):
    source = gr.record_rollouts("CartPole-v1", path, envs=4, steps=200, seed=0)
    copy = gr.save_dataset(gr.save_dataset(source[::-1], tmp_path / "a")[3:], tmp_path / "b")
    held = {episode.observations.tobytes() for episode in copy}
    for seed in range(3):
        sides = [
            {episode.observations.tobytes() for episode in data.split([0.5, 0.5], seed=seed)[0]}
            for data in (source, copy)
        ]
        assert sides[0] & held == sides[1]


def test_each_episode_keeps_its_env_its_frame_rate_and_its_metadata(tmp_path):
    worlds = {"earth": (9.8, 10), "moon": (1.6, 50)}
    for name, (gravity, fps) in worlds.items():
        env = gym.make("Pendulum-v1", g=gravity)
        with gr.RecordDataset(env, tmp_path / name, render_fps=fps, metadata={"on": name}) as env:
            env.reset(seed=0)
            env.step(np.zeros(1, np.float32))
    both = gr.save_dataset([tmp_path / name for name in worlds], tmp_path / "both")
    views = {view[0].metadata["on"]: view for view in (both[:1], both[1:])}
    assert {k: (x.env_spec["kwargs"]["g"], x.render_fps) for k, x in views.items()} == worlds


def test_open_episodes_stay_unfinished(path, tmp_path):
    with gr.RecordDataset(counters(2), path) as envs:
        play(envs, 4)
        envs.flush()
        source, copy = gr.open_dataset(path), gr.save_dataset(path, tmp_path / "copy")
        everything = gr.open_dataset(path, unfinished=True)
    assert len(everything) > len(source)
    assert_same_episodes(copy, source)
    assert_same_episodes(gr.open_dataset(tmp_path / "copy", unfinished=True), everything)
