"""Keeping a writer in the process that made it."""

import os
from typing import Any, NoReturn


class ForkGuard:
    """A base for writers. It refuses use after `close` or `fork`, pickling and copying."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._closed = False

    def _mark_closed(self) -> bool:
        """Returns False in a forked process, which must leave the part alone."""
        self._closed = True
        return os.getpid() == self._process

    def _check_open(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                "This recorder was made in another process, before a fork, and only that process "
                "writes its part. Make a recorder in each process; they can share the path"
            )
        if self._closed:
            raise RuntimeError("This recorder is closed. To record more, make a new one")

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(
            "A recorder cannot be pickled or copied, as two would write one part. "
            "Make a recorder in each process; they can share the path"
        )
