"""The command line that the scripts in this folder share."""

import sys

import numpy as np


def main(write, load, **others):
    """`others` are further verbs that, like `load`, yield dicts of arrays for a path."""
    verb, path, file, *options = sys.argv[1:]
    if verb != "write":
        found = enumerate(others.get(verb, load)(path))
        np.savez(file, **{f"{i}/{name}": x for i, episode in found for name, x in episode.items()})
        return
    episodes = {}
    for key, values in np.load(file).items():
        index, name = key.split("/")
        episodes.setdefault(index, {})[name] = values if values.ndim else values.item()
    write(path, list(episodes.values()), *options)


def without_torchvision_operators():
    """Lets a torchvision that was built for another torch import. Its readers are plain Python."""
    import torch

    for name in ("nms", "qnms"):
        signature = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        torch.library.define(f"torchvision::{name}", signature)
