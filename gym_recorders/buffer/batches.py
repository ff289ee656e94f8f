"""From some slots of a ring to a batch, named as `Dataset.transitions` names it."""

import functools
from typing import Any

import numpy as np

from gym_recorders.buffer.ring import Ring
from gym_recorders.spaces.leaves import Array, Keys, Space, nest

_PADDED = ("observations", "actions", "rewards", "terminations", "truncations")


class BatchReader:
    """Reads transitions that span up to `n_step` steps of their episodes."""

    def __init__(self, ring: Ring, spaces: dict[str, Space], n_step: int, gamma: float) -> None:
        self._ring, self._spaces, self._n_step, self._gamma = ring, spaces, n_step, gamma

    def sequences(self, firsts: Array, length: int) -> tuple[Array, Array]:
        """Returns the slots of each sequence, as `(batch, length)`, and which are padding."""
        slots, is_pad = np.tile(firsts[:, None], length), np.zeros((len(firsts), length), bool)
        for step in range(1, length):
            slots[:, step], goes_on = self._ring.after(slots[:, step - 1])
            is_pad[:, step] = ~goes_on
        return slots, is_pad

    def at(self, slots: Array, is_pad: Array) -> dict[str, Any]:
        ring, last = self._ring, slots
        rewards: Array = ring.rewards.take(slots)
        discounts: Any = self._gamma
        for _ in range(self._n_step - 1):
            last, goes_on = ring.after(last)
            rewards = rewards + np.where(goes_on, ring.rewards.take(last), 0.0) * discounts
            discounts = discounts * np.where(goes_on, self._gamma, 1.0)
        terminations = ring.terminated.take(last)

        pairs = {k: x.take(slots.ravel(), last.ravel()) for k, x in ring.observations.items()}

        def observations(side: int, keys: Keys) -> Array:
            values = pairs[keys][side]
            return values.reshape(slots.shape + values.shape[1:])

        seen, space = ("observations",), self._spaces["observations"]
        return {
            "observations": nest(space, functools.partial(observations, 0), seen),
            "actions": nest(
                self._spaces["actions"], lambda k: ring.actions[k].take(slots, 0), ("actions",)
            ),
            "rewards": rewards.astype(np.float32, copy=False),
            "next_observations": nest(space, functools.partial(observations, 1), seen),
            "terminations": terminations,
            "truncations": ring.truncated.take(last),
            "discounts": np.multiply(~terminations, discounts, dtype=np.float32),
            "next_observations_is_pad": is_pad | ring.missing.take(last),
            **{f"{name}_is_pad": is_pad.copy() for name in _PADDED},
        }
