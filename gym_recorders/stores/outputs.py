"""Local files and folders that appear whole or not at all."""

import contextlib
import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from gym_recorders.stores.locations import Location, is_url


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
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    try:
        yield
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def new_file(path: Location, suffixes: tuple[str, ...], overwrite: bool) -> Iterator[Path]:
    """Yields a path to write to, with the same suffix in lower case."""
    if is_url(path):
        raise ValueError("The output must be a local file, not a URL. Upload it afterwards")
    target = Path(path).expanduser().absolute()
    if target.suffix.lower() not in suffixes:
        raise ValueError(f"The name of {target} must end in {' or '.join(suffixes)}")
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Choose another name")
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(
            f"{target} exists already. Choose another name, or give --overwrite (overwrite=True)"
        )
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first")
    temporary = target.with_name(f".tmp-{secrets.token_hex(8)}{target.suffix.lower()}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which gets the target's name once it is whole."""

    def require_nothing() -> None:
        if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
            raise FileExistsError(f"{target} exists already. Remove it, or choose another path")

    require_nothing()
    # The name is the same at each try, so that the next one finds what a killed one left.
    work = (
        target.parent
        / f".incomplete-{hashlib.blake2b(os.fsencode(target.name), digest_size=8).hexdigest()}"
    )
    with working_in(work, f"Another export is being written to {target}"):
        shutil.rmtree(work / "files", ignore_errors=True)
        (work / "files").mkdir()
        yield work / "files" / "export"
        require_nothing()
        if target.is_dir():
            target.rmdir()
        (work / "files" / "export").rename(target)
