"""What a dataset needs of the place where its files are."""

import abc
import contextlib
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from gym_recorders.errors import DamagedDataError, DatasetError


class Tail(NamedTuple):
    """The end of one version of a file."""

    data: bytes
    file_size: int
    version: Hashable


class Store(abc.ABC):
    """Files under one root, named by keys with slashes. A missing one is a FileNotFoundError."""

    # The root as shown to people. It never holds a credential.
    location: str
    # What opens this store again, together with `location`.
    options: dict[str, Any]
    # How many reads are worth having under way at once.
    read_threads: int
    # Ranges that are at most this far apart are cheaper to read as one.
    merge_gap: int

    @abc.abstractmethod
    def names(self, folder: str) -> list[str]:
        """Lists a folder's files and folders. A missing folder has none."""

    @abc.abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Returns the size of each file below a folder, by key."""

    @abc.abstractmethod
    def read_tail(self, key: str, size: int) -> Tail:
        """Reads the last `size` bytes of a file, or all of a shorter one."""

    @abc.abstractmethod
    def read_ranges(
        self, key: str, version: Hashable, ranges: Sequence[tuple[int, int]]
    ) -> list[bytes] | None:
        """Reads `(start, stop)` ranges, or returns None if that version has been replaced."""

    @abc.abstractmethod
    def write(self, key: str, pieces: Sequence[bytes]) -> None:
        """Replaces a file atomically. It is durable once its folder is synced."""

    @abc.abstractmethod
    def claim(self, folder: str, name: str, data: bytes) -> None:
        """Starts a folder with one file. If two try, one gets a FileExistsError."""

    @abc.abstractmethod
    def remove(self, folder: str) -> None:
        """Deletes a folder with all that is in it."""

    @abc.abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """Deletes files. One that is gone already is no error."""

    @abc.abstractmethod
    def move(self, folder: str, target: str) -> None:
        """Gives a folder a name that is not taken. It need not be atomic."""

    def require_writable(self) -> None:  # noqa: B027
        """Raises if this kind of store can only be read."""

    def remove_if_empty(self, folder: str) -> None:  # noqa: B027
        """Deletes a folder that holds nothing."""

    def make_folder(self, folder: str) -> None:  # noqa: B027 (object stores have no folders)
        """Makes a folder. Only the root gets missing parents: any other has been removed."""

    def sync_folder(self, folder: str) -> None:  # noqa: B027
        """Makes the names in a folder durable."""

    def where(self, key: str) -> str:
        """Returns a file's place as people see it."""
        return f"{self.location}/{key}"

    def damaged(self, key: str, cause: object) -> DamagedDataError:
        if isinstance(cause, FileNotFoundError):
            cause = "it is missing"
        return DamagedDataError(f"{self.where(key)} is damaged: {cause}")

    @contextlib.contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Reports a missing file, or a parser's ValueError, as damage to that file."""
        try:
            yield
        except DatasetError:
            raise
        except (FileNotFoundError, ValueError) as error:
            raise self.damaged(key, error) from error


def as_plain_url(url: str) -> str:
    """Escapes what a URL parser would cut or drop from a name, such as the "#" of "trial#1"."""
    return re.sub(r"[#?\\\x00-\x20]", lambda match: f"%{ord(match[0]):02X}", url)


# Where some bytes start and stop.
Range: TypeAlias = tuple[int, int]


def read_merged(
    store: Store, key: str, version: Hashable, ranges: list[Range]
) -> list[bytes] | None:
    """Reads ranges, as one where they lie close together, or None if that version is gone."""
    merged: list[Range] = []
    homes = {}
    for start, stop in sorted(ranges):
        if merged and start - merged[-1][1] <= store.merge_gap:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        else:
            merged.append((start, stop))
        homes[start] = (len(merged) - 1, merged[-1][0])
    data = store.read_ranges(key, version, merged)
    if data is None:
        return None
    return [
        data[homes[start][0]][start - homes[start][1] : stop - homes[start][1]]
        for start, stop in ranges
    ]
