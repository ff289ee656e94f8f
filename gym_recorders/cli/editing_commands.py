"""The commands that edit a dataset in place: label, trim, delete and restore."""
# ruff: noqa: D301 (click needs the \b itself)

import json
from typing import Any

import click

from gym_recorders.cli import options
from gym_recorders.cli.options import chosen_episodes, episodes_option
from gym_recorders.cli.terminal import say
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.display import counted
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.format.edits import LABELS
from gym_recorders.tools.editing import (
    delete_episodes,
    label_episodes,
    restore_episodes,
    trim_episodes,
)

_SHOWN_KEYS = 20
_episodes = episodes_option("All is ':'.", required=True)


@click.command()
@click.argument("path")
@click.argument("labels", nargs=-1, required=True, metavar="NAME=VALUE...")
@_episodes
@options.unfinished
@options.storage
def label(path: str, labels: tuple[str, ...], episodes: str, **opening: Any) -> None:
    """Set labels of episodes. A value is a number, true, false, a list of numbers, or else text.

    \b
    Examples:
      gym-recorders label run.zarr --episodes 0:2 success=true "task=open the drawer"
    """
    view = _chosen(path, episodes, opening)
    values = {}
    for name, equals, text in (setting.partition("=") for setting in labels):
        if not (name and equals):
            raise click.UsageError(f"Write a label as NAME=VALUE, got {name + equals + text!r}")
        known, value = view.catalog.labels.get((LABELS, name)), _parse_value(text)
        if known and known.pieces[0].values.dtype == object and not isinstance(value, str):
            value = text  # the label holds text, so `room=12` is text too
        values[name] = [value] * len(view)
    label_episodes(view, **values)
    say(f"Labelled {counted(len(view), 'episode')} with {', '.join(values)}")


@click.command()
@click.argument("path")
@_episodes
@click.option("--start", type=int, help="The first step to keep.")
@click.option("--stop", type=int, help="The step after the last to keep. -5 drops the last five.")
@options.unfinished
@options.storage
def trim(path: str, episodes: str, start: int | None, stop: int | None, **opening: Any) -> None:
    """Hide steps at either end of episodes. `restore` brings them back.

    \b
    Examples:
      gym-recorders trim run.zarr --episodes 0:2 --start 2 --stop -1
    """
    if start is None and stop is None:
        raise click.UsageError("Give --start, --stop or both")
    keys = trim_episodes(_chosen(path, episodes, opening), start, stop)
    say(f"Trimmed {counted(len(keys), 'episode')}")
    _say_how_to_undo(keys, "--trimmed")


@click.command()
@click.argument("path")
@_episodes
@options.unfinished
@options.storage
def delete(path: str, episodes: str, **opening: Any) -> None:
    """Hide episodes. `restore` brings them back, and `copy` frees their space.

    \b
    Examples:
      gym-recorders delete run.zarr --episodes 1
    """
    keys = delete_episodes(_chosen(path, episodes, opening))
    say(f"Deleted {counted(len(keys), 'episode')}. The ids of those after them are now lower")
    _say_how_to_undo(keys, "--list")


def _say_how_to_undo(keys: list[str], option: str) -> None:
    if len(keys) > _SHOWN_KEYS:
        say(f"To undo it, see `restore {option}`")
    elif keys:
        say(f"To undo it, give `restore` these keys: {' '.join(keys)}")


@click.command()
@click.argument("path")
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--all", "everything", is_flag=True, help="Restore every deleted episode.")
@click.option("--trimmed", is_flag=True, help="Undo every trim.")
@click.option("--list", "listing", is_flag=True, help="Only print the deleted episodes' keys.")
@options.storage
def restore(
    path: str,
    keys: tuple[str, ...],
    everything: bool,
    trimmed: bool,
    listing: bool,
    storage_options: dict[str, str],
) -> None:
    """Bring deleted or discarded episodes back, or undo trims, by their keys.

    \b
    Examples:
      gym-recorders restore run.zarr --all
    """
    wanted = [key for word in keys for key in word.split(",") if key]
    if bool(wanted) + everything + trimmed + listing != 1:
        raise click.UsageError("Give keys, --all, --trimmed or --list")
    dataset = open_dataset(path, unfinished=True, storage_options=storage_options)
    deleted = dataset.deleted_keys
    if listing:
        say(*deleted)
        return
    trimmed_keys = [episode.key for episode in dataset[dataset.episodes["trimmed"]]]
    wanted = wanted or (trimmed_keys if trimmed else deleted)
    restore_episodes(dataset, wanted)
    say(f"Restored {counted(len(set(wanted).intersection(deleted + trimmed_keys)), 'episode')}")
    if everything and trimmed_keys:
        say(f"Still trimmed: {counted(len(trimmed_keys), 'episode')}. --trimmed undoes that")


def _chosen(path: str, episodes: str, opening: dict[str, Any]) -> Dataset:
    dataset = open_dataset(path, **opening)
    view = chosen_episodes(dataset, episodes)
    if not len(view):
        raise ValueError(
            f"--episodes {episodes} names none of the {counted(len(dataset), 'episode')}"
        )
    return view


def _parse_value(text: str) -> Any:
    is_bool = text.lower() in ("true", "false")
    try:
        value = json.loads(text.lower() if is_bool else text, parse_constant=str)
    except (RecursionError, ValueError):
        return text
    return text if value is None or isinstance(value, dict) else value
