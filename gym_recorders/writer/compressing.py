"""Compressing the chunks of many arrays in few calls, as each call has to win back the GIL."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

from gym_recorders.concurrency.tasks import run_in_order
from gym_recorders.concurrency.threads import CORES
from gym_recorders.format.codecs.loading import ChunkCodec
from gym_recorders.spaces.leaves import Array

COMPRESSORS = min(CORES, 8)
# The calls that are under way hold this many raw bytes between them. Large calls make the wait
# for the GIL after each small, but their output comes on top of the buffer.
CALL_BYTES = 2**25 // (COMPRESSORS + 2)


class Job(NamedTuple):
    """Some chunks of one array that are to be compressed."""

    codec: ChunkCodec
    raw_bytes: int
    # Returns arrays of shape `(chunks, bytes)`. It may run on any thread.
    chunks: Callable[[], list[Array]]
    # Takes the compressed chunks. Returns whether it is a good moment to stop for a commit.
    done: Callable[[list[bytes]], bool]


def compress(jobs: Iterable[Job], pool: Executor | None) -> Iterator[bool]:
    """Does the jobs in order, and yields what each one's `done` returned."""
    for call, results in run_in_order(_encode, _calls(jobs), pool, COMPRESSORS + 2):
        for job, chunks in zip(call, results, strict=True):
            yield job.done(chunks)


def _calls(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    call: list[Job] = []
    size = 0
    for job in jobs:
        if call and (size + job.raw_bytes > CALL_BYTES or job.codec != call[0].codec):
            yield call
            call, size = [], 0
        call.append(job)
        size += job.raw_bytes
    if call:
        yield call


def _encode(call: list[Job]) -> tuple[list[Job], list[list[bytes]]]:
    raw = [job.chunks() for job in call]
    chunks = iter(call[0].codec.encode([batch for batches in raw for batch in batches]))
    return call, [list(itertools.islice(chunks, sum(map(len, batches)))) for batches in raw]
