"""Spaces and users' values as JSON, and back."""

import argparse
import copy
import json
import math
import string
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from gym_recorders import limits
from gym_recorders.spaces.leaves import Array, Keys, Shape, Space, name_of

# The core data types of Zarr v3.
DTYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
# What stands in for a custom space of strings. Longer or other text is stored all the same.
_ANY_TEXT = {"type": "Text", "min_length": 0, "max_length": 1024, "charset": string.printable}


def storable(space: Space, name: str) -> Space:
    """Returns the space as a dataset gives it back, or raises if it cannot be stored."""
    require_space(space, f"The space of {name}")
    try:
        return from_json(to_json(space, (name,)))
    except RecursionError:
        raise ValueError(f"{name} nests deeper than {limits.MAX_NESTING} levels") from None


def require_space(space: Any, name: str) -> None:
    if not isinstance(space, spaces.Space):
        is_gymnax = type(space).__module__.startswith("gymnax.")
        advice = (
            ". Convert it with gymnax.environments.spaces.gymnax_space_to_gym_space" * is_gymnax
        )
        kind = f"{type(space).__module__}.{type(space).__name__}"
        raise TypeError(f"{name} must be a Gymnasium space, got a {kind}{advice}")


def to_json(space: Space, keys: Keys = ()) -> dict[str, Any]:
    match space:
        case spaces.Box():
            return _array("Box", space, keys, low=space.low, high=space.high)
        case spaces.Discrete():
            return _array("Discrete", space, keys, n=space.n, start=space.start)
        case spaces.MultiDiscrete():
            return _array("MultiDiscrete", space, keys, nvec=space.nvec, start=space.start)
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Text():
            lengths = {"min_length": space.min_length, "max_length": space.max_length}
            return {"type": "Text", **lengths, "charset": "".join(space.character_list)}
        case spaces.Dict():
            pairs = [[key, to_json(child, (*keys, key))] for key, child in space.spaces.items()]
            return {"type": "Dict", "spaces": pairs}
        case spaces.Tuple() | spaces.OneOf():
            inner = [to_json(child, (*keys, index)) for index, child in enumerate(space.spaces)]
            return {
                "type": "Tuple" if isinstance(space, spaces.Tuple) else "OneOf",
                "spaces": inner,
            }
        case spaces.Sequence():
            feature = to_json(space.feature_space, keys)
            return {"type": "Sequence", "space": feature, "stack": bool(space.stack)}
        case spaces.Graph():
            edges = None if space.edge_space is None else to_json(space.edge_space, keys)
            return {"type": "Graph", "nodes": to_json(space.node_space, keys), "edges": edges}
    if _holds_strings(space):
        return dict(_ANY_TEXT)
    raise ValueError(
        f"{name_of(keys)} has the custom space {type(space).__name__}, which cannot be stored. "
        "Leave it out with keys=, or convert it with a transform and a space for the result"
    )


def _array(kind: str, space: Space, keys: Keys, **fields: Any) -> dict[str, Any]:
    dtype = np.dtype(space.dtype).name
    if dtype not in DTYPES:
        raise ValueError(f"{name_of(keys)} has the dtype {dtype}, which Zarr does not have")
    numbers = {name: _numbers_to_json(np.asarray(values)) for name, values in fields.items()}
    return {"type": kind, "dtype": dtype, "shape": list(map(int, space.shape or ())), **numbers}


def _numbers_to_json(values: Array) -> Any:
    """Returns one number if all are equal, else a flat list. Infinities become text."""
    flat = values.ravel()
    uniform = bool((flat == flat[:1]).all())
    numbers = [x if math.isfinite(x) else str(x) for x in (flat[:1] if uniform else flat).tolist()]
    return numbers[0] if uniform and numbers else numbers


def _holds_strings(space: Space) -> bool:
    if getattr(space, "dtype", None) is not None and np.dtype(space.dtype).kind == "U":
        return True
    try:
        return isinstance(copy.deepcopy(space).sample(), str)  # the copy spares the generator
    except Exception:
        return False


def canonical(document: Any) -> Any:
    """Returns a space's JSON without the orders that do not change what it holds."""
    if isinstance(document, list):
        return [canonical(item) for item in document]
    if not isinstance(document, dict):
        return document
    if document["type"] == "Dict":
        return {"Dict": {key: canonical(child) for key, child in document["spaces"]}}
    if document["type"] == "Text":
        return {**document, "charset": sorted(document["charset"])}
    return {field: canonical(value) for field, value in document.items()}


def from_json(document: Any) -> Space:
    """Builds a space from untrusted JSON. Whatever is wrong with it is a ValueError."""
    fixed_bytes(document)  # which refuses a space past the limits before any of it is built
    return _parse(_Parser(in_miniature=False), document)


def fixed_bytes(document: Any) -> int:
    """Returns the bytes of a step's leaves of fixed size, without building the space."""

    def count(node: Any) -> int:
        if node["type"] in ("Dict", "Tuple"):
            return sum(count(x[1] if node["type"] == "Dict" else x) for x in node["spaces"])
        has_bounds = node["type"] in ("Box", "Discrete", "MultiDiscrete")
        return math.prod(node["shape"]) * np.dtype(node["dtype"]).itemsize if has_bounds else 0

    _parse(_Parser(in_miniature=True), document)
    return count(document)


def _parse(parser: "_Parser", document: Any) -> Space:
    try:
        with np.errstate(all="raise", under="ignore"):
            return parser.parse(document, 0)
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"the space is malformed ({error!r})") from error


class _Parser:
    """Builds a space for `from_json`, and counts what it takes against the limits.

    In miniature, each array has one element, so that counting takes no memory.
    """

    def __init__(self, *, in_miniature: bool) -> None:
        self._in_miniature = in_miniature
        self._bytes = 0
        self._spaces = 0

    def parse(self, node: Any, depth: int) -> Space:
        self._spaces += 1
        if depth > limits.MAX_NESTING:
            raise ValueError(f"the space nests deeper than {limits.MAX_NESTING} levels")
        if self._spaces > limits.MAX_COLUMNS:
            raise ValueError(f"the space has more than {limits.MAX_COLUMNS} sub-spaces")
        match node["type"]:
            case "Box":
                low, high = self._arrays(node, "low", "high")
                return spaces.Box(low, high, low.shape, low.dtype.type)
            case "Discrete":
                n, start = self._arrays(node, "n", "start")
                discrete: Any = spaces.Discrete(n.item(), start=start.item())
                # Gymnasium before 1.2.3 has no dtype argument.
                discrete.dtype, discrete.n, discrete.start = n.dtype, n[()], start[()]
                return discrete  # type: ignore[no-any-return]
            case "MultiDiscrete":
                nvec, start = self._arrays(node, "nvec", "start")
                return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=start)
            case "MultiBinary":
                self._claim(node["n"] if isinstance(node["n"], list) else [node["n"]], 1)
                return spaces.MultiBinary(node["n"])
            case "Text":
                charset = node["charset"]
                if not isinstance(charset, str):
                    raise TypeError("a charset is text")
                self._claim([len(charset)], 128)  # Text keeps a table entry for each character
                return spaces.Text(
                    node["max_length"], min_length=node["min_length"], charset=charset
                )
            case "Dict":
                pairs = [(key, self.parse(child, depth + 1)) for key, child in node["spaces"]]
                keys = [key for key, _ in pairs]
                if not all(type(key) in (str, int) for key in keys) or len(set(keys)) < len(keys):
                    raise ValueError(f"a Dict's keys must be distinct strings or integers: {keys}")
                return spaces.Dict(pairs)
            case "Tuple":
                return spaces.Tuple([self.parse(child, depth + 1) for child in node["spaces"]])
            case "OneOf":
                return spaces.OneOf([self.parse(child, depth + 1) for child in node["spaces"]])
            case "Sequence":
                feature = self._parse_batched(node["space"], depth)
                return spaces.Sequence(feature, stack=bool(node["stack"]))
            case "Graph":
                edges: Any = node["edges"] and self._parse_batched(node["edges"], depth)
                nodes: Any = self._parse_batched(node["nodes"], depth)
                return spaces.Graph(nodes, edges)
        raise ValueError(f"the space has the unknown type {node['type']!r}")

    def _parse_batched(self, node: Any, depth: int) -> Space:
        """Parses a space that Gymnasium copies to batch it, which doubles it at each level."""
        bytes_before, spaces_before = self._bytes, self._spaces
        space = self.parse(node, depth + 1)
        self._spaces += self._spaces - spaces_before
        self._claim([self._bytes - bytes_before], 1)
        if self._spaces > limits.MAX_COLUMNS:
            raise ValueError(f"the space has more than {limits.MAX_COLUMNS} sub-spaces")
        return space

    def _claim(self, sizes: Any, itemsize: int) -> Shape:
        shape = parse_shape(sizes)
        self._bytes += math.prod(shape) * itemsize
        if self._bytes > limits.MAX_SPACE_BYTES:
            raise ValueError(f"the space holds more than {limits.MAX_SPACE_BYTES} bytes a step")
        return shape

    def _arrays(self, node: Any, *fields: str) -> list[Array]:
        dtype = parse_dtype(node["dtype"])
        shape = self._claim(node["shape"], dtype.itemsize)
        if self._in_miniature:
            return [np.ones(1, dtype) for _ in fields]
        return [
            _numbers(value, dtype).reshape(shape)
            if isinstance(value, list)
            else np.full(shape, _numbers([value], dtype)[0])
            for value in (node[field] for field in fields)
        ]


def _numbers(values: list[Any], dtype: np.dtype[Any]) -> Array:
    numbers = list(map(_number, values))
    if numbers and dtype.kind in "iu":  # NumPy 1 would wrap a number that does not fit
        bounds = np.iinfo(dtype)
        if min(numbers) < bounds.min or max(numbers) > bounds.max:
            raise ValueError(f"a bound of the space does not fit in {dtype}")
    return np.array(numbers, dtype)


def _number(value: Any) -> float:
    if not isinstance(value, int | float) and value not in ("inf", "-inf"):
        raise TypeError(f"{value!r} is no number")
    return float(value) if isinstance(value, str) else value


def parse_dtype(name: Any) -> np.dtype[Any]:
    if not isinstance(name, str) or name not in DTYPES:
        raise ValueError(f"{name!r} is no data type of Zarr")
    return np.dtype(name)


def parse_shape(sizes: Any) -> Shape:
    if not isinstance(sizes, list) or len(sizes) > limits.MAX_AXES:
        raise ValueError(f"a shape is a list of at most {limits.MAX_AXES} sizes")
    if not all(type(size) is int and 0 <= size <= limits.MAX_ROWS for size in sizes):
        raise ValueError(f"{sizes} is no shape")
    return tuple(sizes)


Document = TypeVar("Document")


def plain_json(value: Any, *, as_text: bool = False) -> Any:
    """Returns a copy of a value as JSON gives it back, with NumPy's numbers as Python's.

    With `as_text`, what JSON has no form for becomes text, such as a path, a device or "inf".
    """

    def convert(item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if as_text:
            return vars(item) if isinstance(item, argparse.Namespace) else str(item)
        raise TypeError(f"{item!r} is a {type(item).__name__}")

    _check_nesting(value)
    text = json.dumps(value, default=convert, allow_nan=as_text)
    return json.loads(text, parse_constant=lambda name: str(float(name)))


def copy_of_json(document: Document) -> Document:
    """Copies stored JSON. `copy.deepcopy` gives up at half the nesting that `json` reads."""
    copy: Document = json.loads(json.dumps(document))
    return copy


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(limits.MAX_JSON_NESTING + 1):
        nested = {id(x): x for x in level if isinstance(x, dict | list | tuple)}.values()
        if not nested:
            return
        level = [item for x in nested for item in (x.values() if isinstance(x, dict) else x)]
    raise ValueError(f"it nests deeper than {limits.MAX_JSON_NESTING} levels, or holds itself")
