"""Arrow columns as NumPy arrays and back, without a Python object for each number."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from gym_recorders.interop.foreign import Lazy
from gym_recorders.spaces.leaves import Array


def to_numpy(array: Any) -> Array:
    """Returns nested lists as axes. Text and bytes come as objects."""
    if isinstance(array, pa.ChunkedArray):
        pieces = [to_numpy(chunk) for chunk in array.chunks if len(chunk)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    shape = [len(array)]
    while True:
        array = array.storage if isinstance(array, pa.ExtensionArray) else array
        if array.null_count:
            raise ValueError("a column has entries without a value")
        if isinstance(array, pa.FixedSizeListArray):
            shape.append(array.type.list_size)
        elif isinstance(array, pa.ListArray | pa.LargeListArray):
            sizes = np.diff(array.offsets.to_numpy())
            if (sizes != sizes[:1]).any():
                raise ValueError("a column's entries differ in shape")
            shape.append(int(sizes[0]) if len(sizes) else 0)
        else:
            values: Array = array.to_numpy(zero_copy_only=False)
            return values.reshape(shape)
        array = array.flatten()


def column(array: Any) -> Lazy:
    return Lazy(len(array), lambda start, stop: to_numpy(array.slice(start, stop - start)))


def from_numpy(values: Array) -> Any:
    """Returns each axis after the first as a list, of a fixed size where there is only one."""
    array = pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(array, values.shape[1])
    for axis in range(values.ndim - 1, 0, -1):
        offsets = np.arange(math.prod(values.shape[:axis]) + 1, dtype=np.int32)
        array = pa.ListArray.from_arrays(offsets * values.shape[axis], array)
    return array
