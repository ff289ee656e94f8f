"""The command that runs LeRobot's own trainer."""

import importlib
import importlib.util
import sys

import click


@click.command(
    "lerobot-train", context_settings={"ignore_unknown_options": True, "help_option_names": []}
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def lerobot_train(arguments: tuple[str, ...]) -> None:
    """Run LeRobot's trainer, with its own arguments, so that it reads exports made with --link."""
    if importlib.util.find_spec("lerobot") is None:
        raise click.ClickException("This needs LeRobot 0.7.1 or later: pip install lerobot")
    importlib.import_module("gym_recorders.interop.lerobot_reader")
    sys.argv = ["lerobot-train", *arguments]  # LeRobot reads it in several places
    importlib.import_module("lerobot.scripts.lerobot_train").main()
