"""Edits: values that are set for whole episodes, as lines of JSON. The later one wins.

A part's writer logs its own. Those made in place lie in a small file each, beside the parts.
"""

from __future__ import annotations

import base64
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_recorders import limits
from gym_recorders.format.lazy_rows import LARGE_VALUE_BYTES, LazyRows, ReadRange, pick_rows
from gym_recorders.spaces.leaves import Array, Keys, Shape
from gym_recorders.spaces.serialization import parse_dtype, parse_shape

# What an edit can set: a label of whole episodes, and one of some of their steps.
LABELS = "labels"
SPANS = "spans"
DELETED: Keys = ("deleted",)
# The number of the document that is an episode's metadata.
OWN_METADATA: Keys = ("metadata",)
# The steps that a trim leaves, counted as they were recorded.
TRIM_START: Keys = ("trim", "start")
TRIM_STOP: Keys = ("trim", "stop")
# A field of the table, which only a held episode has as an edit.
RANDOM_STATE: Keys = ("random_state",)
_FIXED_TYPES = {
    DELETED: ("bool", ()),
    OWN_METADATA: ("int64", ()),
    TRIM_START: ("int64", ()),
    TRIM_STOP: ("int64", ()),
    RANDOM_STATE: ("uint64", (5,)),
}
_LINE_BYTES = 2**20
_DATA_PREFIX = b'"data":"'


class Edit(NamedTuple):
    """Sets one field of some episodes of one part. Each array has an entry for each of them."""

    field: Keys
    envs: Array
    starts: Array
    # Numbers, or an object array of text. Large labels that have been scanned are `LazyRows`.
    values: Array
    # The part's identity, unless the edit is in that part's own log.
    part: str | None = None
    # The metadata that the number stands for, the first time that number is used.
    document: dict[str, Any] | None = None
    # For a span: its first step and its stop, counted as they were recorded.
    steps: tuple[int, int] | None = None

    def at(self, picks: Array | slice) -> Edit:
        return self._replace(
            envs=self.envs[picks], starts=self.starts[picks], values=self.values[picks]
        )

    @property
    def needs_newest_format(self) -> bool:
        return self.field[0] == SPANS or self.field in (TRIM_START, TRIM_STOP)


def to_json(edit: Edit) -> dict[str, Any]:
    values = edit.values
    line: dict[str, Any] = {
        "field": edit.field,
        "envs": edit.envs.tolist(),
        "starts": edit.starts.tolist(),
    }
    if values.dtype.kind == "O":
        line["texts"] = values.tolist()
    else:
        data = base64.b64encode(values.tobytes()).decode()
        line |= {"dtype": values.dtype.name, "shape": values.shape[1:], "data": data}
    optional = {"part": edit.part, "document": edit.document, "steps": edit.steps}
    return line | {name: value for name, value in optional.items() if value is not None}


def from_json(line: Any, values_of: Callable[[np.dtype[Any], Shape], Any] | None = None) -> Edit:
    """Parses an untrusted edit. Whatever is wrong with it is a ValueError."""
    try:
        field = tuple(line["field"])
        envs, starts = (np.array(line[name], np.int64) for name in ("envs", "starts"))
        if "texts" in line:
            values = np.array([str.__str__(text) for text in line["texts"]], object)
        else:
            values_of = values_of or functools.partial(_decoded, line["data"])
            values = values_of(parse_dtype(line["dtype"]), (len(envs), *parse_shape(line["shape"])))
        steps = tuple(line["steps"]) if field[0] == SPANS else None
        edit = Edit(field, envs, starts, values, line.get("part"), line.get("document"), steps)
        _check(edit)
    except (AttributeError, LookupError, OverflowError, TypeError) as error:
        raise ValueError(f"an edit is malformed ({error!r})") from error
    return edit


def _check(edit: Edit) -> None:
    field, values = edit.field, edit.values
    if len(field) > limits.MAX_NESTING + 1 or not all(type(key) in (str, int) for key in field):
        raise ValueError("an edit's field is no list of keys")
    is_label = field[0] in (LABELS, SPANS) and len(field) > 1
    if edit.steps is not None and list(map(type, edit.steps)) != [int, int]:
        raise ValueError("a span's steps are no two integers")
    if not is_label and (values.dtype.name, values.shape[1:]) != _FIXED_TYPES[field]:
        raise ValueError(f"an edit of {field[0]} has values of {values.dtype}")
    if not edit.envs.shape == edit.starts.shape == (len(values),):
        raise ValueError("an edit does not have one value for each episode")
    if not (isinstance(edit.part, str | None) and isinstance(edit.document, dict | None)):
        raise ValueError("an edit's part is no text, or its document no dict")


def to_lines(edits: Iterable[Edit]) -> bytes:
    """Cuts large edits into several lines, as a reader holds one line at a time."""
    lines = []
    for edit in edits:
        count = max(_LINE_BYTES // max(edit.values[:1].nbytes, 1), 1)
        for start in range(0, max(len(edit.values), 1), count):
            line = to_json(edit.at(slice(start, start + count)))
            lines.append(json.dumps(line, separators=(",", ":")) + "\n")
    return "".join(lines).encode()


def scan_lines(blocks: Iterable[bytes], offset: int, read: ReadRange) -> Iterator[Edit]:
    """Yields the edits in the blocks of a file from an offset on. Large values stay in it."""
    pending: list[bytes] = []
    for block in blocks:
        for piece in block.splitlines(keepends=True):
            pending.append(piece)
            if piece.endswith(b"\n"):
                line, pending = b"".join(pending), []
                yield _from_line(line, offset, read)
                offset += len(line)
    if pending:
        yield _from_line(b"".join(pending), offset, read)


def _from_line(line: bytes, offset: int, read: ReadRange) -> Edit:
    """Passes over the data of large values, as parsing it would take most of the time."""
    start = line.find(_DATA_PREFIX) + len(_DATA_PREFIX)
    stop = line.find(b'"', start)
    try:
        if start >= len(_DATA_PREFIX) and stop - start > LARGE_VALUE_BYTES:
            rest = json.loads(line[:start] + line[stop:])
            if isinstance(rest, dict) and rest.get("data") == "":
                text = memoryview(line)[start:stop]
                return from_json(
                    rest, functools.partial(_lazy_if_large, text, read, offset + start)
                )
        return from_json(json.loads(line))
    except RecursionError:
        raise ValueError("an edit nests too deep") from None


def _lazy_if_large(
    text: memoryview, read: ReadRange, offset: int, dtype: np.dtype[Any], shape: Shape
) -> Any:
    if math.prod(shape[1:]) * dtype.itemsize >= LARGE_VALUE_BYTES:
        return LazyRows.in_base64(text, dtype, shape, read, offset)
    return _decoded(text, dtype, shape)


def _decoded(text: Any, dtype: np.dtype[Any], shape: Shape) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


class FieldValues(NamedTuple):
    """Values of one dtype and shape, and their episodes' positions in a table, which rise."""

    episodes: Array
    values: Array | LazyRows


def resolve(edits: Iterable[Edit], table: Mapping[str, Array]) -> dict[Keys, list[FieldValues]]:
    """Applies edits, in order, to the episodes of a part's table. Others are ignored."""
    by_field: dict[Keys, list[Edit]] = {}
    for edit in edits:
        by_field.setdefault(edit.field, []).append(edit)
    resolved = {}
    for field, of_field in by_field.items():
        episodes = episodes_of(of_field, table)
        # Reversed, so that the first match that np.unique finds is the latest edit.
        known = np.flatnonzero(episodes >= 0)[::-1]
        latest = known[np.unique(episodes[known], return_index=True)[1]]
        if latest.size:
            resolved[field] = _by_type(of_field, episodes, latest)
    return resolved


def episodes_of(edits: list[Edit], table: Mapping[str, Array]) -> Array:
    """Returns the position in a table, or -1, for each value of some edits."""
    starts = np.concatenate([edit.starts for edit in edits])
    wanted = _addresses(np.concatenate([edit.envs for edit in edits]), starts)
    if not (count := len(table["env"])):
        return np.full(len(wanted), -1)
    addresses = _addresses(table["env"], table["start"])
    if (starts >= limits.MAX_ROWS).any():
        # An edit of a held episode goes on holding once that has got its rows.
        envs, earlier = np.divmod(table["place"], limits.MAX_ROWS)
        addresses = np.append(addresses, _addresses(envs, limits.MAX_ROWS + earlier))
    order = np.argsort(addresses, kind="stable")
    found = order[addresses.searchsorted(wanted, sorter=order).clip(max=len(order) - 1)]
    return np.where(addresses[found] == wanted, found % count, -1)


def _addresses(envs: Array, starts: Array) -> Array:
    return np.asarray(starts * limits.MAX_ENVS + envs)


def _by_type(edits: list[Edit], episodes: Array, latest: Array) -> list[FieldValues]:
    """Returns the values at the positions `latest`, counted through all of the edits."""
    types: dict[Any, list[Array]] = {}
    for edit in edits:
        types.setdefault((edit.values.dtype, edit.values.shape[1:]), []).append(edit.values)
    numbers = {value_type: number for number, value_type in enumerate(types)}
    of_edit = [numbers[edit.values.dtype, edit.values.shape[1:]] for edit in edits]
    of_value = np.repeat(of_edit, [len(edit.values) for edit in edits])
    found = []
    for number, pieces in enumerate(types.values()):
        picks = latest[of_value[latest] == number]
        if picks.size:
            within = np.cumsum(of_value == number)[picks] - 1
            found.append(FieldValues(episodes[picks], pick_rows(pieces, within)))
    return found
