"""A dataset's summary as rows of text, for the terminal and for the report."""

import json
from typing import Any

from gym_recorders.spaces.leaves import Array, Keys, name_of

_LONGEST_TEXT = 60
# Frames that take more than this share of their raw size, and this many bytes, deserve a hint.
_BARELY_COMPRESSED = (0.5, 2**20)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def endings(summary: dict[str, Any]) -> str:
    kinds = ("terminated", "truncated", "interrupted")
    return ", ".join(f"{summary[kind]:,} {kind}" for kind in kinds if summary[kind])


def spread(statistics: dict[str, Any]) -> str:
    names = ("min", "median", "mean", "max")
    return ", ".join(f"{name} {number(statistics[name])}" for name in names) + uncounted(statistics)


def uncounted(statistics: dict[str, Any]) -> str:
    """Says what the statistics of returns or lengths leave out."""
    counts = {
        "not finite": statistics["not_finite"],
        "interrupted left out": statistics["left_out"],
    }
    return "".join(f"; {count:,} {what}" for what, count in counts.items() if count)


def column_rows(summary: dict[str, Any]) -> list[list[str]]:
    """The first row is the header."""
    return [["column", "dtype", "shape", "raw", "stored", "ratio", "compression"]] + [
        [
            name,
            column["dtype"],
            str(tuple(column["shape"])),
            size(column["raw_bytes"]),
            size(column["stored_bytes"]),
            f"{column['raw_bytes'] / column['stored_bytes']:.1f}"
            if column["stored_bytes"]
            else "-",
            (column["codec"] or ", ".join(column["compression"])) + " (lossy)" * column["lossy"],
        ]
        for name, column in summary["columns"].items()
    ]


def codec_hint(summary: dict[str, Any]) -> str | None:
    """Points to the lossy codecs, if colour frames barely compress without one."""
    share, least = _BARELY_COMPRESSED
    names = [
        name
        for name, column in summary["columns"].items()
        if (column["dtype"], column["shape"][2:], column["lossy"]) == ("uint8", [3], False)
        and column["stored_bytes"] > max(share * column["raw_bytes"], least)
    ]
    if not names:
        return None
    return (
        f"{', '.join(names)}: these frames barely compress. If some loss is fine, "
        "--frame-codec jpeg or h264 on `record`, `copy` or `import` makes camera frames 10 to 50 "
        "times smaller; see docs/guides/cameras.md"
    )


def part_rows(summary: dict[str, Any]) -> list[list[str]]:
    """The first row is the header."""
    return [["part", "envs", "episodes", "steps", "stored", "state", "metadata"]] + [
        [
            name,
            *(f"{part[field]:,}" for field in ("envs", "episodes", "steps")),
            size(part["stored_bytes"]),
            "closed" if part["closed"] else "running or killed",
            json.dumps(part["metadata"], ensure_ascii=False) if part["metadata"] else "",
        ]
        for name, part in summary["parts"].items()
    ]


def label_rows(summary: dict[str, Any]) -> list[list[str]]:
    """The first row is the header."""
    rows = [["label", "episodes", "values"]]
    for name, label in summary["labels"].items():
        values = f"{label['dtype']} of shape {tuple(label['shape'])}"
        if "statistics" in label:
            values = spread(label["statistics"])
        elif "commonest" in label:
            shown = [f"{shortened(text)} ({count:,})" for text, count in label["commonest"].items()]
            more = label["distinct"] - len(shown)
            values = ", ".join(shown) + (f" and {more:,} more" if more else "")
        rows.append([name, f"{label['episodes']:,}", values])
    return rows


def labels_text(labels: dict[Keys, Array]) -> str:
    """Returns one episode's labels in a line. Arrays show only their shapes."""
    texts = {
        name_of(keys[1:]): str(x[0]) if x.ndim == 1 else f"array {x.shape[1:]}"
        for keys, x in labels.items()
    }
    return ", ".join(f"{name}: {shortened(text)}" for name, text in texts.items())


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
