"""Drawing transitions in proportion to their priorities, as in Schaul et al. (2016)."""

import numpy as np

from gym_recorders.buffer.ring import Ring
from gym_recorders.spaces.leaves import Array

_WIDTH = 32
_TOP_NODES = 1024
# So that a transition with no error is still drawn now and then.
_LEAST_ERROR = 1e-6


class Priorities:
    """A tree of sums over a ring's slots. Each node is summed anew, so no error builds up."""

    def __init__(self, ring: Ring, alpha: float) -> None:
        self._ring, self._alpha = ring, alpha
        self._highest, self._known = 1.0, 0
        self._levels = [np.zeros((-(-ring.capacity // _WIDTH), _WIDTH))]
        while self._levels[-1].size > _TOP_NODES:
            self._levels.append(np.zeros((-(-len(self._levels[-1]) // _WIDTH), _WIDTH)))

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels)

    def _set(self, nodes: Array, values: Array | float) -> None:
        for level in self._levels[:-1]:
            level.reshape(-1)[nodes] = values
            nodes = nodes // _WIDTH
            nodes = np.unique(nodes) if len(nodes) > _TOP_NODES else nodes
            values = np.einsum("ij->i", level.take(nodes, 0))
        self._levels[-1].reshape(-1)[nodes] = values

    def _take_in_new_steps(self) -> None:
        """Waits until they matter, so that adding a step costs nothing here."""
        ring = self._ring
        if self._known < ring.stop:
            ids = np.arange(max(self._known, ring.start), ring.stop)
            self._set(ids % ring.capacity, self._highest)
            self._known = ring.stop

    def update(self, ids: Array, errors: Array) -> None:
        self._take_in_new_steps()
        is_held = ids >= self._ring.start
        priorities = (np.abs(errors[is_held]) + _LEAST_ERROR) ** self._alpha
        self._set(ids[is_held] % self._ring.capacity, priorities)
        self._highest = float(priorities.max(initial=self._highest))

    def draw(self, count: int, beta: float, generator: np.random.Generator) -> tuple[Array, Array]:
        """Returns an id from each of `count` equal shares of the total, and its weight."""
        self._take_in_new_steps()
        sums = self._levels[-1].cumsum()
        rests = (np.arange(count) + generator.random(count)) * (sums[-1] / count)
        nodes = sums.searchsorted(_below(rests, sums[-1]), "right")
        rests -= np.append(0, sums)[nodes]
        rows = np.arange(count)
        for level in reversed(self._levels[:-1]):
            sums = level.take(nodes, 0).cumsum(1)
            children = (sums > _below(rests, sums[:, -1])[:, None]).argmax(1)
            rests -= np.where(children, sums[rows, children - 1], 0)
            nodes = nodes * _WIDTH + children
        ring, drawn = self._ring, self._levels[0].take(nodes)
        ids = ring.start + (nodes - ring.start) % ring.capacity
        return ids, ((drawn.min() / drawn) ** beta).astype(np.float32)


def _below(rests: Array, totals: Array) -> Array:
    """Rounding must never lead to a child that has no priority."""
    return np.asarray(np.maximum(np.minimum(rests, np.nextafter(totals, 0)), 0))
