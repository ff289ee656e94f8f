import numpy as np
import pytest

from gym_recorders.interop import export_dataset
from gym_recorders.interop.lerobot import files as lerobot_files
from tests.comparing import assert_same
from tests.interop.recordings import assert_close_frames, imported, without_final, write_varied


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
        for name in ("depth", "gears", "arm/joints", "arm/grip/0", "arm/grip/1"):
            got = theirs[f"observation.{name.replace('/', '.')}"]
            assert_same(got, ours[f"observations/{name}"][:-1].astype(got.dtype))
        assert theirs["observation.mission"].tolist() == ours["observations/mission"][:-1].tolist()
        assert theirs["task"].tolist() == ours.extras["task"].tolist()
        mean = theirs["mean of observation.images.image"]
        np.testing.assert_allclose(mean, pixels.mean(axis=(0, 1, 2))[:, None, None] / 255)
