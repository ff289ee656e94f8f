"""What a copy or an export says of where its episodes come from."""

from typing import Any

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.envs.specs.recovering import transformed_kinds
from gym_recorders.reader.computed import ComputedColumn


def exported_spec(dataset: Dataset) -> Any:
    """Returns the env's spec, in which a computed column is no longer the env's."""
    spec, columns = dataset.env_spec, dataset.catalog.columns
    computed = {keys[0] for keys, column in columns.items() if isinstance(column, ComputedColumn)}
    kinds = [kind for kind in ("observations", "actions", "rewards") if kind in computed]
    if kinds and isinstance(spec, dict):
        spec["transformed"] = list(dict.fromkeys([*transformed_kinds(spec), *kinds]))
    return spec


def merged_metadata(dataset: Dataset) -> dict[str, Any]:
    """Returns the metadata of the episodes' parts if they agree, and else that of each."""
    names = set(dataset.episodes["part"])
    by_part = {name: metadata for name, metadata in dataset.metadata.items() if name in names}
    first: dict[str, Any] = next(iter(by_part.values()), {})
    return first if all(other == first for other in by_part.values()) else {"parts": by_part}
