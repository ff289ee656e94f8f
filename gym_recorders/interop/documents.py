"""The JSON of other formats: parsing it, checking its fields, and the paths that it names."""

import contextlib
import json
import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

from gym_recorders.errors import DatasetError
from gym_recorders.interop.problems import SourceError, reading, refuse_pointer
from gym_recorders.spaces.leaves import Keys, name_of

# What a field must be: `int` (from 0 on), `float`, `str`, `dict`, `[schema]` for a list, or a dict
# of schemas. There, a name that ends in "?" may be absent or null, and "*" is every name.
Schema: TypeAlias = Any

_KINDS = {int: "a whole number", float: "a number", str: "text", dict: "an object", list: "a list"}


class _WrongFieldError(Exception):
    """Its arguments are the field's keys, and what is wrong with it."""


def parse_json(text: str | bytes) -> Any:
    """Parses JSON in any Unicode encoding, with or without a BOM. NaN and infinity become text."""
    return json.loads(text, parse_constant=lambda name: str(float(name)))


def as_json(value: Any) -> Any:
    return parse_json(json.dumps(value, default=str))


def read_json(path: Path, schema: Schema = dict) -> Any:
    with reading(path):
        return _parse(_text_of(path), schema, path, 1)


def read_json_lines(path: Path, schema: Schema) -> list[Any]:
    with reading(path):
        lines = enumerate(re.split(r"\r\n?|\n", _text_of(path)), 1)
        return [_parse(line, schema, path, number) for number, line in lines if line.strip()]


def checked(document: Any, schema: Schema, where: str) -> Any:
    """Returns a document with its numbers as the schema has them. Other fields stay as they are."""
    try:
        return _conform(document, schema, ())
    except _WrongFieldError as error:
        raise _wrong_field(where, *error.args) from None


def _text_of(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8") from None


def _parse(text: str, schema: Schema, path: Path, first_line: int) -> Any:
    try:
        return _conform(parse_json(text), schema, ())
    except json.JSONDecodeError as error:
        refuse_pointer(path)
        line = first_line + error.lineno - 1
        raise SourceError(
            f"{path}, line {line}, is not JSON: {error.msg.lower().removesuffix(' at')} at column "
            f"{error.colno}. Correct it, or copy the file again"
        ) from None
    except _WrongFieldError as error:
        keys, problem = error.args
        position = 0
        for key in keys:  # each is looked for after the one that it lies in
            position = (
                max(text.find(json.dumps(key), position), position)
                if isinstance(key, str)
                else position
            )
        line = first_line + text.count("\n", 0, position)
        raise _wrong_field(f"{path}, line {line}", keys, problem) from None


def _wrong_field(where: str, keys: Keys, problem: str) -> SourceError:
    field = f"the field {name_of(keys)}" if keys else "what stands there"
    return SourceError(f"{where}: {field} {problem}. Correct it there")


def _conform(value: Any, schema: Schema, keys: Keys) -> Any:
    kind = type(schema) if isinstance(schema, dict | list) else schema
    if kind in (int, float) and not isinstance(value, bool):
        # Spreadsheets and pandas write 3 as 3.0 or "3".
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            number = float(value)
            if math.isfinite(number) and (kind is float or (number.is_integer() and number >= 0)):
                return value if type(value) is int else kind(number)
    elif isinstance(value, kind) and not isinstance(value, bool):
        if isinstance(schema, list):
            return [_conform(item, schema[0], (*keys, index)) for index, item in enumerate(value)]
        return value | _conform_fields(value, schema, keys) if isinstance(schema, dict) else value
    raise _WrongFieldError(keys, f"must be {_KINDS[kind]}, but is {reprlib.repr(value)}")


def _conform_fields(value: Any, schema: Mapping[str, Schema], keys: Keys) -> Any:
    if "*" in schema:
        return {name: _conform(x, schema["*"], (*keys, name)) for name, x in value.items()}
    found = {}
    for field, inner in schema.items():
        name = field.removesuffix("?")
        if value.get(name) is not None:
            found[name] = _conform(value[name], inner, (*keys, name))
        elif name == field:
            raise _WrongFieldError(
                (*keys, name),
                "is null" if name in value else f"is missing from {reprlib.repr(list(value))}",
            )
    return found


def inside(folder: Path, name: str) -> Path:
    """Returns a path that a file names. `refuse_links` has seen to the links on its way."""
    parsed = PureWindowsPath(name)  # which knows both kinds of slash
    if parsed.anchor or ".." in parsed.parts:
        raise DatasetError(f"{folder} names the file {name!r}, which lies outside of it")
    return folder.joinpath(*parsed.parts)


def visible(paths: Iterable[Path]) -> list[Path]:
    """Sorts paths, without what systems and tools leave beside a dataset's files."""
    return sorted(path for path in paths if not path.name.startswith((".", "__MACOSX", "@eaDir")))


def fill(template: str, where: Path, **fields: object) -> str:
    """Fills a file's own template in. `str.format` would let it reach into objects."""

    def field(match: re.Match[str]) -> str:
        name, digits = match.groups("")
        is_number = isinstance(fields.get(name), int) and re.fullmatch(r"0?\d?d?", digits)
        if name not in fields or (digits and not is_number):
            raise SourceError(
                f"{where}: the path {template!r} cannot have {match[0]}. It may have "
                f"{', '.join(fields)}. Correct it there"
            )
        return format(fields[name], digits)

    return re.sub(r"\{([^{}:]*)(?::([^{}]*))?\}", field, template)
