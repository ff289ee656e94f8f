"""Keyed hashing and shuffling that never change, whatever NumPy's generators do."""

import enum
import functools
import hashlib
import math

import numpy as np

from gym_recorders.spaces.leaves import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 6
# A Feistel network mixes a small set poorly, so up to this size the order comes from a sort.
_SORTED_UP_TO = 4096


class Stream(enum.IntEnum):
    """The independent draws that one key gives. Each goal has its own, from `FIRST_GOAL` on."""

    ITEM = 0
    STEP = 1
    SOURCE = 2
    FIRST_GOAL = 3


def key_of(*words: object) -> np.uint64:
    text = "\0".join(map(str, words)).encode("utf-8", "surrogatepass")
    return np.uint64(int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little"))


def scramble(values: Array, key: np.uint64 | Array) -> Array:
    """Returns a uniform uint64 for each integer, by the SplitMix64 function."""
    z: Array = values.astype(np.uint64) * _GOLDEN + key
    z ^= z >> np.uint64(30)
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> np.uint64(27)
    z *= np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return z


def permute(positions: Array, size: int, key: np.uint64) -> Array:
    """Returns what a keyed shuffle of `range(size)` has at some positions, in constant memory."""
    if size <= _SORTED_UP_TO:
        return np.argsort(scramble(np.arange(size), key), kind="stable")[positions]
    values = _feistel(positions.astype(np.uint64), size, key)
    # The network shuffles a grid a little larger than `size`. What falls outside goes round again.
    while (outside := np.flatnonzero(values >= size)).size:
        values[outside] = _feistel(values[outside], size, key)
    return values.astype(np.int64)


def _feistel(values: Array, size: int, key: np.uint64) -> Array:
    width = np.uint64(math.isqrt(size - 1) + 1)
    left = values // width
    right = values - left * width
    for round_key in scramble(np.arange(_ROUNDS), key):
        left += (scramble(right, round_key) >> np.uint64(32)) * width >> np.uint64(32)
        # Modulo without a division: where `left` is the smaller, the difference wraps around.
        left, right = right, np.minimum(left, left - width)
    return np.asarray(left * width + right)


def uniform(keys: Array, stream: int) -> Array:
    """Returns a float from 0 up to 1 for each key. Each stream has draws of its own."""
    return np.asarray((scramble(keys, _stream_key(stream)) >> np.uint64(11)) / 2**53)


@functools.cache
def _stream_key(stream: int) -> np.uint64:
    return key_of("stream", int(stream))


def choose(cumulative: Array, draws: Array) -> Array:
    """Returns an index for each draw, in proportion to the weights that were summed up."""
    return np.asarray(cumulative.searchsorted(draws * np.nextafter(cumulative[-1], 0), "right"))


def below(counts: Array | int, draws: Array) -> Array:
    """Returns an integer from 0 to `count - 1` for each draw."""
    return np.asarray(np.minimum((draws * counts).astype(np.int64), counts - 1))
