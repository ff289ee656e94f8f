"""Batched simulators, such as Isaac Lab and ManiSkill."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_recorders.envs.adapter import VectorAdapter, final_observations
from gym_recorders.envs.quirks import comes_from
from gym_recorders.envs.single import SingleAdapter
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Space, children, leaves, pick, with_children
from gym_recorders.spaces.trees import map_leaves


class SimulatorAdapter(VectorAdapter):
    """An env that steps a whole batch in one simulator, in the style of Isaac Lab and ManiSkill."""

    def __init__(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        super().__init__(env, autoreset_mode)
        self._earlier_finals: tuple[Any, Any] = (None, None)

    def _describe(self) -> tuple[int, Space, Space]:
        count = int(self.base.num_envs)

        def single(name: str) -> Space:
            for layer in self.layers:
                if (space := getattr(layer, f"single_{name}", None)) is not None:
                    return cast(Space, space)
            return _unbatched(getattr(self.env, name), count)

        return count, single("observation_space"), single("action_space")

    def _stated_mode(self) -> AutoresetMode:
        if comes_from(self.base, "mani_skill"):  # whose metadata says same-step in any case
            vector_envs = (layer for layer in self.layers if isinstance(layer, VectorEnv))
            resets_itself = any(vars(layer).get("auto_reset") for layer in vector_envs)
            return AutoresetMode.SAME_STEP if resets_itself else AutoresetMode.DISABLED
        mode = super()._stated_mode()
        if mode is None and not comes_from(self.base, "isaaclab"):
            self.warn_once(
                f"{type(self.base).__name__} does not say how it resets, so it is taken to reset "
                "each env in the step that ends its episode (SAME_STEP). If you reset them "
                "yourself, pass "
                'autoreset_mode="disabled". Pass autoreset_mode="same_step" to silence this'
            )
        return mode or AutoresetMode.SAME_STEP

    def leaf(self, value: Any, keys: Keys, owner: str) -> Any:
        leaf = pick(value, keys, owner)
        if self.num_envs == 1 and owner == "actions":  # ManiSkill takes these without a batch axis
            return to_numpy(leaf).reshape(1, *(leaves(self.action_space)[keys].shape or ()))
        return leaf

    def after_call(self, infos: Any) -> None:
        if isinstance(infos, Mapping):
            self._earlier_finals = final_observations(infos), infos.get("final_info")

    def finals(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        """Isaac Lab neither clears nor clones its `final_obs`: it may be old or overwritten."""
        found = super().finals(observations, infos)
        finals, final_infos = (
            None if now is earlier else now
            for now, earlier in zip(found, self._earlier_finals, strict=True)
        )
        if finals is not None and _addresses(finals) & _addresses(observations):
            self.warn_once(
                "The env's final observations share their memory with its observations, so its "
                "reset has overwritten them. They are marked as missing. To keep them, clone them "
                "in the env"
            )
            finals = None
        return finals, final_infos

    def reset_mask(self, options: Mapping[str, Any] | None) -> Array:
        if not options or options.get("env_idx") is None:
            return super().reset_mask(options)
        mask = np.zeros(self.num_envs, bool)
        mask[to_numpy(options["env_idx"])] = True  # ManiSkill's partial reset
        return mask

    def render(self, envs: Array | None) -> Any:
        return self._of_envs(self.env.render(), envs)


def _unbatched(space: Space, count: int, least_axes: int = 2) -> Space:
    if (inner := children(space)) is not None:
        return with_children(
            space, {key: _unbatched(s, count, least_axes) for key, s in inner.items()}
        )
    if (
        isinstance(space, spaces.Box)
        and space.shape[:1] == (count,)
        and len(space.shape) >= least_axes
    ):
        return spaces.Box(space.low[0, ...], space.high[0, ...], dtype=space.low.dtype.type)
    return space


class OneEnvSimulatorAdapter(SingleAdapter):
    """A simulator of one env. Its observations and infos have a batch axis, its actions none."""

    def _describe(self) -> tuple[int, Space, Space]:
        return 1, _unbatched(self.env.observation_space, 1, least_axes=1), self.env.action_space

    def leaf(self, value: Any, keys: Keys, owner: str) -> Any:
        return super().leaf(value, keys, owner) if owner == "actions" else pick(value, keys, owner)

    def infos(self, infos: Any) -> Any:
        return [map_leaves(lambda x: x[0] if getattr(x, "shape", ())[:1] == (1,) else x, infos)]

    def batched_infos(self, infos: Any) -> Any:
        return infos

    def render(self, envs: Array | None) -> Any:
        return self._of_envs(self.env.render(), envs)


def _addresses(values: Any) -> set[int]:
    """Returns where the memory of each array or tensor in a batch begins."""
    if isinstance(values, Mapping):
        return set().union(*map(_addresses, values.values()))
    if hasattr(values, "data_ptr"):
        return {values.data_ptr()} - {0}
    return {values.ctypes.data} if isinstance(values, np.ndarray) and values.size else set()
