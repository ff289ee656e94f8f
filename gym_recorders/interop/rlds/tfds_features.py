"""The features of TensorFlow Datasets: their JSON, and their values in an `Example`."""

from __future__ import annotations

import dataclasses
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gym_recorders.interop.containers import pictures
from gym_recorders.interop.exporter import Leaf
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.foreign_columns import Lazy, as_text
from gym_recorders.interop.notes import Note
from gym_recorders.spaces.leaves import Array, Shape, name_of
from gym_recorders.spaces.serialization import parse_dtype

_PACKAGE = "tensorflow_datasets.core.features"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclasses.dataclass(frozen=True)
class Feature:
    """One leaf.

    Attributes:
        encoding: "none" for plain lists, or "bytes", "zlib", "image" or "text".
        shape: That of one encoded value. Sizes that vary are -1.
        outer: The lengths of the sequences around it, within a step.
    """

    encoding: str
    dtype: np.dtype[Any]
    shape: Shape = ()
    outer: Shape = ()
    is_optional: bool = False

    @classmethod
    def of(cls, leaf: Leaf) -> Feature:
        if leaf.is_text:
            return cls("text", leaf.dtype)
        # Plain lists hold every float as float32.
        is_plain = leaf.dtype not in (np.float64, np.float16) and not leaf.is_image
        encoding = "none" if is_plain else "zlib" if leaf.is_image else "bytes"
        return cls("image" if leaf.is_colour else encoding, leaf.dtype, leaf.shape)

    @property
    def field(self) -> str:
        if self.encoding != "none":
            return "bytes_list"
        return "float_list" if self.dtype.kind == "f" else "int64_list"

    @property
    def is_empty(self) -> bool:
        """Whether it has no values, so that an `Example` does not show how many steps it has."""
        return 0 in self.outer + self.shape

    @property
    def is_regular(self) -> bool:
        if self.encoding == "text":
            return not self.outer and not self.shape
        return -1 not in self.outer and (self.encoding == "image" or -1 not in self.shape)

    def column(self, name: str, stored: Any, notes: list[Note]) -> Lazy:
        values = getattr(stored, self.field).value
        size = math.prod(self.outer) * (math.prod(self.shape) if self.encoding == "none" else 1)
        if len(values) % size:
            raise ValueError(f"{name} has {len(values)} values, which do not fill its shape")
        if self.encoding == "none" and self.dtype == np.float64:
            notes.append(f"{name} is float64, but TFDS had rounded it to float32")

        def read(start: int, stop: int) -> Array:
            found = self._decode(name, values[start * size : stop * size], notes)
            return found.reshape(stop - start, *self.outer, *found.shape[1:])

        return Lazy(len(values) // size, read)

    def _decode(self, name: str, values: list[Any], notes: list[Note]) -> Array:
        if self.encoding == "text":
            return as_text(np.array(values, object))
        if self.encoding == "none":
            stored = np.array(values, np.float32 if self.dtype.kind == "f" else np.int64)
            return stored.astype(self.dtype).reshape(-1, *self.shape)
        if self.encoding == "image":
            mode = _MODES.get(self.shape[-1]) if self.dtype == np.uint8 else None
            frames = pictures.decode(values, name, notes, mode)
            if self.dtype == np.float32:  # whose four bytes are the channels of a PNG
                return frames.view("<f4")
            dtype = self.dtype if frames.itemsize <= self.dtype.itemsize else frames.dtype
            return frames.astype(dtype, copy=False).reshape(*frames.shape[:3], -1)
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.encoding == "zlib":
            values = [zlib.decompressobj().decompress(value, size + 1) for value in values]
        if any(len(value) != size for value in values):
            raise ValueError(f"a value of {name} does not have the {size} bytes of its shape")
        return np.frombuffer(b"".join(values), self.dtype).reshape(-1, *self.shape)

    def encode(self, values: Array) -> list[Any]:
        match self.encoding:
            case "text":
                return [text.encode(errors="surrogateescape") for text in values]
            case "image":
                return list(map(pictures.encode, values))
            case "zlib":
                return [zlib.compress(value.tobytes(), 1) for value in values]
            case "bytes":
                return [value.tobytes() for value in values]
        return (values if self.dtype.kind == "f" else values.astype(np.int64)).ravel().tolist()

    def to_json(self) -> dict[str, Any]:
        about = {"dtype": self.dtype.name, "shape": {"dimensions": list(map(str, self.shape))}}
        match self.encoding:
            case "text":
                return _node("text_feature.Text", text={})
            case "image":
                return _node("image_feature.Image", image={**about, "encodingFormat": "png"})
        return _node("tensor_feature.Tensor", tensor={**about, "encoding": self.encoding})


def _node(kind: str, **fields: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_PACKAGE}.{kind}", **fields}


def to_json(tree: Mapping[str, Any], is_root: bool = True) -> dict[str, Any]:
    inner = {
        name: child.to_json() if isinstance(child, Feature) else to_json(child, False)
        for name, child in tree.items()
    }
    if is_root:
        steps = {"feature": inner["steps"], "length": "-1"}
        inner["steps"] = _node("dataset_feature.Dataset", sequence=steps)
    return _node("features_dict.FeaturesDict", featuresDict={"features": inner})


def parse(
    node: Any, names: Names = (), outer: Shape = ()
) -> Iterator[tuple[Names, Feature | None]]:
    """Yields each leaf, or None for one of a kind that is not read."""
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from parse(child, (*names, name), outer)
    elif "sequence" in node:
        length = () if names == ("steps",) else (int(node["sequence"].get("length", -1)),)
        yield from parse(node["sequence"]["feature"], names, outer + length)
    elif "text" in node:
        yield names, Feature("text", np.dtype(object), (), outer)
    elif "classLabel" in node:
        yield names, Feature("none", np.dtype(np.int64), (), outer)
    elif about := node.get("tensor") or node.get("image"):
        shape = tuple(map(int, about.get("shape", {}).get("dimensions", ())))
        encoding = "image" if "image" in node else about.get("encoding", "none").lower()
        if encoding not in ("none", "bytes", "zlib", "image"):
            raise ValueError(f"{name_of(names)} has the unknown encoding {encoding!r}")
        if about["dtype"] in ("string", "object", "str"):
            yield names, Feature("text", np.dtype(object), shape, outer)
        else:
            yield (
                names,
                Feature(
                    encoding, parse_dtype(about["dtype"]), shape, outer, bool(about.get("optional"))
                ),
            )
    else:
        yield names, None
