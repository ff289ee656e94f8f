"""Where each column is in Rerun, and how the views are arranged."""

from typing import Any

import rerun as rr
from rerun import blueprint

from gym_recorders.reading.columns import ColumnReader
from gym_recorders.spaces.leaves import name_of

# The entity that says which episode is shown, with its labels.
ABOUT = "episode"
# More charts than this get tabs, so that each stays tall enough to read.
_MOST_STACKED = 5


def entity_of(column: ColumnReader) -> str:
    return str(rr.new_entity_path([str(key) or " " for key in column.keys]))


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def layout(
    images: list[ColumnReader],
    charts: list[ColumnReader],
    others: list[ColumnReader],
    texts: list[ColumnReader],
) -> Any:
    """Puts cameras and text on the left, and curves on the right."""
    words = [blueprint.TextDocumentView(origin=ABOUT, name=ABOUT)]
    if texts:
        words.append(blueprint.TextLogView(contents=list(map(entity_of, texts)), name="text"))
    states = [column for column in charts if column.keys[0] == "observations"]
    stacked = _views(blueprint.TimeSeriesView, charts)
    if len(charts) > _MOST_STACKED and len(states) > 1:
        stacked[: len(states)] = [blueprint.Tabs(*stacked[: len(states)])]
    if others:  # infos and extras wait behind the rewards
        stacked[-1] = blueprint.Tabs(stacked[-1], *_views(blueprint.TimeSeriesView, others))
    left = [blueprint.Grid(*_views(blueprint.Spatial2DView, images))] if images else []
    return blueprint.Blueprint(
        blueprint.Horizontal(
            blueprint.Vertical(
                *left, blueprint.Horizontal(*words), row_shares=[5, 1][-len(left) - 1 :]
            ),
            blueprint.Vertical(*stacked),
            column_shares=[1, 1 if images else 3],
        ),
        blueprint.TimePanel(state="collapsed", timeline="step"),
        blueprint.BlueprintPanel(state="collapsed"),
        blueprint.SelectionPanel(state="collapsed"),
    )


def _views(kind: Any, columns: list[ColumnReader]) -> list[Any]:
    """Titles have little room, so they leave out the keys that all begin with."""
    shared = 0
    while len({x.keys[: shared + 1] for x in columns}) == 1 and all(
        len(x.keys) > shared + 2 for x in columns
    ):
        shared += 1
    return [
        kind(origin=entity_of(x), contents="$origin", name=encodable(name_of(x.keys[shared:])))
        for x in columns
    ]
