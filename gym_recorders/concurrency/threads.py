"""Running calls that release the GIL side by side."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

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
