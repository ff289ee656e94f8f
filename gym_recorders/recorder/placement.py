"""Warnings for a recorder that stands where it does not get what its user expects."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from gymnasium.vector import AsyncVectorEnv

from gym_recorders.envs.adapter import VectorAdapter, layers_of
from gym_recorders.envs.quirks import comes_from, is_ales_vector_env
from gym_recorders.recorder.capture import Capture
from gym_recorders.spaces.leaves import name_of


class _Changer(NamedTuple):
    """Wrappers that change the "rewards" or the "observations".

    Attributes:
        names: Those of their classes, in Gymnasium, Stable-Baselines3 and CleanRL.
        attribute: Tells one of them in another process.
    """

    kind: str
    names: tuple[str, ...]
    attribute: str
    stored: str


_CHANGERS = (
    _Changer("observations", ("NormalizeObservation",), "obs_rms", "normalized observations"),
    _Changer("rewards", ("NormalizeReward",), "return_rms", "normalized rewards"),
    _Changer("rewards", ("ClipReward", "ClipRewardEnv"), "", "clipped rewards"),
    _Changer("rewards", ("TransformReward",), "", "transformed rewards"),
    _Changer("rewards", ("EpisodicLifeEnv",), "was_real_done", "an episode for each life"),
)
# The arguments with which envpool, ALE and Gymnasium's Atari wrapper do the same.
_ARGUMENTS = {
    "reward_clip": "clipped rewards",
    "reward_clipping": "clipped rewards",
    "episodic_life": "an episode for each life",
    "terminal_on_life_loss": "an episode for each life",
}


def warn_if_changed(adapter: VectorAdapter, kind: str) -> None:
    """Warns if the "observations", or the "rewards" and endings, are not the env's own."""
    base = adapter.base
    sub_envs: list[Any] = vars(base).get("envs") or []
    layers = adapter.layers + [layer for env in sub_envs[:1] for layer in layers_of(env)]
    classes = {_nearest_changer(layer) for layer in layers}
    if isinstance(base, AsyncVectorEnv):
        with contextlib.suppress(Exception):  # a spec need not pickle
            classes |= {wrapper.name for wrapper in base.get_attr("spec")[0].additional_wrappers}
        classes |= {
            x.names[0]
            for x in _CHANGERS
            if x.attribute and any(base.call("has_wrapper_attr", x.attribute))
        }
    for changer in _CHANGERS:
        if changer.kind == kind and (found := classes.intersection(changer.names)):
            adapter.warn_once(
                f"A recorder outside {min(found)} stores {changer.stored}, not the env's own. For "
                "those, put the recorder inside that wrapper"
            )
    settings = {name: x for layer in layers for name, x in _settings_of(layer).items() if x is True}
    for name in sorted(settings.keys() & _ARGUMENTS.keys()) if kind == "rewards" else ():
        adapter.warn_once(
            f"With {name}=True, the recorder stores {_ARGUMENTS[name]}, not the game's own. For "
            "those, turn it off, and put a wrapper that does the same outside the recorder"
        )


def _nearest_changer(layer: Any) -> str:
    known = [name for changer in _CHANGERS for name in changer.names]
    return next((x.__name__ for x in type(layer).__mro__ if x.__name__ in known), "")


def _settings_of(layer: Any) -> dict[str, Any]:
    if comes_from(layer, "envpool"):
        return dict(layer.config)
    if is_ales_vector_env(layer):
        return {"reward_clipping": True, **getattr(layer.spec, "kwargs", {})} if layer.spec else {}
    return dict(getattr(layer, "__dict__", {}))


def warn_if_stored_twice(captures: list[Capture]) -> None:
    """Warns if the newest recorder stores leaves of the observation that another one does."""
    *others, newest = captures
    twice = newest.observation_leaves & {keys for x in others for keys in x.observation_leaves}
    if twice:
        names = ", ".join(sorted(name_of(("observations", *keys)) for keys in twice))
        newest.adapter.warn_once(
            f"RecordDataset and RecordImages both store {names}, which doubles the size. Leave "
            "them out with keys=, or drop RecordImages, or give it other sources="
        )
