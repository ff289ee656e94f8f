"""Taking only the steps of chosen episodes, and handing them to a `Collector`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gym_recorders.envs.adapter import Seeds, VectorAdapter
from gym_recorders.envs.boundaries import NOBODY
from gym_recorders.envs.finals import Finals, NextFirsts
from gym_recorders.envs.infos import info_of, statistics_keys
from gym_recorders.recording.capture import Capture
from gym_recorders.recording.choosing import Chooser, Rules
from gym_recorders.recording.info_capture import InfoCapture
from gym_recorders.recording.open_rows import OpenRows
from gym_recorders.recording.step_writer import StepWriter
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writing.collector import ChosenEpisode, Collector, Message
from gym_recorders.writing.entries import Entry, Flattener
from gym_recorders.writing.masked import MaskedKeys
from gym_recorders.writing.part import REWARDS
from gym_recorders.writing.pending import PendingWrite
from gym_recorders.writing.planning import ValueType
from gym_recorders.writing.stretches import Stretch
from gym_recorders.writing.values import REWARDS_KEY, Checked, Columns, ValueCheck

_NOTHING = Stretch(0, {})


class _Progress(NamedTuple):
    """Each env's open episode. A call replaces it whole, so a signal handler never sees half."""

    # For each env: its open `ChosenEpisode` or None, and the episode of its latest call or None.
    episodes: Array
    latest: Array
    # For each env: that open episode's number or -1, and its length and return so far.
    numbers: Array
    lengths: Array
    returns: Array
    open_count: int = 0
    # What the collector has been sent.
    messages: int = 0
    sent_bytes: int = 0


@dataclasses.dataclass
class _Call:
    """What a reset or step has staged so far. Its arrays hold positions in the env's batch."""

    # The chosen episodes that take a step, and their rewards.
    stepping: Array
    rewards: Array
    # Those that it ends, and their flags.
    ending: Array
    terminated: Array
    truncated: Array
    # Those that it begins, by position.
    begun: dict[int, ChosenEpisode]
    # The envs whose new states are needed, and those states.
    watched: Array
    states: Columns = dataclasses.field(default_factory=dict)
    # None if the new states are the finals.
    finals: Columns | None = None
    last_infos: list[dict[Any, Any]] = dataclasses.field(default_factory=list)


class ChosenWriter(StepWriter):
    """Records the episodes that a `Chooser` picks. It touches no values of the others.

    Args:
        adapter: See `StepWriter`.
        envs: See `StepWriter`.
        infos: See `StepWriter`.
        rules: Which episodes to record and keep.
        types: Returns the columns that every step has, as far as their values have been seen.
        make_collector: Sets the part up. It is called when the first episode is chosen.
    """

    def __init__(
        self,
        adapter: VectorAdapter,
        envs: Array | None,
        infos: InfoCapture | None,
        rules: Rules,
        types: Callable[[], dict[Keys, ValueType]],
        make_collector: Callable[[], Collector],
    ) -> None:
        super().__init__(adapter, envs, infos)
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
        nobody, zeros = np.full(count, None), np.zeros(count, np.int64)
        self._progress = _Progress(nobody, nobody, zeros - 1, zeros, np.zeros(count))
        self._call: _Call | None = None
        self._went_on = NOBODY
        # What the latest call returned as its infos, for the episodes that the next may cut short.
        self._latest_infos: Any = None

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
        ended = self._describe(before, ending, ~cut, cut, interrupted=True)
        infos = [self._info_for_keep(self._latest_infos, env) for env in ending]
        message = Message(NOBODY, _NOTHING, ended, self._rows.states(ending))
        self._publish(_without(before, envs), message, infos, lambda: None)

    def begin_episodes(self, mask: Array, seeds: Seeds, infos: Any) -> Array | None:
        delayed = self.boundaries.reset(mask, infos)
        begun = self._choose(np.flatnonzero(mask & ~delayed), seeds)
        self._call = _Call(
            NOBODY, NOBODY, NOBODY, NOBODY, NOBODY, begun, np.array(list(begun), np.intp)
        )
        self._latest_infos = infos
        latest = np.where(mask, None, self._progress.latest)  # type: ignore[call-overload]
        self._progress = self._progress._replace(latest=latest)
        return self._call.watched

    def finish_reset(self, states: dict[Keys, Any], infos: Flattener | None) -> None:
        call, self._call = self._call, None
        if call and call.begun:
            call.states = self._checked(states, len(call.watched))
            if self._infos and infos:
                call.states |= self._infos.check(self.masked, infos, call.watched)
            self._finish(call, self._progress, is_reset=True)

    def write_actions(self, capture: Capture, actions: Any) -> None:
        boundaries = self.boundaries
        if boundaries.ended.size and not (boundaries.gap or boundaries.resets_in_step):
            self._go_on_without_reset(boundaries.ended)
        if self._progress.open_count:
            envs = np.flatnonzero(self._progress.numbers >= 0)
            self._rows.put(envs, self._checked(capture.actions(actions, envs), len(envs)))

    def _go_on_without_reset(self, envs: Array) -> None:
        """Begins episodes at final observations. Only those of recorded episodes are at hand."""
        if envs is not self._went_on:  # each recorder of the stack comes by
            self._went_on, latest = envs, self._progress.latest
            begun = {
                env: episode for env, episode in self._choose(envs, None).items() if latest[env]
            }
            self._progress = _with(self._progress, begun)

    def write_extras(self, entries: list[Entry]) -> None:
        if self._progress.open_count:
            envs = np.flatnonzero(self._progress.numbers >= 0)
            checked = self.masked.check([entry.select(envs) for entry in entries], strict=True)
            self._rows.put(envs, checked, replacing="extras")

    def write_outcome(self, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> None:
        boundaries, progress = self.boundaries, self._progress
        rewards, terminated, truncated = self._adapter.outcome(rewards, terminated, truncated)
        ended = boundaries.step(terminated, truncated, infos)
        beginning = ended if boundaries.resets_in_step else boundaries.idle
        begun = self._choose(beginning, None) if beginning.size else {}
        self._latest_infos, self._call = infos, None
        if not (begun or progress.open_count):
            return
        is_open = progress.numbers >= 0
        stepping, ending = np.flatnonzero(is_open), ended[is_open[ended]]
        if boundaries.resets_in_step:
            is_open[ending] = False
        is_open[list(begun)] = True
        rewards = self._checks["rewards",](rewards[stepping], len(stepping))
        flags = terminated[ending], truncated[ending]
        self._call = call = _Call(stepping, rewards, ending, *flags, begun, np.flatnonzero(is_open))
        call.finals = {} if boundaries.resets_in_step else None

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
        call.last_infos = [self._info_for_keep(infos, env, adapter) for env in call.ending]

    def _finals(self, capture: Capture, envs: Array, observations: Any, infos: Any) -> Columns:
        """Returns the finals that a same-step reset has put aside."""
        finals = Finals(capture.adapter, envs, observations, infos)
        found = capture.finals(finals) if finals.known.any() or finals.infos is not None else {}
        if not found:
            return {}
        firsts = capture.finals(NextFirsts(capture.adapter, envs, observations, infos))
        earlier = self._rows.states(envs).columns
        checked: Columns = {}
        for keys, final in found.items():
            check, before = self._checks[keys], earlier[keys, None].values
            values, exists = check(final.values, len(envs)), finals.known
            if values.dtype.kind != "O":
                after = check(firsts.get(keys, final).values, len(envs))
                exists = ~self._final_check.missing(finals, final, values, before, after)
            before[exists] = values[exists]
            checked[keys, None] = Checked(before, exists)
        return checked

    def finish_step(self) -> None:
        call, self._call, progress = self._call, None, self._progress
        if call:
            self._finish(call, progress, is_reset=False)
        elif progress.latest is not progress.episodes:
            self._progress = progress._replace(latest=progress.episodes)

    def _finish(self, call: _Call, before: _Progress, *, is_reset: bool) -> None:
        self._collector = self._collector or self._make_collector()
        after, steps, finals, ended = before, _NOTHING, _NOTHING, []
        if call.stepping.size:
            steps = self._rows.take(call.stepping)
            steps.columns[REWARDS_KEY] = Checked(call.rewards)
            self._chooser.step_bytes = (
                sum(x.values.nbytes for x in steps.columns.values()) / steps.length
            )
            lengths, returns = before.lengths.copy(), before.returns.copy()
            lengths[call.stepping] += 1
            with np.errstate(all="ignore"):
                returns[call.stepping] += call.rewards
            after = before._replace(lengths=lengths, returns=returns)
        if call.ending.size:
            ended = self._describe(after, call.ending, call.terminated, call.truncated)
            finals = self._finals_of(call)
            after = _without(after, call.ending)
        if call.begun:
            after = _with(after, call.begun)
        latest = after.episodes
        if is_reset:
            latest = before.latest.copy()
            latest[call.watched] = after.episodes[call.watched]
        elif ended:
            latest = latest.copy()
            latest[call.ending] = ended
        message = Message(before.numbers[call.stepping], steps, ended, finals)

        def keep_states() -> None:
            self._rows.put(call.watched, call.states, replacing="infos")

        self._publish(after._replace(latest=latest), message, call.last_infos, keep_states)

    def _finals_of(self, call: _Call) -> Stretch:
        if call.finals is None:
            return Stretch(len(call.watched), call.states).take(
                call.watched.searchsorted(call.ending)
            )
        # Where there is no final, the entry before it repeats.
        absent = np.zeros(len(call.ending), bool)
        earlier = self._rows.states(call.ending).columns
        repeated = {key: Checked(x.values, absent) for key, x in earlier.items() if key[1] is None}
        return Stretch(len(call.ending), repeated | call.finals)

    def _describe(
        self,
        progress: _Progress,
        envs: Array,
        terminated: Array,
        truncated: Array,
        *,
        interrupted: bool = False,
    ) -> list[ChosenEpisode]:
        """Fills in how the open episodes of some envs end, and returns them."""
        for env, *flags in zip(envs, terminated, truncated, strict=True):
            episode = progress.episodes[env]
            episode.length, episode.total_reward = (
                progress.lengths.item(env),
                progress.returns.item(env),
            )
            episode.terminated, episode.truncated = map(bool, flags)
            episode.interrupted = interrupted
        return list(progress.episodes[envs])

    def _publish(
        self,
        after: _Progress,
        message: Message,
        infos: list[dict[Any, Any]],
        also: Callable[[], None],
    ) -> None:
        collector, number = self._collector, after.messages
        assert collector
        size = message.steps.nbytes + message.finals.nbytes
        after = after._replace(messages=number + 1, sent_bytes=after.sent_bytes + size)

        def write() -> None:
            also()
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
            fits = seed is not None and 0 <= seed < 2**64
            chosen[env] = ChosenEpisode(number, env, seed if fits else None)
        return chosen

    def _checked(self, batches: dict[Keys, Any], count: int) -> Columns:
        for keys in batches.keys() - self._checks.keys():
            self._checks[keys] = ValueCheck(keys, self._types()[keys])
        return {(keys, None): Checked(self._checks[keys](x, count)) for keys, x in batches.items()}

    def _info_for_keep(self, infos: Any, env: int, stepped: VectorAdapter | None = None) -> Any:
        """Returns an env's last info. `stepped` is given if the step with these infos ended it."""
        if not self._chooser.asks_keep:
            return {}
        adapter = stepped or self._adapter
        info = info_of(adapter.infos(infos), env, adapter.num_envs)
        if not (stepped and self.boundaries.resets_in_step):
            return info
        last = info_of(adapter.finals(infos)[1], env, adapter.num_envs)
        # Without a final info, as in Isaac Lab, the step's own is the nearest there is.
        return (last or info) | {key: info[key] for key in statistics_keys(adapter) if key in info}

    def edit(self, entries: list[Entry]) -> None:
        latest = self._progress.latest
        for entry in entries:
            for env in np.flatnonzero(entry.mask()):
                if episode := latest[env]:
                    episode.fields[entry.keys] = entry.values[env : env + 1].copy()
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


def _without(progress: _Progress, envs: Array) -> _Progress:
    episodes, numbers = progress.episodes.copy(), progress.numbers.copy()
    episodes[envs], numbers[envs] = None, -1
    return progress._replace(
        episodes=episodes, numbers=numbers, open_count=progress.open_count - len(envs)
    )


def _with(progress: _Progress, begun: dict[int, ChosenEpisode]) -> _Progress:
    episodes, _, numbers, lengths, returns = (array.copy() for array in progress[:5])
    for env, episode in begun.items():
        episodes[env], numbers[env], lengths[env], returns[env] = episode, episode.number, 0, 0.0
    count = progress.open_count + len(begun)
    return progress._replace(
        episodes=episodes, numbers=numbers, lengths=lengths, returns=returns, open_count=count
    )
