"""Spaces in Minari's JSON."""

from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.spaces.leaves import Space
from gym_recorders.spaces.serialization import from_json


def parse(document: Any) -> Space:
    return from_json(_as_ours(document))


def _as_ours(node: Any) -> dict[str, Any]:
    """Our own parser then does the checking."""

    def flat(field: str) -> Any:
        return np.array(node[field], object).ravel().tolist()

    match node["type"]:
        case "Dict":
            return {**node, "spaces": [[k, _as_ours(x)] for k, x in node["subspaces"].items()]}
        case "Tuple":
            return {**node, "spaces": list(map(_as_ours, node["subspaces"]))}
        case "Box":
            return {**node, "low": flat("low"), "high": flat("high")}
        case "Discrete":
            return {**node, "shape": []}
        case "MultiDiscrete":
            shape = list(np.shape(node["nvec"]))
            return {**node, "shape": shape, "nvec": flat("nvec"), "start": flat("start")}
    return dict(node)


def leaf_json(space: Any) -> dict[str, Any]:
    match space:
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": str(space.dtype), "shape": space.shape, **bounds}
        case spaces.Discrete():
            numbers = {"start": int(space.start), "n": int(space.n)}
            return {"type": "Discrete", "dtype": "int64", **numbers}
        case spaces.MultiDiscrete():
            arrays = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **arrays}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    lengths = {"max_length": space.max_length, "min_length": space.min_length}
    return {"type": "Text", **lengths, "charset": space.characters}
