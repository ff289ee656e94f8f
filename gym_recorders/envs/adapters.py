"""The adapters of single envs, SuperSuit and batched simulators, and choosing among all."""

import numbers
from collections.abc import Mapping
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from gym_recorders.envs.adapter import Seeds, VectorAdapter, batch_leaf, final_observations
from gym_recorders.envs.pools import PoolAdapter, keep_alive_in_forks, pool_batch_size
from gym_recorders.envs.quirks import comes_from
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import (
    Array,
    Keys,
    Space,
    children,
    leaves,
    nest,
    pick,
    with_children,
)
from gym_recorders.spaces.trees import map_leaves


class SingleAdapter(VectorAdapter):
    """A plain `gymnasium.Env`, as a batch of one."""

    is_single = True

    def _describe(self) -> tuple[int, Space, Space]:
        return 1, self.env.observation_space, self.env.action_space

    def _stated_mode(self) -> AutoresetMode:
        resets_itself = any(isinstance(layer, gym.wrappers.Autoreset) for layer in self.layers)
        return AutoresetMode.NEXT_STEP if resets_itself else AutoresetMode.DISABLED

    def leaf(self, value: Any, keys: Keys, owner: str) -> Any:
        value = pick(value, keys, owner)
        return value[None] if type(value) is np.ndarray else [value]

    def batch(self, value: Any, space: Space, owner: str) -> Any:
        inner = leaves(space)
        return nest(space, lambda keys: batch_leaf([pick(value, keys, owner)], inner[keys], owner))

    def infos(self, infos: Any) -> Any:
        return [infos]

    def batched_infos(self, infos: Any) -> Any:
        return _BatchOfOne().batch(infos or {})

    def reset_mask(self, options: Mapping[str, Any] | None) -> Array:
        return np.ones(1, bool)

    def seeds(self, seed: Any, options: Mapping[str, Any] | None) -> Seeds:
        return [int(seed)] if isinstance(seed, numbers.Integral) and not options else None

    def render(self, envs: Array | None) -> Any:
        return [self.env.render()]


class _BatchOfOne(VectorEnv):
    """Lends `SingleAdapter` the way in which Gymnasium batches infos."""

    num_envs = 1

    def batch(self, info: dict[str, Any]) -> dict[str, Any]:
        return self._add_info({}, info, 0)


class SuperSuitAdapter(VectorAdapter):
    """A vector env without `single_*_space`, whose spaces are those of one env, as SuperSuit's."""

    def _describe(self) -> tuple[int, Space, Space]:
        return int(self.env.num_envs), self.env.observation_space, self.env.action_space

    def _stated_mode(self) -> AutoresetMode | None:
        is_known = comes_from(self.base, "supersuit")
        return AutoresetMode.SAME_STEP if is_known else super()._stated_mode()

    def finals(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        if isinstance(infos, list):  # an agent's last info is merged with its reset's
            return [info.get("terminal_observation") for info in infos], infos
        return super().finals(observations, infos)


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

    def _stated_mode(self) -> AutoresetMode | None:
        if comes_from(self.base, "mani_skill"):  # whose metadata says same-step in any case
            vector_envs = (layer for layer in self.layers if isinstance(layer, VectorEnv))
            resets_itself = any(vars(layer).get("auto_reset") for layer in vector_envs)
            return AutoresetMode.SAME_STEP if resets_itself else AutoresetMode.DISABLED
        usual = AutoresetMode.SAME_STEP if comes_from(self.base, "isaaclab") else None
        return super()._stated_mode() or usual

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


def adapter_for(env: Any, autoreset_mode: AutoresetMode | str | None) -> VectorAdapter:
    if pool_batch_size(env.unwrapped) is not None:
        keep_alive_in_forks(env.unwrapped)
    return _adapter_class(env)(env, autoreset_mode)


def _adapter_class(env: Any) -> type[VectorAdapter]:
    base = env.unwrapped
    if isinstance(env, VectorEnv):
        if pool_batch_size(base) not in (None, env.num_envs):
            return PoolAdapter
        if not isinstance(base, VectorEnv):  # such as ManiSkillVectorEnv
            return SimulatorAdapter
        return VectorAdapter if hasattr(env, "single_action_space") else SuperSuitAdapter
    count = getattr(base, "num_envs", None)
    if not isinstance(count, numbers.Integral):
        return SingleAdapter
    # A wrapper may present a simulator's only env without the batch axis.
    single_actions = getattr(base, "single_action_space", env.action_space)
    if count != 1 or env is base or env.action_space != single_actions:
        return SimulatorAdapter
    return OneEnvSimulatorAdapter if _observations_keep_batch_axis(env) else SingleAdapter


def _observations_keep_batch_axis(env: Any) -> bool:
    shapes = [leaf.shape for leaf in leaves(env.observation_space).values()]
    single = getattr(env.unwrapped, "single_observation_space", env.observation_space)
    return env.observation_space != single and all(shape and shape[0] == 1 for shape in shapes)
