"""Reading some rows of a column from a Parquet file."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gym_recorders.interop.problems import Claims, reading

_BATCH_BYTES = 2**23


def claimed_bytes(metadata: Any) -> int:
    """Returns about what a file holds once it is decoded. Repeated values take no room in it."""
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    leaves = [group.column(index) for group in groups for index in range(group.num_columns)]
    return int(sum(max(leaf.total_uncompressed_size, 4 * leaf.num_values) for leaf in leaves))


class Rows:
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
