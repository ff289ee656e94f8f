"""An import gives the source's facts or refuses, and an export invents nothing."""

import json
import shutil

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Discrete

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from gym_recorders.interop.containers import tfrecord
from tests.comparing import assert_same, assert_same_episodes
from tests.interop.recordings import imported
from tests.platforms import needs_posix

LINE = Box(-99, 99, (1,))


def walk(start, steps):
    return np.arange(start, start + steps, dtype=np.float32)[:, None]


def write_demos(path, lengths, **env_kwargs):
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": env_kwargs})
        for number, length in enumerate(lengths):
            demo = file.create_group(f"data/demo_{number}")
            demo["obs/state"] = demo["actions"] = walk(10 * number, length)
            demo["rewards"], demo["dones"] = np.ones(length), np.arange(length) == length - 1
    return path


def write_walks(path, endings, space=LINE, **options):
    """Each step adds 1. An ending is whether it terminated, and whether it has its final."""
    with gr.DatasetWriter(path, space, LINE, **options) as writer:
        for take, (terminated, has_final) in enumerate(endings):
            writer.add_episode(
                walk(10 * take, 3 + has_final).reshape(-1, *space.shape),
                walk(10 * take, 3),
                [1, 2, 3],
                terminated=terminated,
                truncated=not terminated,
                missing_finals=[] if has_final else ["observations"],
                labels={"take": take},
            )
    return gr.open_dataset(path)


def test_a_time_limit_is_no_termination(tmp_path):
    def terminated(source, **options):
        return imported(source, tmp_path, **options)[0].episodes["terminated"].tolist()

    assert terminated(write_demos(tmp_path / "stated.h5", [5, 3, 5], horizon=5)) == [0, 1, 0]
    assert terminated(write_demos(tmp_path / "varied.h5", [5, 3, 4])) == [1, 1, 1]
    with pytest.raises(gr.DatasetError, match=r"give max_episode_steps=5 .* give 6"):
        terminated(doubtful := write_demos(tmp_path / "doubtful.h5", [5, 3, 5]))
    assert terminated(doubtful, max_episode_steps=5) == [0, 1, 0]
    assert terminated(doubtful, max_episode_steps=6) == [1, 1, 1]


def test_no_transition_crosses_a_reset(tmp_path):
    states = np.concatenate([walk(0, 3), walk(50, 3)])
    with h5py.File(tmp_path / "flat.hdf5", "w") as file:
        file["observations"], file["next_observations"] = states, states + 1
        file["actions"], file["terminals"] = states, np.zeros(6, bool)
    dataset, _ = imported(tmp_path / "flat.hdf5", tmp_path)
    assert [x.observations[:, 0].tolist() for x in dataset] == [[0, 1, 2, 3], [50, 51, 52, 53]]


@pytest.mark.parametrize("demo", [0, 1])
@pytest.mark.parametrize("unwritten", [None, {}, {"chunks": (1,)}])
def test_absent_rewards_do_not_become_zeros(tmp_path, demo, unwritten):
    with h5py.File(source := write_demos(tmp_path / "demos.h5", [2, 3]), "a") as file:
        del file[f"data/demo_{demo}/rewards"]
        if unwritten is not None:
            file.create_dataset(f"data/demo_{demo}/rewards", (2 + demo,), float, **unwritten)
    with pytest.raises(gr.DatasetError, match=r"rewards.*absent_is_zero=True"):
        imported(source, tmp_path)
    assert imported(source, tmp_path, skip_damaged=True)[0].episodes["return"] == [3 - demo]
    returns = imported(source, tmp_path, absent_is_zero=True)[0].episodes["return"]
    assert returns.tolist() == [[0, 3], [2, 0]][demo]


def test_a_later_episodes_wider_dtype_is_kept(tmp_path):
    with h5py.File(source := write_demos(tmp_path / "demos.h5", [2, 3]), "a") as file:
        del file["data/demo_1/actions"]
        file["data/demo_1/actions"] = np.full((3, 1), 0.1)
    assert_same(imported(source, tmp_path)[0][1].actions, np.full((3, 1), 0.1))


def test_rldss_last_reward_counts(path, tmp_path):
    export_dataset(write_walks(path, [(True, True)]), source := tmp_path / "rlds", "rlds")
    (source / "gym_recorders.json").unlink()
    example = tfrecord.read(shard := next(source.glob("*.tfrecord*")), 0)
    example.features.feature["steps/reward"].bytes_list.value[-1] = np.float64(10).tobytes()
    with shard.open("wb") as file:
        tfrecord.write(file, example)
    assert imported(source, tmp_path)[0][0].rewards.tolist() == [1, 2, 13]


def test_a_manifest_follows_its_episodes(path, tmp_path):
    export_dataset(write_walks(path, [(False, True)] * 3), source := tmp_path / "x.h5", "robomimic")
    with h5py.File(source, "a") as file:
        file.move("data/demo_0", "data/demo_3")
        file["data/demo_3/actions"][0] = 77
    dataset, notes = imported(source, tmp_path)
    assert [episode.labels.get("take") for episode in dataset] == [1, 2, None]
    assert "changed after their export" in notes


@needs_posix
def test_links_are_followed_only_into_the_blobs_of_a_cache(path, tmp_path):
    repository = tmp_path / "datasets--me--walks"
    source = repository / "snapshots/abc"
    export_dataset(dataset := write_walks(path, [(False, True)]), source, "lerobot", fps=10)
    (repository / "blobs").mkdir()
    for number, file in enumerate(list(filter(lambda x: x.is_file(), source.rglob("*")))):
        file.symlink_to(file.rename(repository / "blobs" / str(number)))
    assert_same_episodes(imported(source, tmp_path)[0], dataset)
    elsewhere = shutil.copytree(source, tmp_path / "download", symlinks=True)
    with pytest.raises(gr.DatasetError, match="links to outside"):
        imported(elsewhere, tmp_path)


@pytest.mark.parametrize("format", ["minari", "rlds", "d4rl"])
def test_no_last_observation_is_made_up(path, tmp_path, format):
    dataset = write_walks(path, [(False, False), (True, True), (True, False)])

    def walked(view, name, **options):
        export_dataset(view, tmp_path / name, format, **options)
        again, _ = imported(tmp_path / name, tmp_path)
        return [(x.observations[:, 0].tolist(), x.terminations[-1], x.rewards.sum()) for x in again]

    expected = [([0, 1, 2], False, 3), ([10, 11, 12, 13], True, 6), ([20, 21, 22], False, 3)]
    assert walked(dataset[:2], "a-v0") == expected[:2]
    with pytest.raises(ValueError, match='missing_finals="drop"'):
        walked(dataset, "b-v0")
    assert walked(dataset, "c-v0", missing_finals="drop") == expected


def test_minari_gets_a_discretes_dtype(path, tmp_path):
    (space := Discrete(99)).dtype = np.dtype(np.uint8)
    dataset = write_walks(path, [(True, True)], space)
    export_dataset(dataset, tmp_path / "walk-v0", "minari")
    stated = json.loads((tmp_path / "walk-v0/data/metadata.json").read_text())["observation_space"]
    assert json.loads(stated)["dtype"] == dataset.observation_space.dtype.name


def test_no_frame_rate_is_made_up(path, tmp_path):
    for rate in (10, 50):
        dataset = write_walks(path, [(True, True)], render_fps=rate)
    with pytest.raises(ValueError, match=r"differs.*10.*50.*Give fps="):
        export_dataset(dataset, tmp_path / "out", "lerobot")


def test_lerobots_statistics_are_those_of_its_rows(path, tmp_path):
    states = np.random.default_rng(0).normal([[[0]], [[0]], [[40]]], size=(3, 21, 1))
    states[:, -1] = 1000  # the finals, which are no rows
    depth = np.abs(states[..., None].astype(np.float32)) * np.ones((32, 32), np.float32)
    depth[0, 0, 0, 0] = np.inf
    with gr.DatasetWriter(path, Box(-1e4, 1e4, (1,), float), LINE, render_fps=10) as writer:
        for own, frames in zip(states, depth, strict=True):
            ending = {"terminated": True, "truncated": False}
            writer.add_episode(own, walk(0, 20), None, images={"depth": frames}, **ending)
    export_dataset(path, tmp_path / "out", "lerobot")
    stated = json.loads((tmp_path / "out/meta/stats.json").read_text())
    rows, pixels = states[:, :-1], depth[:, :-1][np.isfinite(depth[:, :-1])]
    for key, function in {
        "max": np.max,
        "mean": np.mean,
        "std": np.std,
        "q10": lambda x: np.quantile(x, 0.1),
        "q90": lambda x: np.quantile(x, 0.9),
    }.items():
        assert stated["observation.state"][key] == [pytest.approx(function(rows))]
        if key != "q90":  # which lies between two frames
            found = stated["observation.images.depth"][key]
            assert found == [[[pytest.approx(function(pixels), rel=1e-3)]]]


@pytest.mark.parametrize(
    ("shape", "alpha", "is_camera"),
    [((3, 40, 48), 7, True), ((40, 48, 4), 255, True), ((40, 48, 4), 7, False)],
)
def test_other_forms_of_camera_reach_lerobot_and_come_back(path, tmp_path, shape, alpha, is_camera):
    frames = np.random.default_rng(0).integers(256, size=(3, *shape), dtype=np.uint8)
    frames[..., -1] = alpha
    with gr.DatasetWriter(path, LINE, LINE, render_fps=10) as writer:
        ending = {"terminated": True, "truncated": False}
        writer.add_episode(walk(0, 3), walk(0, 2), None, images={"wrist": frames}, **ending)
    notes = export_dataset(path, out := tmp_path / "out", "lerobot").notes
    features = json.loads((out / "meta/info.json").read_text())["features"]
    assert features.get("observation.images.wrist", {}).get("shape") == (
        [40, 48, 3] * is_camera or None
    )
    assert any("wrist is no camera" in note for note in notes) != is_camera
    assert_same(imported(out, tmp_path)[0][0].images["wrist"], frames)


def test_lerobots_language_columns_keep_their_form(path, tmp_path):
    said = {"role": "user", "content": "go", "style": None, "camera": None, "tool_calls": ["{}"]}
    original = {"lerobot": {"features": {"language_events": {"dtype": "language"}}}}
    with gr.DatasetWriter(path, LINE, LINE, render_fps=10, metadata=original) as writer:
        extras = {"language_events": [json.dumps([said]), ""], "language_persistent": "my own"}
        writer.add_episode(
            walk(0, 3), walk(0, 2), None, extras=extras, terminated=True, truncated=False
        )
    export_dataset(path, out := tmp_path / "out", "lerobot")
    rows = pq.read_table(out / "data/chunk-000/file-000.parquet")
    assert rows["language_events"].to_pylist() == [[said], []]
    assert "language_persistent" not in rows.column_names
    assert_same_episodes(imported(out, tmp_path)[0], gr.open_dataset(path))


def test_another_storage_format_of_lerobot_is_named(path, tmp_path):
    export_dataset(write_walks(path, [(True, True)]), out := tmp_path / "out", "lerobot", fps=10)
    info = json.loads((out / "meta/info.json").read_text()) | {"storage_format": "lance"}
    (out / "meta/info.json").write_text(json.dumps(info))
    with pytest.raises(gr.DatasetError, match="storage_format 'lance'"):
        imported(out, tmp_path)
