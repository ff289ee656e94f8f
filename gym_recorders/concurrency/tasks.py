"""Running tasks here or on a user's executor, with the same results in the same order."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_in_order(
    call: Callable[[Task], Result],
    tasks: Iterable[Task],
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
