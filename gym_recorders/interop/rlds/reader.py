"""Reading RLDS datasets, as TensorFlow Datasets writes them to TFRecord files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gym_recorders.errors import DatasetError
from gym_recorders.interop import foreign, manifest
from gym_recorders.interop.containers import tfrecord
from gym_recorders.interop.documents import fill, inside, read_json
from gym_recorders.interop.foreign import ForeignEpisode, Names
from gym_recorders.interop.foreign_columns import mapped
from gym_recorders.interop.problems import reading
from gym_recorders.interop.rlds import tfds_features
from gym_recorders.spaces.leaves import Keys, name_of

_KINDS = {"observation": "observations", "action": "actions", "reward": "rewards"}
_SPLIT = {"name": str, "shardLengths?": [int], "filepathTemplate?": str}
_INFO = {"name": str, "fileFormat?": str, "splits": [_SPLIT]}
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class Reader(foreign.Reader):
    """Gives an import the episodes of an RLDS dataset."""

    is_uniform = True

    def __init__(self, source: foreign.Source, files: ExitStack) -> None:
        super().__init__(source, files)
        info = read_json(self.path / "dataset_info.json", _INFO)
        if info.get("fileFormat", "tfrecord") != "tfrecord":
            raise DatasetError(f"{self.path} is in {info['fileFormat']}; only tfrecord is read")
        self._features = self._read_features()
        self.manifest = manifest.find(self.path)
        splits = info.pop("splits")
        self.arguments["metadata"] = {"rlds": info}
        # Each file, its split, and the number of its records.
        self._shards: list[tuple[Path, str, int]] = []
        for split in splits:
            lengths = split.get("shardLengths", [])
            for number, length in enumerate(lengths):
                file = self._shard(info["name"], split, number, len(lengths))
                if not source.skip_damaged:
                    with reading(file):
                        file.stat()
                self._shards.append((file, split["name"], length))
        self._has_splits = len(splits) > 1
        if self._has_splits:
            self.notes.append("The splits follow one another, and extras/split names them")
        self._starts = np.cumsum([0, *(length for *_, length in self._shards)])
        self._offsets: dict[Path, list[int]] = {}
        self.count = int(self._starts[-1])
        self.claims.episodes(self.count)

    def _read_features(self) -> dict[Names, tfds_features.Feature]:
        document = read_json(self.path / "features.json")
        with reading(self.path / "features.json"):
            found = dict(tfds_features.parse(document))
        if not any(names[:1] == ("steps",) for names in found):
            raise DatasetError(
                f"{self.path}/features.json has no steps, so it is not RLDS, or is in the legacy "
                "form of TFDS. Build the dataset again with a current TFDS"
            )
        regular = {n: x for n, x in found.items() if x is not None and x.is_regular}
        for names, feature in regular.items():
            shape = tuple(max(size, 1) for size in (1, *feature.outer, *feature.shape))
            self.claims.array(name_of(names), shape, feature.dtype)
        for names in found.keys() - regular.keys():
            self.notes.append(
                f"{name_of(names)} is left out: its shape varies, or its kind is rare"
            )
        return regular

    def _shard(self, dataset: str, split: Any, number: int, count: int) -> Path:
        name = fill(
            split.get("filepathTemplate", _TEMPLATE),
            self.path / "dataset_info.json",
            DATASET=dataset,
            SPLIT=split["name"],
            FILEFORMAT="tfrecord",
            SHARD_INDEX=f"{number:05}",
            NUM_SHARDS=f"{count:05}",
            SHARD_X_OF_Y=f"{number:05}-of-{count:05}",
        )
        return inside(self.path, name)

    def keys_of(self, names: Names) -> Keys:
        if names[0] != "steps":
            return ("extras", *names)
        if names[1] in _KINDS and (names[1] != "reward" or len(names) == 2):
            return (_KINDS[names[1]], *names[2:])
        return ("extras", *names[1:])

    def episode(self, index: int) -> ForeignEpisode:
        number = int(np.searchsorted(self._starts, index, "right")) - 1
        file, split, length = self._shards[number]
        with reading(file):
            if file not in self._offsets:
                self._offsets[file] = tfrecord.offsets(file)
            offsets, position = self._offsets[file], index - self._starts[number]
            if not position < len(offsets) <= length:
                raise ValueError(f"it has {len(offsets)} episodes, not {length}")
            example = tfrecord.read(file, offsets[position])
        episode, stored = ForeignEpisode(f"episode {index}", 0), example.features.feature
        columns = {}
        for names, feature in self._features.items():
            # TFDS stores a sequence inside a sequence as a ragged tensor, whatever its length.
            keys = [
                key
                for key in (name_of(names), f"{name_of(names)}/ragged_flat_values")
                if key in stored
            ]
            if not keys:
                episode.notes.append(f"{name_of(names)} is left out where an episode lacks it")
            elif not feature.is_empty:
                columns[names] = feature.column(name_of(names), stored[keys[0]], episode.notes)
        rows = max((len(x) for names, x in columns.items() if names[0] == "steps"), default=0)
        for names, feature in self._features.items():
            if feature.is_empty:
                shape = (rows if names[0] == "steps" else 1, *feature.outer, *feature.shape)
                columns[names] = mapped(np.zeros(shape, feature.dtype), np.asarray)
            elif feature.is_optional and names[0] == "steps" and len(columns.get(names, ())) < rows:
                columns.pop(names, None)
                episode.notes.append(
                    f"{name_of(names)} is left out where some steps lack it: TFDS does not say "
                    "which"
                )
        for names, column in columns.items():
            if names[0] == "steps":
                episode.columns[names] = column
            elif len(column):
                episode.constants[names] = column[:1][0]
        if self._has_splits:
            episode.constants["split",] = split
        self._settle_ending(episode)
        return episode

    def _settle_ending(self, episode: ForeignEpisode) -> None:
        lengths = {len(column) for column in episode.columns.values()}
        if len(lengths) > 1:
            raise ValueError(f"its fields disagree on the number of steps: {sorted(lengths)}")
        rows = max(lengths, default=0)
        if not rows:
            return
        flags = {
            name: episode.columns.pop(("steps", name))[:].reshape(rows)
            for name in ("is_first", "is_last", "is_terminal")
            if ("steps", name) in episode.columns
        }
        for name, values in flags.items():
            if (values[1:] if name == "is_first" else values[:-1]).any():
                episode.columns["steps", name] = values
                episode.notes.append(f"Where {name} is set within an episode, it is in extras")
        # Without is_last, an episode was cut short, and its last step is one like the others.
        episode.padded = "is_last" not in flags or bool(flags["is_last"][-1])
        episode.steps = rows - episode.padded
        if "is_terminal" in flags:
            episode.terminated = bool(flags["is_terminal"][-1])
            episode.truncated = episode.padded and not episode.terminated
        if episode.padded and episode.steps and not self.manifest:
            self._keep_last_step(episode)

    def _keep_last_step(self, episode: ForeignEpisode) -> None:
        """RLDS gives the last action and reward no meaning, but many datasets fill them in."""
        for names, column in list(episode.columns.items()):
            if names[1] == "observation":
                continue
            before, last = column[episode.steps - 1 :]
            is_new = names[1] in _KINDS or not np.array_equal(before, last)
            if is_new and (last if isinstance(last, str) else np.any(last)):
                episode.constants["last_step", *names[1:]] = last
                if names[1:] == ("reward",):  # where Open X-Embodiment has that of a success
                    rewards = episode.columns[names] = column[:].astype(np.float64)
                    rewards[-2] += rewards[-1]
                    episode.notes.append("The is_last step's reward is added to the step before it")
                    continue
                episode.notes.append(
                    f"The is_last step gives the final observation. Its {name_of(names[1:])} "
                    f"belongs to no transition, and is in extras/last_step/{name_of(names[1:])}"
                )
