"""What each column is called in a LeRobot export, and how `info.json` describes it."""

import dataclasses
from typing import Any

import numpy as np

from gym_recorders.dataset.episode import pieces_of, read
from gym_recorders.format.codecs.mp4 import pixel_format
from gym_recorders.format.kinds import kind_of
from gym_recorders.interop.exporter import Export, Leaf
from gym_recorders.interop.foreign import Names
from gym_recorders.spaces import pixels
from gym_recorders.spaces.leaves import name_of
from gym_recorders.spaces.pixels import as_rgb

DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
INDICES = ("frame_index", "episode_index", "index", "task_index")
# A row for each episode with its final observation, for which LeRobot has no place.
FINALS = "meta/gym_recorders_finals.parquet"

STATE = "observation.state"
TASK = ("extras", "task")
FLAGS = ("next.done", "next.terminated", "next.truncated")
# The columns that an export adds, with their dtypes.
DERIVED = dict.fromkeys(FLAGS, "bool") | {"timestamp": "float32"} | dict.fromkeys(INDICES, "int64")


# LeRobot knows these columns by their names, and they have this dtype.
LANGUAGE_COLUMNS = ("language_persistent", "language_events")
LANGUAGE = "language"

_MAX_AXES = 5
_TIFF_DTYPES = (np.uint16, np.int16, np.float32)
_AXES = ["height", "width", "channels"]


def colour_cameras(export: Export) -> dict[Leaf, Leaf]:
    """Returns the leaves that become colour cameras, each with what `as_rgb` makes of it."""
    cameras = {}
    for leaf in export.leaves:
        is_frame = leaf.is_image and kind_of(leaf.keys).is_seen and leaf.dtype == np.uint8
        if not is_frame or len(leaf.shape) != 3:
            continue
        if 3 in (leaf.shape[0], leaf.shape[2]) or (leaf.shape[2] == 4 and _is_opaque(export, leaf)):
            shape = as_rgb(np.zeros((0, *leaf.shape))).shape[1:]
            cameras[leaf] = dataclasses.replace(leaf, shape=shape)
        else:
            export.notes.append(
                f"{name_of(leaf.keys)} is no camera in LeRobot, as it is neither RGB nor "
                "opaque RGBA with its channels last. Give it three channels with with_columns"
            )
    return cameras


def _is_opaque(export: Export, leaf: Leaf) -> bool:
    """A fourth channel may also be depth, or the newest of four grey frames."""
    stretches = (piece for x in export.dataset for piece in pieces_of(x, [leaf.keys]))
    return all((read(piece, leaf.keys).values[..., 3] == 255).all() for piece in stretches)


def name_columns(export: Export, task_is_label: bool, cameras: dict[Leaf, Leaf]) -> dict[str, Leaf]:
    """Returns the leaves by their names in the export."""
    proposed = {
        leaf: _propose(export, cameras.get(leaf, leaf), task_is_label) for leaf in export.leaves
    }
    usual = dict(proposed)
    for old, new in export.options.rename.items():
        matches = [leaf for leaf in usual if old in (name_of(leaf.keys), usual[leaf])]
        if not matches:
            listed = [name_of(leaf.keys) for leaf in proposed]
            raise ValueError(f"rename has {old!r}, but the columns are {listed}")
        if not (isinstance(new, str) and new) or "/" in new or "\\" in new or new.startswith("."):
            raise ValueError(f'A name in LeRobot has dots, as "{STATE}" does; got {new!r}')
        if new in (*DERIVED, "task"):
            raise ValueError(f"LeRobot reserves the name {new!r}. Choose another")
        proposed[matches[0]] = new
    for new in export.options.rename.values():
        if [*proposed.values()].count(new) > 1:
            raise ValueError(
                f"rename would give two columns the name {new!r}. Rename the other too"
            )

    def propose(leaf: Leaf) -> Names:
        return (proposed[leaf],)

    export.name(propose, [(name,) for name in DERIVED])
    leaves = {names[0]: leaf for names, leaf in export.columns.items()}
    if STATE not in leaves:
        _note_lack_of_state(export)
    return leaves


def _propose(export: Export, leaf: Leaf, task_is_label: bool) -> str:
    inner = ".".join(leaf.inner)
    match leaf.kind:
        case "observations" | "images" if leaf.is_colour or _depth_unit(export, leaf):
            return f"observation.images.{inner.removeprefix('images.') or 'image'}"
        case "observations" | "images":
            return f"observation.{inner or 'state'}"
        case "extras" if leaf.keys == TASK and leaf.is_text and not task_is_label:
            return "task"
        case "extras":  # which a policy would take for its input or output, by their names
            is_taken = inner.startswith(("observation", "action")) or inner in (*DERIVED, "task")
            is_taken |= inner in LANGUAGE_COLUMNS and not _is_language(export, inner)
            return f"extras.{inner}" if is_taken else inner
    head = {"actions": "action", "rewards": "next.reward"}.get(leaf.kind, leaf.kind)
    return ".".join([head, *leaf.inner])


def _is_language(export: Export, name: str) -> bool:
    """Says whether a column is LeRobot's own of that kind, which an import has made JSON of."""
    original = export.original("lerobot").get("features", {}).get(name, {})
    return name in LANGUAGE_COLUMNS and original.get("dtype") == LANGUAGE


def _note_lack_of_state(export: Export) -> None:
    vectors = [
        name_of(leaf.keys)
        for leaf in export.leaves
        if leaf.kind == "observations" and len(leaf.shape) == 1 and not leaf.is_text
    ]
    note = f"There is no {STATE}, which LeRobot's policies need. "
    if not vectors:
        export.notes.append(note + "No observation is a vector; add one with with_columns")
        return
    # A robot's own joints usually have such a name.
    best = max(
        vectors, key=lambda name: any(x in name for x in ("agent", "qpos", "joint", "state"))
    )
    export.notes.append(note + f'Give rename={{"{best}": "{STATE}"}}, or --rename {best}={STATE}')


def _depth_unit(export: Export, leaf: Leaf) -> str | None:
    """Returns the unit of a depth map that TIFF holds exactly, and None for any other column."""
    if not kind_of(leaf.keys).is_seen or leaf.dtype not in _TIFF_DTYPES:
        return None
    name = name_of(leaf.keys)
    return pixels.depth_unit(name, leaf.dtype, leaf.shape, export.dataset.names.get(name))


def describe(export: Export, name: str, leaf: Leaf, fps: float) -> dict[str, Any]:
    """Returns a column's entry among the features of `info.json`."""
    if len(leaf.shape) > _MAX_AXES or 0 in leaf.shape:
        raise ValueError(
            f"{name_of(leaf.keys)} has the shape {leaf.shape}, which LeRobot cannot hold. "
            "Make a copy without it first, with save_dataset(columns=...)"
        )
    about: dict[str, Any]
    if unit := _depth_unit(export, leaf):
        export.notes.append(f"{name} is a depth map in {unit}, stored without loss")
        about = {"is_depth_map": True, "depth_unit": unit}
        return {"dtype": "image", "shape": (*leaf.shape[:2], 1), "names": _AXES, "info": about}
    if not leaf.is_colour:
        dtype = "string" if leaf.is_text else leaf.dtype.name
        dtype = LANGUAGE if leaf.is_text and _is_language(export, name) else dtype
        return {"dtype": dtype, "shape": leaf.shape or (1,), "names": _names(export, name, leaf)}
    feature = {"dtype": "image", "shape": leaf.shape, "names": _AXES}
    if not export.options.video:
        return feature
    export.notes.append(f"{name_of(leaf.keys)} is H.264 video, which is lossy")
    about = dict(zip(_AXES, leaf.shape, strict=True))
    about |= {"codec": "h264", "pix_fmt": pixel_format(leaf.shape), "fps": fps}
    about = {f"video.{key}": value for key, value in about.items()}
    return feature | {"dtype": "video", "info": about | {"is_depth_map": False, "has_audio": False}}


def _names(export: Export, name: str, leaf: Leaf) -> Any:
    original = export.original("lerobot").get("features", {}).get(name, {}).get("names")
    names = export.dataset.names.get(name_of(leaf.keys), original)
    if names is None and len(leaf.shape) == 1 and leaf.kind in ("observations", "actions"):
        return [f"{name.rpartition('.')[2]}_{index}" for index in range(leaf.shape[0])]
    return names
