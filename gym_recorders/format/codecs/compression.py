"""Compressing and checksumming many chunks a call, so that the GIL is seldom needed."""

import dataclasses
import os
import struct
import zlib
from collections.abc import Sequence
from typing import Any, Self

import google_crc32c
import numcodecs
import numpy as np
import zstandard

from gym_recorders.spaces.leaves import Array

# The CRC-32C of any bytes that end in their own CRC-32C.
_CRC_RESIDUE = 0x48674BC7


def with_checksum(data: bytes) -> bytes:
    checksum: int = google_crc32c.value(data)
    return data + checksum.to_bytes(4, "little")


def without_checksum(data: bytes) -> bytes:
    if len(data) < 4 or google_crc32c.value(data) != _CRC_RESIDUE:
        raise ValueError("a checksum does not match")
    return data[:-4]


# The default level, and all levels, of each compression.
_LEVELS = {"zstd": (1, range(-131072, 23)), "lz4": (5, range(10)), "gzip": (4, range(10))}
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_CANARY = os.urandom(8)
_AT_ONCE = "multi_compress_to_buffer"


@dataclasses.dataclass(frozen=True)
class Codec:
    """A part's compression and its level, with which its chunks are encoded and decoded."""

    name: str | None
    level: int | None

    @classmethod
    def choose(cls, name: Any, level: Any) -> Self:
        if name is None:
            if level is not None:
                raise ValueError(f"compression_level={level!r} needs a compression, got None")
            return cls(None, None)
        if not isinstance(name, str) or name not in _LEVELS:
            raise ValueError(f"compression must be 'zstd', 'lz4', 'gzip' or None, got {name!r}")
        default, levels = _LEVELS[name]
        if level is not None and not (isinstance(level, int | np.integer) and int(level) in levels):
            raise ValueError(
                f"compression_level of {name} is an integer from {levels[0]} to {levels[-1]}, "
                f"got {level!r}"
            )
        return cls(name, default if level is None else int(level))

    def to_zarr(self) -> list[dict[str, Any]]:
        """Returns the Zarr codecs that turn a chunk into bytes."""
        blosc = {"cname": "lz4", "shuffle": "noshuffle", "typesize": 1, "blocksize": 0}
        compressors: dict[str | None, list[dict[str, Any]]] = {
            None: [],
            "zstd": [{"name": "zstd", "configuration": {"level": self.level, "checksum": False}}],
            "lz4": [{"name": "blosc", "configuration": {**blosc, "clevel": self.level}}],
            "gzip": [{"name": "gzip", "configuration": {"level": self.level}}],
        }
        return [LITTLE_ENDIAN, *compressors[self.name]]

    def encode(self, batches: Sequence[Array]) -> list[bytes]:
        """Returns each row of some contiguous `(chunks, bytes)` arrays as a stored chunk."""
        if batches and self.name == "zstd" and _AT_ONCE in zstandard.backend_features:
            return self._encode_zstd_at_once(batches)
        return [with_checksum(self._compress(chunk)) for batch in batches for chunk in batch]

    def _encode_zstd_at_once(self, batches: Sequence[Array]) -> list[bytes]:
        chunks: Any = [chunk.data for batch in batches for chunk in batch]
        compressor = zstandard.ZstdCompressor(level=self.level or 0)
        frames = compressor.multi_compress_to_buffer(chunks)
        return [with_checksum(frames[index].tobytes()) for index in range(len(frames))]

    def _compress(self, chunk: Array) -> bytes:
        match self.name:
            case "zstd":
                return bytes(numcodecs.Zstd(self.level).encode(chunk))
            case "lz4":
                return bytes(numcodecs.Blosc("lz4", self.level, shuffle=0).encode(chunk))
            case "gzip":
                return zlib.compress(chunk.data, self.level or 0, wbits=31)
        return chunk.tobytes()

    def decode(self, chunks: Sequence[bytes], out: Array) -> None:
        """Decompresses checked chunks into the rows of a contiguous `(chunks, bytes)` array.

        Raises:
            ValueError: If a chunk does not fill its row exactly.
        """
        try:
            if self.name == "zstd" and out.shape[1] >= len(_CANARY):
                _decode_zstd_at_once(chunks, out)
                return
            for chunk, row in zip(chunks, out, strict=True):
                self._decompress(chunk, row)
        except (RuntimeError, struct.error, zlib.error, zstandard.ZstdError) as error:
            raise ValueError(f"a chunk does not decompress ({error})") from error

    def _decompress(self, chunk: bytes, out: Array) -> None:
        match self.name:
            case "zstd":
                _check_size(zstandard.frame_content_size(chunk), out.size)
                chunk = zstandard.decompress(chunk)
            case "lz4":
                size, _, stored_size = struct.unpack_from("<III", chunk, 4)
                _check_size(size, out.size)
                _check_size(stored_size, len(chunk))
                numcodecs.Blosc().decode(chunk, out=out)
                return
            case "gzip":
                chunk = zlib.decompressobj(wbits=31).decompress(chunk, out.size + 1)
        _check_size(len(chunk), out.size)
        out[:] = np.frombuffer(chunk, np.uint8)


def _decode_zstd_at_once(chunks: Sequence[bytes], out: Array) -> None:
    for size in set(map(zstandard.frame_content_size, chunks)):
        _check_size(size, out.shape[1])
    # numcodecs does not say when the input ends early, but then the canary survives.
    end = out[-1, -len(_CANARY) :]
    end.data[:] = _CANARY
    numcodecs.Zstd().decode(b"".join(chunks), out=out)
    if end.tobytes() == _CANARY:
        raise ValueError("a chunk is cut short")


def _check_size(size: int, expected: int) -> None:
    if size != expected:
        raise ValueError(f"a chunk holds {size} bytes, expected {expected}")
