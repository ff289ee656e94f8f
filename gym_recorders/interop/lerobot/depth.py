"""LeRobot's depth maps, whose videos hold 12-bit codes on a logarithmic scale."""

import math
from typing import Any

import numpy as np

from gym_recorders.spaces.leaves import Array

PIXEL_FORMAT = "gray12le"
BITS = 12
_CODES = 2**BITS
# What LeRobot assumes where a dataset does not say. Distances are in metres.
_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}


def is_depth(feature: Any) -> bool:
    about = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def unit_of(feature: Any) -> str | None:
    """Returns "m" or "mm". A video's codes stand for metres, so either unit is right for one."""
    stated = (feature.get("info") or {}).get("depth_unit")
    return stated if stated in ("m", "mm") else "mm" if feature["dtype"] == "video" else None


def distances(feature: Any) -> Array:
    """Returns what each code means: uint16 millimetres or float32 metres, as `unit_of` says."""
    about = feature.get("info") or {}
    stated = {name: about.get(f"video.{name}") for name in _DEFAULTS}
    near, far, shift, is_log = (_DEFAULTS[k] if x is None else x for k, x in stated.items())
    low, high = (math.log(near + shift), math.log(far + shift)) if is_log else (near, far)
    # In float32, as LeRobot's loader computes them.
    metres = np.arange(_CODES, dtype=np.float32) * ((high - low) / (_CODES - 1)) + low
    metres = (np.exp(metres) - shift if is_log else metres).clip(near, far)
    if unit_of(feature) == "m":
        return np.asarray(metres)
    millimetres: Array = np.rint(metres * 1000)
    return millimetres.astype(np.uint16 if far * 1000 < 2**16 else np.uint32)
