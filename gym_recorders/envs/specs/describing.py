"""Describing an env as JSON, as well as can be done. It never fails a recording."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorWrapper

from gym_recorders.envs.adapter import VectorAdapter, has_adapter
from gym_recorders.spaces.json_values import plain_json
from gym_recorders.spaces.leaves import Space, leaves, name_of

_VECTOR_ARGUMENTS = ("num_envs", "vectorization_mode", "vector_kwargs", "wrappers")
# Vector wrappers that change nothing that is stored.
_HARMLESS = ("DictInfoToList", "NumpyToTorch", "RecordEpisodeStatistics", "RecordVideo")


def describe_env(adapter: VectorAdapter, transformed: list[str]) -> dict[str, Any] | None:
    """Returns what `recover_environment` needs. What JSON cannot hold is named in "omitted".

    `transformed` says which of "observations", "actions", "rewards" and "terminations" are not
    stored as the env has them.
    """
    with contextlib.suppress(Exception):
        spec = _single_spec(adapter)
        if isinstance(spec, EnvSpec):
            return _describe(spec, adapter) | {"transformed": transformed}
    return None


def render_fps(adapter: VectorAdapter) -> float | None:
    """Returns the steps a second, as Gymnasium, ManiSkill or Isaac Lab states them."""
    ways: list[Callable[[], Any]] = [
        lambda: adapter.env.metadata["render_fps"],
        lambda: adapter.base.control_freq,
        lambda: 1 / adapter.base.step_dt,
    ]
    for way in ways:
        with contextlib.suppress(Exception):
            if 0 < (fps := float(way())) < math.inf:
                return fps
    return None


def describe_spaces(adapter: VectorAdapter) -> dict[str, str]:
    """Returns the outline of the env's own spaces."""
    return outline({"observations": adapter.observation_space, "actions": adapter.action_space})


def outline(spaces: Mapping[str, Space]) -> dict[str, str]:
    """Says in a few words what each leaf holds. Bounds and dtypes do not count."""
    return {
        name_of(keys): f"{leaf.n} choices" if isinstance(leaf, Discrete) else f"shape {leaf.shape}"
        for kind, space in spaces.items()
        for keys, leaf in leaves(space, (kind,)).items()
    }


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
    # ManiSkill replaces Gymnasium's time limit by one of its own, of which the spec knows nothing.
    limits = [vars(layer).get("_max_episode_steps") for layer in adapter.layers[:-1]]
    limit = spec.max_episode_steps or next(filter(None, limits), None)
    return {
        "id": spec.id,
        "max_episode_steps": plain_json(kwargs.pop("max_episode_steps", limit)),
        "kwargs": kwargs,
        "wrappers": wrappers,
        "omitted": omitted,
    }
