import numpy as np

from gym_recorders.interop import export_dataset
from tests.comparing import assert_same
from tests.interop.recordings import write_varied


def test_robomimic_loads_an_export(peer, tmp_path, path):
    dataset = write_varied(path, lengths=range(1, 13))
    export_dataset(dataset, tmp_path / "demos.hdf5", "robomimic")
    names = {x.replace("/", "_"): f"observations/{x}" for x in ("state", "image", "arm/joints")}
    for ours, theirs in zip(dataset, peer.load(tmp_path / "demos.hdf5"), strict=True):
        for name, column in (names | {"wrist": "images/wrist"}).items():
            assert_same(theirs[f"obs/{name}"], ours[column][:-1])
            assert_same(theirs[f"next_obs/{name}"], ours[column][1:])
        assert_same(theirs["actions"], ours.actions)
        assert_same(theirs["rewards"], ours.rewards)
        assert_same(theirs["dones"], ours.terminations.astype(np.int64))
        assert theirs["ac_dim"] == 2
