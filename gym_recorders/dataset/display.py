"""A dataset as people see it, in a terminal or a notebook."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

import numpy as np

from gym_recorders.dataset.text import aligned, counted, ending, html_table, printable

if TYPE_CHECKING:
    from gym_recorders.dataset.dataset import Dataset

_SHOWN_EPISODES = 10
_SHOWN_COLUMNS = 40


def _headline(dataset: Dataset, locations: list[str], left_out: int) -> str:
    line = printable(", ".join(locations))
    line += f": {counted(len(dataset), 'episode')}, {counted(dataset.total_steps, 'step')}"
    if len(dataset):
        with np.errstate(all="ignore"):
            line += f", mean return {dataset.episodes['return'].mean():g}"
    if left_out:
        line += f"; {left_out:,} unfinished left out (see unfinished=True)"
    elif included := int(dataset.episodes["unfinished"].sum()):
        line += f"; {included:,} unfinished"
    return line


def _columns(dataset: Dataset) -> list[list[str]]:
    rows = [[name, str(info.dtype), str(info.shape)] for name, info in dataset.columns.items()]
    if len(rows) > _SHOWN_COLUMNS:
        rows[_SHOWN_COLUMNS:] = [[f"and {len(rows) - _SHOWN_COLUMNS:,} more", "", ""]]
    return rows


def as_text(dataset: Dataset, locations: list[str], left_out: int) -> str:
    headline = f"<Dataset {_headline(dataset, locations, left_out)}"
    return "\n  ".join([headline, *aligned(_columns(dataset))]) + ">"


def as_html(dataset: Dataset, locations: list[str], left_out: int) -> str:
    shown = dataset[:_SHOWN_EPISODES].episodes
    episodes = [["id", "part", "env", "length", "return", "ending"]] + [
        [
            *(str(shown[field][index]) for field in ("id", "part", "env", "length")),
            f"{shown['return'][index]:g}",
            ending(shown, index),
        ]
        for index in range(len(shown["id"]))
    ]
    if len(dataset) > _SHOWN_EPISODES:
        episodes.append(["…"] * len(episodes[0]))
    headline = html.escape(_headline(dataset, locations, left_out))
    tables = html_table([["column", "dtype", "shape"], *_columns(dataset)]) + html_table(episodes)
    return f"<div><p><strong>Dataset</strong> {headline}</p>{tables}</div>"
