"""An env's spec as a dataset stores it: describing an env, and making it again.

Describing never fails a recording. A dataset chooses arguments, never code.
"""

import contextlib
import importlib.util
import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.vector import VectorWrapper

from gym_recorders.envs.adapter import VectorAdapter, has_adapter
from gym_recorders.envs.adapters import adapter_for
from gym_recorders.errors import DatasetError, RecordingWarning
from gym_recorders.redaction import secrets_message, without_secrets
from gym_recorders.spaces.leaves import Keys, Space, leaves, name_of
from gym_recorders.spaces.serialization import plain_json

_ARGUMENT = "the argument "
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


def spec_without_secrets(spec: Any, found: list[Keys]) -> Any:
    """Also names the arguments that it leaves out in "omitted", so no env is made without them."""
    own: list[Keys] = []
    kept = without_secrets(spec, own)
    if own:
        lost = [
            f"{_ARGUMENT}{keys[1]}" if keys[0] == "kwargs" and keys[1:] else name_of(keys)
            for keys in own
        ]
        kept["omitted"] = [*kept.get("omitted", ()), *lost]
    found += [("env_spec", *keys) for keys in own]
    return kept


def storable_spec(spec: Any) -> Any:
    found: list[Keys] = []
    kept = spec_without_secrets(spec, found)
    if found:
        warnings.warn(secrets_message(found), RecordingWarning, stacklevel=3)
    return kept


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
                omitted.append(_ARGUMENT + name)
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


# Gymnasium's wrappers that neither write files, open windows nor import frameworks.
_SAFE_WRAPPERS = frozenset(
    """AddRenderObservation AtariPreprocessing ClipAction ClipReward DelayObservation
    DiscretizeAction DiscretizeObservation FilterObservation FlattenObservation
    FrameStackObservation GrayscaleObservation MaxAndSkipObservation NormalizeObservation
    NormalizeReward RecordEpisodeStatistics RescaleAction RescaleObservation ReshapeObservation
    ResizeObservation StickyAction TimeAwareObservation""".split()  # noqa: SIM905
)
# The packages that register their envs when they are imported.
_ENV_PACKAGES = ("ale_py", "minigrid")
# These change no episode, or `make` adds them itself.
_NEEDLESS_WRAPPERS = ("Autoreset", "Monitor", "OrderEnforcing", "PassiveEnvChecker", "TimeLimit")


def make_environment(spec: Any, overrides: dict[str, Any]) -> tuple[gym.Env[Any, Any], list[str]]:
    """Also returns how the env differs from the recorded one, as far as the spec tells."""
    if spec is None:
        raise DatasetError("The dataset does not say which env it is from: that env had no spec")
    try:
        name, kwargs = spec["id"], dict(spec.get("kwargs", {}))
        wrappers = [
            (str(w["name"]), w["kwargs"] and dict(w["kwargs"])) for w in spec.get("wrappers", ())
        ]
        omitted = [str(name) for name in spec.get("omitted", ())]
        # Looking the id up, where `gym.make` would import the module in "module:Id".
        registered = gym.registry.get(name)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DatasetError(f"The dataset's env spec is malformed: {error!r}") from error
    if registered is None:
        raise DatasetError(
            f"The dataset is from the env {name!r}, which is not registered. "
            "Import the package that has it first, such as ale_py or minigrid"
        )
    if "max_episode_steps" in spec:
        kwargs["max_episode_steps"] = spec["max_episode_steps"] or -1
    if kwargs.get("render_mode") == "human":
        del kwargs["render_mode"]
    try:
        env = gym.make(registered.id, **(kwargs | overrides))
    except TypeError as error:
        if overrides:
            raise
        raise DatasetError(
            f"{name} does not take the stored arguments. They may be those of another version of "
            f"it, or of a native vector env. Make the env yourself: {error}"
        ) from error
    for name, arguments in wrappers[len(registered.additional_wrappers) :]:
        if name in _SAFE_WRAPPERS and arguments is not None and hasattr(gym.wrappers, name):
            # JSON has no tuples, and shapes must be ones.
            arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
            env = getattr(gym.wrappers, name)(env, **arguments)
        elif name not in _NEEDLESS_WRAPPERS:
            omitted.append(name)
    lacking = [x for x in omitted if x.removeprefix(_ARGUMENT) not in overrides]
    return env, [f"it lacks {name}, which cannot be stored or trusted" for name in lacking]


def find_env(env_id: str) -> None:
    """Imports the installed packages of envs that we know, until one registers the id."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for package in _ENV_PACKAGES:
        if ":" not in env_id and env_id not in gym.registry and importlib.util.find_spec(package):
            importlib.import_module(package)


def env_id(spec: Any) -> str | None:
    name = spec.get("id") if isinstance(spec, dict) else None
    return name if isinstance(name, str) else None


def transformed_kinds(spec: Any) -> list[Any]:
    """Returns which of "observations" and "actions" are not stored as the env had them."""
    kinds = spec.get("transformed") if isinstance(spec, dict) else None
    return kinds if isinstance(kinds, list) else []


def space_differences(
    env: gym.Env[Any, Any], recorded: Mapping[str, str], whole: bool
) -> list[str]:
    """Compares an env with the `outline` of the recorded env's spaces, or of some leaves."""
    with warnings.catch_warnings(action="ignore"):
        own = describe_spaces(adapter_for(env, None))
    names = recorded.keys() | own.keys() if whole else recorded.keys()
    return [
        f"{name} was {recorded.get(name, 'absent')} and is {own.get(name, 'absent')}"
        for name in sorted(names)
        if recorded.get(name) != own.get(name)
    ]
