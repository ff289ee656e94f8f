"""The delta codec: frames become their XOR with a background, which is mostly zeros."""

import collections
import functools
import math
from collections.abc import Callable

import numpy as np

from gym_recorders.format.codecs.compression import Codec
from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.row_buffer import RowBuffer

# A trial takes the median of some sampled frames, and tries it on the others.
_SAMPLES = 8
_HELD_OUT = [1, 4, 7]
_IN_MEDIAN = [0, 2, 3, 5, 6]
# The frames between samples, which double while trials change nothing.
_LEAST_GAP, _MOST_GAP = 32, 128
# A background must bring the bytes down to this share, or it is not worth storing and reading.
_WORTHWHILE = 0.85
# A frame is compared with the background at about this many bytes.
_PROBES = 96
# It may miss at this many times as many as the trial's frames did, and at a few more.
_MISSES_FACTOR, _SPARE_MISSES = 1.5, 8
# This many frames of an env may share a recent one. So many pairs of frames tell if that pays.
_GROUP, _PAIRS = 8, 4


class DeltaEncoder:
    """Turns a column's published frames into residuals in place, on the background thread.

    Now and then it holds a trial: of eight sampled frames, the median of five becomes the
    background if the other three compress much better against it. Each frame is then compared
    with the background at a few bytes, the probes. One that misses at too many is of another
    scene, and is stored as it is.

    Where much moves, no one background fits. The trial then chooses `_RecentFrames`.

    Args:
        compression: The part's, with which backgrounds are tried.
        backgrounds: Gets each background that is taken up.
        bases: For each buffer of frames, the one that gets the number of each frame's background.
    """

    def __init__(
        self, compression: Codec, backgrounds: RowBuffer, bases: dict[RowBuffer, RowBuffer]
    ) -> None:
        self.buffers = [backgrounds, *bases.values()]
        self._compression = compression
        self._backgrounds = backgrounds
        self._bases = bases
        self._samples: list[Array] = []
        self._until_sample = 0
        self._gap = 0
        self._background: Array | None = None
        size = backgrounds.layout.item_bytes
        # Even steps would meet the same column of each row, so these go by the golden ratio.
        self._probes = np.sort(np.arange(_PROBES) * 0.6180339887 % 1 * size).astype(np.intp)
        self._most_misses = 0
        self._steps = next(iter(bases))
        self._recent, self._uses_recent = _RecentFrames(self._steps, backgrounds), False

    def collect(self, stops: dict[RowBuffer, int]) -> None:
        """Encodes each buffer's frames up to the given row."""
        for frames, bases in self._bases.items():
            start, stop = bases.settled, stops[frames]
            for piece in frames.pieces(start, stop) if start < stop else ():
                if frames is self._steps:
                    self._recent.sample(piece, bases.settled)
                self._sample(flat := piece.reshape(-1, piece.shape[2]))
                if self._uses_recent and frames is self._steps:
                    numbers = self._recent.xor_in_place(piece, bases.settled)
                else:
                    numbers = self._xor_in_place(flat)
                shape = piece.shape[:1] if bases.layout.envs is None else piece.shape[:2]
                bases.extend(bases.settled, numbers.reshape(shape))

    def _xor_in_place(self, frames: Array) -> Array:
        """Takes `(count, bytes)`, and returns each frame's background or -1."""
        if self._background is None:
            return np.full(len(frames), -1)
        # A frame of another scene would compress worse with the background than without.
        is_alike = self._misses(frames) <= self._most_misses
        if not is_alike.any() and self._gap:  # the scene has changed, so look again at once
            self._samples, self._gap, self._until_sample = [], 0, 0
        for alike in [frames] if is_alike.all() else (frames[at] for at in is_alike.nonzero()[0]):
            alike ^= self._background
        return np.where(is_alike, self._backgrounds.settled - 1, -1)

    def _misses(self, frames: Array) -> Array:
        assert self._background is not None
        probed = frames.take(self._probes, 1)
        misses: Array = np.count_nonzero(probed != self._background[self._probes], axis=1)
        return misses

    def _sample(self, frames: Array) -> None:
        # An odd step visits all envs, if their number is a power of two.
        step = max(self._gap, len(frames) // _SAMPLES - 1) | 1
        self._samples += [frame.copy() for frame in frames[self._until_sample :: step][:_SAMPLES]]
        self._until_sample = (self._until_sample - len(frames)) % step
        if len(self._samples) >= _SAMPLES:
            before = self._background
            self._try_background(self._samples)
            longer = min(max(2 * self._gap, _LEAST_GAP), _MOST_GAP)
            self._samples, self._gap = [], longer if self._background is before else _LEAST_GAP

    def _try_background(self, samples: list[Array]) -> None:
        candidate = _median_of_five(*(samples[index] for index in _IN_MEDIAN))
        held_out = np.stack([samples[index] for index in _HELD_OUT])
        size = functools.partial(self._compressed_size, held_out)
        best = plain = size(None)
        if self._background is not None:
            with_current = size(self._background)
            if with_current > best * _WORTHWHILE:
                self._background = None
            best = min(best, with_current)
        with_candidate = size(candidate)
        # Taking up recent frames must be worthwhile.
        margin = 1 if self._uses_recent else _WORTHWHILE
        with_recent = plain * self._recent.compressed_share(self._compressed_size)
        self._uses_recent = with_recent < min(best, with_candidate) * margin
        if self._uses_recent:
            self._background = None
        elif with_candidate < best * _WORTHWHILE:
            self._recent.end_group()
            self._background, layout = candidate, self._backgrounds.layout
            stored = candidate.view(layout.dtype).reshape(1, *layout.item)
            self._backgrounds.note_floor(self._bases[self._steps].settled)
            self._backgrounds.extend(self._backgrounds.settled, stored)
        if self._background is not None:
            usual = np.median(self._misses(held_out))
            self._most_misses = int(_MISSES_FACTOR * usual) + _SPARE_MISSES

    def _compressed_size(self, frames: Array, background: Array | None) -> int:
        residuals = frames if background is None else frames ^ background
        return sum(map(len, self._compression.encode([residuals])))


class _RecentFrames:
    """Takes one of every `_GROUP` frames of an env for the background of those around it."""

    def __init__(self, steps: RowBuffer, backgrounds: RowBuffer) -> None:
        self._backgrounds = backgrounds
        # How far a frame usually lies from its background. In a tall page, that is the middle one.
        self._distance = _GROUP // (4 if steps.page_rows >= _GROUP else 2)
        # Pairs of frames that far apart, and the row, the env and the frame that begin the next.
        self._pairs: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=_PAIRS)
        self._earlier: tuple[int, int, Array] | None = None
        self._sampled = 0
        # The newest group, the backgrounds of its envs, and the number of the first of them.
        self._group, self._key_frames, self._first_number = -1, np.zeros(0, np.uint8), 0

    def sample(self, rows: Array, first: int) -> None:
        """Takes `(rows, envs, bytes)` that begin at row `first`."""
        if self._earlier is None:
            self._sampled += 1
            env = self._sampled % rows.shape[1]
            self._earlier = first, env, rows[0, env].copy()
        row, env, frame = self._earlier
        if (later := row + self._distance - first) < len(rows):
            self._pairs.append((frame, rows[later, env].copy()))
            self._earlier = None

    def compressed_share(self, size: Callable[[Array, Array | None], int]) -> float:
        """Returns about what is left of the compressed bytes this way."""
        if not self._pairs:
            return math.inf
        earlier, later = map(np.stack, zip(*self._pairs, strict=True))
        return (1 + (_GROUP - 1) * size(later, earlier) / size(later, None)) / _GROUP

    def end_group(self) -> None:
        """Gives up its key frames, which a rolling part may drop once a newer background comes."""
        self._group = -1

    def xor_in_place(self, rows: Array, first: int) -> Array:
        """Returns each frame's background, as `(rows, envs)`."""
        numbers, backgrounds = np.empty(rows.shape[:2], np.int64), self._backgrounds
        for group in range(first // _GROUP, (first + len(rows) - 1) // _GROUP + 1):
            span = slice(max(group * _GROUP - first, 0), (group + 1) * _GROUP - first)
            if group != self._group:
                # The middle frame, or the nearest one that has come.
                self._key_frames = rows[span][: _GROUP // 2][-1].copy()
                self._group, self._first_number = group, backgrounds.settled
                backgrounds.note_floor(first + span.start)
                stored = self._key_frames.view(backgrounds.layout.dtype)
                backgrounds.extend(
                    backgrounds.settled, stored.reshape(-1, *backgrounds.layout.item)
                )
            rows[span] ^= self._key_frames
            numbers[span] = self._first_number + np.arange(rows.shape[1])
        return numbers


def _median_of_five(a: Array, b: Array, c: Array, d: Array, e: Array) -> Array:
    """Returns the median of each byte, fifty times faster than `np.median`."""
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    median: Array = np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e))
    return median
