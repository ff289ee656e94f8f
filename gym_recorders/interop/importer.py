"""A dataset of another format, as the source of a `transfer`."""

import contextlib
import threading
import weakref
from collections.abc import Iterable
from typing import Any

from gym_recorders.errors import DatasetError
from gym_recorders.interop.detection import module_of
from gym_recorders.interop.foreign import Source
from gym_recorders.interop.notes import Note, Skipped
from gym_recorders.interop.problems import SourceError, reading
from gym_recorders.interop.survey import Survey
from gym_recorders.interop.translator import Translator
from gym_recorders.writer.block_writer import BlockWriter
from gym_recorders.writer.given_steps import Stretch

# An episode's name, and some of its steps.
_Named = tuple[str, Stretch]


class Import:
    """The episodes of another format. Each thread, and each pickle, opens the files for itself."""

    def __init__(self, source: Source, surveyed: Survey | None = None) -> None:
        self._survey = surveyed
        self._source, self._path = source, source.path
        self._local = threading.local()
        self._files = contextlib.ExitStack()
        self.close = weakref.finalize(self, self._files.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Import, (self._source, self._survey)

    @property
    def _translator(self) -> Translator:
        if not hasattr(self._local, "translator"):
            module = module_of(self._source.format)
            with reading(self._path):
                self._local.translator = Translator(
                    module.Reader(self._source, self._files), self._survey
                )
            self._survey = self._local.translator.survey
        translator: Translator = self._local.translator
        return translator

    def __len__(self) -> int:
        return self._translator.count

    def notes(self) -> list[Note]:
        return list(self._translator.notes)

    def cuts(self) -> list[int]:
        return []

    def describe(self, first: int) -> dict[str, Any]:
        spaces = self._translator.spaces
        return self._translator.arguments | {
            "observation_space": spaces.get("observations"),
            "action_space": spaces.get("actions"),
        }

    def write(self, index: int, writer: BlockWriter) -> Iterable[Note]:
        notes: list[Note] = []
        stretches: Iterable[_Named] = self._translator.stretches(index, notes)
        if self._source.skip_damaged:
            try:
                stretches = self._read_ahead(index, stretches)
            except SourceError as error:
                return [Skipped(index, str(error))]
        try:
            for name, stretch in stretches:
                self._add(writer, name, stretch)
        except SourceError as error:
            if index == 0 or self._source.skip_damaged:  # then it may well be that none can be read
                raise
            advice = "--skip-damaged (skip_damaged=True) imports the other episodes"
            raise SourceError(f"{error}. {advice}") from error
        return notes

    def _read_ahead(self, index: int, stretches: Iterable[_Named]) -> Iterable[_Named]:
        """Finds damage before a step is added. An episode of several stretches is read again."""
        kept, count = [], 0
        for count, stretch in enumerate(stretches, 1):  # noqa: B007
            kept = [stretch]
        return kept if count <= 1 else self._translator.stretches(index, [])

    def _add(self, writer: BlockWriter, name: str, stretch: Stretch) -> None:
        try:
            writer.add_stretch(stretch)
        except ValueError as error:
            raise DatasetError(f"Cannot import {name} of {self._path}: {error}") from error
