"""Returns and lengths over a run, and their distributions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gym_recorders.dataset.data_frame import labels_and_metadata, run_names
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.display import counted, measured, printable
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.envs.specs import env_id
from gym_recorders.errors import needs_extra
from gym_recorders.spaces.leaves import Array
from gym_recorders.stores.locations import Location
from gym_recorders.stores.outputs import new_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# With more episodes than this, dots would be a blot, so bands of percentiles stand for them.
_MAX_DOTS = 2000
_MAX_GROUPS = 200
_MAX_BINS = 40
_MAX_NAMED_CURVES = 10
# Past this, the span of an axis overflows.
_MAX_VALUE = 1e300
_COLOURS = {"return": "#2563eb", "length": "#0d9488"}
_GREY = "#94a3b8"


def save_plot(
    dataset: Dataset | Location | Sequence[Dataset | Location],
    path: Location,
    *,
    by: str | None = None,
    overwrite: bool = False,
) -> None:
    """Plots return and length over `global_step`, with a curve for each run.

    It needs the extra `plot`. Interrupted episodes count in no curve unless there are no others.

    Args:
        dataset: A dataset, a view, or the path of one. A list of them stands for their union.
        path: A `.png`, `.svg` or `.pdf` file.
        by: A label or a metadata key. There is then a curve for each of its values.
        overwrite: Replace the file if it exists.

    Examples:
        >>> import gym_recorders as gr
        >>> gr.save_plot(gr.open_dataset("cartpole.zarr"), "returns.png")
    """
    dataset = as_dataset(dataset)
    with new_file(path, (".png", ".svg", ".pdf"), overwrite) as temporary:
        figure = draw(dataset, (11, 6), by)
        name = env_id(dataset.env_spec)
        counts = f"{counted(len(dataset), 'episode')}, {counted(dataset.total_steps, 'step')}"
        title = f"{printable(name)}: {counts}" if name else counts
        figure.suptitle(title, x=0.01, ha="left", fontweight="bold", parse_math=False)
        figure.savefig(temporary, dpi=130)


def draw(dataset: Dataset, inches: tuple[float, float], by: str | None = None) -> Figure:
    with needs_extra("plot"):
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter, MaxNLocator
    if not len(dataset):
        raise ValueError("The dataset has no episodes yet. Wait for its writer, or see unfinished")
    table, whole = dataset.episodes, measured(dataset.episodes)
    runs = run_names(dataset.catalog, dataset.ids)
    steps, axis = _steps(table, runs)
    curves = _grouped(runs if by is None else _values_of(dataset, by), steps)
    figure = Figure(inches, layout="constrained")
    grid = figure.subplots(2, 2, sharey="row", width_ratios=[4, 1])
    for (run, spread), (field, colour) in zip(grid, _COLOURS.items(), strict=True):
        values = table[field]
        finite = np.abs(values) < _MAX_VALUE
        is_placed = finite & np.isfinite(steps)
        shown, cut = is_placed & whole, is_placed & ~whole
        for index, (name, own) in enumerate(curves.items()):
            own = own[shown[own]]
            if own.size and len(curves) == 1:
                _draw_run(run, steps[own], values[own], colour)
            elif own.size:
                label = printable(name).replace("$", r"\$") if index < _MAX_NAMED_CURVES else None
                _draw_mean(run, steps[own], values[own], label, f"C{index}")
        if shown.any():
            spread.stairs(*_histogram(values[shown]), orientation="horizontal", fill=True)
            spread.patches[0].set(color=colour, alpha=0.7)
        if 0 < cut.sum() <= _MAX_DOTS and len(dataset) <= _MAX_DOTS:
            run.plot(steps[cut], values[cut], "x", color=_GREY, ms=4, label="interrupted")
        elif cut.any():
            run.plot([], [], " ", label=f"{cut.sum():,} interrupted not shown")
        if not finite.all():
            run.plot([], [], " ", label=f"{(~finite).sum():,} not finite")
        run.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=7 if len(curves) == 1 else 3,
            frameon=False,
            borderpad=0,
        )
        run.set(ylabel=field.capitalize(), xlim=(0, np.nanmax(steps) * 1.01))
        spread.set_xlim(left=0)
        for axes, ticks in [(run, 10), (spread, 3)]:
            axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.spines[["top", "right"]].set_visible(False)
            axes.spines[["left", "bottom"]].set_color(_GREY)
            axes.tick_params(color=_GREY)
            axes.grid(axis="y", color="#e2e8f0")
            axes.set_axisbelow(True)
    grid[1, 0].set_xlabel(axis)
    grid[1, 1].set_xlabel("Episodes")
    return figure


def _steps(table: dict[str, Array], runs: Array) -> tuple[Array, str]:
    """Returns where each episode lies along the axis, and what that is called."""
    if (
        not np.isnan(table["global_step"][~table["unfinished"]]).any()
        and not table["unfinished"].all()
    ):
        return table["global_step"], "Steps of the training"
    steps = np.zeros(len(runs))
    for own in _grouped(runs, steps).values():
        steps[own] = np.cumsum(table["length"][own])
    return steps, "Stored steps"


def _values_of(dataset: Dataset, name: str) -> list[str]:
    known = labels_and_metadata(dataset.catalog, dataset.ids)
    for candidate in (name, f"labels/{name}", f"metadata/{name}"):
        if candidate in known:
            return [f"{name}={value}" for value in known[candidate]]
    raise ValueError(f"There is no label or metadata key {name!r}. There are {list(known)}")


def _grouped(names: Iterable[str], steps: Array) -> dict[str, Array]:
    """Returns the positions of the episodes of each name, in the order of their steps."""
    groups: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        groups.setdefault(name, []).append(position)
    return {name: np.take(own, steps[own].argsort(kind="stable")) for name, own in groups.items()}


def _stretches(steps: Array, values: Array) -> tuple[list[float], list[Array]]:
    """Cuts a curve into stretches, and returns their middles and their values."""
    count = min(max(int(len(values) ** 0.5), 1), _MAX_GROUPS)
    return [x.mean() for x in np.array_split(steps, count)], np.array_split(values, count)


def _draw_mean(axes: Axes, steps: Array, values: Array, label: str | None, colour: str) -> None:
    middles, grouped = _stretches(steps, values)
    axes.plot(middles, [x.mean() for x in grouped], ".-", color=colour, ms=3, lw=1.5, label=label)


def _draw_run(axes: Axes, steps: Array, values: Array, colour: str) -> None:
    middles, grouped = _stretches(steps, values)
    count, groups = len(values), len(grouped)
    if count <= _MAX_DOTS:
        size, alpha = (5, 0.6) if count <= 200 else (3, 0.3)
        axes.plot(steps, values, "o", color=colour, ms=size, mew=0, alpha=alpha, label="episode")
    else:
        bands = np.array([np.percentile(group, [0, 100, 5, 95, 25, 75]) for group in grouped]).T
        for band, (label, alpha) in enumerate([("range", 0.08), ("90%", 0.18), ("50%", 0.3)]):
            low, high = bands[2 * band : 2 * band + 2]
            axes.fill_between(middles, low, high, color=colour, alpha=alpha, lw=0, label=label)
    if groups > 2:
        means = [group.mean() for group in grouped]
        axes.plot(middles, means, color=colour, lw=2, label=f"mean of {count // groups:,}")


def _histogram(values: Array) -> tuple[Array, Array]:
    low, high = float(values.min()), float(values.max())
    bins = min(max(int(2 * len(values) ** 0.5), 5), _MAX_BINS)
    if high - low <= 1e-9 * abs(high):
        half = max(abs(high) * 0.002, 0.01)
        return np.array([len(values)]), np.array([low - half, high + half])
    if max(-low, high) < 2**40 and (values == np.round(values)).all():
        # Each bin holds equally many integers, or the bars would form a comb.
        width = -(-(high - low + 1) // bins)
        return np.histogram(values, np.arange(low - 0.5, high + width, width))
    return np.histogram(values, bins)
