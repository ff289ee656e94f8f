"""Taking observations and actions out of each call, for `RecordDataset`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.recorder.capture import Capture, Final
from gym_recorders.spaces.casting import to_numpy
from gym_recorders.spaces.leaves import Array, Key, Keys, Space, array_type, leaves, name_of, pick
from gym_recorders.spaces.serialization import require_space, storable, to_json
from gym_recorders.spaces.trees import find_in_space, read_only, subspace, with_leaf
from gym_recorders.writer.row_buffer import ValueType, types_of


class SpaceSelection:
    """The observations or actions that a `DatasetCapture` stores, and how it gets them.

    Attributes:
        space: The dataset's space.
        is_settled: False while the first frames may yet show that they are uint8.
        origins: For each column, the keys of its leaf in the env's or the transform's value.
    """

    def __init__(
        self,
        kind: str,
        adapter: VectorAdapter,
        env_space: Space,
        space: Space | None,
        transform: Callable[[Any], Any] | None,
        keys: Iterable[Key | Keys] | None = None,
    ) -> None:
        argument = kind.removesuffix("s")
        if space is not None:
            require_space(space, f"{argument}_space")
        if transform is not None and not callable(transform):
            raise TypeError(f"{argument}_transform must be a function, got {transform!r}")
        self._kind = kind
        self._adapter = adapter
        self._env_space = env_space
        self._transform = transform
        whole = env_space if space is None else space
        wanted: list[Keys] = [()]
        if keys is not None:
            wanted = find_in_space([keys] if isinstance(keys, str) else keys, whole)
            if not wanted:
                raise ValueError("keys is empty. Name at least one key, or pass None for all")
        chosen, origins = subspace(whole, wanted)
        if transform is None:
            self._check_against_env(chosen, origins)
        self.space = storable(chosen, kind)
        self.origins = {(kind, *keys): origin for keys, origin in origins.items()}
        is_envs_own = kind == "observations" and space is None and transform is None
        may_be_bytes = is_envs_own and adapter.quirks.misstates_frames
        self.is_settled = not (may_be_bytes and any(map(_is_frame, leaves(self.space).values())))
        self.is_transformed = transform is not None or any(k != o for k, o in origins.items())

    def _check_against_env(self, chosen: Space, origins: dict[Keys, Keys]) -> None:
        available = leaves(self._env_space)
        for keys, leaf in leaves(chosen).items():
            name = name_of((self._kind, *origins[keys]))
            advice = f"To store something else, add {self._kind.removesuffix('s')}_transform="
            if origins[keys] not in available:
                known = [name_of((self._kind, *keys)) for keys in available]
                raise ValueError(
                    f"The dataset's space has {name}, but the env has {known}. {advice}"
                )
            source = available[origins[keys]]
            ours, theirs = array_type(leaf), array_type(source)
            if ours and theirs and _squeezed(ours[1]) != _squeezed(theirs[1]):
                raise ValueError(
                    f"{name} has shape {ours[1]} in the dataset's space, "
                    f"but {theirs[1]} in the env's. {advice}"
                )

    def settle(self, batches: dict[Keys, Any]) -> None:
        """Gives the frames that come as uint8 a space that says so."""
        for keys, leaf in leaves(self.space, (self._kind,)).items():
            if _is_frame(leaf) and to_numpy(batches[keys][0]).dtype == np.uint8:
                narrow = spaces.Box(0, 255, leaf.shape, np.uint8)
                self.space = with_leaf(self.space, keys[1:], narrow)
        self.is_settled = True

    def batches(self, value: Any, envs: Array | None) -> dict[Keys, Any]:
        adapter, kind = self._adapter, self._kind
        if self._transform is not None:
            return self._transformed(adapter.batch(value, self._env_space, kind), envs)
        return {
            keys: adapter.take(adapter.leaf(value, origin, kind), envs, kind)
            for keys, origin in self.origins.items()
        }

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        if self._transform is None:
            return {keys: Final(finals.leaf(at), at) for keys, at in self.origins.items()}
        batches = self._transformed(finals.batch, finals.envs)
        return {keys: Final(batch, ()) for keys, batch in batches.items()}

    def _transformed(self, batch: Any, envs: Array | None) -> dict[Keys, Any]:
        assert self._transform is not None
        owner = f"the transform's {self._kind}"
        result = self._transform(read_only(batch))
        return {
            keys: self._adapter.take(pick(result, origin, owner), envs, owner)
            for keys, origin in self.origins.items()
        }


class DatasetCapture(Capture):
    """What a `RecordDataset` adds to its recording: observations, actions and infos."""

    def __init__(
        self,
        adapter: VectorAdapter,
        observations: SpaceSelection,
        actions: SpaceSelection,
        infos: Any,
    ) -> None:
        super().__init__(adapter)
        self._observations, self._actions = observations, actions
        self._both = {"observations": observations, "actions": actions}
        self.names = [(kind,) for kind in self._both]
        self._state_spaces()
        if not observations.is_transformed:
            self.observation_leaves = set(observations.origins.values())
        self.transforms = tuple(kind for kind, part in self._both.items() if part.is_transformed)
        infos = [infos] if isinstance(infos, str) else infos or ()
        self.infos = infos is True or [name_of(k if isinstance(k, tuple) else [k]) for k in infos]
        if adapter.quirks.shares_memory:
            self._refuse_garbage()

    def _state_spaces(self) -> None:
        self.spaces = {kind: part.space for kind, part in self._both.items()}
        self.settled_spaces = {k: x.space for k, x in self._both.items() if x.is_settled}
        self.schema = {f"{kind[:-1]}_space": to_json(x) for kind, x in self.settled_spaces.items()}

    def _refuse_garbage(self) -> None:
        stored = set(self._observations.origins.values())
        for keys, leaf in leaves(self.adapter.observation_space).items():
            if isinstance(leaf, spaces.Text | spaces.OneOf) and keys in stored:
                raise ValueError(
                    f"AsyncVectorEnv can garble a {type(leaf).__name__} space such as "
                    f"{name_of(('observations', *keys))} in shared memory. "
                    "Make it with shared_memory=False, or leave that out with keys="
                )

    def types(self) -> dict[Keys, ValueType]:
        return types_of(self.settled_spaces)

    def states(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        batches = self._observations.batches(observations, envs)
        if not self._observations.is_settled:
            self._observations.settle(batches)
            self._state_spaces()
        return batches

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        return self._observations.finals(finals) if finals.known.any() else {}

    def actions(self, actions: Any, envs: Array | None) -> dict[Keys, Any]:
        return self._actions.batches(actions, envs)


def _is_frame(leaf: Space) -> bool:
    return isinstance(leaf, spaces.Box) and len(leaf.shape) >= 3


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
