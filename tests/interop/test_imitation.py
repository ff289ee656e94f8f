import dataclasses
import pathlib

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces

import gym_recorders as gr
from gym_recorders.interop.imitation import Demonstrations, Trajectories
from tests.comparing import assert_same
from tests.interop.recordings import SAMPLES, imported, needs_samples, plain_episodes, write_varied

EPISODES = plain_episodes()
pytestmark = pytest.mark.filterwarnings("ignore:::imitation")


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def assert_episodes(dataset, key="image"):
    for ours, theirs in zip(dataset, EPISODES, strict=True):
        assert_same(ours.observations, theirs[key])
        assert_same(ours.actions, theirs["actions"])


@needs_samples
def test_the_sample(tmp_path):
    truth = np.load(SAMPLES / "truth.npz")
    dataset, _ = imported(SAMPLES / "imitation", tmp_path)
    assert len(dataset) == 3
    for index, ours in enumerate(dataset):
        assert_same(ours.observations, truth[f"{index}/state"])
        assert_same(ours.actions, truth[f"{index}/actions"])
        assert_same(ours.rewards, truth[f"{index}/rewards"].astype(np.float64))
        assert not ours.terminations.any()


@pytest.fixture
def saved(tmp_path):
    serialize = pytest.importorskip("imitation.data.serialize")
    from imitation.data.types import TrajectoryWithRew

    trajectories = []
    for index, plain in enumerate(EPISODES):
        infos = [{"at": {"step": t}, "task": plain["task"]} for t in range(len(plain["actions"]))]
        infos[-1] |= {"TimeLimit.truncated": index == 1, "trap": Trap(tmp_path / "sprung")}
        fields = (plain["image"], plain["actions"], np.array(infos), index < 3, plain["rewards"])
        trajectories.append(TrajectoryWithRew(*fields))
    serialize.save(tmp_path / "saved", trajectories)
    return tmp_path / "saved"


@pytest.mark.heavy
def test_what_imitation_saves_is_imported(saved, tmp_path):
    dataset, notes = imported(saved, tmp_path)
    assert_episodes(dataset)
    assert dataset.episodes["terminated"].tolist() == [True, False, True, False]
    assert dataset.episodes["interrupted"].tolist() == [False, False, False, True]
    assert_same(dataset[2].rewards, EPISODES[2]["rewards"].astype(np.float64))
    assert dataset[2]["extras/at/step"].tolist() == list(range(9))
    assert set(dataset[2].extras["task"]) == {EPISODES[2]["task"]}
    assert dataset[3].extras["_TimeLimit.truncated"].tolist() == [False, False, False, True]
    assert "infos/trap is left out" in notes
    assert not (tmp_path / "sprung").exists()


@pytest.mark.heavy
def test_a_stream_that_is_cut_between_batches(saved, tmp_path):
    (file,) = saved.glob("*.arrow")
    table = pa.ipc.open_stream(file.read_bytes()).read_all()
    with file.open("wb") as out, pa.ipc.new_stream(out, table.schema) as stream:
        stream.write_table(table, 3)
    assert_episodes(imported(saved, tmp_path)[0])
    with file.open("wb") as out, pa.ipc.new_stream(out, table.schema) as stream:
        stream.write_table(table.slice(0, 3))
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(gr.DamagedDataError, match=r"\.arrow is cut short"):
        imported(saved, tmp_path)


def save_npz(path, save=np.savez_compressed, **changes):
    arrays = {
        "obs": np.concatenate([e["image"] for e in EPISODES]),
        "acts": np.asfortranarray(np.concatenate([e["actions"] for e in EPISODES])),
        "infos": np.array([Trap(path.with_name("sprung"))] * 20),
        "terminal": [True, False, True, True],
        "indices": [6, 7, 16],
    }
    save(path, **arrays | changes)
    return path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_the_older_npz_is_read_without_unpickling(tmp_path, save):
    dataset, notes = imported(save_npz(tmp_path / "final.npz", save), tmp_path)
    assert_episodes(dataset)
    assert dataset.episodes["interrupted"].tolist() == [False, True, False, False]
    assert "never read: infos" in notes
    assert "no rewards" in notes
    assert not (tmp_path / "sprung").exists()


@pytest.mark.heavy
def test_imitation_reads_that_npz_alike(tmp_path):
    serialize = pytest.importorskip("imitation.data.serialize")
    file = save_npz(tmp_path / "final.npz", infos=np.array([{}] * 20), rews=np.arange(20.0))
    with pytest.warns(DeprecationWarning, match="old npz"):
        trajectories = serialize.load(file)
    for ours, theirs in zip(imported(file, tmp_path)[0], trajectories, strict=True):
        assert_same((ours.observations, ours.rewards), (theirs.obs, theirs.rews))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"obs": np.array([{}] * 24)}, "obs is a pickle"),
        ({"obs": np.zeros(20)}, "obs has 20 entries, not 24"),
        ({"indices": [6, 30, 16]}, "indices do not fit"),
    ],
)
def test_an_npz_that_does_not_fit(tmp_path, change, words):
    with pytest.raises(gr.DatasetError, match=words):
        imported(save_npz(tmp_path / "final.npz", **change), tmp_path)


def test_an_npz_that_is_cut_short(tmp_path):
    file = save_npz(tmp_path / "final.npz")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(gr.DamagedDataError, match=r"final\.npz is cut short"):
        imported(file, tmp_path)


def signs(path, as_dict=False):
    """An expert that says whether a number is positive."""
    numbers = np.random.default_rng(0).normal(size=(5, 41, 1)).astype(np.float32)
    space = spaces.Box(-9, 9, (1,))
    with gr.DatasetWriter(
        path, spaces.Dict(x=space) if as_dict else space, spaces.Discrete(2)
    ) as w:
        for seen in numbers:
            values = ({"x": seen} if as_dict else seen, seen[:-1, 0] > 0, np.zeros(40))
            w.add_episode(*values, terminated=True, truncated=False)
    return gr.open_dataset(path)


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize("adapt", [lambda dataset: Demonstrations(dataset, 32), Trajectories])
@pytest.mark.heavy
def test_the_real_bc_learns_the_expert(path, tmp_path, adapt, as_dict):
    bc = pytest.importorskip("imitation.algorithms.bc")
    import torch
    from imitation.util import logger

    torch.manual_seed(0)
    dataset = signs(path, as_dict)
    trainer = bc.BC(
        observation_space=dataset.observation_space,
        action_space=dataset.action_space,
        demonstrations=adapt(dataset),
        rng=np.random.default_rng(0),
        optimizer_kwargs={"lr": 0.01},
        custom_logger=logger.configure(tmp_path / "log", []),
    )
    trainer.train(n_epochs=4, progress_bar=False)
    seen = np.array([[-2], [-0.5], [0.5], [2]], np.float32)
    actions, _ = trainer.policy.predict({"x": seen} if as_dict else seen, deterministic=True)
    assert actions.tolist() == [0, 0, 1, 1]


def test_each_pass_has_its_own_order_which_the_seed_fixes(path):
    dataset = signs(path)

    def passes(**options):
        demonstrations = Demonstrations(dataset, 50, **options)
        assert len(demonstrations) == 4
        return np.array([[batch["obs"] for batch in demonstrations] for _ in "ab"]).reshape(2, -1)

    first, second = passes()
    assert (
        sorted(first) == sorted(second) == sorted(np.ravel([e.observations[:-1] for e in dataset]))
    )
    assert (first != second).any()
    assert_same(passes()[1], second)
    assert (passes(seed=1)[0] != first).any()
    assert_same(passes(transform=lambda batch, rng: batch | {"obs": -batch["obs"]})[0], -first)


@pytest.mark.heavy
def test_trajectories_keep_their_endings_and_read_on_use(path, tmp_path):
    serialize = pytest.importorskip("imitation.data.serialize")
    columns = ["observations/image", "actions", "infos"]
    dataset = gr.save_dataset(write_varied(path, missing=[2]), tmp_path / "flat", columns=columns)
    trajectories = Trajectories(dataset)
    assert [t.terminal for t in trajectories] == [True, True, False, True]
    assert [t.infos[-1] for t in trajectories] == [
        {"lives": 6},
        {"TimeLimit.truncated": True},
        {"lives": 8},  # without a final observation, it ends a step earlier
        {"lives": 4},
    ]
    plain = [dataclasses.replace(t, obs=t.obs.get("image")) for t in trajectories[:2]]
    serialize.save(tmp_path / "saved", plain)
    assert_same(imported(tmp_path / "saved", tmp_path)[0][1].observations, EPISODES[1]["image"])
    for file in tmp_path.glob("flat/parts/*/steps/actions/c.*"):
        file.unlink()
    lazy = Trajectories(gr.open_dataset(tmp_path / "flat"))[1:]
    with pytest.raises(gr.DamagedDataError):
        lazy[0]


def test_what_imitation_cannot_take(path, tmp_path):
    with pytest.raises(ValueError, match="flat Dict"):
        Trajectories(write_varied(path, [1]))
    with gr.RecordDataset(gym.make_vec("CartPole-v1", 1, "sync"), tmp_path / "short") as envs:
        envs.reset()
        envs.step([0])
    with pytest.raises(ValueError, match="1 steps do not fill a batch of 2"):
        Demonstrations(gr.open_dataset(tmp_path / "short"), 2)


def test_an_npz_does_not_say_which_endings_were_time_limits(tmp_path):
    arrays = {
        "obs": np.zeros((7, 3)),
        "acts": np.zeros((5, 1)),
        "indices": [2],
        "terminal": [True] * 2,
    }
    np.savez(tmp_path / "final.npz", infos=np.array([{"TimeLimit.truncated": True}] * 5), **arrays)
    _, notes = imported(tmp_path / "final.npz", tmp_path)
    assert "A terminal trajectory counts as terminated" in notes
    assert "TimeLimit" not in notes
    dataset, _ = imported(tmp_path / "final.npz", tmp_path, max_episode_steps=3)
    assert dataset.episodes["terminated"].tolist() == [True, False]
    assert not dataset.episodes["interrupted"].any()
