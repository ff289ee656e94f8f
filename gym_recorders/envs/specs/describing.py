"""Describing an env as JSON, as well as can be done. It never fails a recording."""

import contextlib
import math
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorWrapper

from gym_recorders.envs.adapter import VectorAdapter, has_adapter
from gym_recorders.spaces.json_values import plain_json

_VECTOR_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
# Vector wrappers that change nothing that is stored.
_HARMLESS = ("DictInfoToList", "NumpyToTorch", "RecordEpisodeStatistics", "RecordVideo")


def describe_env(adapter: VectorAdapter, transformed: list[str]) -> dict[str, Any] | None:
    """Returns what `recover_environment` needs. What JSON cannot hold is named in "omitted".

    `transformed` says which of "observations" and "actions" are not stored as the env has them.
    """
    with contextlib.suppress(Exception):
        spec = _single_spec(adapter)
        if isinstance(spec, EnvSpec):
            return _describe(spec, adapter) | {"transformed": transformed}
    return None


def render_fps(adapter: VectorAdapter) -> float | None:
    with contextlib.suppress(Exception):
        fps = float(adapter.env.metadata["render_fps"])
        return fps if 0 < fps < math.inf else None
    return None


def _single_spec(adapter: VectorAdapter) -> Any:
    if adapter.is_single:
        return adapter.env.spec
    inner = vars(adapter.base).get("envs")
    if not inner:
        return adapter.base.spec
    made_from = {(env.unwrapped.spec.id, repr(env.unwrapped.spec.kwargs)) for env in inner}
    return inner[0].spec if len(made_from) == 1 else None


def _describe(spec: EnvSpec, adapter: VectorAdapter) -> dict[str, Any]:
    omitted = [getattr(w, "__name__", "a wrapper") for w in spec.kwargs.get("wrappers", ())]
    kwargs = {}
    for name, value in spec.kwargs.items():
        if name not in _VECTOR_ARGUMENTS:
            try:
                kwargs[name] = plain_json(value)
            except (TypeError, ValueError):
                omitted.append(f"the argument {name}")
    wrappers = []
    for wrapper in spec.additional_wrappers:
        if wrapper.entry_point.startswith("gym_recorders"):
            continue  # it changes no episode
        try:
            arguments = plain_json(wrapper.kwargs)
        except (TypeError, ValueError):
            arguments = None
        is_gymnasiums = wrapper.entry_point.startswith("gymnasium.wrappers.")
        wrappers.append({"name": wrapper.name, "kwargs": arguments if is_gymnasiums else None})
    omitted += [
        type(layer).__name__
        for layer in adapter.layers
        if isinstance(layer, VectorWrapper) or "venv" in vars(layer)
        if not has_adapter(layer) and type(layer).__name__ not in _HARMLESS
    ]
    return {
        "id": spec.id,
        "max_episode_steps": plain_json(kwargs.pop("max_episode_steps", spec.max_episode_steps)),
        "kwargs": kwargs,
        "wrappers": wrappers,
        "omitted": omitted,
    }
