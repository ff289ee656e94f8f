"""Keeping a writer right when it is called from a signal handler, a thread or a forked process."""

import abc
import multiprocessing.util
import os
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from gym_recorders.concurrency import THREAD_NAME
from gym_recorders.errors import RecordingWarning


class GuardedWriter(abc.ABC):
    """The base of `RecorderGroup` and `BlockWriter`. It decides when their methods may run.

    Other threads wait for the lock. A signal handler cannot wait, as it runs on the thread that
    it interrupted: the lock lets it in, and `_is_busy` tells it that work is half done.
    The writer also closes itself when it is collected, and when the process ends.
    """

    def __init__(self) -> None:
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._is_busy = False
        self._closed = False
        self._at_exit = _close_at_exit(weakref.WeakMethod(self._close_unasked))

    @abc.abstractmethod
    def _has_started(self) -> bool:
        """Whether the part is set up, so that it can be finished at any moment."""

    @abc.abstractmethod
    def _finish(self) -> None:
        """Ends the open episodes and commits. It may run again, also from inside itself."""

    def _run_or_raise(self, work: Callable[..., None], *arguments: Any) -> None:
        """Runs work that changes the recording. If that is closed, it raises."""
        if os.getpid() != self._process or not self._run_if_open(work, *arguments):
            self.check_open()

    def _run_if_open(self, work: Callable[..., None], *arguments: Any) -> bool:
        """Runs the rest of a call, unless the recording was closed meanwhile. Says if it ran."""
        with self._lock:
            if self._closed:
                return False
            if self._is_busy:
                raise RuntimeError(
                    "The recorder is in the middle of another call. From a signal handler or a "
                    "callback, you can flush or close it, but not record more"
                )
            try:
                self._is_busy = True
                work(*arguments)
            finally:
                self._is_busy = False
                if self._closed:
                    self._finish()
            return True

    def close(self) -> None:
        if os.getpid() != self._process:  # a forked copy must leave the part alone
            self._closed = True
            return
        with self._lock:
            self._closed = True
            if self._is_busy and not self._has_started():
                return  # no step can be lost yet, and `_run_if_open` finishes on its way out
            self._finish()
            self._at_exit.cancel()

    def check_open(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                "This recorder was made in another process, before a fork, and only that process "
                "writes its part. Make a recorder in each process; they can share the path"
            )
        if self._closed:
            raise RuntimeError("This recorder is closed. To record more, make a new one")

    def __del__(self) -> None:
        if getattr(self, "_closed", True):
            return
        # The collector may run on one of the threads that closing has to wait for.
        if threading.current_thread().name.startswith(THREAD_NAME):
            threading.Thread(target=self._close_unasked, daemon=False).start()
        else:
            self._close_unasked()

    def _close_unasked(self) -> None:
        try:
            self.close()
        except OSError as error:  # nobody is left to catch it
            message = f"A recorder that was never closed could not commit its last steps: {error}"
            warnings.warn(message, RecordingWarning, stacklevel=1)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(
            "A recorder cannot be pickled or copied, as two would write one part. "
            "Make a recorder in each process; they can share the path"
        )


def _close_at_exit(close: weakref.WeakMethod[Callable[[], None]]) -> Any:
    def at_exit() -> None:
        if method := close():
            method()

    # Unlike atexit, this also runs in multiprocessing's children, and never in a forked copy.
    return multiprocessing.util.Finalize(None, at_exit, exitpriority=100)
