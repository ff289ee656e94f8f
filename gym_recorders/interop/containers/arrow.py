"""Arrow columns as NumPy arrays and back, without a Python object for each number."""

import contextlib
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gym_recorders.interop.columns import Lazy
from gym_recorders.interop.problems import SourceError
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
