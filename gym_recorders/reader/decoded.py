"""Where decoded data stays: in a cache of a stated size, or in a file that workers share."""

import contextlib
import errno
import mmap
import os
import secrets
import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import IO, Any, NamedTuple, Self

import numpy as np

from gym_recorders.reader.regions import Region
from gym_recorders.spaces.leaves import Array

DEFAULT_CACHE_BYTES = 2**28
_ENTRY_OVERHEAD = 400
_RESERVABLE = 7 / 8
# One lock for all caches, so that a fork can wait until no thread is halfway through one.
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class Cache:
    """The memory that all readers of one dataset share. It drops what was used longest ago."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._size = 0
        self._reserved = 0
        # A finalizer may run while the lock is held, so it only notes what has come free.
        self._returned: list[int] = []
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        with _LOCK:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        size += _ENTRY_OVERHEAD
        if size > self.capacity - self._reserved:
            return
        with _LOCK:
            self._size += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = (value, size)
            self._make_room()

    def reserve(self, size: int, owner: object) -> bool:
        """Sets memory aside while its owner lives, if that leaves some for the entries.

        What is dear to rebuild lives there, as large entries would keep evicting each other.
        """
        with _LOCK:
            while self._returned:
                self._reserved -= self._returned.pop()
            if self._reserved + size > self.capacity * _RESERVABLE:
                return False
            self._reserved += size
            weakref.finalize(owner, self._returned.append, size)
            self._make_room()
            return True

    def _make_room(self) -> None:
        while self._size > self.capacity - self._reserved:
            self._size -= self._entries.popitem(last=False)[1][1]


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
    """Zeros on the disk that only this user can read."""

    def __init__(self, file: IO[bytes], token: bytes, size: int) -> None:
        self._file = file
        self._token = token
        self._size = _HEADER_BYTES + size
        weakref.finalize(self, file.close)

    @classmethod
    def create(cls, folder: str, size: int) -> Self:
        """Takes all of its room now. Later, that could zero what another process has written."""
        os.makedirs(folder, exist_ok=True)
        if size > _MOST_OF_FREE * shutil.disk_usage(folder).free:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file = tempfile.TemporaryFile(buffering=0, prefix=".tmp-", dir=folder)  # noqa: SIM115
        made = cls(file, secrets.token_bytes(16), size)
        if hasattr(os, "posix_fallocate"):  # or else a full disk would kill a later write
            os.posix_fallocate(file.fileno(), 0, made._size)
        file.truncate(made._size)
        file.write(made._token)
        return made

    @classmethod
    def open(cls, handle: Handle, size: int) -> Self | None:
        """Returns None on another machine or system, or if the owner has gone."""
        with contextlib.suppress(OSError):
            if os.stat(handle.path).st_ino == handle.inode:
                file = open(handle.path, "r+b", buffering=0)  # noqa: SIM115
                opened = cls(file, handle.token, size)
                if file.read(len(handle.token)) == handle.token:
                    return opened
        return None

    @property
    def handle(self) -> Handle:
        number = self._file.fileno()
        return Handle(f"/proc/{os.getpid()}/fd/{number}", os.fstat(number).st_ino, self._token)

    def map(self) -> Array:
        return np.frombuffer(mmap.mmap(self._file.fileno(), self._size), np.uint8)[_HEADER_BYTES:]


class Decoded(NamedTuple):
    """What a `JoinedArray` has decoded so far.

    Attributes:
        values: An entry for each slot.
        is_filled: For each group of slots, whether its entries are there.
        group: The number of slots in a group.
        regions: Where each stored array lies, by its dataset's path, its part and its own path.
    """

    values: Array
    is_filled: Array
    group: int
    regions: dict[tuple[str, str, str], Region]


def carry_over(before: Decoded, now: Decoded) -> None:
    """Copies what is filled and still holds. Other processes may be filling `now` meanwhile."""
    group, forms = now.group, [(x.group, x.values.dtype, x.values.shape[1:]) for x in (before, now)]
    if forms[0] != forms[1]:
        return
    for source in now.regions.keys() & before.regions.keys():
        old, new = before.regions[source], now.regions[source]
        if old.rows > new.rows or old.first_row != new.first_row:
            continue
        # A group that was partly committed then has more entries now.
        groups = old.lane_size // group if old.rows == new.rows else old.rows // group
        marks = new.of(now.is_filled, group)[:, :groups]
        wanted = old.of(before.is_filled, group)[:, :groups] & ~marks
        if wanted.any():
            target, values = (
                region.of(x.values.view(np.uint8).reshape(len(x.is_filled), -1), group)[:, :groups]
                for region, x in ((new, now), (old, before))
            )
            np.copyto(target, values, where=wanted[..., None])
            marks[wanted] = True
