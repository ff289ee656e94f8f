"""What all parts of a dataset have in common: their spaces, their images and their names."""

import reprlib
from collections.abc import Mapping
from typing import Any

from gym_recorders.format.paths import Tree
from gym_recorders.format.record import CommitRecord
from gym_recorders.spaces.leaves import leaves, name_of
from gym_recorders.spaces.serialization import canonical, from_json, to_json


def schema_of(record: CommitRecord) -> dict[str, Any]:
    """Returns the sections that a part has settled. Before its first reset, more may come."""
    schema = {"observation_space": record.observation_space, "action_space": record.action_space}
    if not record.started:
        return {section: space for section, space in schema.items() if space is not None}
    schema["images"] = {}
    for column in record.columns:
        if column.keys[0] == "images":
            layout = record.arrays[Tree.STEPS.of(column.path)]
            schema["images"][name_of(column.keys[1:])] = (layout.dtype.name, layout.item)
    return schema


def describe_difference(held: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Compares the sections that both have.

    In place of all its "images", `new` may have "some_images", with None for a type not yet known.
    """
    for section in ("observation_space", "action_space"):
        if section in held and section in new:
            theirs, ours = held[section], new[section]
            if ours != theirs and canonical(ours) != canonical(theirs):
                return f"its {section} {_space_difference(theirs, ours)}"
    if (theirs := held.get("images")) is not None:
        some = new.get("some_images", {})
        fits = all(
            theirs.get(name) == value_type
            if value_type
            else any(f"{x}/".startswith(f"{name}/") for x in theirs)
            for name, value_type in some.items()
        )
        if not fits or new.get("images", theirs) != theirs:
            return f"its images are {_images(theirs)}, not {_images(new.get('images', some))}"
    return None


def _images(images: dict[str, Any]) -> str:
    described = [f"{name!r} {value_type or ''}".strip() for name, value_type in images.items()]
    return ", ".join(described) or "none"


def _space_difference(held: Any, new: Any) -> str:
    try:
        spaces = [document and from_json(document) for document in (held, new)]
    except ValueError:
        return f"is {reprlib.repr(held)}, not {reprlib.repr(new)}"
    if held is not None and new is not None:
        theirs, ours = map(leaves, spaces)
        if theirs.keys() != ours.keys():
            return f"has the keys {list(map(name_of, theirs))}, not {list(map(name_of, ours))}"
        for keys, leaf in theirs.items():
            if keys and canonical(to_json(leaf)) != canonical(to_json(ours[keys])):
                return f"has {leaf} at {name_of(keys)!r}, not {ours[keys]}"
    return f"is {spaces[0]}, not {spaces[1]}"


def names_difference(held: Mapping[str, list[str]], new: Mapping[str, list[str]]) -> str | None:
    """Compares the names of the columns that both name."""
    for column in sorted(held.keys() & new.keys()):
        if held[column] != new[column]:
            return f"the entries of {column} are named {held[column]}, not {new[column]}"
    return None
