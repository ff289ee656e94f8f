"""Batched simulators, such as Isaac Lab and ManiSkill."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Space, children, with_children


class SimulatorAdapter(VectorAdapter):
    """A `gymnasium.Env` that steps a whole batch, in the style of Isaac Lab and ManiSkill."""

    def _describe(self) -> tuple[int, Space, Space]:
        count = int(self.env.unwrapped.num_envs)
        single = [
            self.env.get_wrapper_attr(f"single_{name}")
            if self.env.has_wrapper_attr(f"single_{name}")
            else _unbatched(getattr(self.env, name), count)
            for name in ("observation_space", "action_space")
        ]
        return count, single[0], single[1]

    def _stated_mode(self) -> AutoresetMode:
        return super()._stated_mode() or AutoresetMode.SAME_STEP

    def reset_mask(self, options: Mapping[str, Any] | None) -> Array:
        if not options or options.get("env_idx") is None:
            return super().reset_mask(options)
        mask = np.zeros(self.num_envs, bool)
        mask[to_numpy(options["env_idx"])] = True  # ManiSkill's partial reset
        return mask

    def render(self, envs: Array | None) -> Any:
        return self._of_envs(self.env.render(), envs)


def _unbatched(space: Space, count: int) -> Space:
    if (inner := children(space)) is not None:
        return with_children(space, {key: _unbatched(s, count) for key, s in inner.items()})
    if isinstance(space, spaces.Box) and len(space.shape) > 1 and space.shape[0] == count:
        return spaces.Box(space.low[0], space.high[0], dtype=space.low.dtype.type)
    return space
