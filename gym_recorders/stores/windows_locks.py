"""Waiting out Windows, which locks a file against replacing while anyone has it open."""

import os
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

LOCKS_OPEN_FILES = os.name == "nt"
# A reader has a file open for one read, but a virus scanner or a backup can take seconds.
_PATIENCE_SECONDS = 30.0
_PAUSES = random.Random()  # uneven, so that tries do not keep step with a reader's


def when_unlocked(call: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function on files, and on Windows again for as long as one of them is locked."""
    if LOCKS_OPEN_FILES:
        started = time.monotonic()
        while (waited := time.monotonic() - started) < _PATIENCE_SECONDS:
            try:
                return call(*arguments)
            except PermissionError:
                time.sleep(_PAUSES.uniform(0, 0.002 + waited / 100))
    return call(*arguments)
