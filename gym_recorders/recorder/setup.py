"""What the recorders of one stack settle between them before the first reset."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from gym_recorders.envs.pools import PoolAdapter
from gym_recorders.envs.specs.describing import describe_env, describe_spaces, render_fps
from gym_recorders.format.record import CommitRecord
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.choosing import RULE_NAMES, Rules
from gym_recorders.recorder.chosen_writer import ChosenWriter
from gym_recorders.recorder.info_capture import InfoCapture
from gym_recorders.recorder.rewards import InfoRewards
from gym_recorders.recorder.row_writer import RowWriter
from gym_recorders.recorder.stack_warnings import warn_if_normalized, warn_if_stored_twice
from gym_recorders.spaces.leaves import Keys, Space, name_of
from gym_recorders.stores.local import LocalStore
from gym_recorders.writer.codec_choice import CodecChoice
from gym_recorders.writer.collector import Collector
from gym_recorders.writer.options import Options, check_fps, check_names
from gym_recorders.writer.part import PartWriter
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.planning import ValueType

# The options that only the wrappers have.
_OWN_OPTIONS = ("env_indices", "render_fps", "names", "rewards", *RULE_NAMES)


class Setup:
    """The captures, options and folder of one recording. Its group makes its writer through it.

    Args:
        captures: One for each recorder, the innermost first.
        given: The options of all of them.
        folder: The folder so far, which another is taken for if the part has been named since.

    Attributes:
        envs: The recorded envs, or None for all.
    """

    def __init__(self, captures: list[Capture], given: dict[str, Any], folder: PartFolder) -> None:
        self.captures = captures
        self.adapter = inner = captures[0].adapter
        self.rules = Rules.check(given)
        self._given = given
        self._options = options = Options.check(
            {name: value for name, value in given.items() if name not in _OWN_OPTIONS}, _OWN_OPTIONS
        )
        indices = given.get("env_indices", list(range(inner.num_envs)))
        self.envs = None if len(indices) == inner.num_envs else np.array(indices)
        self.infos = next((InfoCapture(capture) for capture in captures if capture.infos), None)
        self._rewards = InfoRewards(inner, given["rewards"]) if "rewards" in given else None
        if any(capture.adapter.ignores_terminations for capture in captures):
            inner.ignore_terminations()
        transformed = [kind for capture in captures for kind in capture.transforms]
        if self._rewards:
            transformed.append("rewards")
        if inner.ignores_terminations:
            transformed.append("terminations")
        schema: dict[str, Any] = {}
        spaces: dict[str, Space] = {}
        for capture in captures:
            schema |= capture.schema  # of images, the newest: the others have been checked
            spaces |= capture.spaces
        options.frame_codecs.check_spaces(spaces)
        # Names may be for the spaces of a recorder that is still to come.
        self._names = functools.partial(check_names, given.get("names"), spaces)
        self._record = CommitRecord(
            options.codec,
            schema.get("observation_space"),
            schema.get("action_space"),
            env_spec=describe_env(inner, transformed),
            env_spaces=describe_spaces(inner),
            render_fps=check_fps(given.get("render_fps")) or render_fps(inner),
            autoreset_mode=inner.mode.value,
            metadata=options.metadata,
            env_indices=indices,
            names=self._names() if spaces else {},
        )
        self._warn(captures[-1])
        self.folder = folder
        if options.part not in (None, folder.name):
            self.folder = PartFolder(folder.store, options.part)
        self.folder.join(self._record, schema, folder)

    def _warn(self, newest: Capture) -> None:
        warn_if_stored_twice(self.captures)
        if len(self.captures) == 1 and not self._rewards:
            warn_if_normalized(self.adapter, "rewards")
        if "observations" in newest.spaces:
            warn_if_normalized(newest.adapter, "observations")

    def joined_by(self, capture: Capture, given: dict[str, Any]) -> Setup:
        """Returns the setup with one more recorder around the others."""
        location = self.folder.store.location
        for other in self.captures:
            if twice := set(other.names) & set(capture.names):
                raise ValueError(
                    f"Two recorders would both write {name_of(max(twice))} to {location}"
                )
            theirs = (other.adapter.num_envs, other.adapter.mode)
            ours = (capture.adapter.num_envs, capture.adapter.mode)
            if theirs != ours:
                raise ValueError(
                    f"The recorders of {location} disagree on num_envs or autoreset_mode: "
                    f"{theirs} and {ours}"
                )
        codecs = self._options.frame_codecs.merged(CodecChoice.parse(given.get("frame_codec")))
        merged = {"frame_codec": codecs} if codecs else {}
        for name in (given.keys() & self._given.keys()) - merged.keys():
            if given[name] != self._given[name]:
                secret = name == "storage_options"
                values = "" if secret else f": {self._given[name]!r} and {given[name]!r}"
                raise ValueError(f"The recorders of {location} conflict in {name}{values}")
        return Setup([*self.captures, capture], self._given | given | merged, self.folder)

    @property
    def chooses(self) -> bool:
        """Whether episodes are collected one by one, and not written as rows of all envs."""
        return self.rules != Rules() or isinstance(self.adapter, PoolAdapter)

    def row_writer(self) -> RowWriter:
        """Call it once the captures have seen the first states."""
        record = dataclasses.replace(self._record, names=self._names())
        part = PartWriter(self.folder, record, self._types(), self._options)
        return RowWriter(part, self.adapter, self.envs, self.infos, self._rewards)

    def chosen_writer(self) -> ChosenWriter:
        self._names()
        # The first chosen episode may be hours away, so a misspelt camera is refused now.
        self._options.frame_codecs.check_cameras([x for c in self.captures for x in c.names])
        return ChosenWriter(
            self.adapter,
            self.envs,
            self.infos,
            self._rewards,
            self.rules,
            self._types,
            self._collector,
        )

    def _types(self) -> dict[Keys, ValueType]:
        return {keys: value for capture in self.captures for keys, value in capture.types().items()}

    def _collector(self) -> Collector:
        indices, options, store = self._record.env_indices, self._options, self.folder.store
        # One episode does not follow from the one before, as it would after an autoreset.
        record = dataclasses.replace(
            self._record, env_indices=indices[:1], autoreset_mode=None, names=self._names()
        )
        # The collector and the part share the memory, and the time until an episode is durable.
        share, wait = options.buffer_bytes // 2, min(options.flush_interval / 10, 0.5)
        halved = dataclasses.replace(
            options, buffer_bytes=share, flush_interval=options.flush_interval - wait
        )
        part = PartWriter(
            self.folder, record, self._types(), halved, keeps_vector_envs=len(indices) > 1
        )
        part.start()
        # The system's temporary folder may be in memory.
        is_local = isinstance(store, LocalStore)
        return Collector(
            part, share, wait, f"{store.location}/{self.folder.folder}" if is_local else None
        )

    def give_up(self, *, was_reset: bool) -> None:
        """Ends a recording that has nothing. If it has run, its spaces stay in the dataset."""
        if was_reset:
            self.folder.close_empty(self._record)
        else:
            self.folder.release()
