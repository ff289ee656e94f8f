"""The thread that compresses and commits, and how the stepping thread talks to it."""

import contextlib
import math
import queue
import threading
import time
from typing import NamedTuple, Protocol

from gym_recorders.concurrency.threads import THREAD_NAME

_POLL_SECONDS = 0.05


class _Request(NamedTuple):
    """A call for a commit, and where to say that it is done."""

    folding: bool
    reply: queue.SimpleQueue[None]


class Work(Protocol):
    """What a `BackgroundThread` does: a `Committer`, or a `Collector` in front of one."""

    @property
    def is_behind(self) -> bool:
        """Whether there is something that the last `commit` did not cover."""

    def drain(self, deadline: float) -> None:
        """Makes room in the buffers. It may stop early once `time.monotonic()` is past that."""

    def commit(self, *, folding: bool, closing: bool) -> None:
        """Passes on everything so far: to the disk, or to the collector's part."""

    def finish(self) -> None:
        """Frees what it holds, as the thread ends."""


class BackgroundThread:
    """Drains when woken, and commits when asked or when the interval is up.

    Messages go through SimpleQueues, which a Ctrl-C cannot leave locked.
    """

    def __init__(self, interval: float) -> None:
        self.error: BaseException | None = None
        # All that was published before this moment is durable.
        self.durable_until = math.inf
        self._interval = interval
        self._closing = False
        self._inbox: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._finished = False
        self._thread = threading.Thread()

    def start(self, work: Work) -> None:
        # A daemon, since Python joins other threads before it runs the exit hook that closes us.
        self._thread = threading.Thread(
            target=self._run, args=(work,), name=THREAD_NAME, daemon=True
        )
        self.durable_until = time.monotonic()
        self._thread.start()
        self.wake()

    def wake(self) -> None:
        self._inbox.put(None)

    def made_room(self) -> None:
        if self._room.empty():
            self._room.put(None)

    def wait_for_room(self) -> None:
        """Returns when a block may have been freed, or the thread has failed."""
        if self._inbox.empty():
            self.wake()
        with contextlib.suppress(queue.Empty):
            self._room.get(timeout=_POLL_SECONDS)

    def commit(self, *, folding: bool) -> None:
        """Returns after a commit that began after the call, or when the thread has failed."""
        request = _Request(folding, queue.SimpleQueue())
        self._inbox.put(request)
        while not self._finished:
            with contextlib.suppress(queue.Empty):
                return request.reply.get(timeout=_POLL_SECONDS)
        return None

    def close(self) -> None:
        self._closing = True
        self.commit(folding=True)
        while not self._finished:
            self._thread.join(_POLL_SECONDS)
        # With a limit, as a signal handler may have interrupted another `join` that holds its lock.
        self._thread.join(1)

    def _run(self, work: Work) -> None:
        due = time.monotonic() + self._interval
        closing = False
        try:
            while not closing:
                request = None
                with contextlib.suppress(queue.Empty):
                    request = self._inbox.get(timeout=max(due - time.monotonic(), 0))
                started = time.monotonic()
                folding = request is not None and request.folding
                closing = self._closing and folding
                if request is None and started < due:
                    work.drain(due)
                    continue
                work.commit(folding=folding, closing=closing)
                self.durable_until = started if work.is_behind else time.monotonic()
                self.wake()  # in case draining had stopped for this commit
                # Start the next commit early by what this one took, so that it ends on time.
                took = time.monotonic() - started
                due = started + max(self._interval - took, self._interval / 2, took + 0.001)
                if request:
                    request.reply.put(None)
        except BaseException as error:
            self.error = error
        finally:
            work.finish()
            self._finished = True
            self.made_room()
