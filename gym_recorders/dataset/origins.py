"""Where some episodes come from, as their parts say: the env, the metadata and the names."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from gym_recorders.envs.specs import make_environment, outline, space_differences, transformed_kinds
from gym_recorders.errors import DatasetError
from gym_recorders.reader.catalog import Catalog, numbered
from gym_recorders.reader.computed import ComputedColumn
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.spaces.serialization import copy_of_json


def exported_spec(catalog: Catalog, ids: Array) -> Any:
    """Returns the env's spec, in which a computed column is no longer the env's."""
    computed = [keys for keys, x in catalog.columns.items() if isinstance(x, ComputedColumn)]
    return spec_with_changed(catalog.common(ids, "env_spec"), computed)


def spec_with_changed(spec: Any, columns: Iterable[Keys]) -> Any:
    """Returns a copy of a spec which says that some columns are not as the env had them."""
    spec, changed = copy_of_json(spec), {keys[0] for keys in columns}
    kinds = [kind for kind in ("observations", "actions", "rewards") if kind in changed]
    if kinds and isinstance(spec, dict):
        spec["transformed"] = list(dict.fromkeys([*transformed_kinds(spec), *kinds]))
    return spec


def metadata_of_parts(catalog: Catalog, ids: Array) -> dict[str, dict[str, Any]]:
    """Returns what each part's episodes agree on. The part's own may tell of other episodes."""
    return {name: x[0] if len(x) == 1 else {} for name, x in catalog.metadata_by_part(ids).items()}


def merged_metadata(*views: tuple[Catalog, Array]) -> dict[str, Any]:
    """Returns the metadata of some episodes if they agree, and else that of each of their parts."""
    found = [item for view in views for item in metadata_of_parts(*view).items()]
    by_part = dict(zip(numbered(name for name, _ in found), (x for _, x in found), strict=True))
    first: dict[str, Any] = next(iter(by_part.values()), {})
    return first if all(other == first for other in by_part.values()) else {"parts": by_part}


def names_of(catalog: Catalog, ids: Array) -> dict[str, list[str]]:
    found: dict[str, set[tuple[str, ...]]] = {}
    for record in catalog.records_of(ids):
        for name, names in record.names.items():
            found.setdefault(name, set()).add(tuple(names))
    for column in catalog.columns.values():
        if isinstance(column, ComputedColumn) and not column.keeps_shape:
            found.pop(column.name, None)
    return {name: list(names.pop()) for name, names in found.items() if len(names) == 1}


def recover_environment(
    catalog: Catalog, ids: Array, overrides: dict[str, Any], approximate: bool
) -> gym.Env[Any, Any]:
    spec = copy_of_json(catalog.common(ids, "env_spec"))
    if spec is None and any(run.env_spec for run in catalog.runs_of(ids)):
        raise DatasetError("The parts are from different envs. Take a view of one of them")
    env, differences = make_environment(spec, overrides)
    # A copy, or a part of format 1, knows only the spaces that it stores.
    stored = {kind: x for kind, x in catalog.spaces.items() if kind not in transformed_kinds(spec)}
    recorded = catalog.common(ids, "env_spaces")
    differences += space_differences(env, recorded or outline(stored), whole=bool(recorded))
    if differences and not approximate:
        env.close()
        raise DatasetError(
            f"The recovered env would differ from the recorded one: {'; '.join(differences[:5])}. "
            "Pass approximate=True to get it all the same, and add what it lacks yourself"
        )
    return env
