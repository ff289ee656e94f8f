"""Zarr's `crc32c` codec."""

import google_crc32c

# The CRC-32C of any bytes that end in their own CRC-32C.
_CRC_RESIDUE = 0x48674BC7


def with_checksum(data: bytes) -> bytes:
    checksum: int = google_crc32c.value(data)
    return data + checksum.to_bytes(4, "little")


def without_checksum(data: bytes) -> bytes:
    if len(data) < 4 or google_crc32c.value(data) != _CRC_RESIDUE:
        raise ValueError("a checksum does not match")
    return data[:-4]
