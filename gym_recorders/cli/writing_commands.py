"""The commands that write a dataset: record, copy, import and export."""

# ruff: noqa: D301 (click needs the \b itself)

from typing import Any

import click

from gym_recorders import interop
from gym_recorders.cli import options
from gym_recorders.cli.options import (
    episodes_option,
    executor_options,
    import_users_module,
    load_policy,
    open_executor,
)
from gym_recorders.cli.terminal import Command, say
from gym_recorders.dataset.display import counted
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.format import root
from gym_recorders.stores.locations import open_store
from gym_recorders.tools.copying import save_dataset
from gym_recorders.tools.rollouts import record_rollouts

_COUNT = click.IntRange(1)


@click.command(cls=Command)
@click.argument("env_id")
@click.argument("path")
@click.option("--envs", type=_COUNT, default=1, show_default=True, help="Envs side by side.")
@click.option("--steps", type=_COUNT, default=1000, show_default=True, help="Steps of each env.")
@options.names("--keys", "The observation keys to store. The default is all.")
@click.option("--render", is_flag=True, help="Also store the rendered frames.")
@click.option(
    "--policy",
    metavar="MODULE:FUNCTION",
    help="Maps a batch of observations to a batch of actions. The default is random.",
)
@click.option("--seed", type=click.IntRange(0), help="The default is a new one, which is stored.")
@click.option("--append", is_flag=True, help="Add to the dataset if it exists.")
@options.frame_codec
@options.storage
def record(env_id: str, path: str, policy: str | None, append: bool, **arguments: Any) -> None:
    """Record an env under a random or given policy.

    ENV_ID is a registered id, or module:Id. Atari and MiniGrid are found if they are installed.

    \b
    Examples:
      gym-recorders record MiniGrid-Empty-5x5-v0 grid.zarr --envs 2 --steps 50 --keys image
    """
    if not append and _has_episodes(path, arguments["storage_options"]):
        raise FileExistsError(f"{path} exists already. Choose another path, or give --append")
    if ":" in env_id:
        import_users_module(env_id.partition(":")[0])
    function = None if policy is None else load_policy(policy)
    dataset = record_rollouts(env_id, path, policy=function, **arguments)
    say(f"{path} has {_counts(len(dataset), dataset.total_steps)}")


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@click.argument("target", metavar="DST")
@episodes_option("The default is all.")
@click.option(
    "--min-return", type=float, metavar="R", help="Only whole episodes with a return of R or more."
)
@click.option("--complete", is_flag=True, help="Leave out the interrupted episodes.")
@options.names("--columns", "The columns or subtrees to keep. Rewards are always kept.")
@options.rename("A column's new name, as in images/cam0=images/front. Repeat it for more.")
@click.option(
    "--compression",
    type=click.Choice(["zstd", "lz4", "gzip", "none"]),
    default="zstd",
    show_default=True,
)
@click.option("--compression-level", type=int, help="The default is 1 for zstd.")
@options.frame_codec
@click.option("--skip-damaged", is_flag=True, help="Leave out what cannot be read.")
@options.unfinished
@executor_options
@options.storage
def copy(
    sources: tuple[str, ...],
    target: str,
    episodes: str | None,
    min_return: float | None,
    complete: bool,
    compression: str,
    unfinished: bool,
    workers: int | None,
    scheduler: str | None,
    storage_options: dict[str, str],
    **arguments: Any,
) -> None:
    """Filter, merge, recompress or salvage datasets into a new one.

    Episodes are numbered through all sources. No source is changed, and a copy that is
    interrupted does not open.

    \b
    Examples:
      gym-recorders copy run.zarr small.zarr --episodes 0:3,5 --columns observations actions
    """
    settings = options.settings_for(sources, [target], storage_options)
    datasets = [
        open_dataset(
            source,
            unfinished=unfinished,
            skip_damaged=arguments["skip_damaged"],
            storage_options=options.settings_for([source], sources, settings),
        )
        for source in sources
    ]
    views, total = options.chosen_in_each(datasets, episodes), sum(map(len, datasets))
    if complete or min_return is not None:
        views = [view[~view.episodes["interrupted"]] for view in views]
    if min_return is not None:
        views = [view[view.episodes["return"] >= min_return] for view in views]
    is_whole = episodes is None and min_return is None and not complete
    unseen = sum(dataset.catalog.left_out for dataset in datasets)
    if not any(views) and not (is_whole and unseen):
        raise ValueError(
            f"None of the {total:,} episodes is left to copy. "
            "See `gym-recorders info` for what there is"
        )
    with open_executor(workers, scheduler) as executor:
        saved = save_dataset(
            views,
            target,
            executor=executor,
            compression=None if compression == "none" else compression,
            storage_options=options.settings_for([target], sources, storage_options),
            **arguments,
        )
    tally = f"{len(saved):,} of {counted(total, 'episode')}"
    say(f"Copied {tally} ({counted(saved.total_steps, 'step')}) to {target}")
    if kept := saved.catalog.left_out:
        say(f"Also copied {counted(kept, 'unfinished episode')}, which --unfinished shows")
    _say_left_out(unseen - kept)


@click.command("import", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("target", metavar="DST")
@click.option("--format", type=click.Choice(interop.FORMATS), help="The default is to detect it.")
@options.names("--columns", "The columns or subtrees to keep. Rewards are always kept.")
@click.option("--skip-damaged", is_flag=True, help="Leave out the episodes that cannot be read.")
@click.option(
    "--max-episode-steps",
    type=_COUNT,
    metavar="N",
    help="The env's time limit, for a source that does not tell it from a termination.",
)
@click.option(
    "--absent-is-zero", is_flag=True, help="Take missing chunks, nulls and rewards for zeros."
)
@options.frame_codec
@executor_options
@options.storage
def import_(
    source: str, target: str, workers: int | None, scheduler: str | None, **arguments: Any
) -> None:
    """Convert a dataset from another format.

    \b
    Examples:
      gym-recorders import demos.hdf5 demos.zarr
    """
    with open_executor(workers, scheduler) as executor:
        result = interop.import_dataset(source, target, executor=executor, **arguments)
    say(f"Imported {_counts(result.episodes, result.steps)} from {result.format} to {target}")
    say(*(f"Note: {note}" for note in result.notes))


@click.command()
@click.argument("source", metavar="SRC")
@click.argument("target", metavar="DST")
@click.option(
    "--format",
    type=click.Choice(interop.FORMATS),
    required=True,
    help="Not imitation, ogbench, maniskill or aloha.",
)
@click.option("--video", is_flag=True, help="For lerobot: store images as video, with loss.")
@click.option("--link", is_flag=True, help="For lerobot: write only metadata, for lerobot-train.")
@click.option("--fps", type=float, help="For lerobot: the frame rate. The default is the env's.")
@options.rename("For lerobot: a new name, as in observations/agent_pos=observation.state.")
@click.option("--robot-type", help="For lerobot: the robot's name.")
@click.option(
    "--missing-finals",
    type=click.Choice(["drop", "repeat"]),
    help="For minari, rlds and d4rl: drop a last step that has no next observation, or repeat one.",
)
@options.unfinished
@options.storage
def export(
    source: str, target: str, unfinished: bool, storage_options: dict[str, str], **arguments: Any
) -> None:
    """Convert a dataset to another format.

    \b
    Examples:
      gym-recorders export run.zarr demos.hdf5 --format robomimic
    """
    dataset = open_dataset(source, unfinished=unfinished, storage_options=storage_options)
    result = interop.export_dataset(dataset, target, **arguments)
    say(f"Exported {_counts(result.episodes, result.steps)} as {result.format} to {target}")
    say(*(f"Note: {note}" for note in result.notes))
    _say_left_out(dataset.catalog.left_out)


def _has_episodes(path: str, settings: dict[str, str]) -> bool:
    """A policy that fails at its first step leaves an empty dataset, which is in nobody's way."""
    exists = root.is_dataset(open_store(path, settings))
    return exists and len(open_dataset(path, unfinished=True, storage_options=settings)) > 0


def _counts(episodes: int, steps: int) -> str:
    return f"{counted(episodes, 'episode')} ({counted(steps, 'step')})"


def _say_left_out(count: int) -> None:
    if count > 0:
        say(f"Left out {counted(count, 'unfinished episode')}; see --unfinished")
