"""A dataset in one zip file, which is read in place, from a disk or by range requests."""

from __future__ import annotations

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from gym_recorders import limits
from gym_recorders.errors import DatasetError
from gym_recorders.stores.store import Range, Store, Tail

_ROOT_FILE = "zarr.json"
# Enough for the directory of some hundred files, which then takes no request of its own.
_TAIL_BYTES = 2**16 + 22
# A member's own header: its signature, and the sizes of the name and the extras that follow.
_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1
_REPACK = "Unpack it. To share it again, make the zip with `gym-recorders copy` or `zip -r0`"


class ZipStore(Store):
    """The members of the zip `name` in another store. A zip that does not exist has none."""

    def __init__(self, outer: Store, name: str) -> None:
        self.location, self.options = outer.where(name), outer.options
        self.read_threads, self.merge_gap = outer.read_threads, outer.merge_gap
        self._outer, self._name = outer, name
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._folders: dict[str, dict[str, None]] = {}
        self._starts: dict[str, int] = {}
        self._inflated: dict[str, bytes] = {}
        try:
            self._tail = outer.read_tail(name, _TAIL_BYTES)
        except FileNotFoundError:
            self.exists = False
        else:
            self.exists = True
            self._read_directory()

    def _read_directory(self) -> None:
        try:
            with zipfile.ZipFile(_AsFile(self)) as archive:
                self._members = self._below_root(archive.infolist())
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError, struct.error) as error:
            raise DatasetError(
                f"{self.location} is a file, and no whole zip ({error}). Give a dataset's folder, "
                "or download the zip again"
            ) from None
        for key in self._members:
            while key:
                key, _, name = key.rpartition("/")
                self._folders.setdefault(key, {})[name] = None
        packed = [x for x in self._members.values() if x.compress_type != zipfile.ZIP_STORED]
        if any(x.flag_bits & _ENCRYPTED for x in self._members.values()):
            raise DatasetError(f"{self.location} is encrypted. {_REPACK}")
        if any(x.compress_type != zipfile.ZIP_DEFLATED for x in packed):
            raise DatasetError(f"{self.location} has an unusual compression. {_REPACK}")
        if sum(x.file_size for x in packed) > limits.MAX_DEFLATED_BYTES:
            raise DatasetError(f"{self.location} is too large to be read compressed. {_REPACK}")

    def _below_root(self, members: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
        """Most tools put the folder itself into the zip, and some write Windows' slashes."""
        named = {"/" + x.filename.replace("\\", "/").removeprefix("./"): x for x in members}
        files = {name: x for name, x in named.items() if "/." not in name and name[-1] != "/"}
        groups = [
            name.removesuffix(_ROOT_FILE) for name in files if name.endswith(f"/{_ROOT_FILE}")
        ]
        root = min(groups, key=len, default="/")
        if not all(group.startswith(root) for group in groups):
            raise DatasetError(
                f"{self.location} holds more than one dataset. Unpack it, or zip each apart"
            )
        return {name.removeprefix(root): x for name, x in files.items() if name.startswith(root)}

    @property
    def size(self) -> int:
        return self._tail.file_size

    def read_archive(self, ranges: Sequence[Range]) -> list[bytes]:
        """Reads ranges of the zip itself."""
        tail, first = self._tail.data, self.size - len(self._tail.data)
        if all(start >= first for start, _ in ranges):
            return [tail[start - first : stop - first] for start, stop in ranges]
        found = self._outer.read_ranges(self._name, self._tail.version, ranges)
        if found is None:
            raise DatasetError(f"{self.location} has been replaced since it was opened")
        return found

    def _start_of(self, key: str) -> int:
        """Returns where a member's data begins, once its claims have been checked."""
        if key not in self._starts:
            member = self._members[key]
            start = member.header_offset + _HEADER.size
            if not _HEADER.size <= start <= self.size:
                raise self.damaged(key, "it lies outside the zip")
            signature, *sizes = _HEADER.unpack(*self.read_archive([(member.header_offset, start)]))
            start += sum(sizes)
            is_stored = member.compress_type == zipfile.ZIP_STORED
            fits = start + (member.file_size if is_stored else member.compress_size) <= self.size
            if signature != b"PK\x03\x04" or not fits:
                raise self.damaged(key, "it is not where the zip's directory says")
            self._starts[key] = start
        return self._starts[key]

    def _inflate(self, key: str) -> bytes:
        """A deflated member can only be read from its beginning, so it is kept."""
        if key not in self._inflated:
            member, start = self._members[key], self._start_of(key)
            (packed,) = self.read_archive([(start, start + member.compress_size)])
            try:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, member.file_size + 1)
            except zlib.error as error:
                raise self.damaged(key, error) from None
            if len(data) != member.file_size:
                raise self.damaged(key, "it has not the size that the zip's directory says")
            self._inflated[key] = data
        return self._inflated[key]

    def _member(self, key: str) -> zipfile.ZipInfo:
        if key not in self._members:
            raise FileNotFoundError(self.where(key))
        return self._members[key]

    def names(self, folder: str) -> list[str]:
        return list(self._folders.get(folder, ()))

    def sizes(self, folder: str) -> dict[str, int]:
        prefix = f"{folder}/" if folder else ""
        sizes: dict[str, int] = {}
        for key in (prefix + name for name in self.names(folder)):
            sizes |= (
                {key: self._members[key].file_size} if key in self._members else self.sizes(key)
            )
        return sizes

    def read_tail(self, key: str, size: int) -> Tail:
        whole = self._member(key).file_size
        (data,) = self.read_ranges(key, None, [(max(whole - size, 0), whole)])
        return Tail(data, whole, self._tail.version)

    def read_ranges(self, key: str, version: Hashable, ranges: Sequence[Range]) -> list[bytes]:
        member = self._member(key)
        if member.compress_type != zipfile.ZIP_STORED:
            return [self._inflate(key)[start:stop] for start, stop in ranges]
        first, size = self._start_of(key), member.file_size
        return self.read_archive([(first + min(a, size), first + min(b, size)) for a, b in ranges])

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise DatasetError(
            f"{self.location} names a zip, which can only be read. Record and edit in a folder. "
            "`gym-recorders copy` (save_dataset) turns a folder into a zip, and a zip into a folder"
        )

    require_writable = write = claim = remove = delete = move = make_folder = _refuse


class _AsFile(io.RawIOBase):
    """What `zipfile` needs to read the directory."""

    def __init__(self, store: ZipStore) -> None:
        self._store, self._position = store, 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._store.size)[whence]
        if position < 0:
            raise OSError("A position before the beginning of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = min(self._position, self._store.size)
        self._position = self._store.size if size < 0 else min(start + size, self._store.size)
        return self._store.read_archive([(start, self._position)])[0]


def pack(folder: Path, target: Path) -> None:
    """Moves a folder's files into a zip. They are not deflated, so any range can be read."""
    with open(target, "wb") as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                archive.write(path, path.relative_to(folder).as_posix())
                path.unlink()
        file.flush()
        os.fsync(file.fileno())
