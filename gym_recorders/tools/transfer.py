"""Writing a new dataset from episodes that exist elsewhere: all of it or nothing.

Each try at a task writes a dataset of its own under `incomplete/`. The parts of the tries that
answered are then moved into place, and the root's `zarr.json` comes last. So a task that runs
twice doubles nothing, and what is interrupted does not open. The next try removes it.
"""

import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from gym_recorders.concurrency import progress_bar, run_in_order
from gym_recorders.format import paths, root, roster
from gym_recorders.format.paths import INCOMPLETE, METADATA, PARTS, ROSTER
from gym_recorders.stores.credentials import picklable_options
from gym_recorders.stores.local import LocalStore
from gym_recorders.stores.locations import Location, is_url, open_store
from gym_recorders.stores.outputs import new_folder, working_in
from gym_recorders.stores.store import Store
from gym_recorders.stores.zip_file import ZipStore, pack
from gym_recorders.writer.block_writer import BlockWriter
from gym_recorders.writer.options import Options
from gym_recorders.writer.part_folder import default_part_name

# With an executor, each task becomes a part. Tasks have this many episodes, within these counts.
_TASK_EPISODES = 256
_TASKS = (8, 256)


class EpisodeSource(Protocol):
    """Episodes to write. With an executor it is pickled for each task, so it pickles small."""

    def __len__(self) -> int: ...

    def cuts(self) -> list[int]:
        """Returns the episodes that must begin a part, as they need other arguments."""

    def describe(self, first: int) -> dict[str, Any]:
        """Returns the `BlockWriter`'s arguments for the part that begins with an episode."""

    def write(self, index: int, writer: BlockWriter) -> Iterable[Hashable]:
        """Adds one episode, or none. Returns notes on what it dropped, rounded or assumed."""


class _Done(NamedTuple):
    """What a task answers: where its part is, and its notes."""

    folder: str
    episodes: int
    notes: list[Any]


@dataclasses.dataclass(frozen=True)
class _Task:
    """Writes a range of a source's episodes as one part, in this process or on an executor."""

    source: EpisodeSource
    episodes: range
    location: str
    arguments: dict[str, Any]

    def __call__(self, advance: Callable[[], Any] = lambda: None) -> _Done:
        staging = f"{INCOMPLETE}/{secrets.token_hex(8)}"
        notes: dict[Hashable, None] = {}
        with BlockWriter(f"{self.location}/{staging}", **self.arguments) as writer:
            for index in self.episodes:
                notes |= dict.fromkeys(self.source.write(index, writer))
                advance()
        folder = f"{staging}/{paths.part_folder(self.arguments['part'])}"
        return _Done(folder, len(self.episodes), list(notes))


def transfer(
    source: EpisodeSource,
    path: Location,
    options: Mapping[str, Any],
    *,
    executor: Executor | None = None,
    progress: bool = True,
) -> list[Any]:
    """Writes a source's episodes, in order, to a path that holds nothing yet.

    Args:
        source: The episodes.
        path: A folder, a URL, or a local file that ends in `.zip`.
        options: A user's options for `DatasetWriter`. They override the source's.
        executor: Runs the tasks, in any order, anywhere that can reach both ends.
        progress: Whether to show a bar on a terminal.

    Returns:
        The source's notes, each once.
    """
    if refused := {"keep_last_bytes", "first_step"} & options.keys():
        raise TypeError(f"{min(refused)} is for recordings, not for a copy or an import")
    name = Options.check(options).part or default_part_name()
    store = open_store(path, options.get("storage_options"))
    if isinstance(store, ZipStore):
        if is_url(store.location):
            raise ValueError("A zip must be written to a local path. Upload it afterwards")
        with new_folder(Path(store.location)) as file:
            folder = file.with_name("unpacked")
            notes = transfer(source, folder, options, executor=executor, progress=progress)
            pack(folder, file)
        return notes
    if not root.is_unfinished_copy(store):
        root.require_nothing(store)
    if executor is not None:
        options = {**options, "storage_options": picklable_options(options.get("storage_options"))}
    count = len(source)
    ranges = _ranges(count, source.cuts(), is_parallel=executor is not None)
    digits = max(len(str(len(ranges))), 3)
    tasks = []
    for number, episodes in enumerate(ranges):
        # Nobody reads it before it is whole, so there is no use in commits on the way.
        arguments = {"flush_interval": 1e6, **source.describe(episodes.start), **options}
        arguments["part"] = name if len(ranges) == 1 else f"{name}-{number:0{digits}}"
        tasks.append(_Task(source, episodes, store.location, arguments))
    with _claimed(store) as confirm, progress_bar("Writing", count, "episode", progress) as bar:
        done = [task(bar.update) for task in tasks] if executor is None else []
        for result in run_in_order(_Task.__call__, tasks[len(done) :], executor):
            done.append(result)
            bar.update(result.episodes)
        confirm()
        _publish(store, [result.folder for result in done])
    return list(dict.fromkeys(note for result in done for note in result.notes))


def _ranges(count: int, cuts: list[int], *, is_parallel: bool) -> list[range]:
    """Returns the episodes of each part."""
    pieces = int(np.clip(count // _TASK_EPISODES, *_TASKS)) if is_parallel else 1
    starts = sorted({*cuts, *(count * piece // pieces for piece in range(pieces))})
    return list(map(range, starts, [*starts[1:], count]))


def _publish(store: Store, folders: list[str]) -> None:
    store.make_folder(PARTS)
    for folder in folders:
        store.move(folder, target := paths.part_folder(paths.part_name(folder)))
        roster.enrol(store, target)
    root.mark_as_dataset(store, (PARTS, ""))


@contextlib.contextmanager
def _claimed(store: Store) -> Iterator[Callable[[], None]]:
    """Takes the path over from any try that was killed. Yields a check that it is still ours.

    In a folder, a lock tells whether that try is alive. An object store has none, so there the
    later try wins, and the earlier one fails.
    """
    key, refusal = paths.COPY_MARK, f"Another copy is being written to {store.location}"
    mark = root.UNFINISHED + f": {secrets.token_hex(8)}\n".encode()

    def confirm() -> None:
        if store.read_tail(key, len(mark)).data != mark:
            raise FileExistsError(refusal)

    def remove_tries() -> None:
        """Spares the folder itself: Windows cannot remove it while its lock is held."""
        for name in set(store.names(INCOMPLETE)) - {paths.base_name(key)}:
            store.remove(f"{INCOMPLETE}/{name}")

    def unpublish() -> None:
        store.remove(ROSTER)
        store.remove(PARTS)

    with contextlib.ExitStack() as stack:
        stack.callback(store.remove_if_empty, "")
        if isinstance(store, LocalStore):
            stack.enter_context(working_in(Path(store.location, INCOMPLETE), refusal))
        if METADATA in store.names(""):
            root.require_nothing(store)
        store.write(key, [mark])
        remove_tries()
        unpublish()
        try:
            yield confirm
        finally:
            with contextlib.suppress(OSError):  # a task that was given up on may still be writing
                confirm()
                if METADATA not in store.names(""):
                    unpublish()
                remove_tries()
                store.delete([key])
