"""Where each file of a dataset lies. No other module spells out a path of the format."""

import enum
import functools
import os
import re
from collections.abc import Iterable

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


@functools.lru_cache(1024)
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


METADATA = "zarr.json"
PARTS = "parts"
EDITS = "edits"
ROSTER = "roster"
JOURNAL = "journal"
HELD = "held"
HORIZON = "horizon"
# An empty group in a part, for the moment in which a writer takes over its freed name.
TAKEOVER = "takeover"
# Where a copy or an import works until it is whole.
INCOMPLETE = "incomplete"
COPY_MARK = f"{INCOMPLETE}/README"
_RESIDUALS = "residuals"
_BASES = "bases"


class Tree(enum.StrEnum):
    """A folder of arrays in a part. A column has its own path in each tree that it needs."""

    STEPS = "steps"
    FINALS = "finals"
    STEP_MASKS = "masks/steps"
    FINAL_MASKS = "masks/finals"
    MISSING = "masks/missing"
    BYTES = "bytes"
    BACKGROUNDS = "backgrounds"
    TABLE = "episodes"

    def of(self, path: str) -> str:
        """Returns the array in this tree of a column's path, or of a field of the table."""
        return f"{self}/{path}"

    def holds(self, array: str) -> bool:
        return array.startswith(f"{self}/")

    def column_path(self, array: str) -> str:
        return array.removeprefix(f"{self}/")


VALUE_TREES = (Tree.STEPS, Tree.FINALS, Tree.BYTES)
MASK_TREES = (Tree.STEP_MASKS, Tree.FINAL_MASKS, Tree.MISSING)
REWARDS_ARRAY = Tree.STEPS.of("rewards")
# The edits that a part's own writer has made.
LOG_ARRAY = Tree.BYTES.of("edits")


@functools.lru_cache(1024)
def has_envs(array: str) -> bool:
    """Says whether an array has an axis of envs after its rows."""
    return Tree.STEPS.holds(array) or Tree.STEP_MASKS.holds(array)


def is_heap(array: str) -> bool:
    """Says whether an array's rows are neither steps nor episodes: others point into it."""
    return Tree.BYTES.holds(array) or Tree.BACKGROUNDS.holds(array)


def is_sparse(array: str) -> bool:
    """Says whether an array is of an info or an extra, which may be blank for any stretch."""
    return bool(re.match(r"(masks/)?(steps|finals)/(infos|extras)", array))


def residuals_path(path: str) -> str:
    """Returns where a delta column lies: not where a reader of plain Zarr looks for frames."""
    return f"{_RESIDUALS}/{path}"


def bases_of(array: str) -> str:
    """Returns the array that says which background each frame of a delta array has."""
    return array.replace(f"/{_RESIDUALS}/", f"/{_BASES}/", 1)


def backgrounds_of(column_path: str) -> str:
    return Tree.BACKGROUNDS.of(column_path.removeprefix(f"{_RESIDUALS}/"))


def pointing_into(array: str) -> list[str]:
    """Returns the arrays whose entries may name rows of an array of bytes or of backgrounds."""
    tree, _, path = array.partition("/")
    pointers = {Tree.BYTES.value: path, Tree.BACKGROUNDS.value: f"{_BASES}/{path}"}.get(tree)
    return [Tree.STEPS.of(pointers), Tree.FINALS.of(pointers)] if pointers else []


def part_folder(name: str) -> str:
    return f"{PARTS}/{escape(name)}"


def part_name(folder: str) -> str:
    return unescape(base_name(folder))


def base_name(folder: str) -> str:
    return folder.rpartition("/")[2]


def metadata_of(folder: str) -> str:
    """Returns the key of a folder's `zarr.json`. That of a part is its commit record."""
    return f"{folder}/{METADATA}" if folder else METADATA


def shard_name(position: Iterable[int]) -> str:
    return "c." + ".".join(map(str, position))


def journal_file(number: int) -> str:
    return f"{JOURNAL}/{number}"


def held_file(number: int) -> str:
    return f"{HELD}/{number}"


def groups_above(paths: Iterable[str]) -> set[str]:
    """Returns the Zarr groups that hold arrays at these paths, such as "a" for "a/b"."""
    return {path[:end] for path in paths for end in range(len(path)) if path[end] == "/"}
