"""Running stored actions in the env again, from each known seed and on through its autoresets."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.concurrency.progress import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.envs.specs.recovering import make_environment, transformed_kinds
from gym_recorders.errors import DatasetError
from gym_recorders.format.record import CommitRecord
from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location
from gym_recorders.tools.comparison import Comparison, NotReplayableError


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
        return make_environment(record.env_spec, {})
    except TypeError as error:
        raise DatasetError(
            f"The env does not take the stored arguments ({error}). Install the version of it that "
            "was recorded"
        ) from error


def _obstacle(record: CommitRecord, has_env: bool) -> str | None:
    if record.action_space is None:
        return "without actions"
    if "actions" in transformed_kinds(record.env_spec):
        return "with transformed actions"
    if record.env_spec is None and not has_env:
        return "from an unknown env"
    return None
