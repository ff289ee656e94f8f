"""Loads files with robomimic. Its writers are scripts that need a simulator."""

import exchange


def load(path):
    exchange.without_torchvision_operators()
    from robomimic.utils import file_utils, obs_utils
    from robomimic.utils.dataset import SequenceDataset

    keys = ["state", "image", "arm_joints", "wrist"]
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": keys}})
    dataset = SequenceDataset(path, keys, ["actions", "rewards", "dones"], load_next_obs=True)
    shapes = file_utils.get_shape_metadata_from_dataset(path, ["state"])
    about = {
        "ac_dim": shapes["ac_dim"],
        "env": file_utils.get_env_metadata_from_dataset(path)["type"],
    }
    for index in range(dataset.n_demos):
        demo = dataset.get_trajectory_at_index(index)
        seen = {
            f"{side}/{key}": x for side in ("obs", "next_obs") for key, x in demo.pop(side).items()
        }
        yield demo | seen | about


if __name__ == "__main__":
    exchange.main(None, load)
