"""Where each column is in Rerun, and how the views are arranged."""

import itertools
from typing import Any

import rerun as rr
from rerun import blueprint

from gym_recorders.reader.columns import Column
from gym_recorders.spaces.leaves import name_of

# The entity that says which episode is shown, with its labels.
ABOUT = "episode"
# More charts than this get tabs, so that each stays tall enough to read.
_MOST_STACKED = 5


def entity_of(column: Column) -> str:
    return str(rr.new_entity_path([str(key) or " " for key in column.keys]))


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def layout(images: list[Column], curves: list[Column], texts: list[Column]) -> Any:
    """Puts cameras and text on the left, and curves on the right."""
    text_views = [blueprint.TextDocumentView(origin=ABOUT, name=ABOUT)]
    if texts:
        text_views.append(blueprint.TextLogView(contents=list(map(entity_of, texts)), name="text"))
    left = blueprint.Horizontal(*text_views)
    if images:
        grid = blueprint.Grid(*_views(blueprint.Spatial2DView, images))
        left = blueprint.Vertical(grid, left, row_shares=[5, 1])
    return blueprint.Blueprint(
        blueprint.Horizontal(left, _charts(curves), column_shares=[1, 1 if images else 3]),
        blueprint.TimePanel(state="collapsed", timeline="step"),
        blueprint.BlueprintPanel(state="collapsed"),
        blueprint.SelectionPanel(state="collapsed"),
    )


def _charts(curves: list[Column]) -> Any:
    def of(*kinds: str) -> list[Any]:
        return _views(blueprint.TimeSeriesView, [x for x in curves if x.keys[0] in kinds])

    states, actions, rewards = of("observations"), of("actions"), of("rewards")
    if len(states + actions + rewards) > _MOST_STACKED and len(states) > 1:
        states = [blueprint.Tabs(*states)]
    if behind_rewards := of("infos", "extras"):
        rewards = [blueprint.Tabs(*rewards, *behind_rewards)]
    return blueprint.Vertical(*states, *actions, *rewards)


def _views(kind: Any, columns: list[Column]) -> list[Any]:
    skipped = _shared_keys(columns)
    return [
        kind(origin=entity_of(x), contents="$origin", name=encodable(name_of(x.keys[skipped:])))
        for x in columns
    ]


def _shared_keys(columns: list[Column]) -> int:
    """Counts the keys that all begin with, which titles have no room for. The last two stay."""
    levels = zip(*(column.keys[:-2] for column in columns), strict=False)
    return len(list(itertools.takewhile(lambda keys: len(set(keys)) == 1, levels)))
