"""A dataset as the demonstrations and the trajectories of the `imitation` library."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_recorders.dataset.dataset import Dataset
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.opening import as_dataset
from gym_recorders.interop.real_endings import lacking_finals, without_last_steps
from gym_recorders.spaces.leaves import array_type
from gym_recorders.stores.locations import Location

__all__ = ["Demonstrations", "Trajectories"]

_PASSES = 2**20


class Demonstrations:
    """Shuffled batches for imitation's `BC`, read as it trains. Each pass has a new order.

    The orders depend only on the seed. A pass leaves out the steps that do not fill a batch.

    Args:
        dataset: A dataset or view. Its observations are an array, or a flat Dict of arrays.
        batch_size: `BC`'s `minibatch_size`, which by default is its `batch_size`.
        seed: Chooses the orders.
        transform: Called with each batch of `{"obs", "acts"}` and a generator, and returns one.

    Examples:
        >>> import gym_recorders as gr
        >>> from gym_recorders.interop.imitation import Demonstrations
        >>> demonstrations = Demonstrations(gr.open_dataset("cartpole.zarr"), 32)
        >>> [batch["obs"].shape for batch in demonstrations]
        [(32, 4), (32, 4)]
    """

    def __init__(
        self,
        dataset: Dataset | Location,
        batch_size: int,
        *,
        seed: int = 0,
        transform: Callable[[dict[str, Any], np.random.Generator], Any] | None = None,
    ) -> None:
        dataset = as_dataset(dataset)
        _check_spaces(dataset)
        windows = dataset.windows({"obs": ("observations", 0), "acts": ("actions", 0)})
        self._batches = windows.batches(
            batch_size, seed=seed, epochs=_PASSES, drop_last=True, transform=transform
        )
        if not self._batches:
            raise ValueError(f"{len(windows)} steps do not fill a batch of {batch_size}")
        self._passes = itertools.count()

    def __len__(self) -> int:
        return len(self._batches) // _PASSES

    def __iter__(self) -> Iterator[dict[str, Any]]:
        first = next(self._passes) % _PASSES * len(self)
        return (
            {"obs": _wrapped(batch["obs"]), "acts": batch["acts"]}
            for batch in self._batches[first : first + len(self)]
        )


class Trajectories(Sequence[Any]):
    """A dataset's episodes as imitation's `TrajectoryWithRew`, each read when it is asked for.

    As in imitation, `terminal` is True for a truncated episode too, and its last info has
    `TimeLimit.truncated`. It is False for an interrupted one. Where the final observation is
    missing, it ends a step earlier. If it terminated, the observation before stands in, and the
    last info has `missing_final_observation`.

    Args:
        dataset: A dataset or view. Its observations are an array, or a flat Dict of arrays.

    Examples:
        >>> import gym_recorders as gr
        >>> from gym_recorders.interop.imitation import Trajectories
        >>> trajectories = Trajectories(gr.open_dataset("cartpole.zarr"))
        >>> len(trajectories), len(trajectories[2:5])
        (8, 3)
    """

    def __init__(self, dataset: Dataset | Location) -> None:
        dataset = as_dataset(dataset)
        _check_spaces(dataset)
        lacking = lacking_finals(dataset, ["observations"]) & ~dataset.episodes["terminated"]
        self._dataset = without_last_steps(dataset, lacking)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Trajectories(self._dataset[index])
        episode = self._dataset[index]
        return _types().TrajectoryWithRew(
            obs=_wrapped(episode.observations),
            acts=episode.actions,
            infos=_infos(episode),
            terminal=not episode.interrupted,
            rews=episode.rewards,
        )


def _types() -> Any:
    try:
        from imitation.data import types
    except ImportError as error:
        raise ModuleNotFoundError(
            f"This needs imitation, which failed to import ({error}). It pins an old Gymnasium, "
            "so run: pip install stable-baselines3 datasets jsonpickle rich "
            "&& pip install --no-deps imitation",
            name=error.name,
        ) from error
    return types


def _wrapped(observations: Any) -> Any:
    return _types().DictObs(observations) if isinstance(observations, dict) else observations


def _check_spaces(dataset: Dataset) -> None:
    observed, acted = dataset.observation_space, dataset.action_space
    inner = observed.values() if isinstance(observed, spaces.Dict) else [observed]
    if not all(space is not None and array_type(space) for space in [*inner, acted]):
        raise ValueError(
            "imitation takes arrays as actions, and arrays or a flat Dict of them as observations, "
            f"not {acted} and {observed}. Choose columns with save_dataset(columns=...)"
        )


def _infos(episode: Episode) -> Any:
    def at(tree: dict[Any, Any], step: int) -> dict[Any, Any]:
        return {
            key: at(value, step) if isinstance(value, dict) else value[step]
            for key, value in tree.items()
            if f"_{key}" in tree and tree[f"_{key}"][step]
        }

    infos = [at(episode.infos, step + 1) for step in range(len(episode))]
    if episode.truncations[-1] and not (episode.terminations[-1] or episode.interrupted):
        infos[-1]["TimeLimit.truncated"] = True
    if any(name.startswith("observations") for name in episode.missing_finals):
        infos[-1]["missing_final_observation"] = True
    return np.array(infos, object)
