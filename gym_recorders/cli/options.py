"""The options that several commands share, and what their values stand for."""

import contextlib
import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from types import ModuleType
from typing import Any, TypeVar

import click
import numpy as np

from gym_recorders.cli.terminal import show_warnings_plainly
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.errors import needs_extra
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.spaces.leaves import Array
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


def rename(description: str) -> Callable[[Function], Function]:
    return click.option(
        "--rename", multiple=True, metavar="COLUMN=NAME", callback=parse_pairs, help=description
    )


def output(description: str, required: bool = True) -> Callable[[Function], Function]:
    file = click.option("-o", "--output", required=required, metavar="FILE", help=description)
    overwrite = click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
    return lambda command: file(overwrite(command))


def settings_for(own: Sequence[str], others: Sequence[str], settings: dict[str, str]) -> Any:
    """Returns the storage options for one end of a copy: none, if only the other end is a URL."""
    return None if any(map(is_url, others)) and not any(map(is_url, own)) else settings


def episodes_option(remark: str, **settings: Any) -> Callable[[Function], Function]:
    description = f"Ids or keys, such as 3 or 0:100,250. {remark}"
    return click.option("--episodes", metavar="LIST", help=description, **settings)


def chosen_episodes(dataset: Dataset, text: str | None) -> Dataset:
    """Returns the episodes that a text such as "0:100,250" names, in its order and each once."""
    if text is None:
        return dataset
    return dataset[_positions([dataset], text)]


def chosen_in_each(datasets: list[Dataset], text: str | None) -> list[Dataset]:
    """Is `chosen_episodes` for episodes that are numbered through several datasets."""
    if text is None:
        return datasets
    positions, firsts = _positions(datasets, text), np.cumsum([0, *map(len, datasets)])
    owners = firsts.searchsorted(positions, "right") - 1
    spans = np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1)
    return [datasets[owners[x[0]]][positions[x] - firsts[owners[x]]] for x in spans if x.size]


def _positions(datasets: list[Dataset], text: str) -> Array:
    picked, count = [], sum(map(len, datasets))
    for piece in text.split(","):
        if EpisodeKey.looks_like(piece):
            picked.append(np.array([_position_of(datasets, piece)]))
            continue
        try:
            if ":" in piece:
                bounds = [int(bound) if bound.strip() else None for bound in piece.split(":")]
                picked.append(np.arange(*slice(*bounds).indices(count)))
                continue
            index = int(piece)
        except (TypeError, ValueError):
            raise click.UsageError(
                f"Name episodes by ids or keys, in a list like 0:100,250, got {text!r}"
            ) from None
        picked.append(np.array([_check_id(index, count)]))
    indices = np.concatenate(picked)
    return np.asarray(indices[np.sort(np.unique(indices, return_index=True)[1])])


def _position_of(datasets: list[Dataset], key: str) -> int:
    first = 0
    for dataset in datasets[:-1]:
        with contextlib.suppress(KeyError):
            return first + dataset.episode(key).id
        first += len(dataset)
    return first + datasets[-1].episode(key).id


def _check_id(index: int, count: int) -> int:
    if not -count <= index < count:
        advice = f"Choose one from 0 to {count - 1}" if count else "The dataset has none yet"
        raise ValueError(f"There is no episode {index}. {advice}")
    return index % count


def executor_options(command: Function) -> Function:
    workers = click.option(
        "--workers", type=click.IntRange(1), metavar="N", help="Work in N local processes."
    )
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
    return workers(scheduler(command))


@contextlib.contextmanager
def open_executor(workers: int | None, scheduler: str | None) -> Iterator[Executor | None]:
    if workers and scheduler:
        raise click.UsageError("Give --workers or --scheduler, not both")
    if scheduler:
        with needs_extra("dask"):
            distributed = importlib.import_module("distributed")
        with distributed.Client(scheduler, set_as_default=False) as client:
            try:
                yield client.get_executor(pure=False)
            except distributed.KilledWorker as error:
                raise click.ClickException(
                    "A task keeps killing workers. See their logs"
                ) from error
    elif workers:
        # A fork could copy a lock that one of the object store's threads holds.
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(workers, context, show_warnings_plainly) as pool:
            yield pool
    else:
        yield None


def import_users_module(name: str) -> ModuleType:
    """Imports a module that the user has named, also from the current folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if not all(piece.isidentifier() for piece in name.split(".")):
        raise ValueError(f"{name!r} is not a module's name. For my/agent.py, write my.agent")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}. Install it, or run this in its folder") from error


def load_policy(name: str) -> Callable[[Any], Any]:
    module, colon, attribute = name.partition(":")
    if not colon:
        raise click.UsageError(f"--policy takes module:function, got {name!r}")
    function = getattr(import_users_module(module), attribute, None)
    if not callable(function):
        raise ValueError(f"The module {module} has no function {attribute!r}. Check its name")

    def policy(observations: Any) -> Any:
        try:
            return function(observations)
        except Exception as error:  # a bug in the user's code deserves its traceback
            raise RuntimeError(f"The policy {name} failed") from error

    return policy
