"""A file without a name that processes map into memory together. No exit or kill leaves it."""

import contextlib
import errno
import mmap
import os
import secrets
import shutil
import tempfile
import weakref
from typing import IO, NamedTuple, Self

import numpy as np

from gym_recorders.spaces.leaves import Array

# The first page holds a random token, by which another process knows the file.
_HEADER_BYTES = 4096
# Checkpoints and recordings need some of the disk too.
_MOST_OF_FREE = 0.9


class Handle(NamedTuple):
    """How another process of this user opens the file on Linux, while its owner has it open."""

    path: str
    inode: int
    token: bytes


class SharedFile:
    """Zeros that only this user can read. It takes no room on the disk until `map`."""

    def __init__(self, file: IO[bytes], token: bytes, size: int, folder: str) -> None:
        self._file = file
        self._token = token
        self._size = _HEADER_BYTES + size
        self._folder = folder
        weakref.finalize(self, file.close)

    @classmethod
    def create(cls, folder: str, size: int) -> Self:
        os.makedirs(folder, exist_ok=True)
        file = tempfile.TemporaryFile(buffering=0, prefix=".tmp-", dir=folder)  # noqa: SIM115
        made = cls(file, secrets.token_bytes(16), size, folder)
        file.write(made._token)
        return made

    @classmethod
    def open(cls, handle: Handle, folder: str, size: int) -> Self | None:
        """Returns None on another machine or system, or if the owner has gone."""
        with contextlib.suppress(OSError):
            if os.stat(handle.path).st_ino == handle.inode:
                file = open(handle.path, "r+b", buffering=0)  # noqa: SIM115
                opened = cls(file, handle.token, size, folder)
                if file.read(len(handle.token)) == handle.token:
                    return opened
        return None

    @property
    def handle(self) -> Handle:
        number = self._file.fileno()
        return Handle(f"/proc/{os.getpid()}/fd/{number}", os.fstat(number).st_ino, self._token)

    def map(self) -> Array:
        """Returns the bytes. Their room is taken first, as a full disk would kill a later write."""
        number = self._file.fileno()
        lacking = self._size - os.fstat(number).st_size
        if lacking > 0:
            if lacking > _MOST_OF_FREE * shutil.disk_usage(self._folder).free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(number, 0, self._size)
            else:
                self._file.truncate(self._size)
        return np.frombuffer(mmap.mmap(number, self._size), np.uint8)[_HEADER_BYTES:]
