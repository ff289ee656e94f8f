"""Each env's open episode, for a `ChosenWriter`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gym_recorders.spaces.leaves import Array
from gym_recorders.writer.collector import ChosenEpisode


class Progress(NamedTuple):
    """How far the chosen episodes are. A call replaces it whole, so no signal handler sees half."""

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

    @classmethod
    def empty(cls, count: int) -> Progress:
        nobody, zeros = np.full(count, None), np.zeros(count, np.int64)
        return cls(nobody, nobody, zeros - 1, zeros, np.zeros(count))

    def after_step(self, envs: Array, rewards: Array) -> Progress:
        lengths, returns = self.lengths.copy(), self.returns.copy()
        lengths[envs] += 1
        with np.errstate(all="ignore"):
            returns[envs] += rewards
        return self._replace(lengths=lengths, returns=returns)

    def after_ending(self, envs: Array) -> Progress:
        episodes, numbers = self.episodes.copy(), self.numbers.copy()
        episodes[envs], numbers[envs] = None, -1
        count = self.open_count - len(envs)
        return self._replace(episodes=episodes, numbers=numbers, open_count=count)

    def after_beginning(self, begun: dict[int, ChosenEpisode]) -> Progress:
        episodes, numbers = self.episodes.copy(), self.numbers.copy()
        lengths, returns = self.lengths.copy(), self.returns.copy()
        for env, episode in begun.items():
            episodes[env], numbers[env], lengths[env], returns[env] = (
                episode,
                episode.number,
                0,
                0.0,
            )
        count = self.open_count + len(begun)
        return self._replace(
            episodes=episodes, numbers=numbers, lengths=lengths, returns=returns, open_count=count
        )

    def mark_ended(
        self, envs: Array, terminated: Array, truncated: Array, *, interrupted: bool = False
    ) -> list[ChosenEpisode]:
        """Writes into the open episodes of some envs how they end, and returns them."""
        for env, *flags in zip(envs, terminated, truncated, strict=True):
            episode = self.episodes[env]
            episode.length, episode.total_reward = self.lengths.item(env), self.returns.item(env)
            episode.terminated, episode.truncated = map(bool, flags)
            episode.interrupted = interrupted
        return list(self.episodes[envs])
