"""The commands that edit a dataset in place: label, delete and restore."""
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
from gym_recorders.tools.editing import delete_episodes, label_episodes, restore_episodes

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
    if len(keys) <= _SHOWN_KEYS:
        say(f"To undo it, give `restore` these keys: {' '.join(keys)}")
    else:
        say("To undo it, see `restore --list`")


@click.command()
@click.argument("path")
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@click.option("--all", "everything", is_flag=True, help="Restore every deleted episode.")
@click.option("--list", "listing", is_flag=True, help="Only print the deleted episodes' keys.")
@options.storage
def restore(
    path: str,
    keys: tuple[str, ...],
    everything: bool,
    listing: bool,
    storage_options: dict[str, str],
) -> None:
    """Bring deleted or discarded episodes back, by their keys.

    \b
    Examples:
      gym-recorders restore run.zarr --all
    """
    wanted = [key for word in keys for key in word.split(",") if key]
    if bool(wanted) + everything + listing != 1:
        raise click.UsageError("Give keys, --all or --list")
    dataset = open_dataset(path, unfinished=True, storage_options=storage_options)
    deleted = dataset.deleted_keys
    if listing:
        say(*deleted)
        return
    restore_episodes(dataset, wanted or deleted)
    say(f"Restored {counted(len(set(wanted or deleted).intersection(deleted)), 'episode')}")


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
