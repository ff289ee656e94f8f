"""The commands that show a dataset: info, plot, video, report and view."""

# ruff: noqa: D301 (click needs the \b itself)

import json
import os
from typing import Any

import click

from gym_recorders.cli import options
from gym_recorders.cli.options import chosen_episodes, episodes_option
from gym_recorders.cli.terminal import say
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.display import aligned
from gym_recorders.dataset.opening import open_dataset
from gym_recorders.reader.catalog import Name
from gym_recorders.viewers.plot import save_plot
from gym_recorders.viewers.report.page import save_report
from gym_recorders.viewers.rerun_viewer import view_episodes
from gym_recorders.viewers.summary import (
    codec_hint,
    column_rows,
    endings,
    label_rows,
    part_rows,
    size_text,
    spread,
    summarize_dataset,
)
from gym_recorders.viewers.video import save_video

_SHOWN_PARTS = 20
_SHOWN_METADATA = 60


@click.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print all of it as JSON.")
@options.unfinished
@options.storage
def info(path: str, as_json: bool, **opening: Any) -> None:
    """Show episodes, returns, columns, sizes and parts. It reads no frames.

    \b
    Examples:
      gym-recorders info run.zarr --json
    """
    summary = summarize_dataset(open_dataset(path, **opening))
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    ended = endings(summary)
    facts = [
        ["env", summary["env_id"] or "unknown"],
        ["episodes", f"{summary['total_episodes']:,}" + (f" ({ended})" if ended else "")],
        ["steps", f"{summary['total_steps']:,}"],
        ["return", spread(summary["return"])],
        ["length", spread(summary["length"])],
        ["stored", size_text(summary["stored_bytes"])],
    ]
    if summary["unfinished"]:
        state = "included" if opening["unfinished"] else "left out; see --unfinished"
        facts.insert(2, ["unfinished", f"{summary['unfinished']:,} ({state})"])
    if summary["deleted"]:
        facts.insert(
            2, ["deleted", f"{summary['deleted']:,} (see `restore`; `copy` frees their space)"]
        )
    parts = part_rows(summary)
    for row in parts:
        if len(row[-1]) > _SHOWN_METADATA:
            row[-1] = f"{row[-1][:_SHOWN_METADATA]}... (see --json)"
    say(*aligned(facts), "", *aligned(column_rows(summary)))
    if hint := codec_hint(summary):
        say("", hint)
    if summary["labels"]:
        say("", *aligned(label_rows(summary)))
    say("", *aligned(parts[: _SHOWN_PARTS + 1]))
    if (more := len(summary["parts"]) - _SHOWN_PARTS) > 0:
        say(f"and {more:,} more (see --json)")


@click.command()
@click.argument("path")
@options.output("A .png, .svg or .pdf file.")
@click.option("--by", metavar="NAME", help="A curve for each value of this label or metadata key.")
@options.unfinished
@options.storage
def plot(path: str, output: str, by: str | None, overwrite: bool, **opening: Any) -> None:
    """Plot return and length over the training's steps, with a curve for each run.

    \b
    Examples:
      gym-recorders plot run.zarr -o returns.png
    """
    save_plot(open_dataset(path, **opening), output, by=by, overwrite=overwrite)
    _say_written(output)


@click.command()
@click.argument("path")
@click.option(
    "--episode", type=str, default=0, show_default=True, help="Its id or key. The last one is -1."
)
@options.output("An .mp4 or .gif file.")
@options.column("the first")
@click.option("--fps", type=float, help="Frames a second. The default is the env's frame rate.")
@options.unfinished
@options.storage
def video(
    path: str,
    episode: str,
    output: str,
    overwrite: bool,
    column: str | None,
    fps: float | None,
    **opening: Any,
) -> None:
    """Write an episode's frames as a video.

    \b
    Examples:
      gym-recorders video run.zarr --episode 3 --column images/render -o episode.gif
    """
    chosen = chosen_episodes(open_dataset(path, **opening), episode)
    if len(chosen) != 1:
        raise click.UsageError(f"A video shows one episode, but {episode!r} names {len(chosen)}")
    save_video(chosen[0], output, column=_names(chosen, column), fps=fps, overwrite=overwrite)
    _say_written(output)


@click.command()
@click.argument("path")
@options.output("An .html file.")
@episodes_option("The default is the best, the median and the worst.")
@options.column("all")
@options.unfinished
@options.storage
def report(
    path: str,
    output: str,
    overwrite: bool,
    episodes: str | None,
    column: str | None,
    **opening: Any,
) -> None:
    """Write one page with plots, episodes and frames.

    \b
    Examples:
      gym-recorders report run.zarr -o report.html
    """
    dataset = open_dataset(path, **opening)
    chosen = None if episodes is None else chosen_episodes(dataset, episodes)
    save_report(
        dataset, output, column=_names(dataset, column), overwrite=overwrite, episodes=chosen
    )
    _say_written(output)


@click.command()
@click.argument("path")
@episodes_option("The default is 0.", default="0")
@options.output("Save an .rrd file, and open no viewer.", required=False)
@options.column("all")
@options.unfinished
@options.storage
def view(
    path: str,
    episodes: str,
    output: str | None,
    overwrite: bool,
    column: str | None,
    **opening: Any,
) -> None:
    """Look at episodes in the Rerun viewer: all cameras beside the curves.

    \b
    Examples:
      gym-recorders view run.zarr --episodes 3 -o episode.rrd
    """
    chosen = chosen_episodes(open_dataset(path, **opening), episodes)
    view_episodes(chosen, output, column=_names(chosen, column), overwrite=overwrite)
    if output:
        _say_written(output)


def _names(dataset: Dataset, text: str | None) -> list[Name] | None:
    """Splits the value of `--column` at its commas, unless it is the name of one column."""
    if text is None:
        return None
    return [text] if text in dataset.columns else [*text.split(",")]


def _say_written(output: str) -> None:
    say(f"Wrote {output} ({size_text(os.path.getsize(os.path.expanduser(output)))})")
