"""A dataset's names and counts as text that is safe on a terminal and in a page."""

import html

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
