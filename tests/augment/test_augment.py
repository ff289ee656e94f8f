import pickle

import numpy as np
import pytest
from PIL import Image

from gym_recorders.augment import ColorJitter, RandomCrop, RandomShift, Resize
from tests.cameras import record_cameras, view_of
from tests.comparing import assert_same


def rng():
    return np.random.default_rng(0)


def noise(*shape):
    return rng().integers(0, 256, shape, np.uint8)


def offsets_of(patch, frames):
    """Returns each place at which `(T, H, W, C)` holds the patch in all of its frames."""
    windows = np.lib.stride_tricks.sliding_window_view(frames, patch.shape)
    return np.argwhere((windows == patch).all(axis=(4, 5, 6, 7))[0, :, :, 0]).tolist()


@pytest.mark.parametrize(
    ("transform", "pad", "places"),
    [(RandomCrop(["obs", "goal"], (18, 21)), 0, 3 * 4), (RandomShift(["obs", "goal"], 2), 2, 25)],
)
def test_an_item_has_one_draw_for_its_window_and_all_names(transform, pad, places):
    batch = {"obs": noise(200, 2, 20, 24, 3), "goal": noise(200, 20, 24), "actions": np.ones(200)}
    before, after = pickle.loads(pickle.dumps(batch)), transform(batch, rng())
    assert_same(batch, before)
    assert after["actions"] is batch["actions"]
    seen = set()
    for item in range(200):
        padded = np.pad(batch["obs"][item], [(0, 0), (pad, pad), (pad, pad), (0, 0)], "edge")
        ((top, left),) = offsets_of(after["obs"][item], padded)
        goal, (height, width) = np.pad(batch["goal"][item], pad, "edge"), after["goal"].shape[1:]
        assert_same(after["goal"][item], goal[top : top + height, left : left + width])
        seen.add((top, left))
    assert len(seen) == places


@pytest.mark.parametrize("size", [(20, 30), (9, 13), (90, 100)])
def test_resize_is_near_pillows(size):
    frame = view_of(3)["rgb"]
    resized = Resize("x", size)({"x": frame[None]}, rng())["x"][0]
    expected = np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))
    assert resized.dtype == np.uint8
    assert np.abs(np.int16(resized) - expected).mean() < 4


def test_resize_invents_no_class_of_a_mask():
    masks = noise(2, 30, 40).astype(np.int32) // 128 * 1000
    assert set(Resize("x", 17)({"x": masks}, rng())["x"].ravel()) == {0, 1000}


@pytest.mark.parametrize("shape", [(3, 30, 40, 1), (3, 4, 30, 40), (3, 2, 30, 40, 9)])
def test_a_crop_that_is_resized_equals_both_in_turn(shape):
    batch = {"x": noise(*shape)}
    in_turn = Resize("x", (12, 50))(RandomCrop("x", 20)(batch, rng()), rng())
    assert_same(RandomCrop("x", 20, resize=(12, 50))(batch, rng()), in_turn)
    assert (12, 50) in (in_turn["x"].shape[-2:], in_turn["x"].shape[-3:-1])


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_jitter_scales_the_distance_from_its_origin(name):
    frames = noise(50, 2, 8, 8, 3) / 255
    grey = (frames @ [0.299, 0.587, 0.114])[..., None]
    mean = grey.mean(axis=(1, 2, 3), keepdims=True)
    origin = {"brightness": 0, "contrast": mean, "saturation": grey}[name]
    after = ColorJitter("x", **{name: 0.4})({"x": frames}, rng())["x"]
    factors = np.median(((after - origin) / (frames - origin + 1e-12)).reshape(50, -1), axis=1)
    np.testing.assert_allclose(
        after, origin + factors.reshape(-1, 1, 1, 1, 1) * (frames - origin), atol=1e-6
    )
    assert 0.6 <= factors.min() < 0.7 < 1.3 < factors.max() <= 1.4


def test_hue_keeps_the_grey_and_uint8_does_not_wrap():
    frames, weights = noise(20, 8, 8, 3), [0.299, 0.587, 0.114]
    jitter = ColorJitter("x", hue=0.5)
    exact, rounded = (jitter({"x": x}, rng())["x"] for x in (np.float64(frames), frames))
    np.testing.assert_allclose(exact @ weights, frames @ weights, atol=1e-6)
    assert rounded.dtype == np.uint8
    assert np.abs(rounded - exact.clip(0, 255)).max() <= 1 < np.abs(exact - frames).mean()


def test_a_list_of_them_on_nested_names(path):
    transform = [RandomCrop(["obs/rgb", "obs/depth"], 32), ColorJitter("obs/rgb", 0.3, 0.3)]
    windows = record_cameras(path, None, steps=20).windows({"obs": ("observations", [-1, 0])})
    batches = windows.batches(8, transform=transform, workers=2)
    shapes = {key: x.shape[2:] for key, x in batches[0]["obs"].items()}
    assert shapes == {"rgb": (32, 32, 3), "depth": (32, 32), "grey": (45, 67), "time": ()}
    assert_same(list(batches), list(pickle.loads(pickle.dumps(batches))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RandomCrop((76, 76), 3), "names of the frames first"),
        (lambda: RandomCrop("x", (3, 4, 5)), "size must be"),
        (lambda: RandomCrop("x/rgb", 31), "Cannot crop"),
        (lambda: RandomShift("y"), r"has no 'y'.*\['x'\]"),
        (lambda: RandomShift("x"), "x/state holds no frames"),
        (lambda: ColorJitter("x/rgb", hue=0.6), "hue must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        call()({"x": {"rgb": noise(2, 30, 40, 3), "state": np.ones((2, 3))}}, rng())


def test_the_channels_of_a_small_board_stay_apart_and_no_name_counts_twice():
    boards = noise(30, 10, 10, 6) // 64 + np.uint8(4 * np.arange(6))
    shifted = RandomShift(["o", "o/a"], 2)({"o": {"a": boards, "b": boards}}, rng())["o"]
    assert (shifted["a"] // 4 == np.arange(6)).all()
    assert_same(shifted["a"], shifted["b"])
