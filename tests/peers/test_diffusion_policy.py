import pytest

from gym_recorders.interop import export_dataset
from tests.comparing import assert_same
from tests.interop.recordings import imported, without_final, write_varied

pytestmark = pytest.mark.parametrize("name", ["replay.zarr", "replay.zarr.zip"])


def test_what_zarr_2_writes_is_imported(peer, tmp_path, name):
    episodes = peer.write(tmp_path / name)
    dataset, _ = imported(tmp_path / name, tmp_path)
    for ours, theirs in zip(dataset, episodes, strict=True):
        expected = {"state": without_final(theirs["state"]), "img": without_final(theirs["image"])}
        assert_same(ours.observations, expected)
        assert_same(ours.actions, theirs["actions"])


def test_zarr_2_loads_an_export(peer, tmp_path, path, name):
    dataset = write_varied(path)
    export_dataset(dataset, tmp_path / name, "diffusion-policy")
    for ours, theirs in zip(dataset, peer.load(tmp_path / name), strict=True):
        for key in ("state", "image", "depth", "gears", "arm/joints", "arm/grip/0"):
            assert_same(theirs[key.replace("/", "_")], ours[f"observations/{key}"][:-1])
        assert_same(theirs["action"], ours.actions)
        assert_same(theirs["reward"], ours.rewards)
        assert theirs["task"].tolist() == ours.extras["task"].tolist()
