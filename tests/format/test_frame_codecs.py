import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import zarr
from gymnasium.vector import AutoresetMode

import gym_recorders as gr
from gym_recorders.format.codecs.registry import picture_codec
from tests.cameras import CODECS, Camera, assert_filmed, cameras, film, record_cameras, view_of
from tests.comparing import assert_same, assert_same_episodes
from tests.doc_pages import ROOT, blocks
from tests.forging import forge_record, read_record
from tests.timed_commits import commit_now

each_codec = pytest.mark.parametrize("codec", CODECS)
each_lossy = pytest.mark.parametrize("codec", ["jpeg", "h264"])
ENDED = {"terminated": True, "truncated": False}


def lossy_keys(codec):
    return () if codec == "delta" else ("rgb",)


def write_frames(path, frames, codec, **options):
    with gr.DatasetWriter(path, None, None, frame_codec=codec, part="p", **options) as writer:
        writer.add_episode(None, None, np.zeros(len(frames) - 1), images={"x": frames}, **ENDED)
    return gr.open_dataset(path)


@each_codec
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    "options", [{}, {"buffer_bytes": 1}, {"buffer_bytes": 2**21}, {"episode_trigger": bool}]
)
def test_each_frame_is_that_of_its_step(path, small_files, codec, mode, options):
    with gr.RecordDataset(cameras(autoreset_mode=mode), path, frame_codec=codec, **options) as envs:
        envs.reset(seed=0)
        film(envs, 60)
    dataset = gr.open_dataset(path)
    assert len(dataset) > 10
    for episode in dataset:
        assert_filmed(episode.observations, lossy_keys(codec))
    batch = dataset.transitions().batches(64, seed=0)[0]
    assert_filmed(batch["next_observations"], lossy_keys(codec))
    assert gr.verify_dataset(path).ok


@each_lossy
def test_a_bare_lossy_name_takes_only_colour_frames(path, codec):
    columns = record_cameras(path, codec).columns
    assert {name for name, info in columns.items() if info.lossy} == {"observations/rgb"}
    assert columns["observations/rgb"].codec == {"jpeg": "jpeg:90", "h264": "h264:21"}[codec]
    assert columns["observations/grey"].codec is None


@each_lossy
def test_codecs_by_column(path, codec):
    dataset = record_cameras(path, {"observations": "delta", "observations/grey": codec})
    assert [dataset.columns[f"observations/{k}"].codec for k in ("rgb", "time")] == ["delta", None]
    assert_filmed(dataset[2].observations, ["grey"])


@pytest.mark.parametrize(
    ("codec", "message"),
    [
        ("png", "A frame codec is"),
        ("jpeg:101", "quality of jpeg is from 1 to 100"),
        ({"observations/depth": "h264"}, "h264 cannot store observations/depth.*float32"),
        ({"actions": "delta"}, "delta cannot store actions"),
        ({"observations/rbg": "jpeg"}, "names 'observations/rbg'.*observations/rgb"),
        ({"infos/frame": "jpeg"}, "infos and extras have no codecs"),
    ],
)
def test_a_wrong_choice_is_refused_at_construction(path, codec, message):
    with pytest.raises(ValueError, match=message):
        gr.RecordDataset(cameras(), path, frame_codec=codec)
    assert not path.exists()


@each_lossy
def test_a_missing_library_is_named_at_construction(path, monkeypatch, codec):
    monkeypatch.delitem(sys.modules, f"gym_recorders.format.codecs.{codec}", raising=False)
    monkeypatch.setitem(sys.modules, {"jpeg": "simplejpeg", "h264": "av"}[codec], None)
    with pytest.raises(ModuleNotFoundError, match=rf"gym-recorders\[{codec}\]"):
        gr.RecordDataset(cameras(), path, frame_codec=codec)


@each_lossy
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3, 3), (17, 1), (33, 31, 1), (3, 301, 3)])
def test_any_size(path, codec, shape):
    frames = np.broadcast_to(np.uint8(np.arange(11) * 20 + 20), (*shape[::-1], 11)).T
    stored = write_frames(path, frames, {"images/x": codec})[0].images["x"]
    assert stored.shape == frames.shape
    assert np.abs(np.int16(stored) - frames).max() <= 6


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.float32, np.complex128])
def test_delta_keeps_every_bit_and_gains_on_a_still_scene(tmp_path, dtype):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2 if dtype is bool else 256, (1, 64, 256), np.uint8).repeat(600, 0)
    bits[np.arange(600), np.arange(600) % 64] = 1
    bits[300:] ^= rng.integers(0, 2, (64, 256), np.uint8)  # the scene changes
    sizes = []
    for codec in ("delta", None):
        options = {"buffer_bytes": 2**21}
        dataset = write_frames(tmp_path / str(codec), bits.view(dtype), codec, **options)
        assert dataset[0].images["x"].tobytes() == bits.tobytes()
        sizes.append(gr.summarize_dataset(dataset)["columns"]["images/x"]["stored_bytes"])
    assert sizes[0] < sizes[1] / 2


@each_codec
def test_a_committed_frame_keeps_its_value(path, small_files, codec):
    seen = []
    with gr.RecordDataset(cameras(2), path, frame_codec=codec, flush_interval=1e6) as envs:
        envs.reset(seed=0)
        for step in range(22):
            film(envs, 1 + step % 2)
            envs.flush() if step % 5 == 3 else commit_now(envs)
            dataset = gr.open_dataset(path, unfinished=True)
            seen.append((dataset, [episode.observations for episode in dataset]))
            assert gr.verify_dataset(path).ok
    for dataset, observations in seen:
        assert_same([episode.observations for episode in dataset], observations)
        again = gr.open_dataset(path, snapshot=dataset.snapshot, unfinished=True)
        assert_same([episode.observations for episode in again], observations)
        assert_filmed(observations[-1], lossy_keys(codec))


def test_a_missing_final_repeats_the_last_frame_exactly(path):
    frames = np.stack([view_of(time)["rgb"] for time in range(5)])
    with gr.DatasetWriter(path, None, None, frame_codec="h264") as writer:
        arguments = {"images": {"x": frames}, "missing_finals": ["images"], **ENDED}
        writer.add_episode(None, None, np.zeros(5), **arguments)
    stored = gr.open_dataset(path)[0].images["x"]
    assert_same(stored[-1], stored[-2])


def test_parts_with_different_codecs_are_one_dataset(path):
    for index, codec in enumerate([None, *CODECS]):
        dataset = record_cameras(path, codec, steps=20, part=f"p{index}")
    info = dataset.columns["observations/rgb"]
    assert (info.codec, info.lossy) == ("delta, h264:21, jpeg:90, plain", True)
    assert_filmed(dataset.transitions().batches(200, seed=0)[0]["next_observations"], ["rgb"])


def test_small_arrays_with_and_without_a_codec_are_one_column(path):
    values = np.arange(40 * 6).reshape(40, 2, 3)
    for codec in (None, {"observations": "delta"}):
        with gr.DatasetWriter(
            path, gym.spaces.Box(0, 999, (2, 3), int), None, frame_codec=codec
        ) as writer:
            writer.add_episode(values, None, None, **ENDED)
    batch = gr.open_dataset(path).windows({"x": ("observations", 1)}).batches(78, shuffle=False)[0]
    assert_same(batch["x"], np.concatenate([values[1:]] * 2))


@each_lossy
def test_a_copy_keeps_the_codec_or_remembers_the_loss(tmp_path, codec):
    dataset = record_cameras(tmp_path / "a", {"*": "delta", "observations/rgb": codec})
    assert gr.save_dataset(dataset, tmp_path / "b").columns == dataset.columns
    exact = gr.save_dataset(dataset, tmp_path / "c", frame_codec={"observations/rgb": "plain"})
    assert_same_episodes(exact, dataset)
    rgb, depth = (exact.columns[f"observations/{key}"] for key in ("rgb", "depth"))
    assert (rgb.codec, rgb.lossy, depth.codec, depth.lossy) == (None, True, "delta", False)


@each_codec
def test_replay_compares_all_but_lossy_frames(path, codec):
    result = gr.replay_dataset(record_cameras(path, codec), make_env=Camera)
    assert result.ok
    assert result.not_compared == ["observations/rgb (lossy)"] * (codec != "delta")


@each_lossy
def test_zarr_finds_the_codec_by_itself(path, tmp_path, codec):
    episode = record_cameras(path, codec, part="p")[0]
    code = "import sys, zarr, numpy; numpy.save(sys.argv[2], zarr.open(sys.argv[1], mode='r')[:])"
    array, saved = path / "parts/p/steps/observations/rgb", tmp_path / "all.npy"
    subprocess.run([sys.executable, "-c", code, array, saved], check=True)
    assert np.load(saved).shape[:2] == (50, 3)
    assert_same(np.load(saved)[: len(episode), episode.env], episode.observations["rgb"][:-1])


def test_the_recipe_reads_delta_frames_with_zarr_alone(path):
    episode = record_cameras(path, "delta", part="p")[3]
    recipe = next(block for block in blocks(ROOT / "docs/format.md") if "delta_frame" in block)
    names = {"np": np}
    exec(recipe[recipe.index("def ") : recipe.index("part = ")], names)
    part, start = (
        zarr.open(path / "parts/p", mode="r"),
        int(gr.open_dataset(path).episodes["start"][3]),
    )
    assert part["steps/bases/observations/depth"][start, episode.env] >= 0
    frame = names["delta_frame"](part, "observations/depth", start, episode.env)
    assert_same(frame, episode.observations["depth"][0])


def test_a_residual_does_not_pass_for_a_frame(path):
    record_cameras(path, "delta", part="p")
    assert "rgb" not in zarr.open(path / "parts/p/steps/observations", mode="r")
    assert read_record(path)["format"] == 2


@each_codec
def test_verify_names_exactly_the_episodes_that_damage_reaches(path, tmp_path, small_files, codec):
    record_cameras(path, codec, steps=20, part="p")
    files = sorted(path.glob("parts/p/**/rgb/c.*"))
    assert any("backgrounds" in file.parts for file in files) == (codec == "delta")
    for file in {file.parent: file for file in files}.values():
        copy = shutil.copytree(path, tmp_path / "copy", dirs_exist_ok=True)
        (copy / file.relative_to(path)).write_bytes(b"?" + file.read_bytes()[1:])
        unreadable = []
        for episode in gr.open_dataset(copy):
            try:
                assert_filmed(episode.observations, lossy_keys(codec))
            except gr.DamagedDataError:
                unreadable.append(episode.id)
        result = gr.verify_dataset(copy)
        assert not result.ok
        assert result.damaged_episodes == unreadable


@each_lossy
def test_a_hostile_chunk_is_an_error(codec):
    rng, frames = np.random.default_rng(0), np.stack([view_of(t)["rgb"] for t in range(4)])
    frames = frames[: 4 if codec == "h264" else 1]
    coder, out = picture_codec(codec)(20, frames.shape[1:]), np.empty((1, frames.size), np.uint8)
    data = coder.encode_frames(frames)
    coder.decode([data], out)
    expected, large = out.copy(), np.zeros((1, 1600, 1600, 3), np.uint8)
    for wrong in (b"", data[:-9], picture_codec(codec)(20, large.shape[1:]).encode_frames(large)):
        with pytest.raises(ValueError):  # noqa: PT011 (the libraries' messages vary)
            coder.decode([wrong], out)
    refused = 0
    for _ in range(200):
        changed = np.frombuffer(data, np.uint8).copy()
        changed[rng.integers(0, min(len(data), rng.choice([60, 700, 10**6])), 3)] = rng.integers(
            256
        )
        try:
            coder.decode([changed.tobytes()], out)
        except ValueError:
            refused += 1
    assert refused > 50
    coder.decode([data], out)
    assert_same(out, expected)


@pytest.mark.parametrize("claim", ["h264:20", "delta", "jpeg:0", 5])
def test_a_record_cannot_claim_a_codec_that_does_not_fit(path, claim):
    record_cameras(path, None, steps=3, part="p")
    record = read_record(path)
    next(c for c in record["columns"] if c["keys"][-1] == "depth")["codec"] = claim
    forge_record(path, record)
    with pytest.raises(gr.DamagedDataError, match=r"parts/p/zarr\.json".replace("/", ".")):
        gr.open_dataset(path)


def test_a_codec_that_reaches_no_column_warns(path):
    with pytest.warns(gr.RecordingWarning, match=r"h264 applies to no column.*\(4, 84, 84\)"):
        dataset = write_frames(path, np.zeros((3, 4, 84, 84), np.uint8), "h264")
    assert dataset.columns["images/x"].codec is None


def test_the_recorders_of_a_stack_join_their_choices(path):
    envs = gr.RecordDataset(cameras(), path, keys=["depth"], frame_codec="delta")
    sources = {"front": "observations/rgb"}
    with pytest.raises(ValueError, match="conflict in frame_codec"):
        gr.RecordImages(envs, path, sources=sources, frame_codec="jpeg")
    with gr.RecordImages(envs, path, sources=sources, frame_codec={"images": "jpeg"}) as envs:
        envs.reset(seed=0)
        film(envs, 2)
    codecs = [info.codec for info in gr.open_dataset(path).columns.values() if info.is_image]
    assert codecs == ["delta", "jpeg:90"]


def test_a_misspelt_camera_is_refused_before_any_episode_is_chosen(path):
    options = {"frame_codec": {"images/frnt": "jpeg"}, "episode_trigger": lambda k: k > 10**6}
    with gr.RecordImages(cameras(), path, sources={"front": "observations/rgb"}, **options) as envs:
        with pytest.raises(ValueError, match=r"'images/frnt'.*images/front"):
            envs.reset()


def test_actions_are_never_taken_for_frames(path):
    frames, space = np.stack([view_of(0)["rgb"]] * 2), Camera.observation_space["rgb"]
    with gr.DatasetWriter(path, space, space, frame_codec="jpeg") as writer:
        writer.add_episode(frames, frames[:1], None, **ENDED)
    assert_same(gr.open_dataset(path)[0].actions, frames[:1])


@pytest.mark.parametrize(
    "options", [{}, {"buffer_bytes": 2**20}, {"keep_last_bytes": 2**22}], ids=str
)
def test_delta_follows_a_scene_that_keeps_changing(tmp_path, options):
    """Each step redraws one line, so that no background lasts."""
    rng, frames = np.random.default_rng(0), np.zeros((1500, 3, 64, 64), np.uint8)
    frames[0] = rng.integers(0, 256, frames[0].shape)
    for step in range(1, len(frames)):
        frames[step] = frames[step - 1]
        frames[step, :, step % 64] = rng.integers(0, 256, (3, 64))
    with gr.DatasetWriter(tmp_path / "a", None, None, frame_codec="delta", **options) as writer:
        for rows in np.split(np.arange(1500), [5, 6, *range(17, 1500, 50)]):
            ends, rewards = rows[:, None] % [70, 90, 110] == 69, np.tile(rows[:, None], 3)
            writer.add_rollout(None, None, rewards, ends, 0 * ends, images={"a": frames[rows]})
            writer.flush()
    dataset = gr.open_dataset(tmp_path / "a")
    for episode in dataset:
        assert_same(episode.images["a"][:-1], frames[episode.rewards.astype(int), episode.env])
    assert gr.summarize_dataset(dataset)["stored_bytes"] < frames.nbytes / 4
    assert gr.verify_dataset(dataset).ok
