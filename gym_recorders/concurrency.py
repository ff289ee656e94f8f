"""Running work on threads or on an executor, and showing how far it is."""

from __future__ import annotations

import collections
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

# The names of the package's own threads begin with this.
THREAD_NAME = "gym-recorders"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LastingPool(ThreadPoolExecutor):
    """A pool that takes calls at interpreter exit too, for the last commit. They may run twice."""

    def submit(self, call: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        try:
            return super().submit(call, *args, **kwargs)
        except RuntimeError:
            done: Future[Result] = Future()
            done.set_result(call(*args, **kwargs))
            return done


def run_all(call: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Maps `call` over the items, on this thread and others that end before it returns."""
    if threads <= 1 or len(items) <= 1:
        return [call(item) for item in items]
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    indices = iter(range(len(items)))

    def work() -> None:
        try:
            for index in indices:
                if errors:
                    return
                results[index] = call(items[index])
        except BaseException as error:
            errors.append(error)

    helpers = []
    for _ in range(min(threads, len(items)) - 1):
        helper = threading.Thread(target=work, name=THREAD_NAME, daemon=True)
        try:
            helper.start()
        except RuntimeError:  # no more threads to be had, so fewer do the work
            break
        helpers.append(helper)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return results


def run_in_order(
    call: Callable[[Item], Result],
    tasks: Iterable[Item],
    executor: futures.Executor | None,
    ahead: int = 1024,
) -> Iterator[Result]:
    """Yields each task's result. At most `ahead` are submitted and not yet yielded.

    When it ends early, tasks that have not begun are cancelled and the others waited for.
    """
    if executor is None:
        yield from map(call, tasks)
        return
    pending: collections.deque[futures.Future[Result]] = collections.deque()
    try:
        for task in tasks:
            pending.append(executor.submit(call, task))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        futures.wait([future for future in pending if not future.cancel()])


def progress_bar(description: str, total: int, unit: str, shown: bool = True) -> tqdm[Any]:
    return tqdm(
        desc=description, total=total, unit=unit, leave=False, disable=None if shown else True
    )
