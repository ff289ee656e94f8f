"""Any env seen as a batch of envs, so that the wrappers' logic is written once."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from gym_recorders.envs.quirks import Quirks, comes_from
from gym_recorders.errors import RecordingWarning
from gym_recorders.spaces.casting import Caster, to_numpy
from gym_recorders.spaces.leaves import Array, Keys, Space, array_type, pick

# For each env, the seed that a reset gave it, if any are known.
Seeds: TypeAlias = list[int | None] | None
NOBODY: Array = np.zeros(0, np.intp)
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation", "final_info")


_VECTOR_REWARDS = (
    ". A reward must be one number. Put the number to store into the info, and name it with "
    'rewards="infos/...". The agent then still gets the vector. To store that too, put it into the '
    "info as well, and name it in infos="
)


def layers_of(env: Any) -> list[Any]:
    """Returns an env and all that it wraps, outermost first."""
    layers = [env]
    while True:
        # Not getattr: some wrappers forward unknown names to what they wrap.
        own = getattr(layers[-1], "__dict__", {})
        inner = own.get("venv", own.get("env", own.get("_env")))
        if inner is None or getattr(layers[-1], "unwrapped", None) is layers[-1]:
            return layers
        layers.append(inner)


class VectorAdapter:
    """How the wrappers talk to a vector env. Subclasses make other envs look like one.

    Attributes:
        knows_mode: Whether anything said how the env resets. If not, no wrapper takes it.
        batch_size: The rows of the batch at hand. Only a pool has fewer than envs.
        present: A mask of the envs in that batch, or None for all.
        ignores_terminations: Whether only truncations and resets end episodes.
    """

    is_single = False

    def __init__(self, env: Any, autoreset_mode: AutoresetMode | str | None) -> None:
        self.env = env
        self.layers = layers_of(env)
        self.base = env.unwrapped
        self.num_envs, self.observation_space, self.action_space = self._describe()
        below = [vars(layer)["_adapter"] for layer in self.layers if has_adapter(layer)]
        self.warned: set[str] = below[0].warned if below else set()
        self.given_mode: AutoresetMode | None = below[0].given_mode if below else None
        if autoreset_mode is not None:
            self.given_mode = _parse_mode(autoreset_mode)
        self.ignores_terminations: bool = bool(below) and below[0].ignores_terminations
        self.batch_size = self.num_envs
        self.present: Array | None = None
        mode = self.given_mode or self._stated_mode()
        self.knows_mode = mode is not None
        self.mode = mode or AutoresetMode.NEXT_STEP
        self.quirks = Quirks(self.base, self.mode)

    def _describe(self) -> tuple[int, Space, Space]:
        env = self.env
        return int(env.num_envs), env.single_observation_space, env.single_action_space

    def _stated_mode(self) -> AutoresetMode | None:
        mode = getattr(self.base, "autoreset_mode", None)
        # ALE and ManiSkill write their mode into the dict that all envs without metadata share.
        is_shared = any(self.env.metadata is kind.metadata for kind in (VectorEnv, Env))
        if mode is None and not is_shared:
            mode = self.env.metadata.get("autoreset_mode")
        return None if mode is None else _parse_mode(mode)

    def warn_once(self, message: str) -> None:
        """Warns once for the whole stack of wrappers."""
        if message not in self.warned:
            self.warned.add(message)
            warnings.warn(message, RecordingWarning, stacklevel=2)

    def ignore_terminations(self) -> None:
        if isinstance(self.base, SyncVectorEnv | AsyncVectorEnv):
            raise ValueError(
                "ignore_terminations=True is for a single env or a simulator. Gymnasium's vector "
                "envs cannot step on after a termination. Leave the option out"
            )
        if self.mode is not AutoresetMode.DISABLED:
            raise ValueError(
                "ignore_terminations=True is for an env that does not reset itself, but this one "
                f"resets when it terminates ({self.mode.name}). Leave the option out. Only a "
                "single env or a simulator can step on; ManiSkillVectorEnv has its own such option"
            )
        self.ignores_terminations = True

    def positions(self, envs: Array) -> Array:
        """Returns the rows that some envs have in the batch at hand."""
        return envs

    def spread(self, values: Array) -> Array:
        """Returns an entry for each env, given one for each row. Envs without a row get zeros."""
        return values

    def take(self, batch: Any, envs: Array | None, name: str) -> Any:
        """Returns the entries of some envs, or of all, from a leaf with an entry for each row."""
        if envs is None:
            return batch
        if not hasattr(batch, "__len__") or len(batch) != self.batch_size:
            raise ValueError(f"{name} must have an entry for each of {self.batch_size} envs")
        if isinstance(batch, list | tuple):
            return [batch[row] for row in self.positions(envs)]
        if type(batch) is np.ndarray:
            return batch.take(self.positions(envs), 0)
        return batch[self.positions(envs)]  # a tensor is cut on its device, so less is copied

    def steps_of_trainer(self) -> int:
        """Returns how many steps the caller of `step` has made before, as far as it tells."""
        return 0

    def after_call(self, infos: Any) -> None:
        """Lets a subclass remember something of a call, once the recorder is done with it."""

    @property
    def render_mode(self) -> str | None:
        return getattr(self.env, "render_mode", None) or getattr(self.base, "render_mode", None)

    def outcome(self, rewards: Any, terminated: Any, truncated: Any) -> tuple[Array, Array, Array]:
        """Returns a step's rewards and flags as arrays of shape `(num_envs,)`."""
        if self.ignores_terminations:
            terminated = np.zeros(self.batch_size, bool)
        if type(rewards) is type(terminated) is type(truncated) is np.ndarray and (
            rewards.shape == terminated.shape == truncated.shape == (self.batch_size,)
        ):
            return rewards, terminated, truncated
        return (
            self._per_env(rewards, "rewards"),
            self._per_env(terminated, "terminated"),
            self._per_env(truncated, "truncated"),
        )

    def _per_env(self, values: Any, name: str) -> Array:
        array = to_numpy(values)
        if array.size != self.batch_size:
            advice = _VECTOR_REWARDS if name == "rewards" and array.size > self.batch_size else ""
            raise ValueError(
                f"{name} has shape {array.shape}, expected ({self.batch_size},){advice}"
            )
        return array.reshape(self.batch_size)

    def leaf(self, value: Any, keys: Keys, owner: str) -> Any:
        """Returns one leaf of an observation or action, with an entry for each env."""
        return pick(value, keys, owner)

    def batch(self, value: Any, space: Space, owner: str) -> Any:
        """Returns a whole observation or action as users' functions get it."""
        return value

    def infos(self, infos: Any) -> Any:
        """Returns infos as a dict of batches, or as a list with a dict for each env."""
        return infos

    def batched_infos(self, infos: Any) -> Any:
        """Returns infos as users' functions get them."""
        return infos

    def finals(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        """Returns the observations and infos that a same-step reset has put aside, or None.

        Either is a batch, or a list with a value or None for each env.
        """
        infos = self.infos(infos)
        if isinstance(infos, Mapping):
            finals = final_observations(infos)
            if isinstance(finals, np.ndarray) and finals.dtype == object:
                finals = list(finals)
            return finals, infos.get("final_info")
        return list(map(final_observations, infos)), [info.get("final_info") for info in infos]

    def reset_mask(self, options: Mapping[str, Any] | None) -> Array:
        """Returns the envs that a reset with these options will reset."""
        if not options or options.get("reset_mask") is None:
            return np.ones(self.num_envs, bool)
        mask = to_numpy(options["reset_mask"])
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be a bool array of shape ({self.num_envs},), "
                f"got {mask.dtype} of shape {mask.shape}"
            )
        return self.quirks.really_reset(mask.copy())

    def seeds(self, seed: Any, options: Mapping[str, Any] | None) -> Seeds:
        """Returns what a single env would need to replay each env after a reset."""
        has_options = set(options or ()) - {"reset_mask"}  # the seed alone would not do then
        if seed is None or has_options or not self.quirks.seeds_each_env:
            return None
        if isinstance(seed, numbers.Integral):
            return list(range(int(seed), int(seed) + self.num_envs))
        return list(seed) if len(seed) == self.num_envs else None

    def render(self, envs: Array | None) -> Any:
        """Returns a frame for each of the given envs, or for all."""
        plain = all(type(layer).render is VectorWrapper.render for layer in self.layers[:-1])
        if plain and comes_from(self.base, "envpool"):  # which by default renders only its first
            return self.base.render(env_ids=np.arange(self.num_envs) if envs is None else envs)
        if envs is not None and plain and type(self.base) is SyncVectorEnv:
            return [self.base.envs[env].render() for env in envs]  # the others would be wasted
        return self._of_envs(self.env.render(), envs)

    def _of_envs(self, frames: Any, envs: Array | None) -> Any:
        if not hasattr(frames, "__len__") or len(frames) != self.num_envs:
            came = f"{len(frames)} values" if hasattr(frames, "__len__") else repr(frames)
            came = f"an array of shape {frames.shape}" if isinstance(frames, np.ndarray) else came
            raise ValueError(
                f"render() must return a frame for each of {self.num_envs} envs, got {came}. "
                "Use sources= to take frames from the observations, the infos or a function"
            )
        return frames if envs is None else [frames[env] for env in envs]


def final_observations(infos: Mapping[str, Any]) -> Any:
    return infos.get("final_obs", infos.get("final_observation"))


def batch_leaf(values: Sequence[Any], space: Space, name: str) -> Any:
    """Batches raw values of a leaf, in its dtype, as a vector env does."""
    value_type = array_type(space)
    if value_type is None:
        return tuple(values)
    cast = Caster(name, quiet=True)
    return np.stack([cast(value, *value_type) for value in values])


def has_adapter(layer: Any) -> bool:
    return isinstance(getattr(layer, "__dict__", {}).get("_adapter"), VectorAdapter)


def _parse_mode(mode: Any) -> AutoresetMode:
    for known in AutoresetMode:
        if mode in (known, known.value, known.name, known.name.lower()):
            return known
    raise ValueError(f"autoreset_mode must be one of {list(AutoresetMode)}, got {mode!r}")
