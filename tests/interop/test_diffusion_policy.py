import json
import shutil

import numpy as np
import pytest
import zarr

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from tests.comparing import assert_same, assert_same_episodes
from tests.interop.recordings import imported, plain_episodes, without_final

EPISODES = plain_episodes()


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "pusht" / "replay.zarr"
    root = zarr.open_group(path, mode="w", zarr_format=2)
    for name, ours in {"state": "state", "img": "image", "action": "actions"}.items():
        values = np.concatenate([e[ours][: len(e["actions"])] for e in EPISODES])
        root.create_array(f"data/{name}", data=values, chunks=(7, *values.shape[1:]))
    root["meta/episode_ends"] = np.array([6, 6, 7, 16, 20])
    root["meta/score"] = np.arange(5.0)
    return path


@pytest.mark.parametrize("zipped", [None, "", "pusht/replay.zarr"])
def test_a_folder_or_a_zip(source, tmp_path, zipped):
    if zipped is not None:
        place = (tmp_path, zipped) if zipped else (source,)
        source = shutil.make_archive(tmp_path / "replay", "zip", *place)
    dataset, notes = imported(source, tmp_path)
    for ours, theirs in zip(dataset, EPISODES, strict=True):
        expected = {"state": without_final(theirs["state"]), "img": without_final(theirs["image"])}
        assert_same(ours.observations, expected)
        assert_same(ours.actions, theirs["actions"])
        assert len(ours.missing_finals) == 2
    assert [episode.extras["score"][0] for episode in dataset] == [0, 2, 3, 4]
    for words in ("no rewards", "no steps: episode 1", "count as observations"):
        assert words in notes
    assert "chunks" not in notes


def test_an_export_to_a_zip(source, tmp_path):
    dataset, _ = imported(source, tmp_path)
    export_dataset(dataset, tmp_path / "out.zip", "diffusion-policy")
    with zarr.storage.ZipStore(tmp_path / "out.zip") as store:
        assert_same(
            zarr.open_group(store, mode="r")["data/img"][:], zarr.open(source)["data/img"][:]
        )
    assert_same_episodes(imported(tmp_path / "out.zip", tmp_path)[0], dataset)


def test_a_chunk_that_is_absent_is_refused(source, tmp_path):
    (source / "data/action/1.0").unlink()
    with pytest.raises(gr.DamagedDataError, match=r"data/action/1.0 is missing.*absent_is_zero"):
        imported(source, tmp_path)
    assert imported(source, tmp_path, absent_is_zero=True)[0].total_steps == 20


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"filters": [{"id": "pickle"}]}, "the codec 'pickle', which is not read"),
        ({"compressor": {"id": "imagecodecs_other"}}, "the codec 'imagecodecs_other'"),
        ({"shape": [19, 2]}, "episodes end at step 20"),
    ],
)
def test_an_array_that_is_not_read(source, tmp_path, change, words):
    file = source / "data/action/.zarray"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(gr.DatasetError, match=words):
        imported(source, tmp_path)
