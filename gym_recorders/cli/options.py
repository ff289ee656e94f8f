"""The options that several commands share, and what their values stand for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from gym_recorders.stores.locations import is_url

Function = TypeVar("Function", bound=Callable[..., Any])


def parse_pairs(_: Any, __: Any, settings: Sequence[str]) -> dict[str, str]:
    pairs = [setting.partition("=") for setting in settings]
    if not all(key and equals for key, equals, _ in pairs):
        raise click.BadParameter("write it as KEY=VALUE")  # which may be a secret, so is not shown
    return {key: value for key, _, value in pairs}


storage = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_pairs,
    help="A setting of the object store, such as endpoint or region. Repeat it for more.",
)


def _parse_codecs(_: Any, __: Any, words: Sequence[str]) -> dict[str, str] | None:
    pairs = [word.rpartition("=") for word in words]
    codecs = {column or "*": codec for column, _, codec in pairs}
    if len(codecs) < len(pairs):
        raise click.BadParameter("a column can have only one codec")
    return codecs or None


frame_codec = click.option(
    "--frame-codec",
    multiple=True,
    metavar="[COLUMN=]CODEC",
    callback=_parse_codecs,
    help="How to store frames: delta, jpeg[:QUALITY], h264[:CRF] or plain. Repeat it for columns.",
)
unfinished = click.option(
    "--unfinished", is_flag=True, help="Include what a running or killed writer still had open."
)


def column(default: str) -> Callable[[Function], Function]:
    return click.option(
        "--column",
        metavar="NAME,...",
        help=f"The image columns or subtrees to show. The default is {default}.",
    )


def names(flag: str, description: str) -> Callable[[Function], Function]:
    def split(_: Any, __: Any, words: Sequence[str]) -> list[str] | None:
        return [name for word in words for name in word.split(",")] or None

    return click.option(flag, multiple=True, metavar="NAME...", callback=split, help=description)


def output(description: str, required: bool = True) -> Callable[[Function], Function]:
    file = click.option("-o", "--output", required=required, metavar="FILE", help=description)
    overwrite = click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
    return lambda command: file(overwrite(command))


def settings_for(own: Sequence[str], others: Sequence[str], settings: dict[str, str]) -> Any:
    """Returns the storage options for one end of a copy: none, if only the other end is a URL."""
    return None if any(map(is_url, others)) and not any(map(is_url, own)) else settings
