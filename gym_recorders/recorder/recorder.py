"""Capturing each call of an env once, as a `Step`, and handing it to where it goes."""

import functools
from typing import Any

import numpy as np

from gym_recorders import limits
from gym_recorders.envs.adapter import NOBODY, Seeds, VectorAdapter
from gym_recorders.envs.boundaries import boundaries_of
from gym_recorders.envs.finals import Finals, LastInfos, NextFirsts
from gym_recorders.envs.randomness import UNKNOWN, state_of
from gym_recorders.format.edits import LABELS, RANDOM_STATE
from gym_recorders.recorder.annotations import Annotations
from gym_recorders.recorder.capture import Capture, FinalCheck
from gym_recorders.recorder.chooser import Chooser
from gym_recorders.recorder.destination import Destination
from gym_recorders.recorder.info_capture import InfoCapture
from gym_recorders.recorder.settings import Settings
from gym_recorders.spaces.arrays import Values
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.block import SEED, Columns, Step, copied, is_storable_seed, take
from gym_recorders.writer.schema import Schema

# Those of a step that has nothing of any recorded episode.
_NO_REWARDS = np.zeros(0)


class Recorder:
    """Fills a `Step` as a call passes the captures of a stack, and then publishes it.

    Only `finish_reset` and `finish_step` publish a call's values. After a call that has failed,
    the open episodes are cut. It touches no values of episodes that are not recorded.

    Attributes:
        destination: None until the first episode is recorded, as its frames settle the columns.
        has_reset: Whether a reset has gone through.
    """

    def __init__(self, settings: Settings) -> None:
        self.boundaries = boundaries_of(settings.adapter)
        self.annotations = Annotations(settings.adapter)
        self.destination: Destination | None = None
        self.has_reset = False
        self._settings = settings
        self._adapter = adapter = settings.adapter
        self._outermost = settings.captures[-1]
        self._schema = Schema(settings.types)
        self._infos = next(
            (InfoCapture(x, self._schema) for x in settings.captures if x.infos), None
        )
        self._final_check = FinalCheck(adapter)
        # The recorded envs, and each env's place among them. A `Step` knows only the places.
        self._envs = np.array(settings.env_indices)
        self._places = np.full(adapter.num_envs, -1)
        self._places[self._envs] = np.arange(len(self._envs))
        self._has_all_envs = len(self._envs) == adapter.num_envs
        self._chooser = Chooser(settings.rules, len(self._envs), settings.queues, adapter.warn_once)
        self._step = Step()
        self._clock, self._has_stepped = settings.clock, False
        # The generators of the envs that the call under way resets.
        self._random_states: list[tuple[int, ...]] = []
        # The envs whose recorded episode the last step ended, and those that then went on.
        self._last_ended = self._went_on = NOBODY

    def _in_vector(self, places: Array | None) -> Array | None:
        """Returns the indices in the vector env of some recorded envs. None stands for all."""
        if self._has_all_envs:
            return places
        return self._envs if places is None else self._envs[places]

    def _places_of(self, envs: Array) -> Array:
        """Returns the places of those of some envs that are recorded."""
        if self._has_all_envs:
            return envs
        places: Array = self._places[envs]
        return places[places >= 0]

    def _count(self, places: Array | None) -> int:
        return len(self._envs if places is None else places)

    def _open_in(self, adapter: VectorAdapter) -> Array | None:
        """Returns the envs of the batch at hand that have a recorded episode open."""
        places = self._chooser.open
        if places is None or adapter.present is None:
            return places
        return np.asarray(places[adapter.present[self._envs[places]]])

    def get_ready(self) -> None:
        """Comes before each call of the env, and raises what has gone wrong since the last."""
        if self.destination:
            self.destination.get_ready()
        self._chooser.raise_triggers_error()

    def cut(self, mask: Array | None = None) -> None:
        """Ends the open episodes of some envs, or of all, at their last published step."""
        mask = None if mask is None else mask[self._envs]
        if self.destination:
            self.destination.cut(mask)
        self._chooser.note(ended=np.arange(len(self._envs)) if mask is None else mask)

    def take_random_states(self, envs: Array, *, are_enough: bool = True) -> None:
        """Comes before some envs are reset. With a seed or options, their states are not enough."""
        if reached := self._settings.envs_in_reach:
            recorded = self._envs[self._places_of(envs)].tolist()
            self._random_states = [
                state_of(reached[x]) if are_enough else UNKNOWN for x in recorded
            ]

    def _store_random_states(self, destination: Destination, envs: Array) -> None:
        states, self._random_states = self._random_states, []
        destination.edit(RANDOM_STATE, envs, np.array(states, np.uint64))

    def take_reset(self, mask: Array, infos: Any) -> None:
        """Follows a reset of the innermost env."""
        is_delayed = self.boundaries.reset(mask, infos)[self._envs]
        mask = mask[self._envs]
        beginning = np.flatnonzero(mask & ~is_delayed)
        between = np.union1d(mask.nonzero()[0], self._places_of(self.boundaries.ended))
        begun = self._chooser.choose(beginning, between, self.destination)
        self._step = step = Step(idle=mask.nonzero()[0], begun=begun, seen=begun)
        if self._chooser.is_open is None:
            step.delayed = is_delayed.nonzero()[0]
            step.seen = None if len(begun) == len(mask) else begun

    def finish_reset(self, seeds: Seeds) -> None:
        step = self._step
        if destination := self._destination_for(step):
            destination.begin(step)
            if self._random_states:
                self._store_random_states(destination, step.idle)
            given = [seeds[env] for env in self._envs[step.begun]] if seeds else []
            if seeded := [at for at, seed in enumerate(given) if is_storable_seed(seed)]:
                values = np.array([given[at] for at in seeded], np.uint64)
                destination.edit(SEED, step.begun[seeded], values)
        self._chooser.note(begun=step.begun)
        self.has_reset = True

    def begin_step(self) -> None:
        boundaries = self.boundaries
        boundaries.check_ready()
        if not self._has_stepped:
            self._has_stepped = True
            self._settings.set_clock()
        self._random_states = []
        if boundaries.ended.size and boundaries.gap:
            self.take_random_states(boundaries.ended)
        elif boundaries.ended.size and not boundaries.resets_in_step:
            self._go_on_without_reset(boundaries.ended)
        self._step = Step(self._open_in(self._outermost.adapter))

    def _go_on_without_reset(self, envs: Array) -> None:
        """Begins episodes at final observations. Only those of recorded episodes are at hand."""
        if envs is self._went_on:  # a step has failed before it reached the env
            return
        self._went_on, places = envs, self._places_of(envs)
        begun = self._chooser.choose(places, places, self.destination)
        begun = np.intersect1d(begun, self._last_ended)
        if self.destination and self._chooser.is_open is not None and begun.size:
            states = self.destination.last_states(begun)
            self.destination.begin(Step(seen=begun, states=states, begun=begun))
            self._chooser.note(begun=begun)

    def take_actions(self, capture: Capture, actions: Any) -> None:
        step = self._step
        if count := self._count(step.acting):
            batches = capture.actions(actions, self._in_vector(step.acting))
            columns = self._schema.check(batches, count)
            # The env may change them in place. Those of some envs are copies already.
            step.actions |= copied(columns) if step.acting is None else columns

    def take_extras(self) -> None:
        step, adapter, boundaries = self._step, self._adapter, self.boundaries
        if self.annotations.were_given and adapter.batch_size:
            knows_idle = boundaries.gap and adapter.present is None
            extras = self.annotations.take(boundaries.ended if knows_idle else NOBODY)
            if self._count(step.acting):
                if (envs := self._in_vector(step.acting)) is not None:
                    extras = take(extras, adapter.positions(envs))
                step.actions |= self._schema.check_masked(extras, strict=True)

    def take_outcome(self, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> None:
        """Follows a step of the innermost env, which settles whose states are needed."""
        step, adapter, boundaries = self._step, self._adapter, self.boundaries
        if not adapter.batch_size:  # a pool has only been sent actions
            step.seen = NOBODY
            return
        self._clock.steps += adapter.batch_size
        if self._settings.rewards:
            rewards = np.zeros(adapter.batch_size)
        rewards, terminated, truncated = adapter.outcome(rewards, terminated, truncated)
        ended = self._places_of(boundaries.step(terminated, truncated, infos))
        if self._settings.rewards:
            rewards = self._settings.rewards.of_step(boundaries, infos)
        step.idle = self._places_of(boundaries.idle)
        if self._chooser.tracks_beginnings and boundaries.beginning.size:
            beginning = self._places_of(boundaries.beginning)
            step.begun = self._chooser.choose(beginning, step.idle, self.destination)
        if (is_open := self._chooser.is_open) is not None:
            step.stepping = step.seen = self._open_in(adapter)
            if not (self._count(step.stepping) or step.begun.size):
                step.rewards = _NO_REWARDS
                return
            ended = ended[is_open[ended]]
            if step.begun.size or (boundaries.resets_in_step and ended.size):
                is_seen = np.zeros_like(is_open)
                is_seen[step.stepping] = True
                is_seen[ended], is_seen[step.begun] = not boundaries.resets_in_step, True
                step.seen = is_seen.nonzero()[0]
        if (envs := self._in_vector(step.stepping)) is not None:
            rewards = rewards[envs]
        elif len(self._settings.captures) > 1:
            rewards = rewards.copy()
        step.rewards = self._schema.fit(("rewards",), rewards, len(rewards))
        if ended.size:
            envs = self._in_vector(ended)
            step.ended, step.flags = ended, (terminated[envs], truncated[envs])
            step.finals = {} if boundaries.resets_in_step else None

    def take_states(self, capture: Capture, observations: Any, infos: Any) -> None:
        """Takes what a reset or a step has returned to one capture's wrapper."""
        step, states = self._step, {}
        if step.rewards is _NO_REWARDS:
            return
        envs = self._in_vector(step.seen)
        if count := self._count(step.seen):
            states = self._schema.check(capture.states(observations, infos, envs), count)
        if step.finals is not None:
            step.finals |= self._finals(capture, states, observations, infos)
        restarted = NOBODY
        if self.boundaries.resets_in_step and step.rewards is not None:
            restarted = self.boundaries.ended
        if self._infos and self._infos.capture is capture and (count or step.ended.size):
            columns, finals = self._infos.take(infos, restarted, envs, self._envs[step.ended])
            states |= columns
            if step.finals is not None:
                step.finals |= finals
        if capture is not self._outermost:
            # A wrapper further out may change them in place.
            states = copied(states) if envs is None else states
        elif self._settings.rules.keep and step.rewards is not None and step.rewards.size:
            step.infos_of = LastInfos(capture.adapter, infos, self._envs, restarted).of
        step.states |= states

    def _finals(self, capture: Capture, states: Columns, observations: Any, infos: Any) -> Columns:
        """Returns the finals that a same-step reset has put aside, if they can be trusted."""
        ended, adapter = self._step.ended, capture.adapter
        finals = Finals(adapter, self._envs[ended], observations, infos)
        found = capture.finals(finals) if finals.known.any() or finals.infos is not None else {}
        if not found:
            return {}
        if self._step.seen is None:
            firsts = take(states, ended)
        else:
            nexts = found | capture.finals(NextFirsts(adapter, finals.envs, observations, infos))
            firsts = self._schema.check({keys: x.values for keys, x in nexts.items()}, len(ended))
        checked: Columns = {}
        for keys, final in found.items():
            values, exists = self._schema.fit(keys, final.values, len(ended)), finals.known
            if values.dtype.kind != "O":
                before, after = (
                    functools.partial(self._last_states, keys),
                    firsts[keys, None].values,
                )
                exists = ~self._final_check.missing(finals, final, values, before, after)
            checked[keys, None] = Values(values, exists)
        return checked

    def _last_states(self, keys: Keys) -> Array:
        assert self.destination
        return self.destination.last_states(self._step.ended, (keys, None))[keys, None].values

    def finish_step(self) -> None:
        step = self._step
        if destination := self._destination_for(step):
            if self._count(step.seen) or self._count(step.acting) or step.ended.size:
                destination.add(step)
                if self._random_states:
                    self._store_random_states(destination, step.idle)
            elif step.rewards is not None:
                destination.pass_over()
        if step.rewards is not None:
            self._chooser.note(step.ended, step.begun)
            self._last_ended = step.ended

    def _destination_for(self, step: Step) -> Destination | None:
        if self.destination is None and self._count(step.seen):
            self.destination = self._settings.open(self._schema)
        return self.destination

    def edit(self, fields: Columns) -> None:
        """Sets fields of each env's latest episode, given a value for each row of the batch."""
        adapter = self._adapter
        for (keys, _), values in fields.items():
            places = self._places_of(np.flatnonzero(adapter.spread(values.mask())))
            if self.destination:
                rows = adapter.positions(self._envs[places])
                self.destination.edit(keys, places, values.values[rows])

    def label_failure(self, error: Exception) -> None:
        """Gives the episodes that a step has failed in its error, and their actions."""
        step = self._step
        acting = np.arange(len(self._envs)) if step.acting is None else step.acting
        is_open = ~np.isin(acting, self._places_of(self.boundaries.ended))
        text = f"{type(error).__name__}: {error}"[: limits.MAX_LABEL_BYTES]
        labels: dict[Keys, Array] = {("error",): np.full(len(acting), text, object)}
        for (keys, _), (values, _) in step.actions.items():
            is_small = values.dtype != object and values[:1].nbytes <= limits.MAX_LABEL_BYTES
            if keys[0] == "actions" and is_small:
                labels["error_action", *keys[1:]] = values
        for keys, values in labels.items():
            if self.destination:
                self.destination.edit((LABELS, *keys), acting[is_open], values[is_open])

    def close(self) -> None:
        if self.destination is None:
            self._settings.give_up(was_reset=self.has_reset)
            return
        self.destination.close()
        self.annotations.warn_if_waiting()
        if self._infos and self.destination.has_steps:
            self._infos.warn_of_unseen_keys()
        self._chooser.raise_triggers_error()
