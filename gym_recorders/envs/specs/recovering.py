"""Making a dataset's env again. The dataset chooses arguments, never code."""

import importlib.util
import os
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from gym_recorders.envs.choosing import adapter_for
from gym_recorders.envs.specs.describing import describe_spaces
from gym_recorders.errors import DatasetError, RecordingWarning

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


def make_environment(spec: Any, overrides: dict[str, Any]) -> gym.Env[Any, Any]:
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
    env = gym.make(registered.id, **(kwargs | overrides))
    for name, arguments in wrappers[len(registered.additional_wrappers) :]:
        if name in _SAFE_WRAPPERS and arguments is not None and hasattr(gym.wrappers, name):
            # JSON has no tuples, and shapes must be ones.
            arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
            env = getattr(gym.wrappers, name)(env, **arguments)
        elif name not in _NEEDLESS_WRAPPERS:
            omitted.append(name)
    if omitted:
        message = f"The recovered env lacks what cannot be stored or trusted: {omitted}"
        warnings.warn(message, RecordingWarning, stacklevel=3)
    return env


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


def warn_if_spaces_differ(env: gym.Env[Any, Any], recorded: Mapping[str, str], whole: bool) -> None:
    """Compares an env with the `outline` of the recorded env's spaces, or of some leaves."""
    with warnings.catch_warnings(action="ignore"):
        own = describe_spaces(adapter_for(env, None))
    names = recorded.keys() | own.keys() if whole else recorded.keys()
    differences = [
        f"{name} was {recorded.get(name, 'absent')} and is {own.get(name, 'absent')}"
        for name in sorted(names)
        if recorded.get(name) != own.get(name)
    ]
    if differences:
        message = (
            "The recovered env has other spaces than the recorded one: "
            f"{'; '.join(differences[:5])}. A native vector env, such as ALE's, preprocesses where "
            "a single env does not. Add the wrappers that make them match"
        )
        warnings.warn(message, RecordingWarning, stacklevel=3)
