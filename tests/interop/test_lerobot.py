import json

import numpy as np
import pandas as pd
import pytest

import gym_recorders as gr
from gym_recorders.format.codecs.mp4 import Mp4Writer
from gym_recorders.interop import export_dataset
from gym_recorders.interop.containers import arrow, video
from gym_recorders.interop.lerobot import files as lerobot_files
from gym_recorders.interop.problems import Claims
from tests.comparing import assert_same, assert_same_episodes
from tests.interop.recordings import (
    SAMPLES,
    TASKS,
    assert_close_frames,
    frames,
    imported,
    needs_samples,
    plain_episodes,
    without_final,
    write_varied,
)

EPISODES = plain_episodes()


@needs_samples
@pytest.mark.parametrize("kind", ["image", "video"])
def test_lerobots_own_files(tmp_path, kind):
    truth = np.load(SAMPLES / "truth.npz")
    dataset, notes = imported(SAMPLES / f"lerobot-{kind}", tmp_path)
    assert [len(episode) for episode in dataset] == [6, 9, 4]
    for index, ours in enumerate(dataset):
        compare = assert_close_frames if kind == "video" else assert_same
        compare(ours["observations/images/cam"], without_final(truth[f"{index}/image"]))
        assert_same(ours["observations/state"], without_final(truth[f"{index}/state"]))
        assert_same(ours.actions, truth[f"{index}/actions"])
        assert_same(ours.rewards, truth[f"{index}/rewards"].astype(np.float64))
        assert len(ours.missing_finals) == 2
    assert set(dataset[1].extras["task"]) == {"bleib ruhig, größer"}
    assert ("lossy" in notes) == (kind == "video")
    export_dataset(dataset, tmp_path / "again", "lerobot")
    features = json.loads((tmp_path / "again/meta/info.json").read_text())["features"]
    assert {"observation.state", "observation.images.cam", "action"} <= features.keys()


@pytest.fixture
def old(tmp_path):
    """A dataset in the layout of v2.1, with a file and a video for each episode."""
    root = tmp_path / "old"
    (root / "meta").mkdir(parents=True)
    info = {
        "codebase_version": "v2.1",
        "fps": 10,
        "chunks_size": 3,
        "total_episodes": len(EPISODES),
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/"
        "episode_{episode_index:06d}.mp4",
        "features": {"observation.images.top": {"dtype": "video"}},
    }
    for index, plain in enumerate(EPISODES):
        steps, at = len(plain["actions"]), {"episode_chunk": index // 3, "episode_index": index}
        columns = {
            "observation.state": list(plain["state"][:-1]),
            "observation.state.first": plain["state"][:-1, 0],
            "action": list(plain["actions"]),
            "actions": list(plain["actions"] * 2),
            "timestamp": np.arange(steps, dtype=np.float32) / 10,
            "frame_index": range(steps),
            "episode_index": index,
            "task_index": index % 3,
        }
        (file := root / info["data_path"].format(**at)).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_parquet(file)
        file = root / info["video_path"].format(video_key="observation.images.top", **at)
        file.parent.mkdir(parents=True, exist_ok=True)
        encoder = Mp4Writer(file, (64, 96, 3), 10, crf="18", g="2")
        for frame in plain["image"][:-1]:
            encoder.add(frame)
        encoder.close()
    (root / "meta/info.json").write_text(json.dumps(info))
    tables = {
        "episodes": [
            {"episode_index": i, "length": len(e["actions"]), "success": i == 1}
            for i, e in enumerate(EPISODES)
        ],
        "tasks": [{"task_index": index, "task": task} for index, task in enumerate(TASKS)],
    }
    for name, rows in tables.items():
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        (root / f"meta/{name}.jsonl").write_text(text, "utf-8-sig", newline="\r\n")
    return root


def test_version_2(old, tmp_path):
    dataset, notes = imported(old, tmp_path)
    for ours, theirs in zip(dataset, EPISODES, strict=True):
        assert_close_frames(ours["observations/images/top"], without_final(theirs["image"]))
        state = without_final(theirs["state"])
        assert_same(ours["observations/state"], {"value": state, "first": state[:, :1]})
        assert_same(ours.actions, theirs["actions"])
        assert set(ours.extras["task"]) == {theirs["task"]}
        assert_same(ours.extras["actions"], theirs["actions"] * 2)
        assert set(ours.extras["success"]) == {ours.id == 1}
    assert "no rewards" in notes
    assert dataset.render_fps == 10


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data_path": "../{episode_index}.parquet"}, "lies outside"),
        ({"video_path": "/etc/{episode_index}.mp4"}, "lies outside"),
        ({"video_path": "{video_key.__class__}"}, r"cannot have \{video_key.__class__\}"),
        ({"codebase_version": "v1.6"}, "Convert it to v2.1"),
        ({"total_episodes": 9}, "lists 4 of its 9 episodes"),
        ({"fps": "fast"}, r"info.json, line 1: the field fps must be a number, but is 'fast'"),
        (
            {"data_path": "{episode_id}.parquet"},
            r"cannot have \{episode_id\}. It may have episode_index",
        ),
    ],
)
def test_an_info_that_does_not_fit(old, tmp_path, change, words):
    file = old / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(gr.DatasetError, match=words):
        imported(old, tmp_path)


def test_a_video_with_too_few_frames(old, tmp_path):
    first, short = sorted(old.glob("videos/*/*/*"))[:2]
    first.write_bytes(short.read_bytes())
    with pytest.raises(gr.DamagedDataError, match=r"000000.mp4 .* no frame at 0.400 s"):
        imported(old, tmp_path)


@pytest.mark.parametrize("fps", [30, 29.97])
def test_video_is_lossy_only_in_its_frames(path, tmp_path, fps):
    dataset = write_varied(path)
    notes = export_dataset(dataset, tmp_path / "out", "lerobot", video=True, fps=fps).notes
    assert "observations/image is H.264 video, which is lossy" in notes
    assert len(list(tmp_path.glob("out/videos/*/*/*.mp4"))) == 2
    for ours, theirs in zip(imported(tmp_path / "out", tmp_path)[0], dataset, strict=True):
        assert_close_frames(ours["observations/image"], theirs["observations/image"])
        assert_same(ours["observations/depth"], theirs["observations/depth"])


def test_frames_of_an_odd_size_are_found_in_any_order(tmp_path):
    expected = frames(60)[:, :63, :95]
    encoder = Mp4Writer(tmp_path / "odd.mp4", expected.shape[1:], 10, crf="18", g="2")
    for frame in expected:
        encoder.add(frame)
    encoder.close()
    order, decoder = np.array([41, 3, 4, 4, 59, 0, 33]), video.Decoder(Claims(tmp_path, 0, False))
    assert_close_frames(decoder.read(tmp_path / "odd.mp4", order), expected[order])
    decoder.close()


@pytest.mark.parametrize("group_bytes", [1, 2**30])
def test_episodes_span_files_row_groups_and_batches(path, tmp_path, monkeypatch, group_bytes):
    monkeypatch.setattr(lerobot_files, "FILE_BYTES", 150_000)
    monkeypatch.setattr(lerobot_files, "FILES_IN_A_CHUNK", 2)
    monkeypatch.setattr(lerobot_files, "_GROUP_BYTES", group_bytes)
    monkeypatch.setattr(arrow, "_BATCH_BYTES", 50_000)
    dataset = write_varied(path, [5, 1, 4] * 3)
    export_dataset(dataset, tmp_path / "out", "lerobot")
    assert (tmp_path / "out/data/chunk-001").exists()
    assert_same_episodes(imported(tmp_path / "out", tmp_path)[0], dataset)
