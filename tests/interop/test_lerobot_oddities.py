"""LeRobot datasets as they are found in the wild."""

import io
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Dict
from PIL import Image

import gym_recorders as gr
from gym_recorders.interop import export_dataset, import_dataset
from tests.comparing import assert_same, assert_same_episodes
from tests.interop.recordings import SAMPLES, imported, needs_samples

CAMERA, STEPS, FPS = "observation.images.cam", 12, 20
GREYS = [np.full((32, 32, 3), 16 * step, np.uint8) for step in range(STEPS + 2)]


def write_table(file, columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, write_statistics="001" not in file.name)


def write_video(file, frames, stamps, given, stored):
    file.parent.mkdir(parents=True, exist_ok=True)
    exact = {"x265-params": "lossless=1:log-level=none"}
    codec, options = ("libx264", {"crf": "0"}) if given == "rgb24" else ("libx265", exact)
    with av.open(file, "w") as video:
        stream = video.add_stream(codec, FPS, options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames[0].shape[:2], stored
        for stamp, values in zip(stamps, frames, strict=True):
            frame = av.VideoFrame.from_ndarray(values, given)
            frame.pts = stamp
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def write_source(
    root, columns=(), features=(), frames=None, stamps=None, formats=("rgb24", "yuv444p")
):
    """Three episodes of version 3, each in files of its own."""
    names = {"motors": ["episode", "step"]}
    features = {"action": {"dtype": "float32", "shape": [2], "names": names}, **dict(features)}
    if frames is not None:
        features.setdefault(CAMERA, {"dtype": "video"})
    info = {"codebase_version": "v3.0", "fps": FPS, "total_episodes": 3, "features": features}
    info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    for index in range(3):
        at = {"chunk_index": 0, "file_index": index, "video_key": CAMERA}
        rows = {"action": [np.float32([index, step]) for step in range(STEPS)]}
        rows |= {"timestamp": np.arange(STEPS) / FPS, "episode_index": [index] * STEPS}
        write_table(
            root / info["data_path"].format(**at),
            rows | {"task_index": [0] * STEPS} | dict(columns),
        )
        if frames is not None:
            write_video(
                root / info["video_path"].format(**at),
                frames,
                stamps or range(len(frames)),
                *formats,
            )
    episodes = {"episode_index": range(3), "length": [STEPS] * 3}
    for prefix in ("data", f"videos/{CAMERA}"):
        episodes |= {f"{prefix}/chunk_index": [0] * 3, f"{prefix}/file_index": range(3)}
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", episodes)
    write_table(root / "meta/tasks.parquet", {"task_index": [0], "task": ["open it"]})
    (root / "meta/info.json").write_text(json.dumps(info, indent=4))
    return root


def frame_numbers(episode):
    return np.rint(episode["observations/images/cam"][:-1, 0, 0, 0] / 16).astype(int).tolist()


@pytest.mark.parametrize("late", [0.03 * (np.arange(STEPS) == 9), 1 / FPS])
def test_with_a_frame_for_each_row_timestamps_do_not_matter(path, tmp_path, late):
    write_source(path, {"timestamp": np.arange(STEPS) / FPS + late}, frames=GREYS[:STEPS])
    dataset, notes = imported(path, tmp_path)
    assert frame_numbers(dataset[1]) == list(range(STEPS))
    assert "matched by time" not in notes
    assert (dataset[1].labels, dataset.names) == (
        {"task": "open it"},
        {"actions": ["episode", "step"]},
    )


def test_otherwise_frames_are_matched_by_time_and_counted(path, tmp_path):
    stamps = [0, 1, 2, 5, 6, 7, 8, 9, 10, 11, 12]
    dataset, notes = imported(
        write_source(path, frames=[GREYS[x] for x in stamps], stamps=stamps), tmp_path
    )
    assert frame_numbers(dataset[2]) == [0, 1, 2, 2, 5, 5, 6, 7, 8, 9, 10, 11]
    assert "6 repeated, 3 skipped" in notes


@pytest.mark.parametrize(
    ("unit", "dtype", "metre"), [("mm", np.uint16, 1000), ("m", np.float32, 1)]
)
def test_depth_video(path, tmp_path, unit, dtype, metre):
    metres = np.linspace(0.2, 9, 32 * 32).reshape(32, 32)
    codes = np.rint(np.log((metres + 3.5) / 3.51) / np.log(13.5 / 3.51) * 4095).astype(np.uint16)
    feature = {"dtype": "video", "info": {"is_depth_map": True, "depth_unit": unit}}
    write_source(path, features={CAMERA: feature}, frames=[codes] * STEPS, formats=["gray12le"] * 2)
    dataset, _ = imported(path, tmp_path)
    depth = dataset[0]["observations/images/cam"]
    assert (depth.dtype, dataset.names["observations/images/cam"]) == (dtype, [unit])
    np.testing.assert_allclose(depth[3, ..., 0] / metre, metres, atol=0.003)


def test_a_deep_video_keeps_its_bits(path, tmp_path):
    levels = np.arange(1024, dtype=np.uint16).reshape(32, 32)
    write_source(path, frames=[levels] * STEPS, formats=["gray10le"] * 2)
    assert_same(imported(path, tmp_path)[0][0]["observations/images/cam"][0], levels)


def test_depth_as_tiff(path, tmp_path):
    depth, file = np.arange(1024, dtype=np.uint16).reshape(32, 32) * 63, io.BytesIO()
    Image.fromarray(depth).save(file, "TIFF")
    feature = {"dtype": "image", "info": {"is_depth_map": True, "depth_unit": "mm"}}
    write_source(
        path, {CAMERA: [{"bytes": file.getvalue(), "path": "x.tiff"}] * STEPS}, {CAMERA: feature}
    )
    dataset, notes = imported(path, tmp_path)
    assert_same(dataset[0]["observations/images/cam"][0], depth[..., None])
    assert "uint16 in millimetres" in notes


def test_nulls_and_language(path, tmp_path):
    said = [{"role": "user", "content": "größer", "camera": None}]
    columns = {
        "language_events": [said, None, []] + [None] * (STEPS - 3),
        "score": [None] + [7] * (STEPS - 1),
        "never": pa.array([None] * STEPS, pa.float32()),
        "observation.force": [[1.0, 2.0]] * (STEPS - 1) + [None],
    }
    with pytest.raises(gr.DatasetError, match=r"observation.force has nulls.*absent_is_zero"):
        imported(write_source(path, columns), tmp_path)
    dataset, notes = imported(path, tmp_path, absent_is_zero=True)
    extras = dataset[1].extras
    assert (json.loads(extras["language_events"][0]), extras["language_events"][1]) == (said, "")
    assert (extras["score"][:2].tolist(), extras["_score"][:2].tolist()) == ([0, 7], [False, True])
    assert not np.any(extras.get("_never", False))
    assert extras["is_null"]["observations"]["force"].tolist() == [False] * (STEPS - 1) + [True]
    assert "observation.force has nulls" in notes


def test_stale_indices_litter_and_a_camera_without_files(path, tmp_path):
    write_source(path, features={"observation.images.gone": {"dtype": "video"}})
    file = path / "meta/episodes/chunk-000/file-000.parquet"
    write_table(file, pq.read_table(file).to_pydict() | {"data/file_index": [0, 0, 1]})
    shutil.copy(file, file.with_name("file-000 copy.parquet"))
    for inner in list(path.rglob("*")):
        inner.with_name(f"._{inner.name}").write_bytes(b"\0\5\x16\7")
    dataset, notes = imported(path, tmp_path)
    assert [episode.actions[0, 0] for episode in dataset] == [0, 1, 2]
    assert "wrong data file" in notes
    assert "observation.images.gone is left out" in notes


@pytest.mark.parametrize("columns", [["actions"], "action"])
def test_columns_that_are_not_wanted_are_not_read(path, tmp_path, columns):
    write_source(path, frames=GREYS[:STEPS])
    next(path.glob("videos/*/*/file-000.mp4")).write_bytes(b"no video")
    dataset, _ = imported(path, tmp_path, columns=columns)
    assert list(dataset.columns) == ["actions", "rewards", "terminations", "truncations"]
    with pytest.raises(gr.DatasetError, match=r"no column 'acton'.*observations/images/cam"):
        imported(path, tmp_path, columns=["acton"])


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    ("pattern", "content", "words"),
    [
        ("data/*/", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("videos/*/*/", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("videos/*/*/", None, "is missing"),
        ("data/*/", b"PAR1", "is cut short or damaged"),
    ],
)
def test_each_trouble_is_named_and_can_be_skipped(path, tmp_path, index, pattern, content, words):
    file = next(write_source(path, frames=GREYS[:STEPS]).glob(f"{pattern}file-00{index}.*"))
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(gr.DamagedDataError, match=f"{file.name} {words}"):
        imported(path, tmp_path)
    result = import_dataset(path, tmp_path / "rest", skip_damaged=True)
    assert [e.actions[0, 0] for e in gr.open_dataset(tmp_path / "rest")] == [1 - index, 2]
    assert [line.split(":")[0] for line in result.skipped] == [f"episode {index}"]


def test_a_wrong_field_is_named_with_its_line(path, tmp_path):
    file = write_source(path) / "meta/info.json"
    file.write_text(text := file.read_text().replace('"float32"', "32"))
    line = text[: text.index('"dtype"')].count("\n") + 1
    with pytest.raises(
        gr.DatasetError, match=f"line {line}: the field features/action/dtype must be text"
    ):
        imported(path, tmp_path)


@needs_samples
def test_groot(tmp_path):
    options = {"frame_codec": "h264", "max_episode_steps": 471}  # the two longest have 470 steps
    dataset, notes = imported(SAMPLES / "groot", tmp_path, **options)
    with av.open(next(SAMPLES.glob("groot/videos/*/*/episode_000004.mp4"))) as video:
        expected = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    assert np.abs(np.int16(dataset[4]["observations/images/ego_view"][:-1]) - expected).mean() < 3
    assert (dataset.total_steps, "egoview is left out" in notes) == (2096, True)
    source = sum(file.stat().st_size for file in SAMPLES.glob("groot/**/*.*"))
    assert gr.summarize_dataset(dataset)["stored_bytes"] < 1.5 * source


@pytest.fixture
def robot(path):
    space = Dict(agent_pos=Box(0, 99, (2,), np.float64), depth=Box(0, 9999, (32, 64, 1), np.int16))
    with gr.DatasetWriter(path, space, Box(0, 1, (2,)), render_fps=10) as writer:
        for seed, tasks in enumerate([[{}, {"task": "lift"}, {}, {"task": "drop"}], [{}] * 4]):
            space.seed(seed)
            observations = {key: np.stack([space[key].sample() for _ in range(5)]) for key in space}
            ending = {"terminated": True, "truncated": False}
            writer.add_episode(observations, np.ones((4, 2)), None, extras=tasks, **ending)
    return gr.open_dataset(path)


def test_an_export_says_how_to_get_a_state(robot, tmp_path):
    notes = "\n".join(export_dataset(robot, tmp_path / "a", "lerobot").notes)
    assert 'rename={"observations/agent_pos": "observation.state"}' in notes
    rename = {"observations/agent_pos": "observation.state"}
    notes = export_dataset(robot, tmp_path / "b", "lerobot", rename=rename, robot_type="arm").notes
    assert not any("rename" in note for note in notes)
    info = json.loads((tmp_path / "b/meta/info.json").read_text())
    assert (info["robot_type"], info["features"]["observation.state"]["names"]) == (
        "arm",
        ["state_0", "state_1"],
    )
    assert info["features"]["observation.images.depth"]["info"] == {
        "is_depth_map": True,
        "depth_unit": "mm",
    }
    assert_same_episodes(imported(tmp_path / "b", tmp_path)[0], robot)
    with pytest.raises(ValueError, match="two columns the name 'action'"):
        export_dataset(
            robot, tmp_path / "c", "lerobot", rename={"observations/agent_pos": "action"}
        )


def test_an_export_has_statistics_and_tasks_for_each_episode(robot, tmp_path):
    notes = "\n".join(export_dataset(robot, tmp_path / "a", "lerobot").notes)
    rows = pq.read_table(next(tmp_path.glob("a/meta/episodes/*/*"))).to_pylist()
    assert [row["tasks"] for row in rows] == [["lift", "drop"], ["unknown"]]
    assert "extras/task is set on only some steps" in notes
    for row, episode in zip(rows, robot, strict=True):
        positions, depth = (episode.observations[key][:-1] for key in ("agent_pos", "depth"))
        np.testing.assert_allclose(row["stats/observation.agent_pos/std"], positions.std(0))
        np.testing.assert_allclose(row["stats/observation.agent_pos/q50"], np.median(positions, 0))
        np.testing.assert_allclose(row["stats/observation.images.depth/mean"], [[[depth.mean()]]])
    depth = np.concatenate([episode.observations["depth"][:-1] for episode in robot])
    overall = json.loads((tmp_path / "a/meta/stats.json").read_text())["observation.images.depth"]
    np.testing.assert_allclose(overall["std"], [[[depth.std()]]])


def test_an_8_bit_video_that_is_called_depth_stays_a_picture(path, tmp_path):
    feature = {"dtype": "video", "video_info": {"video.is_depth_map": True}, "shape": [None]}
    dataset, notes = imported(
        write_source(path, features={CAMERA: feature}, frames=GREYS[:STEPS]), tmp_path
    )
    assert (frame_numbers(dataset[0]), "lossy" in notes) == (list(range(STEPS)), True)
    assert "observations/images/cam" not in dataset.names
