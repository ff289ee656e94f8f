"""The commands that check a dataset: verify and replay."""

# ruff: noqa: D301 (click needs the \b itself)

import sys
from typing import Any

import click
import gymnasium as gym
import numpy as np

from gym_recorders.cli import options
from gym_recorders.cli.options import (
    chosen_episodes,
    episodes_option,
    executor_options,
    import_users_module,
    open_executor,
)
from gym_recorders.cli.terminal import say
from gym_recorders.dataset.display import counted
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.envs.specs import env_id, find_env
from gym_recorders.tools.replay import replay_dataset
from gym_recorders.tools.verification import verify_dataset
from gym_recorders.viewers.summary import shortened


@click.command()
@click.argument("path")
@executor_options
@options.storage
def verify(
    path: str, workers: int | None, scheduler: str | None, storage_options: dict[str, str]
) -> None:
    """Read every chunk and check the table. Any damage makes the exit status 1.

    \b
    Examples:
      gym-recorders verify run.zarr --workers 2
    """
    with open_executor(workers, scheduler) as executor:
        result = verify_dataset(path, executor=executor, storage_options=storage_options)
    if result.ok:
        say(f"No damage in {counted(result.episodes, 'episode')} and {result.files:,} files")
        return
    for message, episodes in result.problems.items():
        say(message + (f" (episodes {_as_ranges(episodes)})" if episodes else ""))
    say(*(f"Lost part: {name}" for name in result.lost_parts))
    damaged = result.damaged_episodes
    tally = f"Damaged episodes: {len(damaged):,} of {result.episodes:,}"
    tally += " in the other parts" if result.lost_parts else ""
    say(tally + (f" ({_as_ranges(damaged)})" if damaged else ""))
    say("`gym-recorders copy --skip-damaged` saves what can be read")
    sys.exit(1)


def _as_ranges(ids: list[int]) -> str:
    """Spells sorted ids as `--episodes` takes them."""
    runs = np.split(ids, np.flatnonzero(np.diff(ids) != 1) + 1)
    return ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else f"{run[0]}" for run in runs)


@click.command()
@click.argument("path")
@episodes_option("The default is all.")
@click.option(
    "--tolerance", type=click.FloatRange(0), default=0.0, help="How far floats may differ."
)
@click.option(
    "--import", "modules", multiple=True, metavar="MODULE", help="A module that registers the env."
)
@options.unfinished
@options.storage
def replay(
    path: str, episodes: str | None, tolerance: float, modules: tuple[str, ...], **opening: Any
) -> None:
    """Run the stored actions in the env again, and compare.

    The exit status is 1 if there is a difference, or no episode that can be checked.

    \b
    Examples:
      gym-recorders replay run.zarr --episodes 0:10
    """
    dataset = chosen_episodes(open_dataset(path, **opening), episodes)
    for module in modules:
        import_users_module(module)
    runs = dataset.catalog.runs_of(dataset.ids)
    for name in filter(None, (env_id(run.env_spec) for run in runs)):
        find_env(name)
        if name not in gym.registry:
            raise ValueError(f"The env {name!r} is not registered. Name its module with --import")
    result = replay_dataset(dataset, tolerance=tolerance)
    if result.episodes or result.difference:
        tally = f"{result.episodes:,} of {counted(len(dataset), 'episode')}"
        say(f"{tally} replayed and matched ({counted(result.steps, 'step')})")
    else:
        say("No episode could be checked")
    for why, ids in result.unchecked_ids.items():
        say(f"Not checked: {counted(len(ids), 'episode')} {why} ({shortened(_as_ranges(ids))})")
    if result.not_compared:
        say(f"Not compared: {', '.join(result.not_compared)}")
    if result.difference:
        say(f"First difference: {result.difference}")
    sys.exit(0 if result.ok else 1)
