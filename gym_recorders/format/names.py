"""Users' keys as names that are safe on every file system and in every Zarr library."""

import os
import re

from gym_recorders.spaces.leaves import Keys

MAX_NAME_LENGTH = 200
# Windows allows only 260 characters for a whole path.
_COLUMN_NAME_LENGTH = 32 if os.name == "nt" else MAX_NAME_LENGTH
# Past this length of a path its names are cut short, as S3 allows only 1,024 bytes for a key.
_LONG_PATH = 400
_UNSAFE = re.compile(
    r"[^A-Za-z0-9_.-]"
    r"|^[.]|[.]\Z"  # hidden files, "..", and dots that Windows drops
    r"|^_(?=_)"  # Zarr reserves a leading "__"
    r"|^(?=(?i:zarr\.json|\.*(con|prn|aux|nul|com\d|lpt\d)(\..*)?)\Z).",
    re.DOTALL,
)
_ESCAPED = re.compile(r"(~[0-9A-F]{2})+")
_SAFE_PATH = re.compile(r"[\w~-][\w.~-]*(/[\w~-][\w.~-]*)*", re.ASCII)


def escape(key: str) -> str:
    """Writes each unsafe character as `~XX` for each of its UTF-8 bytes."""

    def as_hex(match: re.Match[str]) -> str:
        return "".join(f"~{byte:02X}" for byte in match[0].encode("utf-8", "surrogatepass"))

    return _UNSAFE.sub(as_hex, key) or "~"


def unescape(name: str) -> str:
    """Undoes `escape`. A name that it cannot have written stands for itself."""

    def from_hex(match: re.Match[str]) -> str:
        return bytes.fromhex(match[0].replace("~", "")).decode("utf-8", "surrogatepass")

    try:
        key = "" if name == "~" else _ESCAPED.sub(from_hex, name)
    except UnicodeDecodeError:
        return name
    return key if escape(key) == name else name


def is_safe_path(path: object) -> bool:
    """Says whether a path from a record stays inside its part."""
    return isinstance(path, str) and len(path) < 2**13 and bool(_SAFE_PATH.fullmatch(path))


class PathAllocator:
    """Gives each column a path of its own, also where the file system ignores case."""

    def __init__(self) -> None:
        self._groups: dict[Keys, str] = {(): ""}
        self._taken: set[str] = set()

    def allocate(self, keys: Keys) -> str:
        parent = keys[:-1]
        if parent not in self._groups:
            self._groups[parent] = self.allocate(parent) + "/"
        room = _COLUMN_NAME_LENGTH if len(self._groups[parent]) < _LONG_PATH else 3
        name = escape(str(keys[-1]))[:room].rstrip(".")
        path = plain = self._groups[parent] + name
        copies = 1
        while path.lower() in self._taken:
            copies += 1
            path = f"{plain}~~{copies}"
        self._taken.add(path.lower())
        return path
