"""Writing RLDS datasets that `tfds.builder_from_directory` loads."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders.dataset.episode import Episode
from gym_recorders.interop import manifest
from gym_recorders.interop.containers import tfrecord
from gym_recorders.interop.exporter import Export, Leaf
from gym_recorders.interop.foreign import Names
from gym_recorders.interop.rlds import tfds_features
from gym_recorders.interop.rlds.tfds_features import Feature
from gym_recorders.spaces.leaves import Array, name_of
from gym_recorders.spaces.trees import nest_tree

SHARD_BYTES = 2**28
_FLAG = Feature("none", np.dtype(bool))
_STEP_FLAGS = [("steps", name) for name in ("is_first", "is_last", "is_terminal")]
_DISCOUNT = ("steps", "discount")
_MISSING = ("episode_metadata", "missing_final")


def write(export: Export, path: Path) -> None:
    export.name(_propose, [*_STEP_FLAGS, _MISSING])
    export.note_repeated_finals(name_of(_MISSING))
    derived = dict.fromkeys([*_STEP_FLAGS, _MISSING], _FLAG)
    if not any(names[:2] == _DISCOUNT for names in export.columns):
        derived[_DISCOUNT] = Feature("none", np.dtype(np.float32))
    features = {names: Feature.of(leaf) for names, leaf in export.columns.items()} | derived
    path.mkdir()
    lengths: list[int] = []
    size = 0
    with contextlib.ExitStack() as stack:
        file = None
        for index, episode in export.episodes():
            if file is None or file.tell() >= SHARD_BYTES:
                stack.close()
                file = stack.enter_context((path / str(len(lengths))).open("wb"))
                lengths.append(0)
            size += tfrecord.write(file, _example(export, index, episode, features))
            lengths[-1] += 1
    name = re.sub(r"[^a-z0-9]+", "_", export.target.name.lower()).strip("_")
    name = name if name[:1].isalpha() else "episodes"
    for number in range(len(lengths)):
        shard = f"{name}-train.tfrecord-{number:05}-of-{len(lengths):05}"
        (path / str(number)).rename(path / shard)
    split = {"name": "train", "numBytes": str(size), "shardLengths": list(map(str, lengths))}
    info = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": [split]}
    (path / manifest.FILE).write_text(export.manifest(derived))
    (path / "features.json").write_text(json.dumps(tfds_features.to_json(nest_tree(features))))
    (path / "dataset_info.json").write_text(json.dumps(info))


def _propose(leaf: Leaf) -> Names:
    match leaf.kind:
        case "observations" | "images":
            inner = leaf.inner or ("image" if leaf.is_image else "state",)
            return ("steps", "observation", *inner)
        case "extras" if leaf.is_constant and leaf.inner[:-1][:1] == _MISSING[:1]:
            return leaf.inner
        case "extras":
            is_taken = leaf.inner[0] in ("observation", "action")
            return ("steps", "extras", *leaf.inner) if is_taken else ("steps", *leaf.inner)
    head = {"actions": "action", "rewards": "reward"}.get(leaf.kind, "infos")
    return ("steps", head, *leaf.inner)


def _example(export: Export, index: int, episode: Episode, features: dict[Names, Feature]) -> Any:
    example, size = tfrecord.Example(), 0

    def add(names: Names, values: Array) -> None:
        nonlocal size
        encoded = features[names].encode(values)
        size += sum(map(len, encoded)) if isinstance(encoded[0], bytes) else values.nbytes
        if size > tfrecord.MAX_RECORD_BYTES:
            raise ValueError(
                f"Episode {index} is larger than the 2 GiB that RLDS allows. "
                "Export a view without it, or choose another format"
            )
        stored = example.features.feature[name_of(names)]
        getattr(stored, features[names].field).value.extend(encoded)

    for start, columns in export.stretches(episode, finals=True, padded=True):
        for names, values in columns.items():
            if names[0] == "steps" or not start:
                add(names, values if names[0] == "steps" else values[:1])
    rows = np.arange(len(episode) + 1)
    is_last = rows == len(episode)
    flags = (rows == 0, is_last, is_last & episode.terminations[-1])
    for names, values in zip(_STEP_FLAGS, flags, strict=True):
        add(names, values)
    if _DISCOUNT in features.keys() - export.columns.keys():
        add(_DISCOUNT, np.append(~episode.terminations, False).astype(np.float32))
    add(_MISSING, np.array([index in export.missing]))
    return example
