"""TFRecord files and the `tf.train.Example` messages in them, without TensorFlow."""

import contextlib
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
# Protocol buffers end here.
MAX_RECORD_BYTES = 2**31 - 1


def _example_class() -> Any:
    """Declares the messages in a pool of their own, so that TensorFlow can be imported too."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto

    def declare(message: Any, name: str, kind: Any, many: bool = False) -> None:
        label = kinds.LABEL_REPEATED if many else kinds.LABEL_OPTIONAL
        field = message.field.add(name=name, number=len(message.field) + 1, label=label)
        if isinstance(kind, str):
            field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
        else:
            field.type = kind

    feature = file.message_type.add(name="Feature")
    for name in ("bytes", "float", "int64"):
        values = file.message_type.add(name=f"{name.title()}List")
        declare(values, "value", getattr(kinds, f"TYPE_{name.upper()}"), many=True)
        declare(feature, f"{name}_list", values.name)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})  # type: ignore[arg-type,unused-ignore]
    declare(entry, "key", kinds.TYPE_STRING)
    declare(entry, "value", "Feature")
    declare(features, "feature", "Features.FeatureEntry", many=True)
    declare(file.message_type.add(name="Example"), "features", "Features")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


Example = _example_class()


def _checksum(data: bytes) -> int:
    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _length(file: BinaryIO) -> int:
    """Reads a record's header, and returns the size of its data."""
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise ValueError("it ends inside a record")
    length, checksum = _HEADER.unpack(header)
    if checksum != _checksum(header[:8]):
        raise ValueError("a record's header fails its checksum")
    if file.tell() + length + _FOOTER.size > os.fstat(file.fileno()).st_size:
        raise ValueError("it ends inside a record")
    return int(length)


def offsets(path: Path) -> list[int]:
    """Returns where each record begins, up to and with the first that is damaged."""
    found = []
    with path.open("rb") as file, contextlib.suppress(ValueError):
        while file.peek(1):
            found.append(file.tell())
            file.seek(_length(file) + _FOOTER.size, os.SEEK_CUR)
    return found


def read(path: Path, offset: int) -> Any:
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(_length(file))
        if _FOOTER.unpack(file.read(_FOOTER.size)) != (_checksum(data),):
            raise ValueError("a record fails its checksum")
    return Example.FromString(data)


def write(file: BinaryIO, example: Any) -> int:
    """Appends a record, and returns the size of its data."""
    data = example.SerializeToString(deterministic=True)
    file.write(_HEADER.pack(len(data), _checksum(struct.pack("<Q", len(data)))))
    file.write(data)
    file.write(_FOOTER.pack(_checksum(data)))
    return len(data)
