"""What the report's scrubber shows of one episode: frames and traces at the same steps."""

import base64
import io
import math
from typing import Any

import numpy as np

from gym_recorders.dataset.display import ending, printable
from gym_recorders.dataset.episode import (
    Episode,
    existing_steps,
    field,
    fps_of,
    labels_of,
    pieces_of,
    read,
    read_at,
)
from gym_recorders.errors import needs_extra
from gym_recorders.reader.columns import Column
from gym_recorders.spaces.leaves import Array
from gym_recorders.viewers.cameras import DEFAULT_FPS, Frames, curves, line_names
from gym_recorders.viewers.summary import labels_text


def as_json_number(value: float) -> float | str:
    """Spells what JSON lacks as JavaScript's `Number` reads it."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


# These keep a page small enough to send, however long the episodes and large the frames.
_MAX_STOPS = 500
_MAX_SIDE = 400
_MAX_PNG_BYTES = 10_000
_MAX_OBSERVATION_LINES = 64


def scrubber_data(episode: Episode, images: list[Column]) -> dict[str, Any]:
    """Returns JSON. The last stop is the final state, which has no action and no reward."""
    stride = -(-len(episode) // _MAX_STOPS)
    stops = np.append(np.arange(0, len(episode), stride), len(episode))
    rewards = _sums(episode, stride)
    with np.errstate(all="ignore"):
        so_far = np.append(0, np.cumsum(rewards))
    charts = [
        *(_chart(episode, x, stops) for x in curves(episode.catalog, ("observations", "actions"))),
        {
            "title": "reward" if stride == 1 else f"reward of {stride} steps",
            "lines": [_line(rewards)],
        },
        {"title": "return so far", "lines": [_line(so_far)]},
    ]
    return {
        "id": episode.id,
        "ending": ending(episode.catalog.table, episode.id),
        "return": as_json_number(field(episode, "return")),
        "stride": stride,
        "fps": fps_of(episode) or DEFAULT_FPS,
        "steps": stops.tolist(),
        "labels": printable(labels_text(labels_of(episode))),
        "cameras": [
            {"name": printable(x.name), "frames": list(map(_preview, Frames(episode, x, stops)))}
            for x in images
        ],
        "charts": charts,
    }


def _sums(episode: Episode, stride: int) -> Array:
    """Adds up the rewards from each stop to the next, so that a rare one is not skipped."""
    sums = np.zeros(-(-len(episode) // stride))
    for piece in pieces_of(episode, [("rewards",)]):
        stops = np.arange(piece.steps.start, piece.steps.stop) // stride
        with np.errstate(all="ignore"):
            sums += np.bincount(stops, read(piece, ("rewards",)).values, len(sums))
    return sums


def _chart(episode: Episode, column: Column, stops: Array) -> dict[str, Any]:
    steps, names = existing_steps(episode, column.keys, stops), line_names(episode, column)
    values = read_at(episode, column.keys, steps).values.reshape(len(steps), len(names))
    title = printable(column.name)
    if column.keys[0] == "observations" and len(names) > _MAX_OBSERVATION_LINES:
        title += f", the first {_MAX_OBSERVATION_LINES} of {len(names):,}"
        names = names[:_MAX_OBSERVATION_LINES]
    lines = [_line(values[:, index], printable(name)) for index, name in enumerate(names)]
    return {"title": title, "lines": lines}


def _line(values: Array, name: str = "") -> dict[str, Any]:
    rounded = [float(f"{v:.6g}") if isinstance(v, float) else int(v) for v in values.tolist()]
    return {"name": name, "values": list(map(as_json_number, rounded))}


def _preview(frame: Array) -> str:
    with needs_extra("report"):
        from PIL import Image
    image = Image.fromarray(frame)
    image.thumbnail((_MAX_SIDE, _MAX_SIDE), Image.Resampling.BOX)
    # Drawn scenes are small and sharp as PNG. Those from a camera need JPEG.
    image.save(file := io.BytesIO(), "PNG")
    if file.tell() <= _MAX_PNG_BYTES:
        return data_url("png", file.getvalue())
    image.save(file := io.BytesIO(), "JPEG", quality=70)
    return data_url("jpeg", file.getvalue())
