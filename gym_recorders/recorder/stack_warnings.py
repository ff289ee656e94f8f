"""Warnings about stacks of wrappers that store something else than their user expects."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv

from gym_recorders.envs.adapter import VectorAdapter, layers_of
from gym_recorders.recorder.capture import Capture
from gym_recorders.spaces.leaves import name_of

# Gymnasium's wrappers for single and for vector envs keep their statistics under these names.
_NORMALIZERS = {
    "rewards": ("NormalizeReward", "return_rms"),
    "observations": ("NormalizeObservation", "obs_rms"),
}


def warn_if_normalized(adapter: VectorAdapter, kind: str) -> None:
    """Warns if the "rewards" or the "observations" come out of Gymnasium's wrapper for them."""
    wrapper, attribute = _NORMALIZERS[kind]
    sub_envs: list[Any] = vars(adapter.base).get("envs") or []
    layers = adapter.layers + [layer for env in sub_envs[:1] for layer in layers_of(env)]
    found = any(wrapper in [parent.__name__ for parent in type(layer).__mro__] for layer in layers)
    if isinstance(adapter.base, AsyncVectorEnv):
        found = found or any(adapter.base.call("has_wrapper_attr", attribute))
    if found:
        adapter.warn_once(
            f"A recorder outside {wrapper} stores normalized {kind}, not the env's own. For those, "
            "put it inside: wrap the vector env in the recorder, and that in "
            f"gymnasium.wrappers.vector.{wrapper}"
        )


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
