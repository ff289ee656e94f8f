"""Writes that cannot be taken back, and so must be finished whatever interrupts them."""

from collections.abc import Callable


class PendingWrite:
    """Holds such a write while it runs. The write must be safe to repeat from its start."""

    def __init__(self) -> None:
        self._write: Callable[[], None] | None = None

    def run(self, write: Callable[[], None]) -> None:
        """Puts a Ctrl-C off until the write is done. After a second one, the next call ends it."""
        try:
            self._write = write
            self.finish()
        except BaseException:
            self.finish()
            raise

    def finish(self) -> None:
        """Completes the write that a signal or an exception has interrupted, if there is one."""
        if write := self._write:
            write()
            self._write = None
