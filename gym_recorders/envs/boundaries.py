"""From autoreset mode, flags and resets to which episodes ended and which began."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import NOBODY, VectorAdapter
from gym_recorders.spaces.leaves import Array

_FALSE = np.array(False)  # NumPy assigns this twice as fast as Python's
_NOT_RESET = "Cannot call step() before reset() has reset every env"


class Boundaries:
    """Follows where each env's episodes end and begin, for the statistics and the recorders.

    Attributes:
        ended: The envs whose episode the last step ended, unless they have been reset since.
        done: The last step's own mask of the envs that it ended. A caller may keep it.
        idle: The envs that the last step only reset. It belongs to none of their episodes.
        beginning: The envs whose next episode the last step gave the first observation of.
        gap: The number of such steps between two episodes.
        refusal: Why there must be a reset before the next step, or None.
    """

    def __init__(self, adapter: VectorAdapter) -> None:
        self.ended = self.idle = NOBODY
        self.done = np.zeros(adapter.num_envs, bool)
        self.gap = int(adapter.mode is AutoresetMode.NEXT_STEP)
        self.resets_in_step = adapter.mode is AutoresetMode.SAME_STEP
        self._adapter = adapter
        self._unready = np.ones(adapter.num_envs, bool)
        self.refusal: str | None = _NOT_RESET
        # The envs that have been stepped past their end. Their flags mean nothing until a reset.
        self._overrun = NOBODY

    @property
    def beginning(self) -> Array:
        return self.ended if self.resets_in_step else self.idle

    def check_ready(self) -> None:
        if self.refusal:
            raise ResetNeeded(self.refusal)

    def lose_track(self) -> None:
        """Demands a reset, as a call has failed and nobody knows which envs it moved."""
        self._unready[:] = True
        self.ended = self.ended if self._adapter.quirks.autoreset_survives_reset else NOBODY
        self.refusal = (
            "An earlier step() or reset() failed midway, so the open episodes were ended at their "
            "last whole step. Call reset() for all envs to go on recording"
        )

    def reset(self, mask: Array, infos: Any) -> Array:
        """Returns a mask of the envs that the next step will only reset."""
        quirks = self._adapter.quirks
        if quirks.is_ale:
            quirks.check_ale_restarted(infos, NOBODY)
        if not (self.gap and quirks.autoreset_survives_reset):
            self.ended = self.ended[~mask[self.ended]]
        self._unready &= ~mask
        self._overrun = self._overrun[~mask[self._overrun]]
        if not self._unready.any():
            self.refusal = None
        pending = np.zeros_like(mask)
        pending[self.ended] = self.gap
        return pending

    def step(self, terminated: Array, truncated: Array, infos: Any) -> Array:
        """Returns the envs whose episode this step ended."""
        self.done = done = np.logical_or(terminated, truncated)
        before = self.ended
        if self.gap:
            self.idle = before
            if before.size:
                done[before] = _FALSE
        elif (before.size or self._overrun.size) and not self.resets_in_step:
            self._overrun = np.union1d(self._overrun, before)
            done[self._overrun] = _FALSE
            self._adapter.warn_once(
                "step() was called on an env whose episode had ended, without a reset(). "
                "The steps until the next reset count as one interrupted episode"
            )
        self.ended = ended = done.nonzero()[0]
        if self._adapter.quirks.is_ale:
            self._adapter.quirks.check_ale_restarted(infos, self.idle if self.gap else ended)
        return ended


class PoolBoundaries(Boundaries):
    """For an asynchronous pool, where an env's next result may come many batches later."""

    def __init__(self, adapter: VectorAdapter) -> None:
        super().__init__(adapter)
        # The envs whose next result is the first observation of an episode.
        self._restarting = np.ones(adapter.num_envs, bool)

    @property
    def beginning(self) -> Array:
        return np.union1d(self.idle, self.ended) if self.resets_in_step else self.idle

    @property
    def _present(self) -> Array:
        assert self._adapter.present is not None
        return self._adapter.present

    def reset(self, mask: Array, infos: Any) -> Array:
        self.ended = NOBODY
        super().reset(mask, infos)
        self._restarting = np.logical_not(self._present)
        return self._restarting.copy()

    def step(self, terminated: Array, truncated: Array, infos: Any) -> Array:
        restarted = self._restarting & self._present
        self.done = np.logical_or(terminated, truncated) & ~restarted
        self.idle, self.ended = restarted.nonzero()[0], self.done.nonzero()[0]
        self._restarting[self.idle] = False
        self._restarting[self.ended] = self.gap
        if self._adapter.quirks.is_ale:
            self._adapter.quirks.check_ale_restarted(infos, self.beginning)
        return self.ended


def boundaries_of(adapter: VectorAdapter) -> Boundaries:
    return Boundaries(adapter) if adapter.present is None else PoolBoundaries(adapter)
