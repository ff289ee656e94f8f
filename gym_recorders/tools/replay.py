"""Running stored actions in the env again, from each reset that can be repeated."""

import collections
import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.envs.specs import make_environment, transformed_kinds
from gym_recorders.errors import RecordingWarning
from gym_recorders.format.runs import Run
from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog
from gym_recorders.reader.catalog_builder import build_catalog
from gym_recorders.reader.part_table import edited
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
        unchecked_ids: The ids of the episodes that `unchecked` counts.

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
    unchecked_ids: dict[str, list[int]] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )

    @property
    def ok(self) -> bool:
        """Whether there was an episode to check, and no difference."""
        return self.episodes > 0 and self.difference is None


def replay_dataset(
    dataset: Dataset | Episode | Location,
    *,
    make_env: Callable[[], gym.Env[Any, Any]] | None = None,
    tolerance: float = 0.0,
    progress: bool = True,
) -> Replay:
    """Runs the stored actions in the env, and compares observations, rewards and endings.

    An episode can be checked if its seed or its `np_random` is known, or if an autoreset began it
    after one that can be. Then those that lead up to it are run and compared too, but not counted.
    A trimmed episode is run as it was recorded.

    Args:
        dataset: A dataset, a view, one episode, or the path of a dataset.
        make_env: Makes a single env. The default is what `Dataset.recover_environment` does.
        tolerance: The absolute difference that floats may have.
        progress: Whether to show a bar on a terminal.

    Examples:
        >>> import gym_recorders as gr
        >>> result = gr.replay_dataset(gr.open_dataset("cartpole.zarr"))
        >>> result.ok, result.episodes, result.unchecked
        (True, 8, {})
    """
    if isinstance(dataset, Episode):
        dataset = Dataset(dataset.catalog, np.array([dataset.id]))
    dataset = as_dataset(dataset)
    if not (make_env is None or callable(make_env)):
        raise TypeError(
            "make_env must be a function that makes an env, such as lambda: gym.make(id)"
        )
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, got {tolerance!r}")
    catalog, shown_ids = _as_recorded(dataset.catalog.underlying or dataset.catalog)
    wanted = np.isin(shown_ids, dataset.ids)
    total = int(catalog.table["length"][wanted].sum())
    with progress_bar("Replaying", total, "step", progress) as bar:
        replayer = _Replayer(catalog, shown_ids, make_env, tolerance, bar.update)
        for lane in _lanes(catalog):
            if wanted[lane].any() and not replayer.difference:
                replayer.check(lane, np.flatnonzero(wanted[lane]).tolist())
    unchecked = {why: sorted(shown_ids[ids].tolist()) for why, ids in replayer.unchecked.items()}
    wanted[[*replayer.matched, *itertools.chain(*replayer.unchecked.values())]] = False
    if wanted.any():
        unchecked["at or after the difference"] = shown_ids[wanted].tolist()
    return Replay(
        len(replayer.matched),
        int(catalog.table["length"][replayer.matched].sum()),
        replayer.difference,
        {why: len(ids) for why, ids in unchecked.items()},
        list(replayer.not_compared),
        unchecked,
    )


def _as_recorded(shown: Catalog) -> tuple[Catalog, Array]:
    """Returns a catalog without deletions and trims, and each episode's id in `shown`, or -1."""
    tables = [part.recorded or table for part, table in zip(shown.parts, shown.tables, strict=True)]
    rest = shown.template, shown.stores, shown.snapshot, shown.reopen, shown.joined.cache
    catalog = build_catalog(shown.parts, tables, *rest, shown.joined.folder)
    pairs = zip(shown.parts, tables, strict=True)
    is_shown = np.concatenate(
        [
            np.zeros(0, bool),
            *(
                ~edited(part, x)[1] if part.recorded else np.ones(len(x["env"]), bool)
                for part, x in pairs
            ),
        ]
    )
    return catalog, np.where(is_shown, is_shown.cumsum() - 1, -1)


def _lanes(catalog: Catalog) -> list[Array]:
    """Returns the episodes of each recorded env of each run, in their order."""
    table, runs = catalog.table, catalog.run_numbers
    order = np.lexsort((table["start"], table["env"], runs))
    return np.split(order, np.flatnonzero(np.diff(table["env"][order]) | np.diff(runs[order])) + 1)


class _Replayer:
    """Runs the wanted episodes of one lane after another, up to the first difference."""

    def __init__(
        self,
        catalog: Catalog,
        shown_ids: Array,
        make_env: Callable[[], gym.Env[Any, Any]] | None,
        tolerance: float,
        advance: Callable[[], Any],
    ) -> None:
        self.matched: list[int] = []
        self.unchecked: dict[str, list[int]] = collections.defaultdict(list)
        self.not_compared: dict[str, None] = {}
        self.difference: str | None = None
        self._catalog, self._shown_ids = catalog, shown_ids
        self._make_env, self._tolerance, self._advance = make_env, tolerance, advance

    def check(self, lane: Array, wanted: list[int]) -> None:
        """`wanted` has positions in the lane."""
        catalog, heads = self._catalog, self._chain_heads(lane)
        run = catalog.runs[catalog.run_numbers[lane[0]]]
        if obstacle := self._obstacle(run):
            self.unchecked[obstacle] += lane[wanted].tolist()
            return
        last = None  # the position that the env has just been through
        with contextlib.ExitStack() as env_in_use:
            comparison = None
            for count, at in enumerate(wanted):
                if not (starts := self._starting_points(lane, at, heads[at], last)):
                    self.unchecked["with no known seed"].append(lane.item(at))
                    continue
                for attempt, first in enumerate(starts):
                    try:
                        if attempt or comparison is None:
                            comparison = self._with_new_env(run, env_in_use)
                    except NotReplayableError as error:
                        self.unchecked[str(error)] += lane[wanted[count:]].tolist()
                        return
                    self.difference = self._run(comparison, lane[first : at + 1].tolist())
                    if not self.difference:
                        break
                if self.difference:
                    return
                self.matched.append(lane.item(at))
                last = at

    def _with_new_env(self, run: Run, env_in_use: contextlib.ExitStack) -> Comparison:
        env_in_use.close()
        env = self._make_env() if self._make_env else _recover(run)
        env_in_use.callback(env.close)
        if isinstance(env, gym.vector.VectorEnv):
            raise TypeError("make_env must make a single env, and it made a vector env")
        return Comparison(self._catalog, env, run, self._tolerance)

    def _starting_points(self, lane: Array, at: int, head: int, last: int | None) -> list[int]:
        """Returns the positions to run from, the cheapest first. A later one has a new env."""
        episode = Episode(self._catalog, lane.item(at))
        if episode.seed is not None or (last == at - 1 and head < at):
            return [at]
        is_seeded = self._catalog.table["seeded"][lane[head]]
        if episode.np_random is not None:
            # An env may carry more than its generator from one episode to the next.
            return [at, head] if is_seeded else [at]
        return [head if last is None or last < head else last + 1] if is_seeded else []

    def _run(self, comparison: Comparison, ids: list[int]) -> str | None:
        for index in ids:
            episode, shown = Episode(self._catalog, index), self._shown_ids[index]
            found = comparison.run(episode, self._advance if index == ids[-1] else lambda: None)
            self.not_compared |= comparison.left_out
            if episode.interrupted and "error_action" in episode.labels:
                self.not_compared["the label error_action, at which env.step raised"] = None
            if found:
                return f"Episode {shown if shown >= 0 else episode.key}, {found}"
        return None

    def _chain_heads(self, lane: Array) -> list[int]:
        """Returns for each episode the latest one up to it that no autoreset began."""
        table = self._catalog.table
        mode = self._catalog.parts[table["part"][lane[0]]].record.autoreset_mode
        start, before, follows = table["start"][lane], lane[:-1], np.zeros(len(lane), bool)
        if mode is not None:
            gap = mode == AutoresetMode.NEXT_STEP.value
            follows[1:] = start[1:] == start[:-1] + table["length"][before] + gap
            follows[1:] &= ~table["interrupted"][before]
        follows &= ~table["seeded"][lane]
        return list(np.maximum.accumulate(np.where(follows, 0, np.arange(len(lane)))).tolist())

    def _obstacle(self, run: Run) -> str | None:
        if "actions" not in self._catalog.spaces:
            return "without actions"
        if "actions" in transformed_kinds(run.env_spec):
            return "with transformed actions"
        if run.env_spec is None and not self._make_env:
            return "from an unknown env"
        return None


def _recover(run: Run) -> gym.Env[Any, Any]:
    env, differences = make_environment(run.env_spec, {})
    if differences:  # if they matter, the comparison shows it
        message = f"The env for the replay is not quite the recorded one: {'; '.join(differences)}"
        warnings.warn(message, RecordingWarning, stacklevel=3)
    return env
