"""What holds for all formats."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.interop import FORMATS, detection, export_dataset, import_dataset, importer
from gym_recorders.interop.foreign import Source
from gym_recorders.reader import steps as pieces
from tests.comparing import assert_same, assert_same_episodes, fingerprint
from tests.counters import counters, play
from tests.interop.recordings import imported, without_final, write_varied

EXPORTS = [name for name in FORMATS if name not in ("aloha", "imitation", "maniskill", "ogbench")]
WITH_FINALS = [name for name in EXPORTS if name != "diffusion-policy"]
each_format = pytest.mark.parametrize("format", EXPORTS)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return write_varied(tmp_path_factory.mktemp("varied") / "run.zarr", missing=[2])


FPS = {"lerobot": {"fps": 10}}


@pytest.fixture(scope="module")
def exports(varied, tmp_path_factory):
    paths = {format: tmp_path_factory.mktemp(format) / "größer-v0" for format in EXPORTS}
    for format, path in paths.items():
        export_dataset(varied, path, format, missing_finals="repeat")
    return paths


@pytest.fixture(scope="module")
def wholes(exports, tmp_path_factory):
    """Each export imported again, with its notes."""
    before = [fingerprint(path.parent) for path in exports.values()]
    found = {
        name: imported(path, tmp_path_factory.mktemp("back")) for name, path in exports.items()
    }
    assert [fingerprint(path.parent) for path in exports.values()] == before
    return found


@pytest.fixture
def copy(exports, format, tmp_path):
    source = exports[format]
    return (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / "copy")


def files_of(path):
    return [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]


def largest_file(path):
    data = [file for file in files_of(path) if "meta" not in file.parts]
    data = [file for file in data if file.suffix != ".json" and file.name != ".zattrs"]
    return max(data, key=lambda file: file.stat().st_size)


def write_one(path, observation_space, observations, action_space=None, actions=(0,), **fields):
    with gr.DatasetWriter(path, observation_space, action_space or spaces.Discrete(2)) as writer:
        rewards = np.ones(len(actions))
        writer.add_episode(
            observations, actions, rewards, terminated=True, truncated=False, **fields
        )
    return gr.open_dataset(path)


@pytest.mark.parametrize("format", WITH_FINALS)
def test_there_and_back_changes_nothing(varied, wholes, format):
    dataset, notes = wholes[format]
    assert_same_episodes(dataset, varied)
    assert dataset.observation_space == varied.observation_space
    assert dataset.action_space == varied.action_space
    assert list(dataset.metadata.values()) == [{"by": "größer"}]
    assert dataset.render_fps == 20
    assert notes == "Final observations that the source lacks are marked in missing_finals"


def test_diffusion_policy_loses_only_the_finals(varied, wholes):
    dataset, _ = wholes["diffusion-policy"]
    for ours, theirs in zip(dataset, varied, strict=True):
        states = [name for name in varied.columns if name.startswith(("observations", "images"))]
        assert sorted(ours.missing_finals) == sorted(states)
        for name in states:
            assert_same(ours[name], without_final(theirs[name]))
        for field in ("actions", "rewards", "terminations", "truncations", "extras", "seed"):
            assert_same(getattr(ours, field), getattr(theirs, field))
        assert_same(ours["infos/lives"][:-1], theirs["infos/lives"][:-1])
        assert not ours["infos/_lives"][-1]


@each_format
def test_short_stretches_give_the_same(varied, wholes, format, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 3 * 40_000)  # three steps
    export_dataset(varied, tmp_path / "cut-v0", format, missing_finals="repeat")
    assert_same_episodes(imported(tmp_path / "cut-v0", tmp_path)[0], wholes[format][0])


@each_format
def test_a_long_episode_is_never_in_memory_whole(format, path, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2**20)
    frames = np.broadcast_to(np.uint8(7), (501, 160, 160, 3))
    space = spaces.Box(0, 255, frames.shape[1:], np.uint8)
    dataset = write_one(path, space, frames, actions=np.zeros(500, int))
    detection.module_of(format)
    tracemalloc.start()
    try:
        export_dataset(dataset, tmp_path / "long-v0", format, **FPS.get(format, {}))
        import_dataset(tmp_path / "long-v0", tmp_path / "back", buffer_bytes=2**21)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < frames.size / 2


def test_executors_give_the_same_episodes(path, tmp_path):
    with gr.RecordDataset(counters(1), path, keys=["state"]) as envs:
        play(envs, 7)
    processes, threads = ProcessPoolExecutor(1, get_context("spawn")), ThreadPoolExecutor(3)
    with processes, threads:
        for format in EXPORTS:
            export_dataset(path, source := tmp_path / f"{format}-v0", format)
            alone, notes = imported(source, tmp_path)
            for executor in (processes, threads):
                together, same_notes = imported(source, tmp_path, executor=executor)
                assert_same_episodes(together, alone)
                assert (len(together.metadata), same_notes) == (3, notes)
            opened = importer.Import(Source(*detection.locate(source, format)))
            assert len(opened) == 3
            assert len(pickle.dumps(opened)) < 500


@each_format
def test_a_view_is_exported_in_its_order(varied, format, tmp_path):
    conversion = export_dataset(varied[[3, 0]], tmp_path / "view-v0", format)
    assert (conversion.format, conversion.episodes, conversion.steps) == (format, 2, 10)
    dataset, _ = imported(tmp_path / "view-v0", tmp_path)
    assert_same([e.actions for e in dataset], [varied[3].actions, varied[0].actions])


@pytest.mark.parametrize("format", WITH_FINALS)
def test_odd_keys_come_back_and_stay_inside(format, path, tmp_path):
    keys = ["a/b", "a_b", "..", "", "a.b", "größe", "state", 3]
    space = spaces.Dict([(key, spaces.Discrete(99)) for key in keys])
    values = {key: [index, index + 1] for index, key in enumerate(keys)}
    extras = dict.fromkeys(["index", "is_last", "obs", "action", "../../x", "seed", "mask"], 5)
    images = {"state": np.ones((2, 40, 40, 3), np.uint8)}
    dataset = write_one(path, space, values, extras=extras, images=images)
    notes = export_dataset(dataset, tmp_path / "odd-v0", format, **FPS.get(format, {})).notes
    assert any("is named" in note for note in notes)
    assert {child.name for child in tmp_path.iterdir()} == {"run.zarr", "odd-v0"}
    assert_same_episodes(imported(tmp_path / "odd-v0", tmp_path)[0], dataset)


@pytest.mark.parametrize("format", WITH_FINALS)
def test_every_dtype_is_kept(format, path, tmp_path):
    dtypes = ["bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64"]
    extras = {name: np.array([[1, 0]], name) for name in dtypes}
    extras["uint64"][0, 0], extras["int64"][0, 0], extras["float64"][0, 0] = (
        2**64 - 1,
        1 - 2**63,
        0.1,
    )
    extras["float32"][0, 0], extras["one"] = np.nan, np.ones((1, 1))
    action_space = spaces.Tuple([spaces.Discrete(3)])
    dataset = write_one(path, spaces.Discrete(3), [1, 2], action_space, ([2],), extras=extras)
    export_dataset(dataset, tmp_path / "types-v0", format, **FPS.get(format, {}))
    assert_same_episodes(imported(tmp_path / "types-v0", tmp_path)[0], dataset)


@pytest.mark.parametrize("format", ["lerobot", "rlds"])
def test_a_dataset_of_images_alone(format, path, tmp_path):
    with gr.RecordImages(counters(1), path) as envs:
        play(envs, 4)
    export_dataset(path, tmp_path / "images", format)
    assert_same_episodes(imported(tmp_path / "images", tmp_path)[0], gr.open_dataset(path))
    with pytest.raises(ValueError, match="Minari needs observations"):
        export_dataset(path, tmp_path / "images-v0", "minari")


@each_format
def test_a_folder_around_it_or_a_file_inside_it_is_enough(exports, format):
    found = detection.locate(exports[format], None)
    assert found[0] == format
    for path in (exports[format].parent, *files_of(exports[format])):
        assert detection.locate(path, None) == found


@each_format
def test_json_may_have_a_bom_and_crlf(wholes, format, copy, tmp_path):
    for file in files_of(copy):
        if file.suffix == ".json" or file.name == ".zattrs":
            text = json.dumps(json.loads(file.read_text()), indent=1, ensure_ascii=False)
            file.write_text(text, "utf-8-sig", newline="\r\n")
    assert_same_episodes(imported(copy, tmp_path)[0], wholes[format][0])


@each_format
def test_a_file_that_is_cut_short_is_named_and_leaves_nothing(format, copy, tmp_path):
    file = largest_file(copy)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    name = file.parent if format == "diffusion-policy" else file
    with pytest.raises(gr.DamagedDataError, match=re.escape(f"{name} is cut short")) as error:
        import_dataset(copy, tmp_path / "new")
    assert "\n" not in str(error.value)
    assert not (tmp_path / "new").exists()


@each_format
def test_a_failed_export_leaves_nothing(format, path, tmp_path):
    dataset = write_varied(path)
    next(path.glob("parts/*/steps/actions/c.*")).unlink()
    with pytest.raises(gr.DamagedDataError):
        export_dataset(dataset, tmp_path / "out-v0", format)
    assert list(tmp_path.iterdir()) == [path]


def test_mistakes_in_an_import(exports, varied, tmp_path):
    new = tmp_path / "new"
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "rollouts.pkl").write_bytes(pickle.dumps([]))
    for format in ("robomimic", "rlds"):
        (tmp_path / format).symlink_to(exports[format])
    for source, path, format, error, words in [
        (tmp_path / "absent", new, None, FileNotFoundError, "nothing to import"),
        ("s3://bucket/data", new, None, ValueError, "must be local"),
        (tmp_path / "notes.txt", new, None, gr.DatasetError, "no dataset in any"),
        (tmp_path / "notes.txt", new, "robomimic", gr.DatasetError, "neither HDF5 nor a zip file"),
        (tmp_path / "rollouts.pkl", new, None, gr.DatasetError, "is a pickle"),
        (tmp_path, new, None, gr.DatasetError, "holds 2 datasets"),
        (varied.catalog.locations[0], new, None, gr.DatasetError, "dataset already"),
        (exports["rlds"], new, "lerobot", gr.DatasetError, "no lerobot dataset"),
        (exports["rlds"], new, "csv", ValueError, "Choose from minari"),
        (exports["rlds"], exports["rlds"] / "new", None, ValueError, "lies inside"),
        (exports["rlds"], tmp_path, None, FileExistsError, "exists already"),
    ]:
        with pytest.raises(error, match=words):
            import_dataset(source, path, format=format)
    with pytest.raises(gr.DatasetError, match="links to outside"):
        import_dataset(tmp_path, new, format="rlds")
    assert import_dataset(tmp_path / "rlds", new).format == "rlds"


def test_mistakes_in_an_export(varied, path, tmp_path):
    new = tmp_path / "new"
    ragged = write_one(path, spaces.Sequence(spaces.Discrete(3)), [(1,), (1, 2)])
    for dataset, target, format, options, error, words in [
        (varied, new, "imitation", {}, ValueError, "Demonstrations"),
        (varied, new, "rlds", {"video": True}, ValueError, "lerobot only"),
        (varied, new, "lerobot", {"fps": 0}, ValueError, "above 0"),
        (varied, "gs://bucket/x", "rlds", {}, ValueError, "must be local"),
        (varied, tmp_path, "rlds", {}, FileExistsError, "exists already"),
        (varied[:0], new, "rlds", {}, ValueError, "empty"),
        (ragged, new, "minari", {}, ValueError, "observations is a Sequence"),
        (path, path / "out", "rlds", {}, ValueError, "lies inside"),
    ]:
        with pytest.raises(error, match=words):
            export_dataset(dataset, target, format, **options)
    assert list(tmp_path.iterdir()) == [path]


def test_extras_are_imported_on_use_and_named_when_absent(exports, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["h5py", "pyarrow", "pandas", "av", "PIL", "google.protobuf"]))
from gym_recorders.interop import import_dataset
print(import_dataset(sys.argv[1], "first").episodes)
import_dataset(sys.argv[2], "second")
"""
    command = [sys.executable, "-c", script, exports["diffusion-policy"], exports["robomimic"]]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.stdout == "4\n"
    assert result.stderr.endswith('pip install "gym-recorders[robomimic]"\n')


@pytest.mark.parametrize("format", WITH_FINALS)
def test_only_some_columns(varied, exports, format, tmp_path):
    wanted = ["observations/arm/grip/1", "infos/lives"]
    dataset, _ = imported(exports[format], tmp_path, columns=wanted)
    assert_same_episodes(dataset, gr.save_dataset(varied, tmp_path / "copy", columns=wanted))
