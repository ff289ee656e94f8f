"""Arrow columns and rows of Parquet files as NumPy arrays, and back."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gym_recorders.interop.foreign_columns import Lazy
from gym_recorders.interop.problems import Claims, SourceError, reading
from gym_recorders.spaces.leaves import Array


class UnevenError(ValueError):
    """A sound column that no array holds. The message follows the column's name."""


def to_numpy(array: Any) -> Array:
    """Returns nested lists as axes. Text and bytes come as objects."""
    if isinstance(array, pa.ChunkedArray):
        pieces = [to_numpy(chunk) for chunk in array.chunks if len(chunk)]
        if len({piece.shape[1:] for piece in pieces}) > 1:
            raise UnevenError("has entries that differ in shape")
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    shape = [len(array)]
    while True:
        array = array.storage if isinstance(array, pa.ExtensionArray) else array
        if array.null_count and not pa.types.is_floating(array.type):  # there they become NaN
            raise UnevenError("has entries without a value")
        if isinstance(array, pa.FixedSizeListArray):
            shape.append(array.type.list_size)
        elif isinstance(array, pa.ListArray | pa.LargeListArray):
            sizes = np.diff(array.offsets.to_numpy())
            if (sizes != sizes[:1]).any():
                raise UnevenError("has entries that differ in shape")
            shape.append(int(sizes[0]) if len(sizes) else 0)
        else:
            values: Array = array.to_numpy(zero_copy_only=False)
            return values.reshape(shape)
        array = array.flatten()


def dtype_of(kind: Any) -> np.dtype[Any]:
    """Returns the dtype of a type's innermost values. A picture's is uint8."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return np.dtype(np.uint8)
    if hasattr(kind, "value_type"):
        return dtype_of(kind.value_type)
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype() if is_number else object)


def column(array: Any, name: str) -> Lazy:
    def read(start: int, stop: int) -> Array:
        with naming(name):
            return to_numpy(array.slice(start, stop - start))

    return Lazy(len(array), read)


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except UnevenError as error:
        raise SourceError(f"The column {name} {error}. Leave it out with columns=") from None


def is_document(kind: Any) -> bool:
    """Says whether a type holds records or lists of text, which only JSON can stand for."""
    depth = 0
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind, depth = kind.value_type, depth + 1
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return bool(pa.types.is_struct(kind) or (depth and (is_text or pa.types.is_null(kind))))


def as_json_texts(array: Any) -> Array:
    """Returns JSON for each entry, or "" where it is null or empty."""
    texts = [json.dumps(x, ensure_ascii=False, default=str) if x else "" for x in array.to_pylist()]
    return np.array(texts, object)


def from_numpy(values: Array) -> Any:
    """Returns each axis after the first as a list, of a fixed size where there is only one."""
    array = pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(array, values.shape[1])
    for axis in range(values.ndim - 1, 0, -1):
        offsets = np.arange(math.prod(values.shape[:axis]) + 1, dtype=np.int32)
        array = pa.ListArray.from_arrays(offsets * values.shape[axis], array)
    return array


_BATCH_BYTES = 2**23


def claimed_bytes(metadata: Any) -> int:
    """Returns about what a file holds once it is decoded. Repeated values take no room in it."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    leaves = [group.column(index) for group in groups for index in range(group.num_columns)]
    return int(sum(max(leaf.total_uncompressed_size, 4 * leaf.num_values) for leaf in leaves))


class ParquetRows:
    """A Parquet file, read forward in small batches, as a row group may be of any size."""

    def __init__(self, path: Path, claims: Claims) -> None:
        self.path = path
        with reading(path):
            self.file = pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
            claims.add(str(path), claimed_bytes(self.file.metadata))
        metadata = self.file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        size = sum(group.total_byte_size for group in groups)
        self._batch = max(_BATCH_BYTES * metadata.num_rows // (size + 1), 1)
        self._has_nulls: dict[str, bool] = {}
        # For each column: its batches, those that are held, and the rows that these span.
        self._cursors: dict[str, tuple[Any, list[Any], int, int]] = {}

    def has_nulls(self, name: str) -> bool:
        """Says whether some rows of a column may have no value."""
        if name not in self._has_nulls:
            groups = range(self.file.metadata.num_row_groups)
            with reading(self.path):
                self._has_nulls[name] = any(self._has_nulls_in(group, name) for group in groups)
        return self._has_nulls[name]

    def _has_nulls_in(self, group: int, name: str) -> bool:
        leaves = map(self.file.metadata.row_group(group).column, self._leaves(name))
        counts = [x.statistics.null_count if x.statistics else None for x in leaves]
        if None not in counts:
            return all(counts)  # a null row is null in each leaf
        batches = self.file.iter_batches(self._batch, [group], [name], use_threads=False)
        return any(batch.column(name).null_count for batch in batches)

    def _leaves(self, name: str) -> range:
        """Returns the numbers of the flat columns in which Parquet stores a nested one."""
        counts = [_count_leaves(field.type) for field in self.file.schema_arrow]
        position = self.file.schema_arrow.names.index(name)
        return range(sum(counts[:position]), sum(counts[: position + 1]))

    def read(self, name: str, start: int, stop: int) -> Any:
        with reading(self.path):
            group = int(np.searchsorted(self._starts, start, "right")) - 1
            batches, held, first, end = self._cursors.get(name, (None, [], -1, -1))
            if start < first or end < self._starts[group]:
                groups = range(group, len(self._starts) - 1)
                batches = self.file.iter_batches(self._batch, groups, [name], use_threads=False)
                held, first, end = [], int(self._starts[group]), int(self._starts[group])
            while end < stop or first + len(held[0]) <= start:
                if held and first + len(held[0]) <= start:
                    first += len(held.pop(0))
                else:
                    held.append(next(batches).column(name))
                    end += len(held[-1])
            self._cursors[name] = (batches, held, first, end)
            return pa.chunked_array(held).slice(start - first, stop - start)


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1
