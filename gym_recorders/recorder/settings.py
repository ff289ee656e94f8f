"""What the recorders of one stack settle between them before the first reset."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from gym_recorders.envs.pools import PoolAdapter
from gym_recorders.envs.randomness import envs_in_reach
from gym_recorders.envs.specs import describe_env, describe_spaces, render_fps, storable_spec
from gym_recorders.format.record import CommitRecord
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.chooser import RULE_NAMES, Rules
from gym_recorders.recorder.destination import Destination, Target
from gym_recorders.recorder.info_capture import InfoRewards
from gym_recorders.recorder.placement import warn_if_changed, warn_if_stored_twice
from gym_recorders.spaces.leaves import Keys, Space, name_of
from gym_recorders.writer.clock import Clock
from gym_recorders.writer.episode_queue import EpisodeQueue
from gym_recorders.writer.episode_sorter import EpisodeSorter
from gym_recorders.writer.options import CodecChoice, Options, check_fps, check_names
from gym_recorders.writer.part_folder import PartFolder
from gym_recorders.writer.part_writer import PartWriter
from gym_recorders.writer.row_buffer import ValueType
from gym_recorders.writer.schema import Schema

# The options that only the wrappers have.
_OWN_OPTIONS = ("env_indices", "render_fps", "names", "rewards", *RULE_NAMES)


class Settings:
    """The captures, options and folder of one recording. Making one checks it against the dataset.

    Args:
        captures: One for each recorder, the innermost first.
        given: The options of all of them.
        target: Where they write to.
        folder: The current folder. It is replaced if `part=` names another.

    Attributes:
        rewards: What takes the rewards from the infos, unless they are the env's own.
        queues: Whether episodes are stored one after another, and not as rows of all envs.
    """

    def __init__(
        self,
        captures: list[Capture],
        given: dict[str, Any],
        target: Target,
        folder: PartFolder | None = None,
    ) -> None:
        self.captures, self._target = captures, target
        self.adapter = inner = captures[0].adapter
        self.rules = Rules.check(given)
        self._given = given
        self._options = options = Options.check(
            {name: value for name, value in given.items() if name not in _OWN_OPTIONS}, _OWN_OPTIONS
        )
        self.env_indices: list[int] = given.get("env_indices", list(range(inner.num_envs)))
        self._chooses = bool(self.rules.episode_trigger or self.rules.keep)
        self.queues = self._chooses or isinstance(inner, PoolAdapter)
        self.clock = Clock(options.first_step or 0)
        self.envs_in_reach = envs_in_reach(inner)
        self.rewards = InfoRewards(inner, given["rewards"]) if "rewards" in given else None
        if any(capture.adapter.ignores_terminations for capture in captures):
            inner.ignore_terminations()
        transformed = [kind for capture in captures for kind in capture.transforms]
        if self.rewards:
            transformed.append("rewards")
        if inner.ignores_terminations:
            transformed.append("terminations")
        schema: dict[str, Any] = {}
        spaces: dict[str, Space] = {}
        for capture in captures:
            schema |= capture.schema  # of images, the newest: the others have been checked
            spaces |= capture.spaces
            options.frame_codecs.check_spaces(capture.settled_spaces)
        settled = {kind: x for capture in captures for kind, x in capture.settled_spaces.items()}
        options.sized_for(options.frame_codecs.known_of(settled), self._lanes)
        # Names may be for the spaces of a recorder that is still to come.
        self._names = functools.partial(check_names, given.get("names"), spaces)
        self._record = CommitRecord(
            options.codec,
            schema.get("observation_space"),
            schema.get("action_space"),
            env_spec=storable_spec(describe_env(inner, transformed)),
            env_spaces=describe_spaces(inner),
            render_fps=check_fps(given.get("render_fps")) or render_fps(inner),
            autoreset_mode=inner.mode.value,
            metadata=options.metadata,
            env_indices=self.env_indices,
            names=self._names() if spaces else {},
        )
        if not target.feed:  # a replay buffer is meant to hold what the agent is given
            self._warn(captures[-1])
        self.folder = folder
        if target.store and (folder is None or options.part not in (None, folder.name)):
            self.folder = PartFolder(target.store, options.part)
        if self.folder:
            self.folder.join(self._record, schema, folder)

    @property
    def _lanes(self) -> int:
        return 1 if self.queues else len(self.env_indices)

    def set_clock(self) -> None:
        """Comes before the first step, and asks the trainer unless `first_step` has said."""
        if self._options.first_step is None:
            self.clock.steps = self.adapter.steps_of_trainer()

    def _warn(self, newest: Capture) -> None:
        warn_if_stored_twice(self.captures)
        if len(self.captures) == 1 and not self.rewards:
            warn_if_changed(self.adapter, "rewards")
        if "observations" in newest.spaces:
            warn_if_changed(newest.adapter, "observations")

    def joined_by(self, capture: Capture, given: dict[str, Any]) -> Settings:
        """Returns the settings with one more recorder around the others."""
        location = self._target.location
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
        return Settings(
            [*self.captures, capture], self._given | given | merged, self._target, self.folder
        )

    def finalize(self) -> None:
        """Settles the names at the first reset, as the first recorded episode may be hours away."""
        self._record = dataclasses.replace(self._record, names=self._names())
        self._options.frame_codecs.check_cameras([x for c in self.captures for x in c.names])

    def types(self) -> dict[Keys, ValueType]:
        return {keys: value for capture in self.captures for keys, value in capture.types().items()}

    def open(self, schema: Schema) -> Destination:
        """Puts the part on disk, and returns what takes the steps."""
        part = self._open_part(schema, self.folder) if self.folder else None
        if self._target.feed:
            return self._target.feed(len(self.env_indices), part)
        assert part
        return part

    def _open_part(self, schema: Schema, folder: PartFolder) -> PartWriter | EpisodeQueue:
        envs, options = self.env_indices, self._options
        record = self._record
        for capture in filter(lambda capture: capture.spaces, self.captures):
            record = dataclasses.replace(record, **capture.schema)
        facts = [*Clock.FACTS, *(["random_state"] if self.envs_in_reach else [])]
        if self.queues:
            # One episode does not follow from the one before, as it would after an autoreset.
            record = dataclasses.replace(record, env_indices=envs[:1], autoreset_mode=None)
            options = dataclasses.replace(options, buffer_bytes=options.buffer_bytes // 2)
            facts += ["place", "vector_env"] if len(envs) > 1 else ["place"]
        part = PartWriter(
            folder,
            record,
            schema.declared,
            options,
            self.clock,
            facts,
            schema.watch_rounding(),
        )
        if not self.queues:
            return part
        holds = self.rules.keep is None  # what `keep` may yet reject must not reach the dataset
        sorter = EpisodeSorter(part, np.array(envs), folder, holds)
        return EpisodeQueue(part, sorter, self.rules.keep, self._chooses, self.adapter.warn_once)

    def give_up(self, *, was_reset: bool) -> None:
        """Ends a recording that has nothing. If it has run, its spaces stay in the dataset."""
        if self.folder and was_reset:
            self.folder.close_empty(self._record)
        elif self.folder:
            self.folder.release()
