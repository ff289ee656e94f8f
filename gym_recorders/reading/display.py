"""A dataset as people see it, in a terminal or a notebook."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gym_recorders.reading.dataset import Dataset

_SHOWN_EPISODES = 10


def printable(text: str) -> str:
    """Returns a dataset's text with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _headline(dataset: Dataset, locations: list[str], left_out: int) -> str:
    line = printable(", ".join(locations))
    line += f": {len(dataset):,} episodes, {dataset.total_steps:,} steps"
    if len(dataset):
        with np.errstate(all="ignore"):
            line += f", mean return {dataset.episodes['return'].mean():g}"
    if left_out:
        line += f"; {left_out:,} unfinished left out (see unfinished=True)"
    elif included := int(dataset.episodes["unfinished"].sum()):
        line += f"; {included:,} unfinished"
    return line


def _columns(dataset: Dataset) -> list[list[str]]:
    return [
        [printable(name), str(column.dtype), str(column.shape)]
        for name, column in dataset.columns.items()
    ]


def as_text(dataset: Dataset, locations: list[str], left_out: int) -> str:
    rows = _columns(dataset)
    width = max((len(name) for name, _, _ in rows), default=0)
    lines = [f"  {name:{width}}  {dtype:8} {shape}" for name, dtype, shape in rows]
    return "\n".join([f"<Dataset {_headline(dataset, locations, left_out)}", *lines]) + ">"


def as_html(dataset: Dataset, locations: list[str], left_out: int) -> str:
    fields = ["id", "part", "env", "length", "return", "terminated", "truncated", "interrupted"]
    shown = dataset[:_SHOWN_EPISODES].episodes
    episodes = [
        [printable(f"{value:g}" if isinstance(value, float) else str(value)) for value in row]
        for row in zip(*(shown[field].tolist() for field in fields), strict=True)
    ]
    if len(dataset) > _SHOWN_EPISODES:
        episodes.append(["…"] * len(fields))
    headline = html.escape(_headline(dataset, locations, left_out))
    tables = _table(["column", "dtype", "shape"], _columns(dataset)) + _table(fields, episodes)
    return f"<div><p><strong>Dataset</strong> {headline}</p>{tables}</div>"


def _table(header: list[str], rows: list[list[str]]) -> str:
    def line(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
