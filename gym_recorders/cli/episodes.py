"""The option `--episodes`, and the episodes that its value names."""

from collections.abc import Callable
from typing import Any

import click
import numpy as np

from gym_recorders.cli.options import Function
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.format.identity import EpisodeKey


def episodes_option(remark: str, **settings: Any) -> Callable[[Function], Function]:
    description = f"Ids or keys, such as 3 or 0:100,250. {remark}"
    return click.option("--episodes", metavar="LIST", help=description, **settings)


def chosen_episodes(dataset: Dataset, text: str | None) -> Dataset:
    """Returns the episodes that a text such as "0:100,250" names, in its order and each once."""
    if text is None:
        return dataset
    picked, count = [], len(dataset)
    for piece in text.split(","):
        if EpisodeKey.looks_like(piece):
            picked.append(np.array([dataset.episode(piece).id]))
            continue
        try:
            if ":" in piece:
                bounds = [int(bound) if bound.strip() else None for bound in piece.split(":")]
                picked.append(np.arange(*slice(*bounds).indices(count)))
                continue
            index = int(piece)
        except (TypeError, ValueError):
            raise click.UsageError(
                f"Name episodes by ids or keys, in a list like 0:100,250, got {text!r}"
            ) from None
        picked.append(np.array([_check_id(index, count)]))
    indices = np.concatenate(picked)
    return dataset[indices[np.sort(np.unique(indices, return_index=True)[1])]]


def _check_id(index: int, count: int) -> int:
    if not -count <= index < count:
        advice = f"Choose one from 0 to {count - 1}" if count else "The dataset has none yet"
        raise ValueError(f"There is no episode {index}. {advice}")
    return index % count
