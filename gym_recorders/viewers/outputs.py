"""Writing a file that appears whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from gym_recorders.stores.locations import Location, is_url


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
