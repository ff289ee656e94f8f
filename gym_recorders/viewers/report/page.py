"""One page about a dataset, with everything that it shows inside it."""

import base64
import hashlib
import html
import importlib.resources
import io
import json
import os
import string
from typing import Any

import numpy as np

from gym_recorders.concurrency import progress_bar
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.display import counted, ending, html_table, measured, printable
from gym_recorders.dataset.episode import Episode, labels_of
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.dataset.origins import metadata_of_parts
from gym_recorders.errors import needs_extra
from gym_recorders.reader.catalog import Name
from gym_recorders.redaction import redacted
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location
from gym_recorders.stores.outputs import new_file
from gym_recorders.viewers import plot
from gym_recorders.viewers.cameras import cameras
from gym_recorders.viewers.report.scrubber import as_json_number, data_url, scrubber_data
from gym_recorders.viewers.summary import (
    column_rows,
    endings,
    label_rows,
    labels_text,
    number_text,
    part_rows,
    size_text,
    summarize_dataset,
    uncounted,
)

_MAX_ROWS = 10_000
_MAX_SCRUBBERS = 50
_NOT_RANKED = "Best, median and worst are of the episodes that ran to their end."


def save_report(
    dataset: Dataset | Location,
    path: Location,
    *,
    column: Name | list[Name] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    episodes: Dataset | None = None,
) -> None:
    """Writes one HTML page that needs no other file and no network. It needs the extra `report`.

    The page has the summary, the plots, a sortable table of episodes, and for some of them a
    scrubber: their cameras, curves and labels, with a slider for the step.

    Args:
        dataset: A dataset, a view, or the path of one.
        path: An `.html` file.
        column: The images that the scrubbers show. The default is all of them.
        overwrite: Replace the file if it exists.
        progress: Whether to show a bar on a terminal.
        episodes: Those that get a scrubber, such as `dataset[[3, 7]]`. The default is the
            best, the median and the worst of those that ran to their end.

    Examples:
        >>> import gym_recorders as gr
        >>> gr.save_report(gr.open_dataset("cartpole.zarr"), "report.html")
    """
    dataset = as_dataset(dataset)
    with needs_extra("report"):
        import matplotlib  # noqa: F401
    catalog = dataset.catalog
    images, picks = cameras(catalog, column), _picks(dataset, episodes)
    with new_file(path, (".html", ".htm"), overwrite) as temporary:
        plot.draw(dataset, (12, 4.4)).savefig(figure := io.BytesIO(), format="png", dpi=150)
        scrubbers = []
        with progress_bar("Drawing", len(picks), "episode", progress) as bar:
            for title, episode in picks:
                scrubbers.append({"title": title, **scrubber_data(episode, images)})
                bar.update()
        listed = _listed(dataset)
        data = {"scrubbers": scrubbers, "episodes": _rows(dataset[listed])}
        summary, script = _shareable_summary(dataset), _asset("report.js")
        # The page goes to other people, so it has the dataset's name and not its whole path.
        texts = {
            "title": ", ".join(map(os.path.basename, catalog.locations)),
            "subtitle": summary["env_id"] or "",
            "picked": ""
            if episodes is not None or measured(dataset.episodes).all()
            else _NOT_RANKED,
            "listed": _say_listed(len(listed), len(dataset)),
        }
        page = string.Template(_asset("report.html")).substitute(
            {name: html.escape(printable(text)) for name, text in texts.items()},
            style=_asset("report.css"),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # With no "<" in it, no text can end the element that holds it.
            data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
            facts=_facts(summary),
            plot=data_url("png", figure.getvalue()),
            columns=html_table(column_rows(summary))
            + (html_table(label_rows(summary)) if summary["labels"] else ""),
            parts=html_table(part_rows(summary)),
        )
        temporary.write_bytes(page.encode())


def _shareable_summary(dataset: Dataset) -> dict[str, Any]:
    """Returns the summary without secrets, and with nothing of other episodes than the view's."""
    summary = summarize_dataset(dataset)
    metadata = metadata_of_parts(dataset.catalog, dataset.ids)
    parts = {
        name: summary["parts"][name] | {"metadata": redacted(x, "metadata")}
        for name, x in metadata.items()
    }
    labels = {name: label for name, label in summary["labels"].items() if label["episodes"]}
    return summary | {"parts": parts, "labels": labels}


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text("utf-8")


def _picks(dataset: Dataset, chosen: Dataset | None) -> list[tuple[str, Episode]]:
    """Returns the episodes that get a scrubber, each with its heading."""
    if chosen is None:
        ranks = _ranks(dataset) if dataset else {}
        return [(f"{rank}: episode {dataset[at].id}", dataset[at]) for at, rank in ranks.items()]
    if not isinstance(chosen, Dataset):
        raise TypeError(f"episodes must be a view, such as dataset[[3, 7]], got {chosen!r}")
    if chosen.catalog is not dataset.catalog:
        raise ValueError(
            "episodes must be taken from the dataset of the report. Open it once, and pass "
            "dataset and episodes=dataset[[3, 7]]"
        )
    if not 0 < len(chosen) <= _MAX_SCRUBBERS:
        raise ValueError(
            f"A report shows 1 to {_MAX_SCRUBBERS} episodes, got {len(chosen):,}. Choose some, as "
            "with dataset[[3]] or --episodes 3"
        )
    return [(f"Episode {episode.id}", episode) for episode in chosen]


def _ranks(dataset: Dataset) -> dict[int, str]:
    returns = dataset.episodes["return"]
    candidates = np.flatnonzero(~dataset.episodes["interrupted"] & ~np.isnan(returns))
    order = candidates[np.argsort(returns[candidates], kind="stable")].tolist()
    names = ("Best", "Median", "Worst")
    if not order or returns[order[0]] == returns[order[-1]]:  # as in takes without rewards
        order, names = (order or range(len(dataset)))[::-1], ("First", "Middle", "Last")
    if len(order) == 1:
        return {order[0]: "Only"}
    between = {order[len(order) // 2]: names[1]} if len(order) > 2 else {}
    return {order[-1]: names[0], **between, order[0]: names[2]}


def _listed(dataset: Dataset) -> Array:
    """Returns all episodes, or so many that sorting by return still finds both extremes."""
    if len(dataset) <= _MAX_ROWS:
        return np.arange(len(dataset))
    complete, each = np.flatnonzero(~dataset.episodes["interrupted"]), _MAX_ROWS // 4
    order = complete[np.argsort(dataset.episodes["return"][complete], kind="stable")]
    extremes = np.union1d(order[:each], order[-each:])
    rest = np.setdiff1d(np.arange(len(dataset)), extremes)
    evenly = rest[np.linspace(0, len(rest) - 1, _MAX_ROWS - len(extremes)).astype(int)]
    return np.union1d(extremes, evenly)


def _say_listed(listed: int, total: int) -> str:
    if listed == total:
        return "Click a heading to sort."
    return (
        f"Listed are {listed:,} of {total:,}: the {_MAX_ROWS // 4:,} highest and lowest returns, "
        "and an even sample of the rest. Click a heading to sort."
    )


def _rows(dataset: Dataset) -> list[list[Any]]:
    table, has_labels = dataset.episodes, bool(dataset.catalog.labels)
    return [
        [
            table["id"].item(index),
            as_json_number(table["return"].item(index)),
            table["length"].item(index),
            ending(table, index),
            table["env"].item(index),
            str(table["seed"][index]) if table["seeded"][index] else "",  # too long for a double
            printable(table["part"][index]),
            *([printable(labels_text(labels_of(dataset[index])))] if has_labels else []),
        ]
        for index in range(len(dataset))
    ]


def _facts(summary: dict[str, Any]) -> str:
    def extremes(statistics: dict[str, Any]) -> str:
        text = f"{number_text(statistics['min'])} to {number_text(statistics['max'])}"
        return text + uncounted(statistics)

    unfinished = f"{counted(summary['unfinished'], 'episode')} unfinished"
    raw = sum(column["raw_bytes"] for column in summary["columns"].values())
    facts = [
        ("Episodes", f"{summary['total_episodes']:,}", endings(summary)),
        (
            "Steps",
            f"{summary['total_steps']:,}",
            unfinished if summary["unfinished"] else f"in {counted(len(summary['parts']), 'part')}",
        ),
        ("Mean return", number_text(summary["return"]["mean"]), extremes(summary["return"])),
        ("Mean length", number_text(summary["length"]["mean"]), extremes(summary["length"])),
        ("Stored", size_text(summary["stored_bytes"]), f"{size_text(raw)} raw"),
    ]
    markup = "<div><dt>{}</dt><dd><b>{}</b>{}</dd></div>"
    return "".join(markup.format(*map(html.escape, fact)) for fact in facts)
