"""Commits, in the order that lets a killed writer go without repair."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Protocol

from gym_recorders.concurrency.threads import LastingPool, run_all
from gym_recorders.format.names import groups_above
from gym_recorders.format.record import ColumnRecord, PartRecord, group_json
from gym_recorders.format.root import METADATA
from gym_recorders.writing.array_writer import COMPRESSORS, ArrayWriter
from gym_recorders.writing.cursor import Progress
from gym_recorders.writing.part_folder import Claim
from gym_recorders.writing.row_buffer import Track
from gym_recorders.writing.table import EpisodeTable

# Syncs and uploads mostly wait, and a file system can serve several with one journal commit.
_IO_THREADS = 8


class Contents(Protocol):
    progress: Progress
    table: EpisodeTable

    def contents(self) -> tuple[list[ColumnRecord], list[Track]]: ...


class Committer:
    def __init__(
        self, part: Contents, claim: Claim, record: PartRecord, made_room: Callable[[], None]
    ) -> None:
        self._part = part
        self._claim = claim
        self._record = record
        self._made_room = made_room
        self._writers: dict[str, ArrayWriter] = {}
        self._groups = {""}
        self._pool = LastingPool(COMPRESSORS, "gym-recorders-compress")
        self._committed: Progress | None = None

    def drain(self) -> None:
        progress = self._part.progress
        self._part.table.collect(progress.episodes)
        self._made_room()
        for writer in self._writers_of(self._part.contents()[1]):
            track = writer.track
            stop = track.settled if track.layout.envs is None else max(track.settled, progress.rows)
            writer.drain(stop - stop % track.block_rows)

    def commit(self, *, forced: bool, closing: bool) -> None:
        # The progress comes first: whatever it counts is then in the tracks.
        progress = self._part.progress
        if progress is self._committed and not forced:
            return
        self._part.table.collect(progress.episodes)
        columns, tracks = self._part.contents()
        jobs = [(writer, _length(writer.track, progress)) for writer in self._writers_of(tracks)]
        for writer, rows in jobs:
            writer.drain(rows)
        run_all(lambda job: job[0].write_rest(job[1]), jobs, _IO_THREADS)
        layouts = run_all(lambda job: job[0].write_shape(job[1]), jobs, _IO_THREADS)
        record = dataclasses.replace(
            self._record,
            columns=columns,
            arrays={track.path: layout for track, layout in zip(tracks, layouts, strict=True)},
            rows=progress.rows,
            episodes=progress.episodes,
            open_episodes=progress.open_episodes(),
            closed=closing,
        )
        self._claim.commit(record.to_bytes())
        self._committed = progress

    def finish(self) -> None:
        self._pool.shutdown()

    def _writers_of(self, tracks: list[Track]) -> list[ArrayWriter]:
        if new := [track for track in tracks if track.path not in self._writers]:
            self._make_folders([track.path for track in new])
            store, codec = self._claim.store, self._record.codec
            for track in new:
                folder = f"{self._claim.folder}/{track.path}"
                self._writers[track.path] = ArrayWriter(
                    track, store, folder, codec, self._pool, self._made_room
                )
        return [self._writers[track.path] for track in tracks]

    def _make_folders(self, arrays: list[str]) -> None:
        store, part = self._claim.store, self._claim.folder
        parents = groups_above(arrays)
        groups = sorted(parents - self._groups)
        for path in groups + arrays:
            store.make_folder(f"{part}/{path}")
        keys = [f"{part}/{group}/{METADATA}" for group in groups]
        run_all(lambda key: store.write(key, [group_json({})]), keys, _IO_THREADS)
        run_all(store.sync_folder, [part, *(f"{part}/{path}" for path in parents)], _IO_THREADS)
        self._groups |= parents


def _length(track: Track, progress: Progress) -> int:
    if track.path.startswith("bytes/"):
        return track.settled
    return progress.episodes if track.layout.envs is None else progress.rows
