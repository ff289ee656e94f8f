"""Taking only the steps of chosen episodes, and handing them to a `Collector`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import NOBODY, Seeds, VectorAdapter
from gym_recorders.envs.finals import Finals, NextFirsts
from gym_recorders.envs.infos import info_of, statistics_keys
from gym_recorders.format.edits import DELETED
from gym_recorders.format.record import STATES
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.choosing import Chooser, Rules
from gym_recorders.recorder.info_capture import InfoCapture
from gym_recorders.recorder.open_rows import OpenRows
from gym_recorders.recorder.progress import Progress
from gym_recorders.recorder.rewards import InfoRewards
from gym_recorders.recorder.step_writer import StepWriter
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.collector import ChosenEpisode, Collector, Message
from gym_recorders.writer.cursor import is_storable_seed
from gym_recorders.writer.entries import Entry, Flattener
from gym_recorders.writer.masked import MaskedKeys
from gym_recorders.writer.part import REWARDS
from gym_recorders.writer.pending import PendingWrite
from gym_recorders.writer.planning import ValueType
from gym_recorders.writer.stretches import Stretch
from gym_recorders.writer.values import REWARDS_KEY, Checked, Columns, ValueCheck

_NOTHING = Stretch(0, {})


@dataclasses.dataclass
class _Call:
    """What a reset or step has staged so far. Its arrays hold envs, or an entry for each."""

    # The episodes that it begins, by env.
    begun: dict[int, ChosenEpisode]
    # The envs whose new states are needed, and those states.
    watched: Array
    states: Columns = dataclasses.field(default_factory=dict)
    # The chosen episodes that take a step, and their rewards.
    stepping: Array = dataclasses.field(default_factory=NOBODY.copy)
    rewards: Array = dataclasses.field(default_factory=NOBODY.copy)
    # Those that it ends, their flags, and their infos for `keep`.
    ending: Array = dataclasses.field(default_factory=NOBODY.copy)
    flags: tuple[Array, Array] = (NOBODY, NOBODY)
    last_infos: list[dict[Any, Any]] = dataclasses.field(default_factory=list)
    # None if the new states are the finals.
    finals: Columns | None = None


@dataclasses.dataclass
class _Infos:
    """What one call returned as infos, and the row that each env has in them."""

    infos: Any
    rows: Array
    count: int


class ChosenWriter(StepWriter):
    """Records the episodes that a `Chooser` picks. It touches no values of the others.

    Args:
        adapter: As for `StepWriter`, like the next three.
        envs: The recorded envs.
        infos: What takes the infos.
        rewards: What takes the rewards.
        rules: Which episodes to record and keep.
        types: Returns the columns that every step has, as far as their values have been seen.
        make_collector: Sets the part up. It is called when the first episode is chosen.
    """

    def __init__(
        self,
        adapter: VectorAdapter,
        envs: Array | None,
        infos: InfoCapture | None,
        rewards: InfoRewards | None,
        rules: Rules,
        types: Callable[[], dict[Keys, ValueType]],
        make_collector: Callable[[], Collector],
    ) -> None:
        super().__init__(adapter, envs, infos, rewards)
        count = adapter.num_envs
        self.masked = MaskedKeys(len(types()))
        self._types = types
        self._make_collector = make_collector
        self._collector: Collector | None = None
        self._chooser = Chooser(rules, adapter.warn_once)
        self._checks: dict[Keys, ValueCheck] = {
            ("rewards",): ValueCheck(("rewards",), REWARDS["rewards",])
        }
        self._is_recorded = np.isin(np.arange(count), np.arange(count) if envs is None else envs)
        self._rows = OpenRows(count)
        self._pending = PendingWrite()
        self._progress = Progress.empty(count)
        self._call: _Call | None = None
        self._has_results = False
        self._went_on = NOBODY
        # The `_Infos` of each env's latest call, which `keep` gets if its episode is cut short.
        self._latest_infos = np.full(count, None)

    @property
    def has_steps(self) -> bool:
        return self._progress.messages > 0

    @property
    def is_on_disk(self) -> bool:
        return self._collector is not None

    @property
    def seconds_waited(self) -> float:
        return self._collector.seconds_waited if self._collector else 0.0

    def get_ready(self) -> None:
        if collector := self._collector:
            collector.raise_error()
            collector.part.get_ready()
            self._pending.finish()
            self.settle()

    def settle(self) -> None:
        self._chooser.ask()

    def interrupt(self, mask: Array | None = None) -> None:
        before = self._progress
        envs = np.flatnonzero((before.numbers >= 0) & (True if mask is None else mask))
        if not envs.size:
            return
        ending = envs[before.lengths[envs] > 0]
        cut = np.ones(len(ending), bool)
        ended = before.mark_ended(ending, ~cut, cut, interrupted=True)
        infos = [
            info_of(latest.infos, latest.rows[env], latest.count) if latest else {}
            for env, latest in zip(ending, self._latest_infos[ending], strict=True)
        ]
        message = Message(NOBODY, _NOTHING, ended, self._rows.take(ending, STATES))
        self._publish(before.after_ending(envs), message, infos, lambda: None)

    def begin_episodes(self, mask: Array, seeds: Seeds, infos: Any) -> Array | None:
        delayed = self.boundaries.reset(mask, infos)
        begun = self._choose(np.flatnonzero(mask & ~delayed), seeds)
        self._call = _Call(begun, watched=np.array(list(begun), np.intp))
        latest = self._progress.latest.copy()
        latest[mask] = None
        self._progress = self._progress._replace(latest=latest)
        return self._call.watched

    def finish_reset(self, states: dict[Keys, Any], infos: Flattener | None) -> None:
        call, self._call = self._call, None
        if call and call.begun:
            call.states = self._checked(states, len(call.watched))
            if self._infos and infos:
                call.states |= self._infos.check(self.masked, infos, call.watched)
            after = self._progress.after_beginning(call.begun)
            latest = after.latest.copy()
            latest[call.watched] = after.episodes[call.watched]
            message = Message(NOBODY, _NOTHING, [], _NOTHING)
            self._publish_call(call, after._replace(latest=latest), message)

    def write_actions(self, capture: Capture, actions: Any) -> None:
        boundaries = self.boundaries
        if boundaries.ended.size and not (boundaries.gap or boundaries.resets_in_step):
            self._go_on_without_reset(boundaries.ended)
        if (
            self._progress.open_count
            and (envs := np.flatnonzero(self._open_in(capture.adapter))).size
        ):
            self._rows.put(envs, self._checked(capture.actions(actions, envs), len(envs)))

    def _go_on_without_reset(self, envs: Array) -> None:
        """Begins episodes at final observations. Only those of recorded episodes are at hand."""
        if envs is not self._went_on:  # each recorder of the stack comes by
            self._went_on, latest = envs, self._progress.latest
            begun = {
                env: episode for env, episode in self._choose(envs, None).items() if latest[env]
            }
            self._progress = self._progress.after_beginning(begun)

    def write_extras(self, entries: list[Entry]) -> None:
        if self._progress.open_count:
            envs = np.flatnonzero(self._open_in(self._adapter))
            rows = self._adapter.positions(envs)
            checked = self.masked.check([entry.select(rows) for entry in entries], strict=True)
            self._rows.put(envs, checked, replacing="extras")

    def _open_in(self, adapter: VectorAdapter) -> Array:
        """Returns a mask of the envs in a recorder's batch that have a chosen episode open."""
        is_open: Array = self._progress.numbers >= 0
        return is_open if adapter.present is None else is_open & adapter.present

    def write_outcome(self, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> None:
        self._call, self._has_results = None, self._adapter.batch_size > 0
        if not self._has_results:  # a pool has only been sent actions
            return
        rewards, terminated, truncated = self._outcome(rewards, terminated, truncated, infos)
        boundaries = self.boundaries
        begun = self._choose(beginning, None) if (beginning := boundaries.beginning).size else {}
        if not (begun or self._progress.open_count):
            return
        is_watched = self._open_in(self._adapter)
        stepping, ending = (
            np.flatnonzero(is_watched),
            boundaries.ended[is_watched[boundaries.ended]],
        )
        if boundaries.resets_in_step:
            is_watched[ending] = False
        is_watched[list(begun)] = True
        self._call = _Call(
            begun,
            watched=np.flatnonzero(is_watched),
            stepping=stepping,
            rewards=self._checks["rewards",](rewards[stepping], len(stepping)),
            ending=ending,
            flags=(terminated[ending], truncated[ending]),
            finals={} if boundaries.resets_in_step else None,
        )
        if self._chooser.asks_keep:
            adapter = self._adapter
            rows = adapter.positions(np.arange(adapter.num_envs))
            self._latest_infos[stepping] = _Infos(adapter.infos(infos), rows, adapter.batch_size)

    def write_states(self, capture: Capture, observations: Any, infos: Any) -> None:
        call, adapter = self._call, capture.adapter
        if call is None:
            return
        if call.watched.size:
            states = capture.states(observations, infos, call.watched)
            call.states |= self._checked(states, len(call.watched))
        if call.finals is not None and call.ending.size:
            call.finals |= self._finals(capture, call.ending, observations, infos)
        if self._infos and self._infos.capture is capture:
            if call.finals is not None and self.boundaries.ended.size:
                finals = Finals(adapter, self.boundaries.ended, observations, infos)
                flat, last = self._infos.split(infos, finals)
                call.finals |= self._infos.check(self.masked, last, call.ending)
            else:
                flat = self._infos.flatten(infos)
            call.states |= self._infos.check(self.masked, flat, call.watched)
        # The outermost recorder comes last, and sees what the agent does.
        call.last_infos = [self._last_info(adapter, infos, env) for env in call.ending]

    def _finals(self, capture: Capture, envs: Array, observations: Any, infos: Any) -> Columns:
        """Returns the finals that a same-step reset has put aside."""
        finals = Finals(capture.adapter, envs, observations, infos)
        found = capture.finals(finals) if finals.known.any() or finals.infos is not None else {}
        if not found:
            return {}
        firsts = capture.finals(NextFirsts(capture.adapter, envs, observations, infos))
        earlier = self._rows.take(envs, STATES).columns
        checked: Columns = {}
        for keys, final in found.items():
            check, before = self._checks[keys], earlier[keys, None].values.copy()
            values, exists = check(final.values, len(envs)), finals.known
            if values.dtype.kind != "O":
                after = check(firsts.get(keys, final).values, len(envs))
                exists = ~self._final_check.missing(finals, final, values, before, after)
            before[exists] = values[exists]
            checked[keys, None] = Checked(before, exists)
        return checked

    def finish_step(self) -> None:
        call, self._call, before = self._call, None, self._progress
        if call:
            after, ended = before.after_step(call.stepping, call.rewards), []
            if call.ending.size:
                ended = after.mark_ended(call.ending, *call.flags)
                after = after.after_ending(call.ending)
            if call.begun:
                after = after.after_beginning(call.begun)
            # Where the step ended an episode, chosen or not, that is the one that labels are for.
            latest, envs = after.episodes.copy(), self.boundaries.ended
            latest[envs] = before.episodes[envs]
            finals = self._finals_of(call) if ended else _NOTHING
            message = Message(before.numbers[call.stepping], self._steps_of(call), ended, finals)
            self._publish_call(call, after._replace(latest=latest), message)
        elif before.latest is not before.episodes and self._has_results:
            self._progress = before._replace(latest=before.episodes)

    def _steps_of(self, call: _Call) -> Stretch:
        if not call.stepping.size:
            return _NOTHING
        steps = self._rows.take(call.stepping)
        steps.columns[REWARDS_KEY] = Checked(call.rewards)
        self._chooser.step_bytes = (
            sum(x.values.nbytes for x in steps.columns.values()) / steps.length
        )
        return steps

    def _publish_call(self, call: _Call, after: Progress, message: Message) -> None:
        def keep_states() -> None:
            self._rows.put(call.watched, call.states, replacing="infos")

        self._collector = self._collector or self._make_collector()
        self._publish(after, message, call.last_infos, keep_states)

    def _finals_of(self, call: _Call) -> Stretch:
        if call.finals is None:
            return Stretch(len(call.watched), call.states).take(
                call.watched.searchsorted(call.ending)
            )
        # Where there is no final, the entry before it repeats.
        absent = np.zeros(len(call.ending), bool)
        earlier = self._rows.take(call.ending, STATES).columns
        repeated = {key: Checked(x.values, absent) for key, x in earlier.items() if key[1] is None}
        return Stretch(len(call.ending), repeated | call.finals)

    def _publish(
        self,
        after: Progress,
        message: Message,
        infos: list[dict[Any, Any]],
        keep_states: Callable[[], None],
    ) -> None:
        collector, number = self._collector, after.messages
        assert collector
        size = message.steps.nbytes + message.finals.nbytes
        after = after._replace(messages=number + 1, sent_bytes=after.sent_bytes + size)

        def write() -> None:
            keep_states()
            for episode, info in zip(message.ended, infos, strict=True):
                self._chooser.note_ended(episode, info)
            collector.inbox[number] = message
            self._progress = after

        self._pending.run(write)
        collector.make_room(after.sent_bytes)

    def _choose(self, envs: Array, seeds: Seeds) -> dict[int, ChosenEpisode]:
        recorded = envs if self._envs is None else envs[self._is_recorded[envs]]
        chosen = {}
        for number, env in self._chooser.choose(recorded, self._collector):
            seed = seeds[env] if seeds else None
            chosen[env] = ChosenEpisode(number, env, seed if is_storable_seed(seed) else None)
        return chosen

    def _checked(self, batches: dict[Keys, Any], count: int) -> Columns:
        for keys in batches.keys() - self._checks.keys():
            self._checks[keys] = ValueCheck(keys, self._types()[keys])
        return {(keys, None): Checked(self._checks[keys](x, count)) for keys, x in batches.items()}

    def _last_info(self, adapter: VectorAdapter, infos: Any, env: int) -> dict[Any, Any]:
        """Returns, for `keep`, an env's info of the step that has ended its episode."""
        if not self._chooser.asks_keep:
            return {}
        row, count = adapter.positions(np.array([env])).item(), adapter.batch_size
        info = info_of(adapter.infos(infos), row, count)
        if not self.boundaries.resets_in_step:
            return info
        # Without a final info, as in Isaac Lab, the step's own is the nearest there is.
        last = info_of(adapter.finals(None, infos)[1], row, count) or info
        return last | {key: info[key] for key in statistics_keys(adapter) if key in info}

    def edit(self, entries: list[Entry]) -> None:
        latest = self._progress.latest
        for entry in entries:
            envs = np.flatnonzero(self._adapter.spread(entry.mask()))
            for env, row in zip(envs, self._adapter.positions(envs), strict=True):
                if episode := latest[env]:
                    episode.fields[entry.keys] = entry.values[row : row + 1].copy()
                    if episode.is_kept is False and DELETED not in episode.fields:
                        self._adapter.warn_once(
                            "label() came too late: keep= has rejected that episode, as a flush() "
                            "asked it first. Label an episode before you flush"
                        )
                    if self._collector and episode.is_kept:
                        self._collector.edited.append(episode)

    def flush(self) -> None:
        if self._collector:
            self._collector.flush()

    def close(self) -> None:
        def end_open_episodes() -> None:
            self._pending.finish()
            self.interrupt()
            self._chooser.ask()

        if self._collector:
            self._collector.close(end_open_episodes)
