"""The thread that compresses and commits, and how the stepping thread talks to it."""

import contextlib
import queue
import threading
import time
from typing import Protocol, TypeAlias

_Reply: TypeAlias = queue.SimpleQueue[None]
_POLL_SECONDS = 0.05


class Work(Protocol):
    """What a `BackgroundThread` does: a `Committer`."""

    def drain(self) -> None: ...

    def commit(self, *, forced: bool, closing: bool) -> None: ...

    def finish(self) -> None: ...


class BackgroundThread:
    """Drains when woken, and commits when asked or when the interval is up.

    Messages go through SimpleQueues, which a Ctrl-C cannot leave locked.
    """

    def __init__(self, interval: float) -> None:
        self.error: BaseException | None = None
        self._interval = interval
        self._closing = False
        self._inbox: queue.SimpleQueue[_Reply | None] = queue.SimpleQueue()
        self._room: _Reply = queue.SimpleQueue()
        self._finished = False
        self._thread = threading.Thread()

    def start(self, work: Work) -> None:
        # A daemon, since Python joins other threads before it runs the exit hook that closes us.
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="gym-recorders", daemon=True
        )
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

    def flush(self) -> None:
        """Returns after a commit that began after the call, or when the thread has failed."""
        reply: _Reply = queue.SimpleQueue()
        self._inbox.put(reply)
        while not self._finished:
            with contextlib.suppress(queue.Empty):
                return reply.get(timeout=_POLL_SECONDS)
        return None

    def close(self) -> None:
        self._closing = True
        self.flush()
        self._thread.join()

    def _run(self, work: Work) -> None:
        due = time.monotonic() + self._interval
        closing = False
        reply = None
        try:
            while not closing:
                reply = None
                with contextlib.suppress(queue.Empty):
                    reply = self._inbox.get(timeout=max(due - time.monotonic(), 0))
                started = time.monotonic()
                closing = self._closing and reply is not None
                if reply is None and started < due:
                    work.drain()
                    continue
                work.commit(forced=reply is not None, closing=closing)
                # Start the next commit early by what this one took, so that it ends on time.
                took = time.monotonic() - started
                due = started + max(self._interval - took, self._interval / 2)
                if reply is not None:
                    reply.put(None)
        except BaseException as error:
            self.error = error
        finally:
            work.finish()
            self._finished = True
            self.made_room()
