"""Stepping an env through a stored episode, and finding the first difference."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gym_recorders.dataset.episode import Episode, field, missing_finals, pieces_of, read
from gym_recorders.envs.specs import transformed_kinds
from gym_recorders.format.runs import Run
from gym_recorders.reader.catalog import Catalog
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import (
    Array,
    Keys,
    Space,
    array_type,
    children,
    leaves,
    name_of,
    nest,
    pick,
)
from gym_recorders.spaces.packing import pack

_OUTCOME: list[Keys] = [("rewards",), ("terminations",), ("truncations",)]

# A first difference that is larger than this has another cause than rounding.
_ROUNDING = 1e-4
_ROUNDED_ACTIONS = (
    ". The env was given float64 actions, which were stored rounded to the dtype of its space. To "
    "keep them exact, give the recorder an action_space= in float64"
)


class NotReplayableError(Exception):
    """The stored actions are not the env's. The message says of which episodes."""


class Comparison:
    """Steps one env through stored episodes.

    Attributes:
        left_out: What it has not compared, as the keys of a dict.
    """

    def __init__(
        self, catalog: Catalog, env: gym.Env[Any, Any], run: Run, tolerance: float
    ) -> None:
        self._env, self._tolerance = env, tolerance
        transformed = transformed_kinds(run.env_spec)
        self._has_rounded_actions = any(str(name).startswith("actions") for name in run.rounded)
        self._actions = leaves(env.action_space, ("actions",))
        stored = leaves(catalog.spaces["actions"], ("actions",))
        shapes = {keys: leaf.shape for keys, leaf in self._actions.items()}
        if {keys: leaf.shape for keys, leaf in stored.items()} != shapes:
            raise NotReplayableError("with other actions than the env takes")
        self._observations: dict[Keys, Space] = {}
        if "observations" in catalog.spaces and "observations" not in transformed:
            space = catalog.spaces["observations"]
            comparable = _comparable(space, env.observation_space, ("observations",))
            self._observations = {k: v for k, v in comparable if not catalog.columns[k].info.lossy}
        self._live_leaves = leaves(env.observation_space, ("observations",))
        self._outcome = [keys for keys in _OUTCOME if keys[0] not in transformed]
        self._read = [*self._observations, *self._actions, *self._outcome]
        compared = set(self._read)
        self.left_out = {
            f"{column.name} (lossy)" if column.info.lossy else column.name: None
            for keys, column in catalog.columns.items()
            if keys not in compared
        }

    def run(self, episode: Episode, advance: Callable[[], Any]) -> str | None:
        """Returns the first difference, if there is one."""
        env, last = self._env, len(episode) - 1
        missing = missing_finals(episode, self._observations)
        self.left_out |= {f"the missing finals of {name_of(keys)}": None for keys in missing}
        for piece in pieces_of(episode, self._read):
            stored = {keys: read(piece, keys).values for keys in self._read}
            if piece.steps.start == 0:
                if episode.seed is None and (generator := episode.np_random):
                    env.unwrapped.np_random = generator
                observation, _ = env.reset(seed=episode.seed)
                if found := self._compare_observation(observation, stored, 0, []):
                    how = "with no seed" if episode.seed is None else f"with seed {episode.seed}"
                    how = "with its np_random" if episode.seed is None and generator else how
                    return f"reset {how}: {found}"
            for row, step in enumerate(piece.steps):
                action = self._action(stored, row)
                try:
                    observation, reward, terminated, truncated, _ = env.step(action)
                except Exception as error:  # envs refuse an action in many ways
                    return f"step {step}: the env raised {error!r}"
                outcome = [to_numpy(value).squeeze() for value in (reward, terminated, truncated)]
                if step == last and (episode.interrupted or field(episode, "trimmed_end")):
                    outcome[2] = np.array(True)  # the env did not set it
                found = self._compare_observation(
                    observation, stored, row + 1, missing if step == last else []
                )
                for keys, value in zip(_OUTCOME, outcome, strict=True):
                    if keys in self._outcome:
                        found = found or self._compare_arrays(
                            keys, stored[keys][row], value.astype(stored[keys].dtype)
                        )
                if found:
                    return f"step {step}: {found}"
                advance()
        return None

    def _action(self, stored: dict[Keys, Array], row: int) -> Any:
        def of_leaf(keys: Keys) -> Any:
            value_type, value = array_type(self._actions[keys]), stored[keys][row]
            if value_type is None:
                return value
            is_wider = (
                value.dtype.kind == value_type[0].kind == "f"
                and value.itemsize > value_type[0].itemsize
            )
            return value.copy() if is_wider else value.astype(value_type[0])

        return nest(self._env.action_space, of_leaf, ("actions",))

    def _compare_observation(
        self, observation: Any, stored: dict[Keys, Array], row: int, skipped: list[Keys]
    ) -> str | None:
        for keys, leaf in self._observations.items():
            if keys in skipped:
                continue
            name, ours = name_of(keys), stored[keys][row]
            if keys not in self._live_leaves:
                return f"{name} is in the dataset, but not in the env"
            theirs = pick(observation, keys[1:], "observations")
            if array_type(leaf):
                theirs = to_numpy(theirs)
                if theirs.shape == (1, *ours.shape):  # a simulator's batch of one
                    theirs = theirs[0]
                # Batching rounds to the env's dtype, and recording to the dataset's.
                for dtype in (self._live_leaves[keys].dtype, ours.dtype):
                    if dtype is not None and dtype.kind == "f":
                        theirs = theirs.astype(dtype, copy=False)
                if found := self._compare_arrays(keys, ours, theirs):
                    return found
            elif pack(leaf, ours, Caster(name)) != pack(leaf, theirs, Caster(name)):
                return _contrast(name, reprlib.repr(ours), reprlib.repr(theirs))
        return None

    def _compare_arrays(self, keys: Keys, ours: Any, theirs: Any) -> str | None:
        if ours.shape != theirs.shape:
            return _contrast(f"the shape of {name_of(keys)}", ours.shape, theirs.shape)
        if ours.dtype == theirs.dtype and ours.tobytes() == theirs.tobytes():
            return None
        if ours.dtype.kind == "f":
            same = np.isclose(ours, theirs, rtol=0, atol=self._tolerance, equal_nan=True)
        else:
            same = np.asarray(ours == theirs)
        if same.all():
            return None
        at = np.unravel_index(np.argmin(same), same.shape)
        name = name_of(keys) + (str(list(map(int, at))) if at else "")
        found = _contrast(name, ours[at], theirs[at])
        slack = _ROUNDING + 10 * self._tolerance
        is_slight = ours.dtype.kind == "f" and np.allclose(ours, theirs, _ROUNDING, slack)
        return found + _ROUNDED_ACTIONS * (is_slight and self._has_rounded_actions)


def _contrast(name: str, ours: object, theirs: object) -> str:
    return f"{name} is {ours!s} in the dataset, but {theirs!s} in the env"


def _comparable(stored: Space, live: Space | None, keys: Keys) -> Iterator[tuple[Keys, Space]]:
    """Yields the stored leaves, except in a Tuple that lacks entries: a copy renumbers those."""
    inner = children(stored)
    if inner is None:
        yield keys, stored
        return
    theirs = {} if live is None else children(live) or {}
    if isinstance(stored, spaces.Tuple) and len(inner) < len(theirs):
        return
    for key, child in inner.items():
        yield from _comparable(child, theirs.get(key), (*keys, key))
