"""What a dataset holds, as JSON and as rows of text. It comes from tables, records and sizes."""

import collections
import json
import math
from typing import Any

import numpy as np

from gym_recorders.concurrency import run_all
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.display import measured
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.envs.specs import env_id
from gym_recorders.format.paths import MASK_TREES, VALUE_TREES
from gym_recorders.reader.labels import LabelColumn
from gym_recorders.reader.part import PartReader
from gym_recorders.spaces.leaves import Array, Keys, name_of
from gym_recorders.stores.locations import Location

_COMMONEST = 5


def summarize_dataset(dataset: Dataset | Location) -> dict[str, Any]:
    """Describes a dataset as JSON. It lists the files, and reads no frames.

    Returns:
        `total_episodes` and `total_steps`; the counts of `terminated`, `truncated`, `interrupted`
        and `unfinished` episodes; statistics of `return` and `length`; `env_id`, `render_fps`,
        `stored_bytes`, and an entry for each of the `parts`, `columns` and `labels`; the count
        of `deleted` episodes. That count and the sizes of a view
        are those of the whole dataset. The statistics leave interrupted episodes out, unless there
        are no others, and `left_out` says how many.

    Examples:
        >>> import gym_recorders as gr
        >>> summary = gr.summarize_dataset(gr.open_dataset("cartpole.zarr"))
        >>> summary["total_steps"], summary["return"]["max"]
        (72, 10.0)
        >>> summary["columns"]["observations"]["shape"]
        [4]
    """
    dataset = as_dataset(dataset)
    catalog, table = dataset.catalog, dataset.episodes
    parts = catalog.parts
    threads = max((part.store.read_threads for part in parts), default=1)
    sizes = run_all(_folder_sizes, parts, threads)
    owners = dataset.catalog.table["part"][dataset.ids]
    episodes = np.bincount(owners, minlength=len(parts))
    steps = np.bincount(owners, table["length"], len(parts))
    metadata = dataset.metadata
    return {
        "total_episodes": len(dataset),
        "total_steps": dataset.total_steps,
        # Each episode counts under one of these three.
        "terminated": int((table["terminated"] & ~table["interrupted"]).sum()),
        "truncated": int((~table["terminated"] & ~table["interrupted"]).sum()),
        "interrupted": int(table["interrupted"].sum()),
        "unfinished": dataset.catalog.left_out + int(table["unfinished"].sum()),
        "return": _statistics(table["return"], measured(dataset.episodes)),
        "length": _statistics(table["length"], measured(dataset.episodes)),
        "env_id": env_id(dataset.env_spec),
        "render_fps": dataset.render_fps,
        "stored_bytes": sum(of_part.total() for of_part in sizes),
        "parts": {
            name: {
                "episodes": int(episodes[index]),
                "steps": int(steps[index]),
                "envs": len(part.record.env_indices),
                "closed": part.record.closed,
                "stored_bytes": sizes[index].total(),
                "metadata": metadata[name],
            }
            for index, (name, part) in enumerate(zip(catalog.part_names, parts, strict=True))
        },
        "columns": _columns(dataset, sizes),
        "deleted": sum(len(part.deleted) for part in parts),
        "labels": {
            name_of(keys[1:]): _label(label, dataset.ids) for keys, label in catalog.labels.items()
        },
    }


def _folder_sizes(part: PartReader) -> collections.Counter[str]:
    sizes: collections.Counter[str] = collections.Counter()
    for key, size in part.store.sizes(part.folder).items():
        sizes[key.removeprefix(f"{part.folder}/").rpartition("/")[0]] += size
    return sizes


def _statistics(everything: Array, counted: Array) -> dict[str, float | None]:
    """JSON has no NaN or infinity, so these are counted apart."""
    values = everything[counted]
    finite = values[np.isfinite(values)]
    statistics: dict[str, float | None] = {}
    for name in ("min", "median", "mean", "max", "std"):
        with np.errstate(all="ignore"):
            value = float(getattr(np, name)(finite)) if finite.size else math.nan
        statistics[name] = value if math.isfinite(value) else None
    return statistics | {"not_finite": len(values) - len(finite), "left_out": int((~counted).sum())}


def _columns(dataset: Dataset, sizes: list[collections.Counter[str]]) -> dict[str, Any]:
    catalog = dataset.catalog
    raw: collections.Counter[Keys] = collections.Counter()
    stored: collections.Counter[Keys] = collections.Counter()
    codecs = collections.defaultdict(set)
    for part, of_part in zip(catalog.parts, sizes, strict=True):
        for column in part.columns:
            codecs[column.keys].add(part.record.codec.name or "none")
            stored[column.keys] += sum(of_part[path] for path in column.delta_arrays)
            for tree in (*VALUE_TREES, *MASK_TREES):
                path = tree.of(column.path)
                stored[column.keys] += of_part[path]
                if tree in VALUE_TREES and (layout := part.record.arrays.get(path)):
                    rows = max(layout.rows - layout.first, 0)
                    raw[column.keys] += rows * layout.width * layout.item_bytes
    return {
        str(name): {
            "dtype": str(column.info.dtype),
            "shape": list(column.info.shape),
            "is_image": column.info.is_image,
            "raw_bytes": raw[keys],
            "stored_bytes": stored[keys],
            "compression": sorted(codecs[keys]),
            "codec": column.info.codec,
            "lossy": column.info.lossy,
        }
        for name, (keys, column) in zip(dataset.columns, catalog.columns.items(), strict=True)
        if keys in codecs  # terminations and truncations follow from the table
    }


def _label(label: LabelColumn, ids: Array) -> dict[str, Any]:
    """Returns how many episodes have a label, and its commonest values or its range."""
    ids = ids[label.is_set(ids)]
    found: dict[str, Any] = {
        "dtype": str(label.info.dtype),
        "shape": list(label.info.shape),
        "episodes": len(ids),
    }
    if label.is_large:
        return found
    values = label.of_episodes(ids).values
    if values.ndim == 1 and values.dtype.kind in "bO":
        counts = collections.Counter(map(str, values.tolist()))
        return found | {"distinct": len(counts), "commonest": dict(counts.most_common(_COMMONEST))}
    if values.ndim == 1 and values.dtype.kind in "iuf":
        return found | {"statistics": _statistics(values.astype(float), np.ones(len(values), bool))}
    return found


_LONGEST_TEXT = 60
# Frames that take more than this share of their raw size, and this many bytes, deserve a hint.
_BARELY_COMPRESSED = (0.5, 2**20)


def size_text(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def number_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def endings(summary: dict[str, Any]) -> str:
    kinds = ("terminated", "truncated", "interrupted")
    return ", ".join(f"{summary[kind]:,} {kind}" for kind in kinds if summary[kind])


def spread(statistics: dict[str, Any]) -> str:
    names = ("min", "median", "mean", "max")
    return ", ".join(f"{name} {number_text(statistics[name])}" for name in names) + uncounted(
        statistics
    )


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
            size_text(column["raw_bytes"]),
            size_text(column["stored_bytes"]),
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
            size_text(part["stored_bytes"]),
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
