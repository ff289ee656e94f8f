"""Writes and loads datasets with LeRobot."""

import exchange
import numpy as np
import torch
from lerobot.datasets import dataset_tools
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def write(path, episodes, kind):
    def vector(dtype, size):
        return {"dtype": dtype, "shape": (size,), "names": None}

    axes = ["height", "width", "channels"]
    features = {
        "observation.state": vector("float32", 3),
        "observation.images.cam": {"dtype": kind, "shape": (64, 96, 3), "names": axes},
        "observation.images.depth": {"dtype": kind, "shape": (64, 96, 1), "names": axes}
        | {"info": {"is_depth_map": True}},
        "observation.grid": {"dtype": "float32", "shape": (2, 3), "names": None},
        "action": vector("float32", 2),
        "next.reward": vector("float32", 1),
        "next.done": vector("bool", 1),
    }
    dataset = LeRobotDataset.create("local/written", 20, features, path, video_backend="pyav")
    for episode in episodes:
        steps = len(episode["actions"])
        for step in range(steps):
            frame = {
                "observation.state": episode["state"][step],
                "observation.images.cam": episode["image"][step],
                "observation.images.depth": episode["image"][step, ..., :1] * np.uint16(30) + 437,
                "observation.grid": episode["state"][step : step + 2],
                "action": episode["actions"][step],
                "next.reward": episode["rewards"][step : step + 1],
                "next.done": np.array([episode["terminated"] and step == steps - 1]),
                "task": episode["task"],
            }
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()


def load(path):
    dataset = LeRobotDataset("local/exported", path, video_backend="pyav")
    for row in dataset.meta.episodes:
        frames = [dataset[i] for i in range(row["dataset_from_index"], row["dataset_to_index"])]
        found = {
            name: np.stack([np.asarray(frame[name]) for frame in frames]) for name in frames[0]
        }
        yield found | {f"mean of {name}": x["mean"] for name, x in dataset.meta.stats.items()}


def train_and_edit(path):
    """Takes a step with ACT, and runs the tools that need statistics for each episode."""
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.factory import make_policy, make_pre_post_processors

    sizes = {"chunk_size": 4, "n_action_steps": 4, "dim_model": 64, "dim_feedforward": 64}
    config = ACTConfig(device="cpu", pretrained_backbone_weights=None, **sizes)
    ahead = {"action": [step / 10 for step in range(4)]}
    dataset = LeRobotDataset("local/exported", path, delta_timestamps=ahead, video_backend="pyav")
    policy = make_policy(config, ds_meta=dataset.meta)
    prepare, _ = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    batch = prepare(next(iter(torch.utils.data.DataLoader(dataset, batch_size=4))))
    loss, _ = policy.forward(batch)
    loss.backward()
    torch.optim.Adam(policy.parameters()).step()

    dataset = LeRobotDataset("local/exported", path, video_backend="pyav")
    fewer = dataset_tools.delete_episodes(dataset, [0], f"{path}-fewer", "local/fewer")
    halves = dataset_tools.split_dataset(dataset, {"a": [0], "b": [1, 2]}, f"{path}-split")
    resumed = LeRobotDataset.resume("local/exported", path, video_backend="pyav")
    own = {k: x for k, x in resumed.features.items() if not k.endswith(("index", "timestamp"))}
    for _ in range(3):
        frame = {
            k: np.zeros(x["shape"], "uint8" if "images" in k else x["dtype"])
            for k, x in own.items()
        }
        resumed.add_frame(frame | {"task": "rest"})
    resumed.save_episode()
    resumed.finalize()
    longer = LeRobotDataset("local/exported", path, video_backend="pyav")
    assert longer[len(longer) - 1]["task"] == "rest"
    found = {"fewer": fewer, "half": halves["b"], "longer": longer}
    yield {"loss": loss.item()} | {k: x.meta.stats["action"]["mean"] for k, x in found.items()}


def items(path):
    """Yields items of some episodes, with windows, as a loader's workers make them."""
    import gym_recorders.interop.lerobot_reader  # noqa: F401

    offsets = {"action": [-1, 0, 1, 7], "observation.state": [-2, 0], "next.reward": [0]}
    offsets |= {"observation.images.wrist": [-1, 0, 1], "observation.images.depth": [0]}
    seconds = {name: [step / 20 for step in steps] for name, steps in offsets.items()}
    for options in (
        {},
        {"episodes": [2, 1], "delta_timestamps": seconds, "depth_output_unit": "m"},
    ):
        dataset = LeRobotDataset("local/exported", path, video_backend="pyav", **options)
        loader = torch.utils.data.DataLoader(
            dataset, 99, num_workers=1, multiprocessing_context="spawn"
        )
        (batch,) = loader
        yield {name: np.asarray(x) for name, x in batch.items()} | {
            "positions": np.array([*(dataset.absolute_to_relative_idx or {}).items()]),
            "counts": np.array([dataset.num_episodes, dataset.num_frames]),
        }


if __name__ == "__main__":
    exchange.main(write, load, train_and_edit=train_and_edit, items=items)
