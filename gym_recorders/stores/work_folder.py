"""A local folder that one process at a time works in, until it ends or is killed."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock


@contextlib.contextmanager
def working_in(folder: Path, refusal: str) -> Iterator[None]:
    """Makes or takes over a folder, and removes it at the end. A kill frees its lock."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(refusal) from None
    except NotImplementedError:  # a file system without locks, where the later try wins
        pass
    try:
        yield
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)
