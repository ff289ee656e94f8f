"""Making a dataset's env again. The dataset chooses arguments, never code."""

from __future__ import annotations

import warnings
from typing import Any

import gymnasium as gym

from gym_recorders.errors import DatasetError, RecordingWarning

# Gymnasium's wrappers that neither write files, open windows nor import frameworks.
_SAFE_WRAPPERS = frozenset(
    """AddRenderObservation AtariPreprocessing ClipAction ClipReward DelayObservation
    DiscretizeAction DiscretizeObservation FilterObservation FlattenObservation
    FrameStackObservation GrayscaleObservation MaxAndSkipObservation NormalizeObservation
    NormalizeReward RecordEpisodeStatistics RescaleAction RescaleObservation ReshapeObservation
    ResizeObservation StickyAction TimeAwareObservation""".split()  # noqa: SIM905
)
# These change no episode, or `make` adds them itself.
_NEEDLESS_WRAPPERS = ("Autoreset", "Monitor", "OrderEnforcing", "PassiveEnvChecker", "TimeLimit")


def make_environment(spec: Any, overrides: dict[str, Any]) -> gym.Env[Any, Any]:
    if spec is None:
        raise DatasetError("The dataset does not say which env it is from: that env had no spec")
    try:
        env_id, kwargs = spec["id"], dict(spec.get("kwargs", {}))
        wrappers = [
            (str(w["name"]), w["kwargs"] and dict(w["kwargs"])) for w in spec.get("wrappers", ())
        ]
        omitted = [str(name) for name in spec.get("omitted", ())]
        # Looking the id up, where `gym.make` would import the module in "module:Id".
        registered = gym.registry.get(env_id)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DatasetError(f"The dataset's env spec is malformed: {error!r}") from error
    if registered is None:
        raise DatasetError(
            f"The dataset is from the env {env_id!r}, which is not registered. "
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
