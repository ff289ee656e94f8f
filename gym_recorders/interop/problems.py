"""Telling apart what can be wrong with a file of another format, and refusing huge claims."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders import limits
from gym_recorders.errors import DamagedDataError, DatasetError
from gym_recorders.spaces.leaves import Shape

_LFS = b"version https://git-lfs"
# What an episode costs an import, however small it is.
_EPISODE_BYTES = 2**12


class SourceError(DamagedDataError):
    """A file to import is missing, damaged, or not as its format says. It gives its own advice."""


def refuse_pointer(path: Path) -> None:
    """Raises if a file is what Git leaves in place of a large one."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_LFS)) == _LFS:
                    raise SourceError(
                        f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` in "
                        "its repository, or download the dataset again"
                    )


@contextlib.contextmanager
def reading(what: Path | str) -> Iterator[None]:
    """Names the file in whatever goes wrong. Parsers raise errors of every kind on a bad one."""
    try:
        yield
    except (DatasetError, ImportError, PermissionError):
        raise
    except MemoryError:
        raise DatasetError(
            f"{what} needs more memory than there is. Import fewer columns"
        ) from None
    except FileNotFoundError as error:
        raise SourceError(f"{error.filename or what} is missing. Copy it again") from error
    except KeyError as error:
        raise SourceError(f"{what} lacks {error}, which its format requires") from error
    except Exception as error:
        if isinstance(what, Path):
            refuse_pointer(what)
        cause = " ".join(str(error).split()) or type(error).__name__
        raise SourceError(f"{what} is cut short or damaged ({cause}). Copy it again") from error


class Claims:
    """Adds up what a source says that it holds, before any of it is read.

    Args:
        source: The file or folder, for messages.
        stored_bytes: The size of its files.
        absent_is_zero: Whether the user has said that values which it lacks are zeros.
    """

    def __init__(self, source: Path, stored_bytes: int, absent_is_zero: bool) -> None:
        self.absent_is_zero = absent_is_zero
        self.has_filled_in = False
        self._source = source
        self._stored_bytes = stored_bytes
        self._claimed: dict[str, int] = {}
        self._total = 0

    def array(self, name: str, shape: Shape, dtype: np.dtype[Any], chunk: Shape = ()) -> None:
        """Counts an array whose first axis is the steps. `chunk` is what is decoded at once."""
        entry = math.prod(shape[1:]) * dtype.itemsize
        chunk_bytes = math.prod(chunk) * dtype.itemsize
        self.limit(f"a step of {name}", entry, limits.MAX_IMPORTED_ENTRY_BYTES)
        self.limit(f"a chunk of {name}", chunk_bytes, limits.MAX_IMPORTED_CHUNK_BYTES)
        self.add(name, max(math.prod(shape[:1]) * max(entry, 8), chunk_bytes))

    def episodes(self, count: int) -> None:
        self.add(f"{count:,} episodes", count * _EPISODE_BYTES)

    def episodes_in(self, name: str, count: int) -> None:
        if count > 1:
            self.add(f"the episodes within {name}", count * _EPISODE_BYTES)

    def refuse_absent(self, what: str) -> None:
        """Refuses values that the source lacks, unless they are zeros."""
        if not self.absent_is_zero:
            raise SourceError(
                f"{self._source}: {what}. If what is absent stands for zeros, give "
                "absent_is_zero=True (--absent-is-zero)"
            )
        self.has_filled_in = True

    def add(self, name: str, size: int) -> None:
        self._total += size - self._claimed.get(name, 0)
        self._claimed[name] = size
        most = limits.ANY_IMPORTED_BYTES + limits.MAX_IMPORTED_RATIO * self._stored_bytes
        if self._total > most:
            raise DatasetError(
                f"{self._source} has {self._stored_bytes:,} bytes, but with {name} it claims to "
                f"hold {self._total:,}. The limit is {limits.MAX_IMPORTED_RATIO:,} times its size"
            )

    def limit(self, what: str, size: int, most: int) -> None:
        if size > most:
            raise DatasetError(
                f"{self._source} claims {size:,} bytes for {what}. The limit is {most:,}"
            )
