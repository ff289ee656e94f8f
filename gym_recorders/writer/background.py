"""The thread that compresses and commits, and how the stepping thread talks to it."""

import contextlib
import math
import queue
import threading
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

from gym_recorders.concurrency import THREAD_NAME
from gym_recorders.errors import RecordingWarning
from gym_recorders.writer.committer import Committer

_POLL_SECONDS = 0.05
_UNREMARKABLE_LAG_SECONDS = 0.5


class _Request(NamedTuple):
    """A call for a commit, and where to say that it is done."""

    folding: bool
    reply: queue.SimpleQueue[None]


class BackgroundThread:
    """Drains when woken, and commits when asked or when the interval is up.

    Messages go through SimpleQueues, which a Ctrl-C cannot leave locked.

    Attributes:
        feed: Runs on the thread whenever it wakes, and may write to the part. It is told whether
            a commit follows.
        seconds_waited: How long full buffers have held the caller up.
    """

    def __init__(self, interval: float, location: str) -> None:
        self.feed: Callable[[bool], None] = lambda commits: None
        self.seconds_waited = 0.0
        self.is_closed = False
        self._interval = interval
        self._location = location
        self._error: BaseException | None = None
        self._error_was_raised = False
        self._warning: str | None = None
        self._has_warned = False
        # All that was published before this moment is durable.
        self._durable_until = time.monotonic()
        self._longest_lag = max(2 * interval, _UNREMARKABLE_LAG_SECONDS)
        self._closing = self._finished = False
        self._inbox: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()

    def start(self, work: Committer) -> None:
        self._work = work
        # A daemon, since Python joins other threads before it runs the exit hook that closes us.
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._durable_until = time.monotonic()
        self._thread.start()
        self.wake()

    @property
    def is_running(self) -> bool:
        return not (self.is_closed or self._error)

    def wake(self) -> None:
        self._inbox.put(None)

    def warn_once(self, message: str) -> None:
        """Leaves a warning for the caller's thread."""
        if not self._has_warned:
            self._warning, self._has_warned = message, True

    def made_room(self) -> None:
        if self._room.empty():
            self._room.put(None)

    def wait_for_room(self) -> None:
        """Returns when a page may have been freed."""
        if threading.current_thread() is self._thread:  # it is being fed
            self._work.drain(math.inf)
            return
        self._raise_error()
        started = time.perf_counter()
        if self._inbox.empty():
            self.wake()
        with contextlib.suppress(queue.Empty):
            self._room.get(timeout=_POLL_SECONDS)
        self.seconds_waited += time.perf_counter() - started

    def check(self) -> None:
        """Raises what has stopped the recording, and warns of commits that are late."""
        if self._error:
            self._raise_error()
        if self._warning:
            self._pass_warning_on()
        if time.monotonic() - self._durable_until > self._longest_lag:
            lag, self._longest_lag = self._longest_lag, math.inf
            message = (
                f"The recorder is slow to commit: steps for {self._location} have waited for over "
                f"{lag:g} s, and a kill would lose them. Record less, or use a faster disk"
            )
            warnings.warn(message, RecordingWarning, stacklevel=2)

    def _pass_warning_on(self) -> None:
        message, self._warning = self._warning, None
        if message:
            warnings.warn(message, RecordingWarning, stacklevel=3)

    def start_commit(self) -> None:
        """Is `commit`, but does not wait."""
        self._inbox.put(_Request(False, queue.SimpleQueue()))

    def commit(self, *, folding: bool = False) -> None:
        """Returns once all that is published is durable. Folding also leaves plain Zarr."""
        self._request(folding)
        self._raise_error()

    def close(self) -> None:
        self._closing = True
        self._request(folding=True)
        while not self._finished:
            self._thread.join(_POLL_SECONDS)
        # With a limit, as a signal handler may have interrupted another `join` that holds its lock.
        self._thread.join(1)
        self.is_closed = True

    def raise_unseen_error(self) -> None:
        if not self._error_was_raised:
            self._raise_error()
        self._pass_warning_on()

    def _raise_error(self) -> None:
        if error := self._error:
            if not self._error_was_raised:
                error.add_note(f"Recording to {self._location} stopped. Its last commit is whole.")
            self._error_was_raised = True
            raise error

    def _request(self, folding: bool) -> None:
        """Returns after a commit that began after the call, or when the thread has ended."""
        request = _Request(folding, queue.SimpleQueue())
        self._inbox.put(request)
        while not self._finished:
            with contextlib.suppress(queue.Empty):
                return request.reply.get(timeout=_POLL_SECONDS)
        return None

    def _run(self) -> None:
        work, due = self._work, time.monotonic() + self._interval
        closing = False
        try:
            while not closing:
                request = None
                with contextlib.suppress(queue.Empty):
                    request = self._inbox.get(timeout=max(due - time.monotonic(), 0))
                started = time.monotonic()
                folding = request is not None and request.folding
                closing = self._closing and folding
                commits = request is not None or started >= due or work.wants_commit
                self.feed(commits)
                if not commits:
                    work.drain(due)
                    if work.wants_commit:
                        self.wake()
                    continue
                work.commit(folding=folding, closing=closing)
                self._durable_until = started if work.is_behind else time.monotonic()
                self.wake()  # in case draining had stopped for this commit
                # Start the next commit early by what this one took, so that it ends on time.
                took = time.monotonic() - started
                due = started + max(self._interval - took, self._interval / 2, took + 0.001)
                if request:
                    request.reply.put(None)
        except BaseException as error:
            self._error = error
        finally:
            work.finish()
            self._finished = True
            self.made_room()
