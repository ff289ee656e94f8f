"""A dataset as people see it, in text that is safe on a terminal and in a page."""

import html

import numpy as np

from gym_recorders.reader.catalog import Catalog
from gym_recorders.spaces.leaves import Array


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


_SHOWN_EPISODES = 10
_SHOWN_COLUMNS = 40


def measured(table: dict[str, Array]) -> Array:
    """Returns a mask of the episodes for statistics: those that ran to their end, or else all."""
    whole = ~table["interrupted"]
    return whole if whole.any() else ~whole


def _headline(catalog: Catalog, table: dict[str, Array]) -> str:
    count = len(table["id"])
    line = printable(", ".join(catalog.locations))
    line += f": {counted(count, 'episode')}, {counted(table['length'].sum(), 'step')}"
    if count:
        with np.errstate(all="ignore"):
            line += f", mean return {table['return'][measured(table)].mean():g}"
        if cut_short := int(table["interrupted"].sum()):
            line += (
                " (all interrupted)"
                if cut_short == count
                else f" (without {cut_short:,} interrupted)"
            )
    if left_out := catalog.left_out:
        line += f"; {left_out:,} unfinished left out (see unfinished=True)"
    elif included := int(table["unfinished"].sum()):
        line += f"; {included:,} unfinished"
    return line


def _columns(catalog: Catalog) -> list[list[str]]:
    rows = [[c.name, str(c.info.dtype), str(c.info.shape)] for c in catalog.columns.values()]
    if len(rows) > _SHOWN_COLUMNS:
        rows[_SHOWN_COLUMNS:] = [[f"and {len(rows) - _SHOWN_COLUMNS:,} more", "", ""]]
    return rows


def as_text(catalog: Catalog, table: dict[str, Array]) -> str:
    headline = f"<Dataset {_headline(catalog, table)}"
    return "\n  ".join([headline, *aligned(_columns(catalog))]) + ">"


def as_html(catalog: Catalog, table: dict[str, Array]) -> str:
    shown = {field: values[:_SHOWN_EPISODES] for field, values in table.items()}
    episodes = [["id", "part", "env", "length", "return", "ending"]] + [
        [
            *(str(shown[field][index]) for field in ("id", "part", "env", "length")),
            f"{shown['return'][index]:g}",
            ending(shown, index),
        ]
        for index in range(len(shown["id"]))
    ]
    if len(table["id"]) > _SHOWN_EPISODES:
        episodes.append(["…"] * len(episodes[0]))
    headline = html.escape(_headline(catalog, table))
    tables = html_table([["column", "dtype", "shape"], *_columns(catalog)]) + html_table(episodes)
    return f"<div><p><strong>Dataset</strong> {headline}</p>{tables}</div>"
