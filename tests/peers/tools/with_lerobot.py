"""Writes and loads datasets with LeRobot."""

import exchange
import numpy as np


def dataset_class():
    exchange.without_torchvision_operators()
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset


def write(path, episodes, kind):
    def vector(dtype, size):
        return {"dtype": dtype, "shape": (size,), "names": None}

    axes = ["height", "width", "channels"]
    features = {
        "observation.state": vector("float32", 3),
        "observation.images.cam": {"dtype": kind, "shape": (64, 96, 3), "names": axes},
        "observation.grid": {"dtype": "float32", "shape": (2, 3), "names": None},
        "action": vector("float32", 2),
        "next.reward": vector("float32", 1),
        "next.done": vector("bool", 1),
    }
    dataset = dataset_class().create("local/written", 20, features, path, video_backend="pyav")
    for episode in episodes:
        steps = len(episode["actions"])
        for step in range(steps):
            frame = {
                "observation.state": episode["state"][step],
                "observation.images.cam": episode["image"][step],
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
    dataset = dataset_class()("local/exported", path, video_backend="pyav")
    for row in dataset.meta.episodes:
        frames = [dataset[i] for i in range(row["dataset_from_index"], row["dataset_to_index"])]
        found = {
            name: np.stack([np.asarray(frame[name]) for frame in frames]) for name in frames[0]
        }
        yield found | {f"mean of {name}": x["mean"] for name, x in dataset.meta.stats.items()}


if __name__ == "__main__":
    exchange.main(write, load)
