"""The options that spread a command's work over processes or a cluster."""

import contextlib
import importlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor

import click

from gym_recorders.cli.options import Function
from gym_recorders.cli.terminal import show_warnings_plainly
from gym_recorders.optional import needs_extra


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
