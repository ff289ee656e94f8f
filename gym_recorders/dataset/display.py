"""A dataset as people see it, in a terminal or a notebook."""

import html

import numpy as np

from gym_recorders.dataset.text import aligned, counted, ending, html_table, printable
from gym_recorders.reader.view import ViewReader

_SHOWN_EPISODES = 10
_SHOWN_COLUMNS = 40


def _headline(view: ViewReader) -> str:
    line = printable(", ".join(view.catalog.locations))
    line += f": {counted(len(view), 'episode')}, {counted(view.field('length').sum(), 'step')}"
    if len(view):
        with np.errstate(all="ignore"):
            line += f", mean return {view.field('return')[view.complete].mean():g}"
        if cut_short := int(view.field("interrupted").sum()):
            line += (
                " (all interrupted)"
                if cut_short == len(view)
                else f" (without {cut_short:,} interrupted)"
            )
    if left_out := view.catalog.left_out:
        line += f"; {left_out:,} unfinished left out (see unfinished=True)"
    elif included := int(view.table["unfinished"].sum()):
        line += f"; {included:,} unfinished"
    return line


def _columns(view: ViewReader) -> list[list[str]]:
    rows = [[c.name, str(c.info.dtype), str(c.info.shape)] for c in view.catalog.columns.values()]
    if len(rows) > _SHOWN_COLUMNS:
        rows[_SHOWN_COLUMNS:] = [[f"and {len(rows) - _SHOWN_COLUMNS:,} more", "", ""]]
    return rows


def as_text(view: ViewReader) -> str:
    headline = f"<Dataset {_headline(view)}"
    return "\n  ".join([headline, *aligned(_columns(view))]) + ">"


def as_html(view: ViewReader) -> str:
    shown = view.select(slice(_SHOWN_EPISODES)).table
    episodes = [["id", "part", "env", "length", "return", "ending"]] + [
        [
            *(str(shown[field][index]) for field in ("id", "part", "env", "length")),
            f"{shown['return'][index]:g}",
            ending(shown, index),
        ]
        for index in range(len(shown["id"]))
    ]
    if len(view) > _SHOWN_EPISODES:
        episodes.append(["…"] * len(episodes[0]))
    headline = html.escape(_headline(view))
    tables = html_table([["column", "dtype", "shape"], *_columns(view)]) + html_table(episodes)
    return f"<div><p><strong>Dataset</strong> {headline}</p>{tables}</div>"
