"""D4RL, OGBench and ManiSkill."""

import json

import h5py
import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from gym_recorders.interop.containers import npz
from tests.comparing import assert_same
from tests.interop.recordings import imported

ROWS = np.arange(12)
STATES = np.float32(np.stack([ROWS, -ROWS], 1))


def write_hdf5(file, arrays):
    with h5py.File(file, "w") as opened:
        opened.update(arrays)
    return file


def d4rl_arrays():
    later = np.where(np.isin(ROWS, [2, 7, 11])[:, None], STATES + 0.5, STATES + np.float32([1, -1]))
    arrays = {"observations": STATES, "next_observations": later, "actions": STATES[:, :1]}
    arrays |= {"rewards": np.float32(ROWS)[:, None], "terminals": np.float32(ROWS == 2)}
    return arrays | {"timeouts": ROWS == 7, "infos/qpos": 2 * STATES}


@pytest.mark.parametrize("container", ["hdf5", "npz"])
def test_d4rl(tmp_path, container):
    file, arrays = tmp_path / f"hopper.{container}", d4rl_arrays()
    about = {"metadata/algorithm": "SAC", "metadata/policy/weight": np.ones((12, 99))}
    write_hdf5(file, arrays | about) if container == "hdf5" else np.savez(file, **arrays)
    dataset, notes = imported(file, tmp_path)
    endings = [dataset.episodes[x].tolist() for x in ("length", "terminated", "interrupted")]
    assert endings == [[3, 5, 4], [True, False, False], [False, False, True]]
    steps = dataset.transitions()[:]
    for name in ("observations", "next_observations", "actions"):
        assert_same(steps[name], arrays[name])
    assert_same(steps["rewards"], np.float64(ROWS))
    assert_same(dataset[1].extras["qpos"], arrays["infos/qpos"][3:8])
    if container == "hdf5":
        assert dataset[0].metadata == {"d4rl": {"algorithm": "SAC"}}
        assert "metadata/policy/weight" in notes


def test_d4rl_without_timeouts_or_next_observations(tmp_path):
    arrays = {k: x for k, x in d4rl_arrays().items() if k not in ("timeouts", "next_observations")}
    with pytest.raises(gr.DatasetError, match=r"max_episode_steps=.* or 13 if it had none"):
        imported(write_hdf5(tmp_path / "old.hdf5", arrays), tmp_path)
    dataset, _ = imported(tmp_path / "old.hdf5", tmp_path, max_episode_steps=13)
    assert dataset.episodes["length"].tolist() == [3, 9]
    dataset, _ = imported(tmp_path / "old.hdf5", tmp_path, max_episode_steps=4)
    assert dataset.episodes["length"].tolist() == [3, 4, 4, 1]
    assert dataset.episodes["interrupted"].tolist() == [False, False, False, True]
    assert dataset[0].missing_finals == ("observations",)


def test_an_export_has_the_rows_that_d4rl_reads(path, tmp_path):
    dataset = gr.record_rollouts("CartPole-v1", path, envs=2, steps=60, seed=0)
    export_dataset(dataset, tmp_path / "flat.hdf5", "d4rl")
    steps = dataset.transitions()[:]
    with h5py.File(tmp_path / "flat.hdf5") as file:
        for name in ("observations", "actions", "rewards", "next_observations"):
            assert_same(file[name][:], steps[name])
        assert_same(file["terminals"][:], steps["terminations"])
        assert_same(file["timeouts"][:], steps["truncations"])


def test_ogbench(tmp_path, monkeypatch):
    monkeypatch.setattr(npz, "_BLOCK_BYTES", 24)
    ends = np.isin(ROWS, [4, 11])
    arrays = {"observations": STATES, "actions": -STATES, "qpos": np.asfortranarray(STATES * 3)}
    np.savez_compressed(tmp_path / "maze-v0.npz", terminals=ends, **arrays)
    dataset, _ = imported(tmp_path / "maze-v0.npz", tmp_path)
    steps = dataset.transitions()[:]
    assert_same(steps["observations"], STATES[~ends])
    assert_same(steps["next_observations"], STATES[np.roll(~ends, 1)])
    assert_same(steps["actions"], -STATES[~ends])
    assert_same(dataset[1].infos["qpos"], STATES[5:] * 3)
    assert not (dataset.episodes["terminated"] | dataset.episodes["interrupted"]).any()


def test_maniskill(tmp_path):
    arrays = {}
    for number in (10, 2):
        own = {
            "obs/agent/qpos": STATES[:4] + number,
            "actions": STATES[:3],
            "env_states/cube": STATES[:4],
        }
        own |= {"terminated": ROWS[:3] > 0, "truncated": ROWS[:3] < 0, "success": ROWS[:3] > 0}
        arrays |= {f"traj_{number}/{name}": values for name, values in own.items()}
    episodes = [{"episode_id": n, "episode_seed": 100 + n, "success": n == 2} for n in (2, 10)]
    episodes[0]["reset_kwargs"] = {"seed": 102, "options": {}}
    episodes[1]["reset_kwargs"] = {"options": {"env_idx": [0]}}
    document = {"env_info": {"env_id": "PickCube-v1"}, "episodes": episodes}
    write_hdf5(tmp_path / "trajectory.h5", arrays).with_suffix(".json").write_text(
        json.dumps(document)
    )
    dataset, _ = imported(tmp_path / "trajectory.h5", tmp_path)
    assert [(e.seed, e.labels["success"]) for e in dataset] == [(102, True), (None, False)]
    assert_same(dataset[1].observations, {"agent": {"qpos": STATES[:4] + 10}})
    assert_same(dataset[1]["infos/env_states/cube"], STATES[:4])
    assert dataset[0].extras["terminated"].tolist() == [False, True, True]
    assert dataset.env_spec["id"] == "PickCube-v1"
