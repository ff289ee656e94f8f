"""Files are laid out as robomimic's scripts and Isaac Lab's recorder lay them out."""

import json

import h5py
import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from tests.comparing import assert_same, assert_same_episodes
from tests.interop.recordings import imported, plain_episodes, without_final

EPISODES = plain_episodes([3, 1, 2] * 4)
ENV_ARGS = {"env_name": "Lift", "type": 1, "env_kwargs": {"control_freq": 20, "horizon": 4}}


@pytest.fixture
def source(tmp_path):
    with h5py.File(tmp_path / "low_dim.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps(ENV_ARGS)
        file["mask/valid"] = np.array(["demo_10"], "S")
        for index, plain in enumerate(EPISODES):
            demo = file.create_group(f"data/demo_{index}")
            demo.attrs.update(num_samples=len(plain["actions"]), model_file=plain["task"])
            for name in ("state", "image"):
                demo[f"obs/{name}"], demo[f"next_obs/{name}"] = plain[name][:-1], plain[name][1:]
            demo["actions"], demo["rewards"] = plain["actions"], plain["rewards"]
            demo["states"] = plain["state"][:-1].astype(np.float64)
            demo["dones"] = np.full(len(plain["actions"]), int(plain["terminated"]))
    return tmp_path / "low_dim.hdf5"


def test_demos_come_in_the_order_of_their_numbers(source, tmp_path):
    dataset, notes = imported(source, tmp_path)
    for ours, theirs in zip(dataset, EPISODES, strict=True):
        assert_same(ours.observations, {name: theirs[name] for name in ("state", "image")})
        assert_same(ours.actions, theirs["actions"])
        assert_same(ours.rewards, theirs["rewards"].astype(np.float64))
        assert_same(ours.extras["states"], theirs["state"][:-1].astype(np.float64))
        assert set(ours.extras["model_file"]) == {theirs["task"]}
        assert set(ours["extras/mask/valid"]) == {ours.id == 10}
        assert ours.terminations[-1] == theirs["terminated"] != ours.truncations[-1]
    assert dataset.render_fps == 20
    assert "terminated if its last dones is set" in notes
    assert "next_obs" not in notes


def test_an_export_puts_everything_back_in_its_place(source, tmp_path):
    dataset, _ = imported(source, tmp_path)
    export_dataset(dataset, tmp_path / "again.hdf5", "robomimic")
    with h5py.File(source) as before, h5py.File(tmp_path / "again.hdf5") as after:
        assert json.loads(after["data"].attrs["env_args"]) == ENV_ARGS

        def compare(name, node):
            if isinstance(node, h5py.Dataset):
                np.testing.assert_array_equal(after[name], node)
            elif "demo" in name:
                assert dict(after[name].attrs) == dict(node.attrs)

        before.visititems(compare)
    assert_same_episodes(imported(tmp_path / "again.hdf5", tmp_path)[0], dataset)


def test_isaac_labs_file(tmp_path):
    with h5py.File(tmp_path / "isaac.hdf5", "w") as file:
        file.create_group("data/demo_0").attrs["num_samples"] = 0
        for index, plain in enumerate(EPISODES[:3], 1):
            demo = file.create_group(f"data/demo_{index}")
            demo.attrs.update(num_samples=len(plain["actions"]), seed=index, success=index == 2)
            demo["obs/policy/joints"], demo["actions"] = plain["state"][:-1], plain["actions"]
            demo["initial_state/articulation/robot/pose"] = plain["state"][:1]
            demo["odd"] = np.zeros(77)
    dataset, notes = imported(tmp_path / "isaac.hdf5", tmp_path)
    for ours, theirs in zip(dataset, EPISODES[:3], strict=True):
        assert_same(ours.observations, {"policy": {"joints": without_final(theirs["state"])}})
        assert ours.missing_finals == ("observations/policy/joints",)
        assert not ours.rewards.any()
        assert (ours.seed, ours.labels["seed"]) == (None, ours.id + 1)
        assert set(ours.extras["success"]) == {ours.id == 1}
        assert_same(ours["extras/initial_state/articulation/robot/pose"][-1], theirs["state"][0])
    for words in ("no rewards", "no steps: demo_0", "count as truncated", "odd is left out"):
        assert words in notes


def test_next_obs_that_show_a_reset_cut_the_demo(source, tmp_path):
    with h5py.File(source, "a") as file:
        file["data/demo_3/next_obs/state"][0] = 5
    dataset, notes = imported(source, tmp_path)
    assert (len(dataset[3]), dataset[3].interrupted, len(dataset[4])) == (1, True, 2)
    assert (dataset[3].observations["state"][1] == 5).all()
    assert_same(dataset[4].observations["state"], EPISODES[3]["state"][1:])
    assert "show a reset" in notes


def test_an_export_that_lost_demos_gives_no_other_their_endings(source, tmp_path):
    export_dataset(imported(source, tmp_path)[0], tmp_path / "again.hdf5", "robomimic")
    with h5py.File(tmp_path / "again.hdf5", "a") as file:
        for index in range(3):
            del file[f"data/demo_{index}"]
    dataset, _ = imported(tmp_path / "again.hdf5", tmp_path)
    assert dataset.episodes["terminated"].tolist() == [e["terminated"] for e in EPISODES[3:]]


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("obs/more", np.zeros(3), r"demo_3 .* differs in \['observations/more'\]"),
        ("actions", np.zeros((3, 5)), r"demo_3 .* actions has shape \(3, 5\)"),
        ("actions", np.zeros((2, 2)), "demo_3 has 2 steps, not num_samples=3"),
        ("rewards", np.zeros(7), "rewards has 7 entries for 3 steps"),
        ("states", h5py.ExternalLink("other.hdf5", "x"), "links are not followed"),
    ],
)
def test_a_demo_that_does_not_fit_is_named(source, tmp_path, name, value, words):
    with h5py.File(source, "a") as file:
        file["data/demo_3"].pop(name, None)
        file["data/demo_3"][name] = value
    with pytest.raises(gr.DatasetError, match=words):
        imported(source, tmp_path)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("group", "words"), [("data", "no episode"), ("other", "it is an HDF5 file with other")]
)
def test_a_file_without_demos(tmp_path, group, words):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.create_group(group)
    with pytest.raises(gr.DatasetError, match=words):
        imported(tmp_path / "other.h5", tmp_path)


def test_an_attribute_that_changes_its_shape_stays_a_label(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for index in range(2):
            file[f"data/demo_{index}/actions"] = np.zeros((3, 2))
            file[f"data/demo_{index}"].attrs.update(
                objects=np.arange(index + 1), success=bool(index)
            )
    dataset, notes = imported(tmp_path / "demos.hdf5", tmp_path)
    assert [episode.labels["objects"].tolist() for episode in dataset] == [[0], [0, 1]]
    assert dataset.labels["success"].tolist() == [False, True]
    assert "objects is left out where it has another shape" in notes
