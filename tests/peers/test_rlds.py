import numpy as np
import pytest

from gym_recorders.interop import export_dataset
from gym_recorders.interop.rlds import writer
from tests.comparing import assert_same
from tests.interop.recordings import assert_close_frames, imported, write_varied


def test_what_tfds_writes_is_imported(peer, tmp_path):
    episodes = peer.write(tmp_path / "tfds")
    dataset, notes = imported(tmp_path / "tfds", tmp_path)
    for index, (ours, theirs) in enumerate(zip(dataset, episodes, strict=True)):
        seen, thirds = dict(ours.observations), theirs["state"].astype(np.float64) / 3
        assert_close_frames(seen.pop("jpeg"), theirs["image"])
        expected = {
            "state": theirs["state"],
            "pair": theirs["state"][:, :2],
            "empty": theirs["state"][:, :0],
            "exact": thirds,
            "rounded": thirds.astype(np.float32).astype(np.float64),
            "png": theirs["image"],
            "depth": theirs["image"][..., :1].astype(np.uint16) * 200,
            "metres": theirs["image"][..., :1].astype(np.float32) / 7,
        }
        assert_same(seen, expected)
        assert_same(ours.actions, {"move": theirs["actions"]})
        rewards = theirs["rewards"].astype(np.float64)
        rewards[-1] += 1.0  # that of the is_last step
        assert_same(ours.rewards, rewards)
        assert ours.terminations[-1] == theirs["terminated"] != ours.truncations[-1]
        assert set(ours.extras["language_instruction"]) == {theirs["task"]}
        assert set(ours["extras/episode_metadata/file"]) == {theirs["task"]}
        assert set(ours["extras/episode_metadata/label"]) == {1}
        assert set(ours["extras/last_step/reward"]) == {1.0}
        assert ours.extras["raw"][0].encode("utf-8", "surrogateescape") == b"\xff\xd8"
        assert ours.labels["episode_metadata"] == {"file": theirs["task"], "label": 1}
        assert set(ours.extras["split"]) == {"train" if index < 3 else "val"}
    for words in ("rounded it to float32", "JPEG", "steps/ragged is left out", "reward is added"):
        assert words in notes


@pytest.mark.parametrize("choice", [None, "repeat"])
def test_tfds_loads_an_export(peer, tmp_path, path, monkeypatch, choice):
    monkeypatch.setattr(writer, "SHARD_BYTES", 100_000)
    dataset = write_varied(path, missing=[2])
    export_dataset(dataset, tmp_path / "My Data", "rlds", missing_finals=choice)
    assert len(list(tmp_path.glob("My Data/*.tfrecord-*"))) > 1
    for ours, theirs in zip(dataset, peer.load(tmp_path / "My Data"), strict=True):
        steps = len(ours) - (ours.id == 2 and choice is None)
        for name in dataset.columns:
            if name.startswith(("observations", "images")):
                expected = ours[name].astype(str) if name.endswith("mission") else ours[name]
                expected = expected[: steps + 1]
                got = theirs[f"steps/observation/{name.split('/', 1)[1]}"]
                assert_same(got.astype(expected.dtype) if got.dtype.kind == "U" else got, expected)
        assert_same(theirs["steps/action"][:-1], ours.actions[:steps])
        assert_same(theirs["steps/reward"][:-1], ours.rewards[:steps])
        assert_same(theirs["steps/q"][:-1], ours.extras["q"][:steps])
        assert_same(theirs["steps/infos/_lives"], ours.infos["_lives"][: steps + 1])
        assert_same(theirs["steps/is_terminal"][1:], ours.terminations[:steps])
        assert theirs["steps/is_first"].tolist() == [True] + [False] * steps
        assert theirs["steps/is_last"].tolist() == [False] * steps + [True]
        assert theirs["episode_metadata/missing_final"] == (ours.id == 2 and choice == "repeat")
