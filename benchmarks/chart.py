"""Draws the chart of docs/performance.md from that page's tables: `python -m benchmarks.chart`."""

import pathlib
import re

import matplotlib as mpl
from matplotlib.figure import Figure

DOCS = pathlib.Path(__file__).parent.parent / "docs"
FRAMES = "MsPacman"
PANELS = {
    "Writing": "Writing a frame (µs)",
    "Reading": "Reading 2,000 frames (ms)",
    "Training": "A shuffled batch of 64 frames (ms)",
}
TOOLS = ["Ours", "TensorStore", "h5py + zstd", "Minari"]


def times(page, section):
    """Returns each tool's time from the first table of a section."""
    text = page.split(f"\n## {section}\n")[1]
    header, row = (
        re.search(rf"^\| {first} \|(.*)\|$", text, re.MULTILINE)[1].split("|")
        for first in ("Frames", FRAMES)
    )
    cells = dict(zip(map(str.strip, header), row, strict=True))
    return [float(cells[tool].strip(" *").replace(",", "")) for tool in TOOLS]


def main():
    page = (DOCS / "performance.md").read_text("utf-8")
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (section, title) in zip(panels, PANELS.items(), strict=True):
        colours = ["#1f6feb", *["#afb8c1"] * (len(TOOLS) - 1)]
        bars = axes.barh(TOOLS, times(page, section), color=colours)
        axes.bar_label(bars, fmt="{:,g}", padding=3)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xticks([])
        axes.margins(x=0.18)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    # With a fixed salt and no date, the file changes only when the figures do.
    with mpl.rc_context({"svg.hashsalt": "chart"}):
        figure.savefig(DOCS / "images/performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
