"""Taking observations and actions out of each call, for `RecordDataset`."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from gym_recorders.envs.adapter import VectorAdapter
from gym_recorders.envs.finals import Finals
from gym_recorders.recording.capture import Capture, Final
from gym_recorders.recording.selection import SpaceSelection
from gym_recorders.spaces.leaves import Array, Keys, leaves, name_of
from gym_recorders.spaces.serialization import to_json
from gym_recorders.writing.planning import ValueType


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
        self.transforms = tuple(kind for kind, part in self._both.items() if part.is_transformed)
        self.schema = {
            "observation_space": to_json(observations.space),
            "action_space": to_json(actions.space),
        }
        infos = [infos] if isinstance(infos, str) else infos or ()
        self.infos = infos is True or [name_of(k if isinstance(k, tuple) else [k]) for k in infos]
        if adapter.quirks.shares_memory:
            self._warn_of_garbage()

    def _warn_of_garbage(self) -> None:
        stored = self._observations.origins.values()
        for keys, leaf in leaves(self.adapter.observation_space).items():
            if isinstance(leaf, spaces.Text | spaces.OneOf) and keys in stored:
                self.adapter.warn_once(
                    f"AsyncVectorEnv can garble a {type(leaf).__name__} space such as "
                    f"{name_of(('observations', *keys))} in shared memory. "
                    "Make it with shared_memory=False"
                )

    def types(self, states: dict[Keys, Any]) -> dict[Keys, ValueType]:
        return {
            keys: ValueType.of_space(leaf)
            for kind, part in self._both.items()
            for keys, leaf in leaves(part.space, (kind,)).items()
        }

    def states(self, observations: Any, infos: Any, envs: Array | None) -> dict[Keys, Any]:
        return self._observations.batches(observations, envs)

    def finals(self, finals: Finals) -> dict[Keys, Final]:
        return self._observations.finals(finals) if finals.known.any() else {}

    def actions(self, actions: Any, envs: Array | None) -> dict[Keys, Any]:
        return self._actions.batches(actions, envs)
