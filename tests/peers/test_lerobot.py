import gymnasium as gym
import numpy as np
import pytest

import gym_recorders as gr
from gym_recorders.interop import export_dataset
from gym_recorders.interop.lerobot import files as lerobot_files
from tests.comparing import assert_same
from tests.interop.recordings import (
    assert_close_frames,
    imported,
    without_final,
    write_edited,
    write_varied,
)

RENAME = {"observations/agent_pos": "observation.state"}


@pytest.mark.parametrize("kind", ["image", "video"])
def test_what_lerobot_writes_is_imported(peer, tmp_path, kind):
    episodes = peer.write(tmp_path / "lerobot", kind)
    dataset, notes = imported(tmp_path / "lerobot", tmp_path)
    for ours, theirs in zip(dataset, episodes, strict=True):
        compare = assert_close_frames if kind == "video" else assert_same
        compare(ours["observations/images/cam"], without_final(theirs["image"]))
        assert_same(ours["observations/state"], without_final(theirs["state"]))
        assert_same(ours["observations/grid"][:-1, 1], theirs["state"][1:])
        assert_same(ours.actions, theirs["actions"])
        assert_same(ours.rewards, theirs["rewards"].astype(np.float64))
        assert ours.terminations[-1] == theirs["terminated"]
        assert set(ours.extras["task"]) == {theirs["task"]}
    for ours, theirs in zip(dataset, peer.load(tmp_path / "lerobot"), strict=True):
        depth = ours["observations/images/depth"][:-1, ..., 0]
        assert (depth.dtype, depth.min() > 400) == (np.uint16, True)
        np.testing.assert_allclose(depth, theirs["observation.images.depth"][:, 0], atol=1)
    assert ("lossy" in notes) == (kind == "video")


@pytest.mark.parametrize("video", [False, True])
def test_lerobot_loads_an_export(peer, tmp_path, path, monkeypatch, video):
    monkeypatch.setattr(lerobot_files, "FILE_BYTES", 40_000 if video else 120_000)
    dataset = write_varied(path)
    export_dataset(dataset, tmp_path / "lerobot", "lerobot", video=video)
    assert 1 < len(list(tmp_path.glob("lerobot/data/*/*"))) < len(dataset)
    pixels = np.concatenate([episode["observations/image"][:-1] for episode in dataset])
    for ours, theirs in zip(dataset, peer.load(tmp_path / "lerobot"), strict=True):
        frames = (theirs["observation.images.image"].transpose(0, 2, 3, 1) * 255).round()
        compare = assert_close_frames if video else assert_same
        compare(frames.astype(np.uint8), ours["observations/image"][:-1])
        assert_same(theirs["observation.state"], ours["observations/state"][:-1])
        assert_same(theirs["action"], ours.actions)
        assert_same(theirs["next.terminated"], ours.terminations)
        # The loader, not the file, turns floats to float32 and integers to int64.
        assert_same(theirs["next.reward"], ours.rewards.astype(np.float32))
        depth = ours["observations/depth"][:-1]
        millimetres = depth * (1000 if depth.dtype.kind == "f" else 1)
        assert_same(
            theirs["observation.images.depth"].reshape(depth.shape), np.float32(millimetres)
        )
        for name in ("gears", "arm/joints", "arm/grip/0", "arm/grip/1"):
            got = theirs[f"observation.{name.replace('/', '.')}"]
            assert_same(got, ours[f"observations/{name}"][:-1].astype(got.dtype))
        assert theirs["observation.mission"].tolist() == ours["observations/mission"][:-1].tolist()
        assert theirs["task"].tolist() == ours.extras["task"].tolist()
        mean = theirs["mean of observation.images.image"]
        np.testing.assert_allclose(mean, pixels.mean(axis=(0, 1, 2))[:, None, None] / 255)


def record_pusht(path, **options):
    env = gym.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos")
    with gr.RecordDataset(env, path, **options) as env:
        for seed in range(3):
            env.reset(seed=seed)
            for _ in range(8):
                env.step(env.action_space.sample())
            env.label(task="push the T")


@pytest.mark.parametrize("video", [False, True])
def test_lerobot_trains_on_pusht_and_its_tools_work(peer, tmp_path, path, video):
    record_pusht(path)
    export_dataset(path, tmp_path / "pusht", "lerobot", rename=RENAME, video=video)
    (found,) = peer.load(tmp_path / "pusht", "train_and_edit")
    actions = np.stack([episode.actions for episode in gr.open_dataset(path)])
    assert 0 < found["loss"] < np.inf
    for name in ("fewer", "half"):
        np.testing.assert_allclose(found[name], actions[1:].mean(axis=(0, 1)), rtol=1e-5)
    np.testing.assert_allclose(found["longer"], actions.sum(axis=(0, 1)) / 27, rtol=1e-5)
    assert imported(tmp_path / "pusht", tmp_path)[0].episodes["length"].tolist() == [8, 8, 8, 3]


def test_a_link_gives_the_items_of_the_full_export(peer, tmp_path, path):
    dataset = write_edited(path)
    export_dataset(dataset, tmp_path / "full", "lerobot")
    export_dataset(dataset, tmp_path / "link", "lerobot", link=True)
    full, link = (peer.load(tmp_path / name, "items") for name in ("full", "link"))
    assert "grasp" in full[0]["task"]
    assert full[1]["action_is_pad"].any()
    assert_same(link, full)


def test_lerobots_trainer_runs_on_a_link(peer, tmp_path, path):
    record_pusht(path, frame_codec="h264")
    export_dataset(path, tmp_path / "link", "lerobot", rename=RENAME, link=True)
    policy = "type=act device=cpu push_to_hub=false pretrained_backbone_weights=null"
    policy += " chunk_size=4 n_action_steps=4 dim_model=64 dim_feedforward=64"
    peer.python(
        *("-m", "gym_recorders", "lerobot-train", "--dataset.repo_id=local/pusht"),
        *(f"--dataset.root={tmp_path / 'link'}", f"--output_dir={tmp_path / 'trained'}"),
        *("--steps=5", "--batch_size=4", "--num_workers=2", "--trackio.enable=false"),
        *(f"--policy.{setting}" for setting in policy.split()),
    )
    assert (tmp_path / "trained/checkpoints/000005/pretrained_model/model.safetensors").exists()
