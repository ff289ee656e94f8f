"""A dataset in a folder. Unlike zarr's local store, this one syncs what it writes."""

import contextlib
import errno
import os
import pathlib
import random
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from gym_recorders.stores.links import may_link
from gym_recorders.stores.store import Store, Tail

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


_TEMPORARY = ".tmp-"
_BINARY = getattr(os, "O_BINARY", 0)
# A downloaded dataset may hold a pipe in place of a file, which would block the open for ever.
_READ = os.O_RDONLY | _BINARY | getattr(os, "O_NONBLOCK", 0)
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0)
_WRITE_BYTES = 2**22


class LocalStore(Store):
    """The files of a dataset in a folder. `open_store` makes one for a path."""

    read_threads = 1
    merge_gap = 2**15

    def __init__(self, path: str) -> None:
        self.location = os.path.realpath(os.path.expanduser(path))
        self.options = {}
        self._checked_folders: set[str] = set()
        self._targets: dict[str, str] = {}

    def _path(self, key: str) -> str:
        return f"{self.location}/{key}"

    def where(self, key: str) -> str:
        return os.path.normpath(self._path(key))

    def _check_inside(self, key: str) -> None:
        if not may_link(pathlib.Path(self.location), pathlib.Path(self._path(key))):
            raise self.damaged(
                key, "it links to outside the dataset. If you trust it, copy it with `cp -rL`"
            )

    def _check_folder(self, folder: str) -> None:
        """Checks each folder once. Resolving a whole path is slow, and only a link needs it."""
        if folder and folder not in self._checked_folders:
            parent, _, name = folder.rpartition("/")
            self._check_folder(parent)
            if not _NO_LINKS or name == ".." or os.path.islink(self._path(folder)):
                self._check_inside(folder)
            self._checked_folders.add(folder)

    def _open(self, key: str) -> tuple[int, os.stat_result]:
        self._check_folder(key.rpartition("/")[0])
        try:
            if not _NO_LINKS and os.path.islink(self._path(key)):
                self._check_inside(key)
            descriptor = when_unlocked(os.open, self._path(key), _READ | _NO_LINKS)
        except NotADirectoryError:
            raise FileNotFoundError(self._path(key)) from None
        except OSError as error:
            if error.errno not in (errno.ELOOP, errno.ENAMETOOLONG):
                raise
            descriptor = os.open(self._target_of(key), _READ | _NO_LINKS)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise self.damaged(key, "it is not a regular file")
        return descriptor, status

    def _target_of(self, key: str) -> str:
        """Resolves each link once, as all files of a download from Hugging Face are links."""
        if key not in self._targets:
            self._check_inside(key)
            if not os.path.exists(self._path(key)):
                raise FileNotFoundError(self._path(key)) from None
            self._targets[key] = os.path.realpath(self._path(key))
        return self._targets[key]

    def names(self, folder: str) -> list[str]:
        self._check_inside(folder)
        try:
            names = os.listdir(self._path(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []
        # Hidden files are ours in mid-write, or a file manager's.
        return [name for name in names if not name.startswith(".")]

    def sizes(self, folder: str) -> dict[str, int]:
        self._check_inside(folder)
        sizes = {}
        for parent, _, names in os.walk(self._path(folder)):
            for name in names:
                path = os.path.join(parent, name)
                key = os.path.relpath(path, self.location).replace(os.sep, "/")
                with contextlib.suppress(FileNotFoundError):
                    if not name.startswith("."):
                        sizes[key] = os.stat(path, follow_symlinks=os.path.isfile(path)).st_size
        return sizes

    def read_tail(self, key: str, size: int) -> Tail:
        descriptor, status = self._open(key)
        try:
            data = _read(descriptor, max(status.st_size - size, 0), status.st_size)
        finally:
            os.close(descriptor)
        return Tail(data, status.st_size, _version(status))

    def read_ranges(
        self, key: str, version: Hashable, ranges: Sequence[tuple[int, int]]
    ) -> list[bytes] | None:
        descriptor, status = self._open(key)
        try:
            if _version(status) != version:
                return None
            return [_read(descriptor, start, stop) for start, stop in ranges]
        finally:
            os.close(descriptor)

    def write(self, key: str, pieces: Sequence[bytes]) -> None:
        path = self._path(key)
        temporary = f"{os.path.dirname(path)}/{_TEMPORARY}{secrets.token_hex(8)}"
        try:
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY, 0o666)
            try:
                _write(descriptor, pieces)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            when_unlocked(os.replace, temporary, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            error.filename = path
            raise

    def claim(self, folder: str, name: str, data: bytes) -> None:
        os.mkdir(self._path(folder))
        self.write(f"{folder}/{name}", [data])
        self.sync_folder(folder)
        self.sync_folder(folder.rpartition("/")[0])

    def remove(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            when_unlocked(shutil.rmtree, self._path(folder))

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with contextlib.suppress(FileNotFoundError):
                when_unlocked(os.unlink, self._path(key))

    def move(self, folder: str, target: str) -> None:
        when_unlocked(os.rename, self._path(folder), self._path(target))

    def remove_if_empty(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self._path(folder))

    def make_folder(self, folder: str) -> None:
        if folder:
            self._check_inside(folder)
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._path(folder))
        else:
            os.makedirs(self.location, exist_ok=True)
            with contextlib.suppress(PermissionError):
                self.sync_folder("..")

    def sync_folder(self, folder: str) -> None:
        if os.name == "nt":  # Windows cannot open a folder
            return
        descriptor = os.open(self._path(folder), os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
                raise
        finally:
            os.close(descriptor)


def _version(status: os.stat_result) -> Hashable:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read(descriptor: int, start: int, stop: int) -> bytes:
    if hasattr(os, "pread"):
        return os.pread(descriptor, stop - start, start)
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, stop - start)


def _write(descriptor: int, pieces: Sequence[bytes]) -> None:
    """Writes in few calls, as each has to win back the GIL, yet without a copy of everything."""
    start = size = 0
    for stop, piece in enumerate(pieces, 1):
        size += len(piece)
        if size >= _WRITE_BYTES or stop == len(pieces):
            rest = memoryview(b"".join(pieces[start:stop]))
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            start, size = stop, 0
