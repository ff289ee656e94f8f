"""Writing a part from flat columns, for `DatasetWriter`, imports and copies."""

import dataclasses
import functools
import itertools
import json
import types
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gym_recorders.envs.specs import storable_spec
from gym_recorders.errors import RecordingWarning
from gym_recorders.format.agreement import schema_of
from gym_recorders.format.codecs.frames import VIDEO_CHUNK_FRAMES
from gym_recorders.format.edits import DELETED, OWN_METADATA, Edit
from gym_recorders.format.kinds import kind_of
from gym_recorders.format.record import CommitRecord
from gym_recorders.format.runs import Run
from gym_recorders.spaces.arrays import Values, same_entries
from gym_recorders.spaces.leaves import Array, Keys, Shape, Space, name_of
from gym_recorders.spaces.serialization import plain_json, storable, to_json
from gym_recorders.stores.locations import Location, open_store
from gym_recorders.writer.block import SEED, Block, Columns, Endings, copied, take
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.given_steps import (
    EpisodeEnd,
    Rollout,
    Stretch,
    frame_type,
    refuse_reset_rows,
)
from gym_recorders.writer.guard import GuardedWriter
from gym_recorders.writer.options import Options, check_fps, check_metadata, check_names
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.part_writer import PartWriter
from gym_recorders.writer.row_buffer import ValueType, types_of
from gym_recorders.writer.schema import Schema

_ONLY_ENV = np.zeros(1, np.intp)
_NOT_FOR_ROLLOUTS = (
    "label() and discard() are for one take at a time, and do not go with add_rollout. Use "
    "label_episodes or delete_episodes afterwards"
)


class BlockWriter(GuardedWriter):
    """Checks stretches or rollouts, and appends each as a block, or else nothing of it.

    It takes the arguments of `DatasetWriter`. The first steps settle the images and the envs.
    `facts` names the optional fields of the table, and `encoded` the columns that come as packets.
    """

    def __init__(
        self,
        path: Location,
        observation_space: Space | None,
        action_space: Space | None,
        *,
        env_spec: Mapping[str, Any] | None = None,
        render_fps: float | None = None,
        names: Mapping[str, Sequence[str]] | None = None,
        facts: Collection[str] = (),
        encoded: Mapping[Keys, ValueType] = types.MappingProxyType({}),
        **options: Any,
    ) -> None:
        self._options = Options.check(options)
        given = {"observations": observation_space, "actions": action_space}
        self.spaces = {kind: storable(x, kind) for kind, x in given.items() if x is not None}
        self._options.frame_codecs.check_spaces(self.spaces)
        documents = {kind: to_json(space) for kind, space in self.spaces.items()}
        self._record = CommitRecord(
            self._options.codec,
            documents.get("observations"),
            documents.get("actions"),
            env_spec=None if env_spec is None else storable_spec(plain_json(dict(env_spec))),
            render_fps=check_fps(render_fps),
            metadata=self._options.metadata,
            env_indices=[0],
            names=check_names(names, self.spaces),
        )
        self._options.sized_for(self._options.frame_codecs.known_of(self.spaces), 1)
        self._part: PartWriter | None = None
        self._facts = facts
        self._encoded = dict(encoded)
        # The labels of an episode that has no step yet.
        self._early_labels: list[Edit] = []
        self._clock = Clock(self._options.first_step or 0)
        self._runs: list[Run] = []
        self._run_numbers: dict[str, int] = {}
        self._schema = Schema(dict)
        self._last_was_rollout = False
        # The observations that the last rollout's last actions led to, if it had them.
        self._led_to: Columns = {}
        # The number of each metadata document in the log, by its JSON.
        self._documents: dict[str, int] = {}
        self._numbers = itertools.count()  # never used twice, also if a write is interrupted
        store = open_store(path, options.get("storage_options"))
        self._folder = PartFolder(store, self._options.part)
        schema = {"observation_space": None, "action_space": None} | schema_of(self._record)
        self._folder.join(self._record, schema, None)
        super().__init__()

    def add_stretch(self, stretch: Stretch) -> None:
        self._run_or_raise(self._add_stretch, *stretch)

    def add_rollout(self, rollout: Rollout) -> None:
        self._run_or_raise(self._add_rollout, *rollout)

    def label(self, labels: Columns) -> None:
        """Labels the open episode, or else the next one."""
        self._run_or_raise(self._label, labels)

    def discard(self) -> None:
        """Hides the open episode, and forgets the labels for the next one."""
        self._run_or_raise(self._discard)

    def start_commit(self) -> None:
        if self._part:
            self._part.thread.start_commit()

    def flush(self) -> None:
        self.check_open()
        if self._part:
            self._part.thread.commit(folding=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _has_started(self) -> bool:
        return self._part is not None

    def _finish(self) -> None:
        if self._part:
            self._part.close()
        else:
            self._folder.close_empty(self._record)
        if self._early_labels:
            _warn(
                "The last labels are not stored, as no take followed. Label a take before its end"
            )

    def _add_stretch(
        self, batches: dict[Keys, Any], masked: Columns, end: EpisodeEnd | None, phase: int | None
    ) -> None:
        length = len(batches["rewards",])
        continues = self._get_ready(batches, (length, 1), is_rollout=False)
        if end and not length and not continues:
            raise ValueError("An episode needs at least one step")
        checked: Columns = {}
        for keys, batch in batches.items():
            if count := len(batch) if hasattr(batch, "__len__") else length:
                checked[keys, None] = Values(self._schema.fit(keys, batch, count))
        edits = self._edits(end, length - 1) if end else []
        checked |= self._schema.check_masked(masked, strict=True)
        endings = None
        if end:
            is_cut = end.interrupted or not (end.terminated or end.truncated)
            flags = np.array([end.terminated]), np.array([end.truncated or is_cut])
            finals = {
                key: x.at(slice(length, None))
                for key, x in checked.items()
                if len(x.values) > length
            }
            facts = self._clock.now(length) | self._run_number(end.run) | {**end.facts}
            endings = Endings(length, _ONLY_ENV, *flags, is_cut, finals, facts)
        part = self._open_part(1)
        if length or end:
            steps = take(checked, (slice(length), None)) if length else {}
            if phase is not None and not continues:
                _pad(part, steps, (phase - part.rows) % VIDEO_CHUNK_FRAMES)
            part.append(Block(length, steps, endings, {}, self._early_labels + edits))
            self._early_labels = []
        self._clock.steps += length
        for edit in edits:
            # A rolling part may lose the edit that has the document.
            if edit.document is not None and not self._options.keep_last_bytes:
                self._documents[json.dumps(edit.document)] = edit.values.item()

    def _label(self, labels: Columns) -> None:
        edits = _as_edits(labels, 0)
        if part := self._part_with_open_take():
            for edit in edits:
                part.edit(edit.field, _ONLY_ENV, edit.values)
        else:
            self._early_labels += edits

    def _discard(self) -> None:
        if part := self._part_with_open_take():
            part.edit(DELETED, _ONLY_ENV, np.ones(1, bool))
            part.cut()
        elif not self._early_labels:
            _warn("discard() found no open take. One that has ended stays: use delete_episodes")
        self._early_labels = []

    def _part_with_open_take(self) -> PartWriter | None:
        if self._part is None:
            return None
        self._part.get_ready()
        is_open = bool(self._part.open_envs().size)
        if self._part.envs > 1 or (is_open and self._last_was_rollout):
            raise ValueError(_NOT_FOR_ROLLOUTS)
        return self._part if is_open else None

    def _run_number(self, run: Run | None) -> dict[str, int]:
        if run is None:
            return {}
        if (text := json.dumps(run)) not in self._run_numbers:
            self._runs.append(run)
            self._run_numbers[text] = len(self._runs) - 1
        return {"run": self._run_numbers[text]}

    def _edits(self, end: EpisodeEnd, row: int) -> list[Edit]:
        rows = np.array([row])
        edits = _as_edits(end.labels, row)
        edits += [edit._replace(envs=_ONLY_ENV, starts=rows) for edit in end.edits]
        if end.seed is not None:
            edits.append(Edit(SEED, _ONLY_ENV, rows, np.array([end.seed], np.uint64)))
        metadata = None if end.metadata is None else check_metadata(end.metadata)
        if metadata not in (None, self._options.metadata):
            known = self._documents.get(json.dumps(metadata))
            number = np.array([next(self._numbers) if known is None else known], np.int64)
            document = metadata if known is None else None
            edits.append(Edit(OWN_METADATA, _ONLY_ENV, rows, number, document=document))
        return edits

    def _add_rollout(
        self,
        batches: dict[Keys, Any],
        following: dict[Keys, Any],
        masked: Columns,
        terminated: Array,
        truncated: Array,
    ) -> None:
        shape = terminated.shape
        if self._early_labels:
            raise ValueError(_NOT_FOR_ROLLOUTS)
        self._get_ready(batches, shape, is_rollout=True)
        steps, after = self._schema.check(batches, *shape), self._schema.check(following, *shape)
        for key, (values, present) in self._schema.check_masked(masked, strict=True).items():
            values = values.reshape(*shape, *values.shape[1:])
            steps[key] = Values(values, None if present is None else present.reshape(shape))
        if not shape[0]:
            return
        refuse_reset_rows(steps, after, terminated | truncated)
        part, was_reset = self._open_part(shape[1]), np.zeros((shape[0] + 1, shape[1]), bool)
        for key, (values, _) in after.items():
            was_reset[1:-1] |= ~same_entries(values[:-1], steps[key].values[1:], leading_axes=2)
        for key, (values, _) in self._led_to.items():
            was_reset[0] |= ~same_entries(values, steps[key].values[0])
        part.cut(was_reset[0])
        is_cut = was_reset[1:] & ~(terminated | truncated)
        ends = rows, envs = np.nonzero(terminated | truncated | is_cut)
        flags = terminated[ends], (truncated | is_cut)[ends], is_cut[ends]
        facts = self._clock.now((rows + 1) * shape[1])
        endings = Endings(rows + 1, envs, *flags, take(after, ends), facts) if rows.size else None
        self._led_to = copied(take(after, -1))
        part.append(Block(shape[0], steps, endings, self._led_to, []))
        self._clock.steps += terminated.size

    def _get_ready(self, batches: dict[Keys, Any], shape: Shape, *, is_rollout: bool) -> bool:
        """Refuses steps of another kind than the earlier ones. Returns whether any are open."""
        length, envs = shape
        images = {
            keys: self._encoded.get(keys) or frame_type(keys, x, 1 + is_rollout)
            for keys, x in batches.items()
            if keys[0] == "images"
        }
        part, last_was_rollout = self._part, self._last_was_rollout
        if part is None:
            self._schema = Schema((types_of(self.spaces) | images | self._encoded).copy)
            self._last_was_rollout = is_rollout
            return False
        if envs != part.envs:
            raise ValueError(
                f"This writer has steps of {part.envs} envs, and got those of {envs}. Use another "
                "DatasetWriter for them; it can have the same path"
            )
        known = [keys for keys in self._schema.declared if keys[0] == "images"]
        if images.keys() - known or (length and len(images) < len(known)):
            raise ValueError(
                f"Got the images {[name_of(keys[1:]) for keys in images]}, "
                f"but earlier steps had {[name_of(keys[1:]) for keys in known]}"
            )
        part.get_ready()
        has_open_episodes = bool(part.open_envs().size)
        if has_open_episodes and is_rollout != last_was_rollout:
            raise ValueError(
                f"{'add_rollout' if last_was_rollout else 'add_steps'} has left an episode open, "
                "which these steps would be joined to. End it first, or use another DatasetWriter; "
                "it can have the same path"
            )
        self._last_was_rollout = is_rollout
        return has_open_episodes

    def _open_part(self, envs: int) -> PartWriter:
        """Up to here, a writer that meets bad input leaves no trace."""
        if self._part is None:
            record = dataclasses.replace(self._record, env_indices=list(range(envs)))
            self._part = PartWriter(
                self._folder,
                record,
                self._schema.declared,
                self._options,
                self._clock,
                self._facts,
                functools.partial(_runs_field, self._runs),
            )
        return self._part


def _warn(message: str) -> None:
    warnings.warn(message, RecordingWarning, stacklevel=2)


def _as_edits(labels: Columns, row: int) -> list[Edit]:
    rows = np.array([row])
    return [Edit(keys, _ONLY_ENV, rows, x.values.copy()) for (keys, _), x in labels.items()]


def _pad(part: PartWriter, like: Columns, rows: int) -> None:
    """Appends empty rows that belong to no episode."""
    if rows:
        empty = {
            key: Values(np.full((rows, *x.shape[1:]), b"" if x.dtype == object else 0, x.dtype))
            for key, (x, _) in like.items()
            if not kind_of(key[0]).has_mask
        }
        part.append(Block(rows, empty, None, {}, [], idle=_ONLY_ENV))


def _runs_field(runs: list[Run]) -> dict[str, Any]:
    return {"runs": runs.copy()}
