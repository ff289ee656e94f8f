"""The errors and the warning that the package raises."""

import contextlib
from collections.abc import Iterator

from gym_recorders.public import public


@public()
class DatasetError(ValueError):
    """A path holds no dataset, or one that does not suit what was asked of it.

    Examples:
        >>> import pathlib, gym_recorders as gr
        >>> pathlib.Path("notes.txt").touch()
        >>> try:
        ...     gr.open_dataset(".")
        ... except gr.DatasetError:
        ...     print("no dataset")
        no dataset
    """


@public()
class DamagedDataError(DatasetError):
    """A file of a dataset is missing, cut short, corrupt or past a limit. The message names it.

    Examples:
        >>> import pathlib, gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> next(pathlib.Path("cartpole.zarr").glob("parts/*/steps/actions/c.*")).unlink()
        >>> try:
        ...     dataset[0].actions
        ... except gr.DamagedDataError as error:
        ...     print(str(error).split("/")[-1])
        c.0.0 is damaged: it is missing
    """


@public()
class DroppedDataError(DatasetError):
    """`keep_last_bytes` has dropped what was asked for. Nothing is damaged.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> try:
        ...     actions = dataset[0].actions
        ... except gr.DroppedDataError:
        ...     dataset = dataset.refresh()
    """


@public()
class RecordingWarning(UserWarning):
    """Something was rounded, left out or slowed down. Each cause warns once.

    Examples:
        >>> import warnings, gym_recorders as gr
        >>> warnings.simplefilter("error", gr.RecordingWarning)
    """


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
