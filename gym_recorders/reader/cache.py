"""The reader's one cache, of a stated size, for shard indexes and decoded chunks."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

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
