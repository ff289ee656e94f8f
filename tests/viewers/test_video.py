import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import gym_recorders as gr
from gym_recorders.reader import steps as pieces
from tests.viewers.recordings import write_frames

# Five frames of an odd size, in which an orange bar grows over blue.
MASK = np.broadcast_to(np.arange(165) < 30 * np.arange(1, 6)[:, None, None], (5, 75, 165))
COLOUR = np.where(MASK[..., None], [250, 120, 10], [10, 40, 200]).astype(np.uint8)
GREY = np.where(MASK, 200, 50).astype(np.uint8)
DEPTH = np.where(MASK, 0.5, 7.5).astype(np.float32)
STACK = np.stack([GREY, 255 - GREY], 1)


def rgb(grey):
    return np.repeat(grey[..., None], 3, -1)


CASES = {
    "colour": (COLOUR, COLOUR),
    "channels first": (COLOUR.transpose(0, 3, 1, 2), COLOUR),
    "alpha": (np.concatenate([COLOUR, np.full_like(GREY, 255)[..., None]], -1), COLOUR),
    "floats to 1": (COLOUR / np.float32(255), COLOUR),
    "floats to 255": (COLOUR.astype(np.float32), COLOUR),
    "grey": (GREY, rgb(GREY)),
    "one channel": (GREY[..., None], rgb(GREY)),
    "one channel first": (GREY[:, None], rgb(GREY)),
    "stack": (STACK, rgb(np.concatenate([GREY, 255 - GREY], 2))),
    "stack last": (STACK.transpose(0, 2, 3, 1), rgb(np.concatenate([GREY, 255 - GREY], 2))),
    "stack of four last": (np.stack([GREY] * 4, -1), rgb(np.tile(GREY, (1, 2, 2)))),
    "colour stack": (np.stack([COLOUR] * 4, 1), np.tile(COLOUR, (1, 2, 2, 1))),
    "depth": (DEPTH, rgb(~MASK * 255)),
    "depth with holes": (np.where(MASK, np.nan, DEPTH), rgb(~MASK * 255)),
    "depth in mm": ((DEPTH * 1000).astype(np.uint16), rgb(~MASK * 255)),
    "mask": (MASK, rgb(MASK * 255)),
    "labels": (MASK.astype(np.uint8) * 3, rgb(MASK * 255)),
    "tiny": (COLOUR[:, :8, ::20][:, :, :8], COLOUR[:, :8, :160:20].repeat(20, 1).repeat(20, 2)),
}


def read_gif(path):
    with Image.open(path) as image:
        frames = [(f.convert("RGB"), f.info["duration"]) for f in ImageSequence.Iterator(image)]
    return np.array([frame for frame, _ in frames]), [duration for _, duration in frames]


def read_mp4(path):
    with av.open(path) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        return np.array(frames), container.streams.video[0].average_rate


@pytest.mark.parametrize(("stored", "expected"), CASES.values(), ids=CASES)
def test_any_image_column_shows_what_it_holds(tmp_path, path, stored, expected):
    episode = write_frames(path, stored)
    gr.save_video(episode, tmp_path / "a.gif")
    gr.save_video(episode, tmp_path / "a.mp4")
    np.testing.assert_array_equal(read_gif(tmp_path / "a.gif")[0], expected)
    _, height, width, _ = expected.shape
    frames, rate = read_mp4(tmp_path / "a.mp4")
    assert (frames.shape, rate) == ((5, height + height % 2, width + width % 2, 3), 10)
    assert np.abs(frames[:, :height, :width] - expected.astype(int)).mean() < 3


def test_depth_has_one_scale_for_the_episode(tmp_path, path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1)
    episode = write_frames(path, np.ones((6, 9, 9)) * np.arange(10, 16)[:, None, None])
    gr.save_video(episode, tmp_path / "a.gif")
    assert read_gif(tmp_path / "a.gif")[0][:, 0, 0, 0].tolist() == [0, 51, 102, 153, 204, 255]


def test_a_stretch_and_a_missing_final(tmp_path, path):
    episode = write_frames(path, COLOUR, missing_finals=["images"])
    for name, shown, expected in [("a.gif", episode, COLOUR), ("b.gif", episode[1:3], COLOUR[1:4])]:
        gr.save_video(shown, tmp_path / name)
        np.testing.assert_array_equal(read_gif(tmp_path / name)[0], expected)


def test_frame_rates(tmp_path, path):
    episode = write_frames(path, COLOUR[[0, 1, 2] * 10], fps=None)
    with pytest.warns(gr.RecordingWarning, match="does not say its frame rate"):
        gr.save_video(episode, tmp_path / "a.gif")
    assert sum(read_gif(tmp_path / "a.gif")[1]) == 1000
    with pytest.warns(gr.RecordingWarning, match="at most"):
        gr.save_video(episode, tmp_path / "a.gif", fps=125, overwrite=True)
    assert set(read_gif(tmp_path / "a.gif")[1]) == {20}
    gr.save_video(episode, tmp_path / "a.mp4", fps=12.5)
    assert read_mp4(tmp_path / "a.mp4")[1] == 12.5


def test_it_streams(tmp_path, path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2**18)
    frames = COLOUR[[0, 1, 2] * 100]
    episode = write_frames(path, frames)
    tracemalloc.start()
    try:
        gr.save_video(episode, tmp_path / "a.mp4")
        assert tracemalloc.get_traced_memory()[1] < frames.nbytes / 4
    finally:
        tracemalloc.stop()


def test_damage_leaves_the_old_file(tmp_path, path):
    episode = write_frames(path, COLOUR)
    next(path.glob("parts/*/finals/images/camera/c.*")).unlink()
    (tmp_path / "a.mp4").write_text("old")
    with pytest.raises(gr.DamagedDataError):
        gr.save_video(episode, tmp_path / "a.mp4", overwrite=True)
    assert {file.name for file in tmp_path.iterdir()} == {"a.mp4", path.name}
    assert (tmp_path / "a.mp4").read_text() == "old"


def test_cameras_side_by_side_and_depth_that_shows_near_objects(path, tmp_path):
    depth = np.tile(np.int16(np.linspace(600, 700, 160)), (2, 160, 1))
    depth[:, :50], depth[:, 100:110, 70:80] = 30_000, 560  # a far floor, and a cube on the table
    images = {"depth": depth, "wrist": np.full((2, 80, 40, 3), [200, 0, 0], np.uint8)}
    with gr.DatasetWriter(path, None, None, render_fps=5) as writer:
        writer.add_episode(None, None, [0], images=images, terminated=True, truncated=False)
    gr.save_video(gr.open_dataset(path)[0], tmp_path / "all.gif", column="images")
    picture = np.int16(Image.open(tmp_path / "all.gif").convert("RGB"))
    assert (picture.shape, picture[80, 200].tolist()) == ((160, 240, 3), [200, 0, 0])
    assert picture[120, 75, 0] - picture[105, 75, 0] > 60
