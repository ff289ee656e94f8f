"""Writes and loads replay buffers with zarr 2, the library that Diffusion Policy keeps them in."""

import exchange
import numpy as np
import zarr


def write(path, episodes):
    with (
        zarr.ZipStore(path, mode="w") if path.endswith(".zip") else zarr.DirectoryStore(path) as to
    ):
        root = zarr.group(to)
        for name, ours in {"state": "state", "img": "image", "action": "actions"}.items():
            values = np.concatenate([e[ours][: len(e["actions"])] for e in episodes])
            root.array(f"data/{name}", values, chunks=(7, *values.shape[1:]))
        root.array("meta/episode_ends", np.cumsum([len(e["actions"]) for e in episodes]))


def load(path):
    root = zarr.open(path, "r")
    edges = [0, *root["meta/episode_ends"][:]]
    for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        found = {name: array[start:stop] for name, array in root["data"].items()}
        yield {name: x.astype(str) if x.dtype == object else x for name, x in found.items()}


if __name__ == "__main__":
    exchange.main(write, load)
