"""A dataset as people see it, in a terminal or a notebook."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gym_recorders.reading.dataset import Dataset
    from gym_recorders.spaces.leaves import Array

_SHOWN_EPISODES = 10
_SHOWN_COLUMNS = 40


def printable(text: str) -> str:
    """Returns a dataset's text with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ending(table: dict[str, Array], index: int) -> str:
    """Says in one word how an episode of a table ended."""
    return next((flag for flag in ("interrupted", "terminated") if table[flag][index]), "truncated")


def aligned(rows: list[list[str]]) -> list[str]:
    """Returns a line for each row, with the cells in columns."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def html_table(rows: list[list[str]]) -> str:
    """The first row is the header."""

    def line(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(printable(c))}</{tag}>' for c in cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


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
