"""Telling one recording's files from those of any other, also under the same name."""

import hashlib
import re
import secrets
from typing import NamedTuple, Self

_KEY = re.compile(r"([0-9a-f]{16})-(\d{1,9})-(\d{1,18})")


def new_part_id() -> str:
    return secrets.token_hex(8)


def origin_of(part_id: str | None, file: str) -> bytes | None:
    """Returns the 8 bytes that mark a file, by its path in the part. Without an id, it has none."""
    if part_id is None:
        return None
    return hashlib.blake2b(f"{part_id}/{file}".encode(), digest_size=8).digest()


def check_origin(found: bytes | None, expected: bytes | None) -> None:
    if found != expected:
        raise ValueError("it was written for another part, column or position, and copied here")


class EpisodeKey(NamedTuple):
    """Finds an episode whatever is added to its dataset or deleted from it."""

    part: str
    # Its index along the part's envs, and its first row.
    env: int
    start: int

    @staticmethod
    def looks_like(text: str) -> bool:
        return bool(_KEY.fullmatch(text.strip()))

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _KEY.fullmatch(str(text).strip())
        if not match:
            raise ValueError(f"{text!r} is no episode's key. Take it from `episode.key`")
        return cls(match[1], int(match[2]), int(match[3]))

    def __str__(self) -> str:
        return f"{self.part}-{self.env}-{self.start}"
