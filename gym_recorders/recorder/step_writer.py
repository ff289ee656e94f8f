"""What a `RecorderGroup` asks of the thing that stores its resets and steps."""

import abc
from typing import Any

import numpy as np

from gym_recorders.envs.adapter import Seeds, VectorAdapter
from gym_recorders.envs.boundaries import boundaries_of
from gym_recorders.recorder.capture import Capture
from gym_recorders.recorder.final_check import FinalCheck
from gym_recorders.recorder.info_capture import InfoCapture
from gym_recorders.recorder.rewards import InfoRewards
from gym_recorders.spaces.leaves import Array, Keys
from gym_recorders.writer.entries import Entry, Flattener
from gym_recorders.writer.masked import MaskedKeys


class StepWriter(abc.ABC):
    """Stores resets and steps. `RowWriter` takes all of them, and `ChosenWriter` chosen episodes.

    The methods of a call come in the order in which they stand here. Each stages its values where
    a failure harms nothing, and `finish_reset` or `finish_step` makes them count.

    Args:
        adapter: The env as the innermost recorder sees it. Rewards and flags come from there.
        envs: The recorded envs, or None for all.
        infos: What takes the infos, if any are stored.
        rewards: What takes the rewards from the infos, unless they are the env's own.
    """

    masked: MaskedKeys

    def __init__(
        self,
        adapter: VectorAdapter,
        envs: Array | None,
        infos: InfoCapture | None,
        rewards: InfoRewards | None,
    ) -> None:
        self.boundaries = boundaries_of(adapter)
        self._adapter = adapter
        self._envs = envs
        self._infos = infos
        self._info_rewards = rewards
        self._final_check = FinalCheck(adapter)

    def _outcome(
        self, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> tuple[Array, Array, Array]:
        """Moves `boundaries` on by a step, and returns its rewards and flags for all envs."""
        if self._info_rewards:
            rewards = np.zeros(self._adapter.batch_size)
        rewards, terminated, truncated = self._adapter.outcome(rewards, terminated, truncated)
        self.boundaries.step(terminated, truncated, infos)
        if self._info_rewards and self._adapter.batch_size:
            rewards = self._info_rewards.of_step(self.boundaries, infos)
        return rewards, terminated, truncated

    @property
    @abc.abstractmethod
    def has_steps(self) -> bool: ...

    @property
    @abc.abstractmethod
    def is_on_disk(self) -> bool:
        """Whether its part has been set up."""

    @property
    @abc.abstractmethod
    def seconds_waited(self) -> float:
        """How long full buffers have held the env up."""

    @abc.abstractmethod
    def get_ready(self) -> None:
        """Comes first in each call. It raises whatever has stopped the recording."""

    @abc.abstractmethod
    def interrupt(self, mask: Array | None = None) -> None:
        """Ends the open episodes of some envs, or all, at the last step that counts."""

    @abc.abstractmethod
    def begin_episodes(self, mask: Array, seeds: Seeds, infos: Any) -> Array | None:
        """Follows the env's reset. Returns the envs whose states are needed, or None for all."""

    @abc.abstractmethod
    def finish_reset(self, states: dict[Keys, Any], infos: Flattener | None) -> None: ...

    @abc.abstractmethod
    def write_actions(self, capture: Capture, actions: Any) -> None: ...

    @abc.abstractmethod
    def write_extras(self, entries: list[Entry]) -> None: ...

    @abc.abstractmethod
    def write_outcome(self, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> None: ...

    @abc.abstractmethod
    def write_states(self, capture: Capture, observations: Any, infos: Any) -> None: ...

    @abc.abstractmethod
    def finish_step(self) -> None: ...

    @abc.abstractmethod
    def edit(self, entries: list[Entry]) -> None:
        """Sets fields of each env's latest episode. A signal handler may call it at any moment."""

    @abc.abstractmethod
    def settle(self) -> None:
        """Deals with what had to wait for the next call. It comes before `flush`."""

    @abc.abstractmethod
    def flush(self) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...
