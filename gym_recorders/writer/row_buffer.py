"""The buffers that hold each array's newest rows, and their sizes within `buffer_bytes`.

A *page* is the memory for some rows. One thread adds pages and fills them; the background thread
reads settled rows and takes pages away. They need no lock, which a Ctrl-C could leave held.
"""

import collections
import dataclasses
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from gym_recorders import limits
from gym_recorders.format import paths
from gym_recorders.format.codecs.frames import PLAIN, VIDEO_CHUNK_FRAMES, FrameCodec
from gym_recorders.format.layout import Layout
from gym_recorders.format.record import SPAN
from gym_recorders.spaces.leaves import Array, Keys, Shape, Space, array_type, is_image, leaves

CHUNK_BYTES = 2**16
# A page of frames is the unit that the background thread is woken for. It gets over half of
# this, and from 4 MiB on NumPy asks for huge pages, which makes the first fill three times faster.
_PAGE_BYTES = 2**23
# The least and the most raw bytes of a shard. Each flush rewrites the shards that are partly
# filled, so the most bounds what a flush costs.
FRAME_SHARD_BYTES = (2**22, 2**26)
SMALL_SHARD_BYTES = (2**18, 2**22)
_SHARD_CHUNKS = 4096
# A lossy codec shrinks frames at least about this much.
_LOSSY_GAIN = 4
# Episodes read slowly from chunks that are shorter than this. Narrow rows get longer ones,
# up to these bytes for all envs.
_LONG_ROWS = 256
_LONG_BYTES = 2**21


@dataclasses.dataclass(frozen=True)
class ValueType:
    """What a column stores for one env at one step."""

    dtype: np.dtype[Any]
    shape: Shape
    is_frame: bool = False
    # The space that values of varying length are packed by.
    packed_as: Space | None = None
    frame_codec: FrameCodec = PLAIN
    # Whether its frames come as the packets of that codec.
    is_encoded: bool = False

    @classmethod
    def of_array(cls, dtype: np.dtype[Any], shape: Shape) -> Self:
        return cls(dtype, shape, is_image(dtype, shape))

    @classmethod
    def of_space(cls, space: Space) -> Self:
        fixed = array_type(space)
        return cls.of_array(*fixed) if fixed else cls(*SPAN, packed_as=space)

    def coded(self, codec: FrameCodec) -> Self:
        is_frame = self.is_frame or codec.name != "plain"
        return dataclasses.replace(self, is_frame=is_frame, frame_codec=codec)

    @property
    def nbytes(self) -> int:
        return max(math.prod(self.shape) * self.dtype.itemsize, 1)

    @property
    def least_gain(self) -> int:
        return _LOSSY_GAIN if self.frame_codec.is_lossy else 1


def types_of(spaces: Mapping[str, Space]) -> dict[Keys, ValueType]:
    """Returns the columns of the "observations" and "actions" that have these spaces."""
    return {
        keys: ValueType.of_space(leaf)
        for kind, space in spaces.items()
        for keys, leaf in leaves(space, (kind,)).items()
    }


class Plan(NamedTuple):
    """An array's layout on disk, and the size and number of its `RowBuffer`'s pages."""

    value: ValueType
    layout: Layout
    page_rows: int
    max_pages: int


class Budget:
    """Shares out the buffer: 12/16 to declared columns, the rest to finals, infos and extras.

    Attributes:
        is_rolling: Whether shards must be small beside the buffer, as they are dropped whole.
    """

    def __init__(self, buffer_bytes: int, declared: Iterable[ValueType], is_rolling: bool) -> None:
        self.is_rolling = is_rolling
        self._totals = {True: 0, False: 0}
        for value in declared:
            self._totals[value.is_frame] += value.nbytes
        frames = 9 / 16 if self._totals[True] else 0
        self._shares = {True: frames * buffer_bytes, False: (12 / 16 - frames) * buffer_bytes}
        self._buffer_bytes = buffer_bytes
        self._reserve = buffer_bytes / 8
        # What the arrays get that are always small.
        self.minor = min(buffer_bytes // (8 if is_rolling else 1), 2**20)
        # What each of the episode table's gets. Each shard that is written stalls the env a little.
        self.table = max(self.minor, min(buffer_bytes / 32, 2**23))

    def declared(self, value: ValueType) -> float:
        """A rolling part's buffer is cut to fit its files, of which lossy frames take less."""
        share = self._shares[value.is_frame] * value.nbytes / self._totals[value.is_frame]
        return share * math.sqrt(value.least_gain) if self.is_rolling else share

    def undeclared(self) -> float:
        """Returns a share of what is left, as nobody knows how many more columns will come."""
        allowance = self._reserve / 16
        self._reserve -= allowance
        return max(allowance, self._buffer_bytes / (2 * limits.MAX_COLUMNS))

    def least_shard_bytes(self, live: int) -> float:
        """Returns how small the shards of a new info must be, if `live` infos have a value now."""
        return self._buffer_bytes / 4 / max(live, 1)


def plan(
    value: ValueType, envs: int | None, first: int, allowance: float, least_shard: float = math.inf
) -> Plan:
    """Plans an array that may hold `allowance` bytes, a quarter of them in its open shard."""
    width = envs or 1
    row_bytes = width * value.nbytes
    chunk_rows = chunk_envs = 1
    if not value.is_frame:
        long_enough = max(_LONG_ROWS, _LONG_BYTES / row_bytes)
        affordable = allowance / 4 / row_bytes
        chunk_rows = _power_of_two(min(CHUNK_BYTES / value.nbytes, long_enough, affordable))
        chunk_envs = _even_share(width, CHUNK_BYTES // (chunk_rows * value.nbytes))
    elif value.frame_codec.name == "h264" and envs:  # one final says little about the next
        # Packets need chunks that are as tall as those that they come from.
        affordable = math.inf if value.is_encoded else allowance * 3 / 8 / row_bytes
        allowed = min(VIDEO_CHUNK_FRAMES, limits.MAX_CHUNK_BYTES / value.nbytes)
        chunk_rows = _power_of_two(min(allowed, affordable))
    chunk_bytes = chunk_rows * chunk_envs * value.nbytes
    chunks_across = math.ceil(width / chunk_envs)

    least, most = FRAME_SHARD_BYTES if value.is_frame else SMALL_SHARD_BYTES
    least = int(min(least, least_shard))
    shard_bytes = min(max(allowance / 4, least), most)
    shard_bytes *= value.least_gain  # as an open shard is held encoded
    shard_chunks = min(int(shard_bytes // chunk_bytes), _SHARD_CHUNKS)
    shard_rows = chunk_rows * max(shard_chunks // chunks_across, 1)
    shard_envs = chunk_envs * _even_share(chunks_across, shard_chunks)
    layout = Layout(
        value.dtype, value.shape, envs, chunk_rows, chunk_envs, shard_rows, shard_envs, first
    )
    layout.check_limits()

    page_bytes = min(allowance / 8, _PAGE_BYTES if value.is_frame else CHUNK_BYTES)
    page_rows = max(chunk_rows, _power_of_two(page_bytes / row_bytes))
    # A step fills one row while the row before it is still open, so two pages are the least.
    max_pages = max(int(allowance * 3 / 4 / (page_rows * row_bytes)), 2)
    return Plan(value, layout, page_rows, max_pages)


def _power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)


def _even_share(total: int, most: int) -> int:
    """Returns the size of the fewest equal pieces of `total` that have at most `most` each."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


class RowBuffer:
    """The rows of one array that a `ColumnWriter` has filled and no shard has yet.

    Infos and extras are sparse: they have pages only where they were written, and are zeros
    elsewhere. So a key that no longer comes costs the stepping thread nothing.
    """

    def __init__(self, path: str, plan: Plan, wait: Callable[[], None]) -> None:
        self.path = path
        _, self.layout, self.page_rows, self._max_pages = plan
        # The rows before this one have come through `extend`, and will not change.
        self.settled = self.layout.first
        self.is_sparse = paths.is_sparse(path)
        self._wait = wait
        self._pages: dict[int, Array] = {}
        self._spare: list[Array] = []
        # For a heap: pairs of a step and a row of the heap. No later step needs an earlier row.
        self._floors: collections.deque[tuple[int, int]] = collections.deque()
        self._floor = self._next_floor = 0
        if not self.is_sparse:
            self._add_page(self.layout.first // self.page_rows)

    def row(self, index: int) -> Array:
        """Returns a row of shape `(envs, ...)` to fill. Waits while the buffer is full."""
        number, offset = divmod(index, self.page_rows)
        page = self._pages.get(number)
        if page is None:
            page = self._add_page(number)
        return page[offset]  # type: ignore[no-any-return]

    def extend(self, start: int, values: Array) -> None:
        """Writes values from row `start` on. After an interrupt, a repeat finishes it."""
        stop = start + len(values)
        while (row := max(self.settled, start)) < stop:
            number, offset = divmod(row, self.page_rows)
            page = self._pages.get(number)
            if page is None:
                page = self._add_page(number)
            count = min(stop - row, self.page_rows - offset)
            page[offset : offset + count] = values[row - start : row - start + count]
            self.settled = row + count

    def take_over(self, start: int, values: Array) -> None:
        """Is `extend` for an array that nobody else needs. Its whole pages are not copied."""
        size, values = self.page_rows, np.require(values, None, ["C", "W"])
        self.extend(start, values[: -start % size])
        for row in range(start + -start % size, start + len(values) - size + 1, size):
            self._pages[row // size] = values[row - start : row - start + size]
            self.settled = row + size
        self.extend(start, values)  # the rest, as it skips what is settled

    def note_floor(self, step: int) -> None:
        """Says that no episode from this row of steps on needs what the heap has so far."""
        if self.settled >= self._next_floor:  # one a shard is enough
            self._floors.append((step, self.settled))
            self._next_floor = self.settled + self.layout.shard_rows

    def needed_from(self, step: int) -> int:
        """Returns the heap's first row that episodes from this row of steps on may need."""
        while self._floors and self._floors[0][0] <= step:
            self._floor = self._floors.popleft()[1]
        return self._floor

    def _add_page(self, number: int) -> Array:
        while len(self._pages) >= self._max_pages:
            self._wait()
        spare = self._spare
        page = self._pages[number] = spare.pop() if spare else self._zeros()
        return page

    def _zeros(self) -> Array:
        envs = () if self.layout.envs is None else (self.layout.envs,)
        return np.zeros((self.page_rows, *envs, *self.layout.item), self.layout.dtype)

    @property
    def blank_from(self) -> int:
        """The first row from which all are zeros, as no page holds them."""
        return (max(self._pages.copy(), default=-1) + 1) * self.page_rows

    def pieces(self, start: int, stop: int) -> list[Array]:
        """Returns rows as views of shape `(rows, envs, bytes)`, one for each page."""
        size = self.page_rows
        pieces = []
        for number in range(start // size, -(-stop // size)):
            page = self._pages.get(number) if self.is_sparse else self._pages[number]
            page = self._zeros() if page is None else page
            rows = page[max(start - number * size, 0) : stop - number * size]
            pieces.append(rows.reshape(len(rows), self.layout.width, -1).view(np.uint8))
        return pieces

    def free(self) -> None:
        """Frees all memory. A write that a signal handler interrupted then runs on, unheard."""
        self._pages, self._spare, self._max_pages = {}, [], sys.maxsize

    def release(self, stop: int) -> None:
        """Frees the pages that lie wholly before row `stop`."""
        for number in list(self._pages):
            if (number + 1) * self.page_rows <= stop:
                # A page that was taken over would keep its whole array alive.
                if not self.is_sparse and self._pages[number].base is None:
                    self._spare.append(self._pages[number])
                del self._pages[number]
