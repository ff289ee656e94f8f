"""Importing what only an extra installs."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turns a failed import inside it into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name or error}, from the extra {extra!r}. "
            f'Run: pip install "gym-recorders[{extra}]"',
            name=error.name,
        ) from error
