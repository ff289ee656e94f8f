"""Episodes as a Rerun recording, with its layout. Import it only where Rerun is needed."""

import itertools
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rerun as rr
from rerun import blueprint

from gym_recorders.dataset.display import counted, ending
from gym_recorders.dataset.episode import Episode, existing_steps, field, fps_of, labels_of, read_at
from gym_recorders.reader.columns import Column
from gym_recorders.reader.steps import pieces
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.viewers.cameras import Frames, curves, depth_shape, line_names, unit_of_depth

# The entity that says which episode is shown, with its labels.
ABOUT = "episode"
# The entity that logs where each span begins and ends.
SPAN_LOG = "spans"
# More charts than this get tabs, so that each stays tall enough to read.
_MOST_STACKED = 5


def entity_of(column: Column) -> str:
    return str(rr.new_entity_path([str(key) or " " for key in column.keys]))


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def layout(images: list[Column], curves: list[Column], texts: list[str]) -> Any:
    """Puts cameras and text on the left, and curves on the right."""
    text_views = [blueprint.TextDocumentView(origin=ABOUT, name=ABOUT)]
    if texts:
        text_views.append(blueprint.TextLogView(contents=texts, name="text"))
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


_PER_METRE = {"m": 1.0, "mm": 1000.0}
# Rerun queues what it is sent without a limit, so it is waited for after this many bytes.
_FLUSH_BYTES = 2**24


class Recording:
    """An `.rrd` file that takes episodes one after another. The first settles its layout."""

    def __init__(self, first: Episode, path: Path, images: list[Column]) -> None:
        catalog = first.catalog
        self._images = images
        kinds = ("observations", "actions", "rewards", "infos", "extras")
        self._curves = [column for column in curves(catalog, kinds) if column not in images]
        self._texts = [column for column in catalog.columns.values() if column.info.dtype == object]
        # Where the episode at hand begins on each timeline, and the length of its steps.
        self._step, self._seconds = first.steps.start, 0.0
        self._period: float | None = None
        # Rerun keeps one layout for each application, and allows few characters in its name.
        name = re.sub(r"[^A-Za-z0-9_-]", "-", Path(catalog.locations[0]).name)[:100] or "dataset"
        self._stream = rr.RecordingStream(name, recording_id=uuid.uuid4())
        self._stream.save(path)
        logs = list(map(entity_of, self._texts))
        logs += [SPAN_LOG] if any(label.spans for label in catalog.labels.values()) else []
        self._stream.send_blueprint(layout(images, self._curves, logs))
        for column in self._curves:
            names = [encodable(x or str(column.keys[-1])) for x in line_names(first, column)]
            self._stream.log(entity_of(column), rr.SeriesLines(names=names), static=True)

    def close(self) -> None:
        self._stream.disconnect()

    def add(self, episode: Episode) -> None:
        self._period = 1 / fps if (fps := fps_of(episode)) else None
        self._log(ABOUT, 0, rr.TextDocument(_about(episode, self._step), media_type="text/plain"))
        for name, start, stop, value in episode.spans:
            self._log(SPAN_LOG, start, rr.TextLog(encodable(f"{name}: {value}")))
            self._log(SPAN_LOG, stop - 1, rr.TextLog(encodable(f"end of {name}: {value}")))
        for column in self._curves:
            self._send_curves(episode, column)
        for column in self._texts:
            self._send_text(episode, column)
        for column in self._images:
            between_flushes = max(_FLUSH_BYTES // column.entry_bytes, 1)
            for count, (step, picture) in enumerate(_pictures(episode, column), 1):
                self._log(entity_of(column), int(step), picture)
                if count % between_flushes == 0:
                    self._stream.flush()
        # The final observation has a step of its own.
        self._step += len(episode) + 1
        self._seconds += (len(episode) + 1) * (self._period or 0)

    def _log(self, entity: str, step: int, value: Any) -> None:
        self._stream.reset_time()
        self._stream.set_time("step", sequence=self._step + step)
        if self._period:
            self._stream.set_time("time", duration=self._seconds + step * self._period)
        self._stream.log(entity, value)

    def _send(self, column: Column, steps: Array, values: Any) -> None:
        times = [rr.TimeColumn("step", sequence=self._step + steps)]
        if self._period:
            times.append(rr.TimeColumn("time", duration=self._seconds + steps * self._period))
        self._stream.send_columns(entity_of(column), times, values)
        self._stream.flush()

    def _send_curves(self, episode: Episode, column: Column) -> None:
        for steps, values in _entries(episode, column):
            if len(steps):
                numbers = values.reshape(len(steps), -1).astype(np.float64)
                self._send(column, steps, rr.Scalars.columns(scalars=numbers))

    def _send_text(self, episode: Episode, column: Column) -> None:
        """Sends a line each time that the text changes."""
        latest = None
        for steps, values in _entries(episode, column):
            texts = [latest, *(encodable(str(value)) for value in values)]
            changes = [at for at in range(len(steps)) if texts[at + 1] != texts[at]]
            if changes:
                lines = rr.TextLog.columns(text=[texts[at + 1] or "" for at in changes])
                self._send(column, steps[changes], lines)
            latest = texts[-1]


def _entries(episode: Episode, column: Column) -> Iterator[tuple[Array, Array]]:
    """Yields the steps at which a column has a value, and those values, a stretch at a time."""
    steps = existing_steps(episode, column.keys, np.arange(len(episode) + 1))
    # Curves become float64, and Rerun makes copies of its own.
    for span in pieces(len(steps), [8 * column.entry_bytes]):
        values, present = read_at(episode, column.keys, steps[span])
        yield (steps[span], values) if present is None else (steps[span][present], values[present])


def _pictures(episode: Episode, column: Column) -> Iterator[tuple[int, Any]]:
    frames = Frames(episode, column, np.arange(len(episode) + 1))
    unit = unit_of_depth(episode, column)
    if unit is None:
        yield from zip(frames.steps, map(rr.Image, frames), strict=True)
        return
    near, median, far = frames.depth_quantiles(np.array([0.01, 0.5, 0.99]))
    # A far floor would leave all objects in one colour.
    farthest_shown = min(far, median + 2 * (median - near))
    shown = {"meter": _PER_METRE[unit], "depth_range": [near, farthest_shown]}
    for steps, values in _entries(episode, column):
        for step, depth in zip(steps, values, strict=True):
            yield step, rr.DepthImage(depth.reshape(depth_shape(column)), **shown)


def _about(episode: Episode, first_step: int) -> str:
    outcome = f"return {field(episode, 'return'):g}, {ending(episode.catalog.table, episode.id)}"
    lines = [f"Episode {episode.id}: {counted(field(episode, 'length'), 'step')}, {outcome}"]
    if len(episode) < field(episode, "length"):
        lines.append(f"Shown are steps {episode.steps.start} to {episode.steps.stop}.")
    if first_step != episode.steps.start:
        lines.append(f"It begins at step {first_step} of the timeline.")
    lines += [f"{name_of(keys[1:])}: {values[0]}" for keys, values in labels_of(episode).items()]
    lines += [f"{x.name}, steps {x.start} to {x.stop}: {x.value}" for x in episode.spans]
    return encodable("\n".join(lines))
