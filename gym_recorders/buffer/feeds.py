"""The three ways into a ring: from `add`, from a recorder, and from a dataset."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gym_recorders.buffer.ring import NO_STEP, Leaves, Ring, Transitions
from gym_recorders.dataset.dataset import Dataset
from gym_recorders.reader.steps import StepIndex, pieces
from gym_recorders.recorder.destination import Destination
from gym_recorders.spaces.arrays import Values, same_entries
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.block import ColumnKey, Columns, Step

# An episode may begin where the last one ended by chance, but not so many in a row.
_SUSPECT_ENDINGS = 8


class RowFeed:
    """Takes one step of all envs at a time. An env that is not where it was left has been reset."""

    def __init__(self, ring: Ring, envs: int) -> None:
        self.envs, self._ring = envs, ring
        self._last = range(-envs, 0)
        self._led_to: dict[Keys, bytes] = {}
        # None once an ending has shown that the caller's resets are right.
        self._suspect_endings: int | None = 0

    def add(self, new: Transitions, write: Callable[[Transitions], None] | None) -> None:
        moved = [x for x, values in new.seen.items() if values.tobytes() != self._led_to.get(x)]
        was_reset = self._differing(new.seen, moved) if moved and self._led_to else None
        if self._suspect_endings is not None and self._last.start >= self._ring.start:
            self._refuse_reset_steps(new, was_reset)
        if write:
            write(new)
        if was_reset is not None:
            self._ring.cut(self._last.start + was_reset.nonzero()[0])
        led_to = {keys: values.tobytes() for keys, values in new.following.items()}
        self._last, self._led_to = self._ring.append(new, self._last, range(self.envs)), led_to

    def _differing(self, seen: Leaves, leaves: list[Keys]) -> Array:
        differs = np.zeros(self.envs, bool)
        for keys in leaves:
            both = (seen[keys].tobytes(), self._led_to[keys])
            now, then = (np.frombuffer(x, np.uint8).reshape(self.envs, -1) for x in both)
            differs |= (now != then).any(axis=1)
        return differs

    def _refuse_reset_steps(self, new: Transitions, was_reset: Array | None) -> None:
        ring, slots = self._ring, self._ring.slots(self._last)
        ended = (ring.terminated[slots] | ring.truncated[slots]).nonzero()[0]
        if not ended.size or self._suspect_endings is None:
            return
        stays = [same_entries(x[ended], new.following[k][ended]) for k, x in new.seen.items()]
        is_sound = np.logical_and.reduce(stays) | (new.rewards[ended] != 0)
        if is_sound.any() or (was_reset is not None and was_reset[ended].any()):
            self._suspect_endings = None
            return
        self._suspect_endings += len(ended)
        if self._suspect_endings >= _SUSPECT_ENDINGS:
            raise ValueError(
                "After each ending, the next step begins at the ending's next_observations. So "
                "either that step only resets the env, or next_observations is not the final "
                "observation. Fill the buffer with RecordDataset(envs, buffer), which handles both"
            )


class StepFeed:
    """A recorder's `Destination`. It passes each call on to the buffer's dataset, if it has one."""

    def __init__(
        self, ring: Ring, envs: int, part: Destination | None, check_open: Callable[[], None]
    ) -> None:
        self.thread, self.has_steps = part.thread if part else None, False
        self._ring, self._part, self._check_open = ring, part, check_open
        self._envs, self._last = np.arange(envs), np.full(envs, NO_STEP)
        # Each env's latest observation and action. In a pool, they come in different calls.
        self._held: Leaves = {}

    def _hold(self, columns: Columns, envs: Array | None) -> None:
        for (keys, _), (values, _) in columns.items():
            if keys[0] in ("observations", "actions"):
                if keys not in self._held:
                    self._held[keys] = np.zeros((len(self._envs), *values.shape[1:]), values.dtype)
                self._held[keys][slice(None) if envs is None else envs] = values

    def _of(self, envs: Array, leaves: list[Keys]) -> Leaves:
        return {keys: self._held[keys].take(envs, 0) for keys in leaves}

    def begin(self, step: Step) -> None:
        if self._part:
            self._part.begin(step)
        self._hold(step.states, step.seen)

    def add(self, step: Step) -> None:
        if self._part:
            self._part.add(step)
        self._hold(step.actions, step.acting)
        envs, rewards = self._envs if step.stepping is None else step.stepping, step.rewards
        if rewards is not None and step.stepping is None and step.idle.size:
            envs, rewards = np.delete(envs, step.idle), np.delete(rewards, step.idle)
        if rewards is None or not rewards.size:
            self._hold(step.states, step.seen)
            return
        seen = self._of(envs, [*self._ring.observations])
        self._hold(step.states, step.seen)
        flags, following = np.zeros((3, len(envs)), bool), self._of(envs, [*seen])
        terminated, truncated, missing = flags
        if step.ended.size:
            ended = envs.searchsorted(step.ended)
            terminated[ended], truncated[ended] = step.flags
            for keys in following if step.finals is not None else ():
                following[keys][ended] = seen[keys][ended]
                if final := (step.finals or {}).get((keys, None)):
                    following[keys][ended[final.mask()]] = final.values[final.mask()]
                missing[ended] |= ~final.mask() if final else True
        actions = self._of(envs, [*self._ring.actions])
        new = Transitions(seen, actions, rewards, terminated, truncated, following, missing)
        self._append(new, envs)

    def _append(self, new: Transitions, envs: Array) -> None:
        with self._ring.lock:
            if new.missing is not None and (is_lost := new.missing & ~new.terminated).any():
                # A step that leads nowhere is left out, so the one before it ends the episode.
                self._ring.cut(self._last[envs[is_lost]])
                new, envs = _only(new, ~is_lost), envs[~is_lost]
            self._last[envs] = self._ring.append(new, self._last[envs], envs.tolist())
        self.has_steps = True

    def cut(self, mask: Array | None = None) -> None:
        if self._part:
            self._part.cut(mask)
        with self._ring.lock:
            self._ring.cut(self._last if mask is None else self._last[mask])

    def last_states(self, envs: Array, key: ColumnKey | None = None) -> Columns:
        if self._part:
            return self._part.last_states(envs, key)
        found = self._of(envs, [key[0]] if key else [*self._ring.observations])
        return {(keys, None): Values(values) for keys, values in found.items()}

    def get_ready(self) -> None:
        self._check_open()
        if self._part:
            self._part.get_ready()

    def pass_over(self) -> None:
        if self._part:
            self._part.pass_over()

    def edit(self, field: Keys, envs: Array, values: Array) -> None:
        if self._part:
            self._part.edit(field, envs, values)

    def settle(self) -> None:
        if self._part:
            self._part.settle()

    def close(self) -> None:
        with self._ring.lock:
            self._ring.cut(self._last)
        if self._part:
            self._part.close()


def _only(new: Transitions, keep: Array) -> Transitions:
    return Transitions._make(
        {keys: x[keep] for keys, x in field.items()} if isinstance(field, dict) else field[keep]  # type: ignore[index]
        for field in new
    )


def load(ring: Ring, dataset: Dataset, *, by_time: bool) -> None:
    """Adds the last transitions that fit, as `Dataset.transitions` has them.

    They come episode by episode, or `by_time` in the order in which their writers got them.
    """
    catalog, table, ids = dataset.catalog, dataset.episodes, dataset.ids
    columns = {keys: catalog.columns[keys] for keys in ring.observations}
    finals = catalog.locate(ids, table["length"])
    lacks_final = np.logical_or.reduce([x.missing_finals(finals) for x in columns.values()])
    lengths = table["length"] - (lacks_final & ~table["terminated"])
    index = StepIndex(np.arange(len(ids)), lengths)
    numbers = np.arange(0 if by_time else max(index.total - ring.capacity, 0), index.total)
    owners, steps = index.locate(numbers)
    order = np.arange(len(numbers))
    if by_time:
        rows = table["start"][owners] + steps
        order = np.lexsort((table["env"][owners], rows, catalog.table["part"][ids][owners]))
    order = order[-ring.capacity :]
    new_ids = np.full(len(numbers) + 1, NO_STEP)
    new_ids[order] = ring.stop + np.arange(len(order))
    for span in pieces(len(order), (2 * column.entry_bytes for column in columns.values())):
        at = order[span]
        episodes, is_last = owners[at], steps[at] == lengths[owners[at]] - 1
        here = catalog.locate(ids[episodes], steps[at])
        both = catalog.locate(np.tile(ids[episodes], 2), np.append(steps[at], steps[at] + 1))
        states = {keys: np.split(x.read(both).values, 2) for keys, x in columns.items()}
        is_cut = table["truncated"][episodes] | ~table["terminated"][episodes]
        new = Transitions(
            seen={keys: x[0] for keys, x in states.items()},
            actions={keys: catalog.columns[keys].read(here).values for keys in ring.actions},
            rewards=catalog.columns["rewards",].read(here).values,
            terminated=is_last & table["terminated"][episodes],
            truncated=is_last & is_cut,
            following={keys: x[1] for keys, x in states.items()},
            missing=is_last & lacks_final[episodes] & table["terminated"][episodes],
        )
        previous = np.where(steps[at] > 0, new_ids[at - 1], NO_STEP)
        ring.append(new, previous, table["env"][episodes].tolist())
