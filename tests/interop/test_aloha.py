"""ALOHA's files, written and read with the calls that its recorder and ACT's loader make."""

import cv2
import h5py
import numpy as np
import pytest

import gym_recorders as gr
from tests.cameras import view_of
from tests.comparing import assert_same
from tests.interop.recordings import imported

NUMBERS = [0, 2, 10]


def write_episode(file, number, compress):
    steps = 3 + number
    frames = [view_of(number + step)["rgb"] for step in range(steps)]
    with h5py.File(file, "w") as root:
        root.attrs["sim"] = False
        if compress:
            root.attrs["compress"] = True
            files = [cv2.imencode(".jpg", x, [cv2.IMWRITE_JPEG_QUALITY, 50])[1] for x in frames]
            root["compress_len"] = np.float32([list(map(len, files))] * 3)
            frames = [np.pad(x, (0, max(map(len, files)) - len(x))) for x in files]
        for camera in ("cam_high", "cam_left_wrist", "cam_right_wrist"):
            root[f"observations/images/{camera}"] = frames
        for name in ("observations/qpos", "observations/qvel", "action"):
            root[name] = np.random.default_rng([number, len(name)]).random((steps, 14), np.float32)
        root["base_action"] = np.ones((steps, 2), np.float32)


@pytest.fixture(params=[False, True], ids=["raw", "jpeg"])
def folder(request, tmp_path):
    (tmp_path / "task").mkdir()
    for number in NUMBERS:
        write_episode(tmp_path / f"task/episode_{number}.hdf5", number, request.param)
    return tmp_path / "task"


def test_values_are_those_of_acts_loader(folder, tmp_path):
    write_episode(folder / "mirror_episode_0.hdf5", 1, False)
    dataset, notes = imported(folder, tmp_path)
    for number, episode in zip(NUMBERS, dataset, strict=True):
        with h5py.File(folder / f"episode_{number}.hdf5") as root:
            frames = root["observations/images/cam_high"][()]
            if root.attrs.get("compress"):
                frames = np.stack([cv2.imdecode(frame, 1) for frame in frames])
            assert_same(episode["observations/images/cam_high"][:-1], frames)
            assert_same(episode["observations/qpos"][:-1], root["observations/qpos"][()])
            assert_same(episode.actions, root["action"][()])
        assert episode.labels == {"sim": False, "file": f"episode_{number}.hdf5"}
        assert list(episode.extras) == ["base_action", "_base_action"]
    red, _, blue = dataset[0]["observations/images/cam_high"].mean(axis=(0, 1, 2))
    assert red > blue + 30  # as the camera saw it
    assert "mirror_episode_0.hdf5, are left out" in notes


def test_a_file_that_is_cut_short_is_named_or_skipped(folder, tmp_path):
    file = folder / "episode_0.hdf5"
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(gr.DatasetError, match=r"episode_0\.hdf5"):
        imported(folder, tmp_path)
    assert len(imported(folder, tmp_path, skip_damaged=True)[0]) == 2
