"""Running stored actions in the env again, from each known seed and on through its autoresets."""

import collections
import contextlib
import dataclasses
import reprlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode, missing_finals, pieces_of, read
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.envs.specs import make_environment, transformed_kinds
from gym_recorders.errors import DatasetError, RecordingWarning
from gym_recorders.format.record import CommitRecord
from gym_recorders.public import public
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
from gym_recorders.stores.locations import Location

_OUTCOME: list[Keys] = [("rewards",), ("terminations",), ("truncations",)]


class NotReplayableError(Exception):
    """The stored actions are not the env's. The message says of which episodes."""


class Comparison:
    """Steps one env through stored episodes.

    Attributes:
        left_out: What it has not compared, as the keys of a dict.
    """

    def __init__(
        self, catalog: Catalog, env: gym.Env[Any, Any], transformed: list[Any], tolerance: float
    ) -> None:
        self._env, self._tolerance = env, tolerance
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
                observation, _ = env.reset(seed=episode.seed)
                if found := self._compare_observation(observation, stored, 0, []):
                    how = "with no seed" if episode.seed is None else f"with seed {episode.seed}"
                    return f"Episode {episode.id}, reset {how}: {found}"
            for row, step in enumerate(piece.steps):
                action = self._action(stored, row)
                try:
                    observation, reward, terminated, truncated, _ = env.step(action)
                except Exception as error:  # envs refuse an action in many ways
                    return f"Episode {episode.id}, step {step}: the env raised {error!r}"
                outcome = [to_numpy(value).squeeze() for value in (reward, terminated, truncated)]
                if step == last and episode.interrupted:
                    outcome[2] = np.array(True)  # the recorder set it, not the env
                found = self._compare_observation(
                    observation, stored, row + 1, missing if step == last else []
                )
                for keys, value in zip(_OUTCOME, outcome, strict=True):
                    if keys in self._outcome:
                        found = found or self._compare_arrays(
                            keys, stored[keys][row], value.astype(stored[keys].dtype)
                        )
                if found:
                    return f"Episode {episode.id}, step {step}: {found}"
                advance()
        return None

    def _action(self, stored: dict[Keys, Array], row: int) -> Any:
        def of_leaf(keys: Keys) -> Any:
            value_type = array_type(self._actions[keys])
            return stored[keys][row].astype(value_type[0]) if value_type else stored[keys][row]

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
        return _contrast(name, ours[at], theirs[at])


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


@public()
@dataclasses.dataclass(frozen=True)
class Replay:
    """What `replay_dataset` found.

    Attributes:
        episodes: The number of episodes that were run and matched.
        steps: The number of their steps.
        difference: The first difference, at which the replay stopped, or None.
        unchecked: Counts the other episodes, by the reason why they were not checked.
        not_compared: The columns and missing finals that were left out of the comparison.

    Examples:
        >>> import gymnasium as gym, gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> make_env = lambda: gym.make("CartPole-v1", sutton_barto_reward=True)
        >>> gr.replay_dataset(dataset, make_env=make_env).difference
        'Episode 0, step 0: rewards is 1.0 in the dataset, but 0.0 in the env'
    """

    episodes: int
    steps: int
    difference: str | None
    unchecked: dict[str, int]
    not_compared: list[str]

    @property
    def ok(self) -> bool:
        """Whether there was an episode to check, and no difference."""
        return self.episodes > 0 and self.difference is None


def replay_dataset(
    dataset: Dataset | Location,
    *,
    make_env: Callable[[], gym.Env[Any, Any]] | None = None,
    tolerance: float = 0.0,
    progress: bool = True,
) -> Replay:
    """Runs the stored actions in the env, and compares observations, rewards and endings.

    An episode can be checked if its seed is known, or if an autoreset began it after one that can
    be. For a view, the episodes that lead up to its own are run and compared too, but not counted.

    Args:
        dataset: A dataset, a view, or the path of one.
        make_env: Makes a single env. The default is what `Dataset.recover_environment` does.
        tolerance: The absolute difference that floats may have.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> import gym_recorders as gr
        >>> result = gr.replay_dataset(gr.open_dataset("cartpole.zarr"))
        >>> result.ok, result.episodes, result.unchecked
        (True, 8, {})
    """
    dataset = as_dataset(dataset)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, got {tolerance!r}")
    catalog = dataset.catalog.underlying or dataset.catalog
    lengths = catalog.table["length"]
    wanted = np.zeros(len(lengths), bool)
    wanted[dataset.episodes["id"]] = True
    unchecked: collections.Counter[str] = collections.Counter()
    runs = list(_plan(catalog, wanted, make_env is not None, unchecked))
    not_compared: dict[str, None] = {}
    episodes = steps = 0
    difference = None
    total = sum(int(lengths[ids].sum()) for _, ids in runs)
    with progress_bar("Replaying", total, "step", progress) as bar:
        for record, ids in runs:
            with contextlib.closing(make_env() if make_env else _recover(record)) as env:
                try:
                    comparison = Comparison(
                        catalog, env, transformed_kinds(record.env_spec), tolerance
                    )
                except NotReplayableError as error:
                    unchecked[str(error)] += int(wanted[ids].sum())
                    continue
                for index in ids.tolist():
                    episode = Episode(catalog, index)
                    if difference := comparison.run(episode, bar.update):
                        break
                    episodes += int(wanted[index])
                    steps += int(wanted[index] * lengths[index])
                not_compared |= comparison.left_out
            if difference:
                break
    unchecked["at or after the difference"] = int(wanted.sum()) - episodes - unchecked.total()
    return Replay(episodes, steps, difference, dict(+unchecked), list(not_compared))


def _plan(
    catalog: Catalog, wanted: Array, has_env: bool, unchecked: collections.Counter[str]
) -> Iterator[tuple[CommitRecord, Array]]:
    """Yields the episodes to run in each recorded env, in order, and counts the others."""
    table = catalog.table
    order = np.lexsort((table["start"], table["env"], table["part"]))
    edges = np.flatnonzero(np.diff(table["env"][order]) | np.diff(table["part"][order])) + 1
    for ids in np.split(order, edges):
        if not wanted[ids].any():
            continue
        record = catalog.parts[table["part"][ids[0]]].record
        if obstacle := _obstacle(record, has_env):
            unchecked[obstacle] += int(wanted[ids].sum())
            continue
        # A chain begins at a seed, and wherever something other than an autoreset came before.
        start, before = table["start"][ids], ids[:-1]
        gap = record.autoreset_mode == AutoresetMode.NEXT_STEP.value
        follows = np.zeros(len(ids), bool)
        if record.autoreset_mode is not None:
            follows[1:] = start[1:] == start[:-1] + table["length"][before] + gap
            follows[1:] &= ~table["interrupted"][before]
        heads = table["seeded"][ids] | ~follows
        chains = np.cumsum(heads) - 1
        reachable = table["seeded"][ids[heads]][chains]
        unchecked["with no known seed"] += int((wanted[ids] & ~reachable).sum())
        last_wanted = np.full(chains[-1] + 1, -1)
        np.maximum.at(last_wanted, chains[wanted[ids]], np.flatnonzero(wanted[ids]))
        needed = reachable & (np.arange(len(ids)) <= last_wanted[chains])
        if needed.any():
            yield record, ids[needed]


def _recover(record: CommitRecord) -> gym.Env[Any, Any]:
    try:
        env, differences = make_environment(record.env_spec, {})
    except TypeError as error:
        raise DatasetError(
            f"The env does not take the stored arguments ({error}). Install the version of it that "
            "was recorded"
        ) from error
    if differences:  # if they matter, the comparison shows it
        message = f"The env for the replay is not quite the recorded one: {'; '.join(differences)}"
        warnings.warn(message, RecordingWarning, stacklevel=3)
    return env


def _obstacle(record: CommitRecord, has_env: bool) -> str | None:
    if record.action_space is None:
        return "without actions"
    if "actions" in transformed_kinds(record.env_spec):
        return "with transformed actions"
    if record.env_spec is None and not has_env:
        return "from an unknown env"
    return None
