import gymnasium as gym
import numpy as np
import pytest
import zarr

import gym_recorders as gr
from gym_recorders.recorder.image_capture import downscale
from gym_recorders.spaces.pixels import pixel_axes
from tests.comparing import assert_same
from tests.counters import MODES, SAME_STEP, Counter, counters, frame_of, play


def with_camera(state):
    return {"camera": frame_of(state)}


def record(envs, path, steps=9, **arguments):
    with gr.RecordImages(envs, path, **arguments) as envs:
        play(envs, steps)
    return gr.open_dataset(path)


@pytest.mark.parametrize("env_indices", [None, [0, 2]])
@pytest.mark.parametrize("mode", MODES)
def test_every_source(path, mode, env_indices):
    inner = counters(mode=mode, info=with_camera)
    sources = {
        "render": "render",
        "again": "render",
        "all": "observations",
        "key": "observations/pixels",
        "info": "infos/camera",
        "function": lambda observations, infos: np.minimum(observations["pixels"], infos["camera"]),
        "peek": lambda observations, infos: np.stack([frame_of(env.state) for env in inner.envs]),
    }
    dataset = record(inner, path, sources=sources, env_indices=env_indices)
    for episode in dataset:
        assert (episode.observations, episode.actions) == (None, None)
        env, number, _ = episode.images["key"][0, 0, 0]
        assert env == episode.env
        frames = np.stack([frame_of([env, number, step]) for step in range(len(episode) + 1)])
        # What looks at the env itself cannot see the last frame after a same-step reset.
        late = ("render", "again", "peek") if mode is SAME_STEP and not episode.interrupted else ()
        assert set(episode.missing_finals) == {f"images/{name}" for name in late}
        expected = dict.fromkeys(sources, frames) | {"all": {"pixels": frames}}
        assert_same(
            episode.images, expected | dict.fromkeys(late, frames[[*range(len(episode)), -2]])
        )
    if mode is SAME_STEP:
        assert [env.renders for env in inner.envs] == [10, 0 if env_indices else 10, 10]


def test_one_chunk_for_each_frame(path):
    record(counters(), path, part="p")
    array = zarr.open_array(path / "parts/p/steps/images/render")
    assert (array.shape, array.chunks) == ((9, 3, 40, 48, 3), (1, 1, 40, 48, 3))


def test_default_is_the_observations_images_where_nothing_renders(path):
    class Blind(Counter):
        render_mode = "human"

    inner = counters(kind=Blind)
    assert list(record(inner, path)[0].images) == ["pixels"]
    assert [env.renders for env in inner.envs] == [0, 0, 0]


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_colour_and_depth_keep_their_dtypes(path, dtype):
    class Rgbd(Counter):
        render_mode = "rgbd_tuple"

        def render(self):
            return super().render()[::-1], np.full((5, 7), 1000.25 + self.steps).astype(dtype)[::-1]

    images = record(counters(kind=Rgbd), path, sources={"camera": "render"})[0].images["camera"]
    assert images["rgb"].shape == (3, 40, 48, 3)
    assert_same(
        images["depth"], (1000.25 + np.arange(3)[:, None, None] * np.ones((5, 7))).astype(dtype)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    ("shape", "axis"), [((9, 10), 0), ((9, 10, 3), 0), ((4, 9, 10), 1), ((2, 9, 10, 3), 1)]
)
@pytest.mark.parametrize("factor", [2, 3, 20])
def test_downscale_equals_a_plain_loop(shape, axis, dtype, factor):
    frames = np.random.default_rng(0).integers(256, size=(2, *shape)).astype(dtype)
    pixels = np.moveaxis(frames, (axis + 1, axis + 2), (0, 1)).astype(float)
    means = np.array(
        [
            [pixels[y : y + factor, x : x + factor].mean((0, 1)) for x in range(0, 10, factor)]
            for y in range(0, 9, factor)
        ]
    )
    if dtype is np.uint16:  # ids, of which the middle one is taken
        ys, xs = ([min(at + factor // 2, n - 1) for at in range(0, n, factor)] for n in (9, 10))
        means = pixels[ys][:, xs]
    expected = np.moveaxis(
        means if dtype is np.float32 else means.round(), (0, 1), (axis + 1, axis + 2)
    )
    assert_same(downscale(frames, factor, pixel_axes("x", shape, None)), expected.astype(dtype))


def test_downscale_reaches_the_finals(path):
    episode = record(
        counters(mode=SAME_STEP), path, sources={"x": "observations/pixels"}, downscale=4
    )[0]
    assert_same(episode.images["x"], np.stack([frame_of([0, 0, t])[:10, :12] for t in range(3)]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "nothing to record.*sources="),
        ({"sources": {"x": "render"}}, "render_mode is None"),
        ({"sources": {"x": "observations"}}, "holds no image"),
        ({"sources": {"x": "observations/rgb"}}, "no key 'rgb'"),
        ({"sources": {"x": "camera"}}, "The source of 'x' must be"),
        ({"sources": ["render"]}, "sources must map names"),
        ({"downscale": 0}, "downscale must be"),
    ],
)
def test_bad_arguments(path, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gr.RecordImages(gym.make_vec("CartPole-v1", 2), path, **arguments)
    assert not path.exists()


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (None, "a frame for each of 3 envs"),
        ([None] * 3, "images/render must get a frame of numbers"),
        (["text"] * 3, "images/render must get a frame of numbers"),
        (
            np.zeros((1, 8, 8, 3), np.uint8),
            r"a frame for each of 3 envs, got an array of shape \(1, 8, 8, 3\)",
        ),
        (np.zeros((3, 8, 3), np.uint8), "one frame, not a frame for each env"),
        ([np.zeros((size, 8, 3)) for size in (8, 8, 9)], "images/render is no array of shape"),
        (NotImplementedError, "cannot render"),
    ],
)
def test_bad_renders(path, frames, cause):
    def render():
        if frames is NotImplementedError:
            raise NotImplementedError
        return frames

    inner = counters()
    inner.render = render
    with pytest.raises(ValueError, match=cause):
        record(inner, path)
    assert len(gr.open_dataset(path)) == 0


def test_info_without_the_frame(path):
    with pytest.raises(ValueError, match="do not have a frame under 'camera'"):
        record(counters(), path, sources={"x": "infos/camera"})


def downscaled(path, shape, **arguments):
    sources = {"x": lambda observations, infos: np.zeros((1, *shape), np.uint8)}
    with gr.RecordImages(counters(1), path, sources=sources, downscale=2, **arguments) as envs:
        play(envs, 1)
    return gr.open_dataset(path).columns["images/x"].shape


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((84, 84, 6), None, (42, 42, 6)),
        ((48, 64, 9), None, (24, 32, 9)),
        ((6, 48, 64), None, (6, 24, 32)),
        ((32, 84, 84), None, (32, 42, 42)),
        ((4, 84, 84, 6), None, (4, 42, 42, 6)),
        ((20, 30, 40), (0, 1), (10, 15, 40)),
        ((20, 30, 40), {"x": (-2, -1)}, (20, 15, 20)),
    ],
)
def test_downscale_finds_height_and_width(path, shape, axes, expected):
    assert downscaled(path, shape, pixel_axes=axes) == expected


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        (None, r"Cannot tell which axes of images/x.*pixel_axes="),
        ((0, 3), "does not fit"),
        ((0, -3), "twice"),
        ("first", "two integers"),
        ({"y": (0, 1)}, "no sources"),
    ],
)
def test_downscale_does_not_guess(path, axes, cause):
    with pytest.raises(ValueError, match=cause):
        downscaled(path, (4, 4, 16), pixel_axes=axes)
    with pytest.raises(ValueError, match=cause):
        downscaled(path, (20, 30, 40), pixel_axes=axes)
