"""Zarr v2 arrays whose chunks cannot grow past what their metadata states."""

import asyncio
import bz2
import gzip
import importlib
import io
import json
import lzma
import math
import zlib
from typing import Any

import numcodecs
import numpy as np
import zarr
import zstandard
from zarr.storage import WrapperStore

from gym_recorders import limits
from gym_recorders.errors import DatasetError, needs_extra
from gym_recorders.interop.problems import Claims

# An array names its own codecs, and one of those that numcodecs has is pickle.
_FILTERS = {"delta", "shuffle", "vlen-utf8"}
_COMPRESSORS = {"blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"}
_PICTURES = {f"imagecodecs_{x}" for x in ("avif", "jpeg", "jpeg2k", "jpegxl", "png", "webp")}


def open_array(
    store: Any, folder: str, metadata: dict[str, Any], where: str, claims: Claims
) -> Any:
    """Opens the array whose `.zarray` is given. `where` names it in errors."""
    compressor, filters = metadata.get("compressor"), metadata.get("filters") or []
    for codec, allowed in [
        (compressor, _COMPRESSORS | _PICTURES),
        *((x, _FILTERS | _COMPRESSORS) for x in filters),
    ]:
        name = codec["id"] if codec else ""
        is_registered = name in numcodecs.registry.codec_registry and name.startswith(
            "imagecodecs_"
        )
        if codec and name not in allowed and not is_registered:
            raise DatasetError(f"{where} needs the codec {name!r}, which is not read")
    if not compressor and filters and filters[-1]["id"] in _COMPRESSORS:
        metadata = metadata | {"compressor": filters[-1], "filters": filters[:-1] or None}
    if any(codec["id"] in _COMPRESSORS for codec in metadata.get("filters") or ()):
        raise DatasetError(
            f"{where} is compressed twice, which is not read. Save it again with one"
        )
    return zarr.open_array(
        _Decompressed(store, metadata, claims), path=folder, mode="r", zarr_format=2
    )


def is_lossy(metadata: dict[str, Any]) -> bool:
    codec = metadata.get("compressor") or {"id": ""}
    is_exact = codec["id"] == "imagecodecs_png" or codec.get("lossless") or codec.get("reversible")
    return codec["id"] in _PICTURES and not is_exact


class _Decompressed(WrapperStore[Any]):
    """Shows zarr one array as if it had no compressor, since zarr trusts a chunk's own size."""

    def __init__(self, store: Any, metadata: dict[str, Any], claims: Claims) -> None:
        super().__init__(store)
        self._metadata = metadata
        self._claims = claims

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        name = key.rpartition("/")[2]
        if name == ".zarray":
            document = self._metadata | {"compressor": None}
            return prototype.buffer.from_bytes(json.dumps(document).encode())
        if not name[:1].isdigit():
            return None
        chunk = await super().get(key, prototype, byte_range)
        if chunk is None:
            self._claims.refuse_absent(
                f"the chunk {key} is missing, as after a copy that was cut short"
            )
            return None
        data = await asyncio.to_thread(self._decompress, chunk.to_bytes())
        return prototype.buffer.from_bytes(data)

    def _decompress(self, data: bytes) -> bytes:
        codec, shape = self._metadata.get("compressor"), self._metadata["chunks"]
        dtype = np.dtype(self._metadata["dtype"])
        if codec and codec["id"] in _PICTURES:
            with needs_extra("diffusion-policy"):
                decode = getattr(
                    importlib.import_module("imagecodecs"),
                    f"{codec['id'].removeprefix('imagecodecs_')}_decode",
                )
            return bytes(decode(data, out=np.empty(shape, dtype)).tobytes())
        # A filter may store wider values, and text has any length.
        most = math.prod(shape) * max(dtype.itemsize, 8 if self._metadata.get("filters") else 0)
        most = limits.MAX_IMPORTED_ENTRY_BYTES if dtype.hasobject else most
        data = _at_most(codec, data, most) if codec else data
        if dtype.hasobject and int.from_bytes(data[:4], "little") != math.prod(shape):
            raise ValueError("it has another number of texts than its array says")
        return data


def _at_most(codec: dict[str, Any], data: bytes, most: int) -> bytes:
    name = codec["id"]
    if name in ("blosc", "lz4"):  # which state their size first
        size = int.from_bytes(data[4:8] if name == "blosc" else data[:4], "little")
        # Blosc reads past the end of a chunk that is cut short, and returns what it finds there.
        if name == "blosc" and len(data) < max(int.from_bytes(data[12:16], "little"), 16):
            raise ValueError(f"it has only {len(data)} bytes")
        data = bytes(numcodecs.get_codec(codec).decode(data)) if size <= most else b""
    elif name in _COMPRESSORS:
        data = _read_stream(codec, data, most + 1)
        size = len(data)
    else:
        return np.asarray(numcodecs.get_codec(codec).decode(data)).tobytes()
    if size > most:
        raise ValueError(f"it holds more than the {most:,} bytes that its array says")
    return data


def _read_stream(codec: dict[str, Any], data: bytes, size: int) -> bytes:
    match codec["id"]:
        case "zlib":
            return zlib.decompressobj().decompress(data, size)
        case "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(data)).read(size)
        case "bz2":
            return bz2.BZ2File(io.BytesIO(data)).read(size)
        case "lzma":
            settings = {
                "format": codec.get("format", lzma.FORMAT_AUTO),
                "filters": codec.get("filters"),
            }
            return lzma.LZMAFile(io.BytesIO(data), **settings).read(size)
    return zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(size)
