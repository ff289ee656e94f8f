"""A dataset, or a view of one, as a sequence of episodes."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

import gymnasium as gym
import numpy as np
from numpy.typing import DTypeLike

from gym_recorders.dataset import data_frame, display
from gym_recorders.dataset.computed_columns import compute_columns
from gym_recorders.dataset.episode import Episode
from gym_recorders.dataset.label_tree import label_tree
from gym_recorders.dataset.origins import names_of, recover_environment
from gym_recorders.dataset.splits import split_episodes
from gym_recorders.format.identity import EpisodeKey
from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog, Name, NotFoundError
from gym_recorders.reader.columns import ColumnInfo
from gym_recorders.reader.statistics import channel_statistics, statistics_of
from gym_recorders.spaces.arrays import as_indices, is_one_index, packed, unpacked
from gym_recorders.spaces.leaves import Array, Space
from gym_recorders.spaces.serialization import copy_of_json
from gym_recorders.training.window_spec import Lookahead, WindowOptions, transition_spec
from gym_recorders.training.windows import Windows

if TYPE_CHECKING:
    import pandas as pd


@public()
class Dataset(Sequence[Episode]):
    """An immutable sequence of episodes. `open_dataset` makes one.

    An integer gives an `Episode`. A slice, a list of indices or a mask gives a view, which copies
    no data. Datasets pickle small, and survive a fork.

    Examples:
        >>> import gym_recorders as gr
        >>> dataset = gr.open_dataset("cartpole.zarr")
        >>> table = dataset.episodes
        >>> good = dataset[(table["return"] >= 10) & ~table["interrupted"]]
        >>> [len(episode) for episode in good]
        [10, 10, 10, 10]
    """

    def __init__(self, catalog: Catalog, ids: range | Array | None = None) -> None:
        # These two are for the package's own tools, and are not public.
        self.catalog = catalog
        self.ids = unpacked(range(len(catalog.table["env"])) if ids is None else ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.catalog, packed(self.ids))

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, episode: object) -> bool:
        """Says whether this holds an episode, whichever opening of the dataset it came from."""
        return self.count(episode) > 0

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        """Returns an episode's position in this dataset or view."""
        for position in self._positions_of(value.key) if isinstance(value, Episode) else ():
            if position in range(len(self))[start:stop]:
                return position
        raise ValueError(f"{value!r} is not in the dataset")

    def count(self, value: Any) -> int:
        """Returns how often a view has an episode."""
        return len(self._positions_of(value.key)) if isinstance(value, Episode) else 0

    def _positions_of(self, key: str) -> list[int]:
        ids = self.catalog.ids_of(EpisodeKey.parse(key))
        return list(np.flatnonzero(np.isin(self.ids, ids)).tolist())

    @cached_property
    def _has_id(self) -> Array:
        return np.bincount(self.ids).astype(bool)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Episode: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Dataset: ...

    def __getitem__(self, index: Any) -> Episode | Dataset:
        if is_one_index(index):
            if not -len(self) <= operator.index(index) < len(self):
                raise IndexError(f"Index {index} is out of range for {len(self)} episodes")
            return Episode(self.catalog, self.ids.item(int(index)))
        if isinstance(index, str) and EpisodeKey.looks_like(index):
            raise TypeError(f"To find an episode by its key, use dataset.episode({index!r})")
        positions = index if isinstance(index, slice) else as_indices(index, len(self), "episodes")
        return Dataset(self.catalog, self.ids[positions])

    def episode(self, id_or_key: int | np.integer[Any] | str) -> Episode:
        """Finds an episode by its `id` or its `key`. In a view, `view[i]` counts within the view.

        Raises:
            KeyError: If this dataset or view does not have it.

        Examples:
            >>> import gym_recorders as gr
            >>> view = gr.open_dataset("cartpole.zarr")[4:]
            >>> batch = view.transitions()[[0]]
            >>> episode = view.episode(batch["episode_id"][0])
            >>> episode.id, view.episode(episode.key).id
            (4, 4)
        """
        if isinstance(id_or_key, str):
            for position in self._positions_of(id_or_key):
                return self[position]
        elif 0 <= operator.index(id_or_key) < len(self._has_id) and self._has_id[id_or_key]:
            return Episode(self.catalog, int(id_or_key))
        raise NotFoundError(f"This dataset or view has no episode {id_or_key}. It may be deleted")

    def filter(self, keep: Callable[[Episode], Any]) -> Dataset:
        """Returns a view of the episodes that a function keeps. A mask on `episodes` is faster.

        Examples:
            >>> import gym_recorders as gr
            >>> len(gr.open_dataset("cartpole.zarr").filter(lambda episode: episode.env == 0))
            4
        """
        return self[np.array([bool(keep(episode)) for episode in self], bool)]

    def split(self, fractions: Sequence[float], seed: int = 0) -> list[Dataset]:
        """Deals the episodes out to views. An episode stays on its side when the dataset grows.

        Each episode draws its side alone, so the sizes only come near the fractions.

        Args:
            fractions: The share of each view. They add up to 1.
            seed: Chooses the split.

        Examples:
            >>> import gym_recorders as gr
            >>> train, validation = gr.open_dataset("cartpole.zarr").split([0.75, 0.25])
            >>> len(train) + len(validation)
            8
        """
        return [self[side] for side in split_episodes(self.catalog, self.ids, fractions, seed)]

    def with_columns(self, functions: Mapping[Name, Callable[[Episode], Any]]) -> Dataset:
        """Returns a view with more columns, or with other values in some. No file changes.

        Each function is called now, once for each episode, and its results are held in memory.

        Args:
            functions: Maps a column's name to a function of an episode as it is here. For T steps
                it returns `(T, ...)` for rewards, actions and extras, and `(T + 1, ...)` for
                observations, images and infos. New rewards give new returns.

        Examples:
            >>> import gym_recorders as gr
            >>> dataset = gr.open_dataset("cartpole.zarr")
            >>> scaled = dataset.with_columns({"rewards": lambda episode: episode.rewards / 2})
            >>> scaled.episodes["return"][:2]
            array([4. , 4.5])
        """
        return Dataset(*compute_columns(self.catalog, self.ids, functions))

    def refresh(self) -> Dataset:
        """Returns the dataset as it is now, and reads only what is new. This one stays as it is.

        Raises:
            ValueError: For a view, as nobody knows which new episodes would belong to it.

        Examples:
            >>> import gym_recorders as gr
            >>> dataset = gr.open_dataset("cartpole.zarr")
            >>> _ = gr.record_rollouts("CartPole-v1", "cartpole.zarr", steps=5)
            >>> dataset.total_steps, dataset.refresh().total_steps
            (72, 77)
        """
        if not (self.catalog.is_all(self.ids) and self.catalog.refresh):
            raise ValueError(
                "A view cannot be refreshed. Refresh the dataset that it came from, and take the "
                "view again; a split keeps each episode on its side"
            )
        return Dataset(self.catalog.refresh(self.catalog))

    @property
    def total_episodes(self) -> int:
        """The number of episodes, as `len` gives it."""
        return len(self)

    @cached_property
    def total_steps(self) -> int:
        """The number of steps in all episodes."""
        return int(self.catalog.table["length"][self.ids].sum())

    @property
    def observation_space(self) -> Space | None:
        """The space of the stored observations, or None if there are none."""
        return self.catalog.spaces.get("observations")

    @property
    def action_space(self) -> Space | None:
        """The space of the stored actions, or None if there are none."""
        return self.catalog.spaces.get("actions")

    @property
    def columns(self) -> dict[Any, ColumnInfo]:
        """The dtype and shape of each leaf, by a name such as `"observations/image"`.

        Where two columns would have one name, the other has the tuple of its keys.
        """
        catalog = self.catalog
        repeats = collections.Counter(column.name for column in catalog.columns.values())
        return {
            catalog.name_for(keys) if repeats[column.name] > 1 else column.name: column.info
            for keys, column in catalog.columns.items()
        }

    @property
    def metadata(self) -> dict[str, dict[str, Any]]:
        """What each writer was given as `metadata`, by the name of its part."""
        named = zip(self.catalog.part_names, self.catalog.parts, strict=True)
        return {name: copy_of_json(part.record.metadata) for name, part in named}

    @property
    def labels(self) -> Mapping[Any, Any]:
        """A masked array of shape `(episodes, ...)` for each label, and `_name` beside it.

        Where an episode has no such label, it is masked and `_name` is False. No comparison with
        a masked value selects its episode. A label of 1 KiB or more is read at its look-up.
        """
        labels: Mapping[Any, Any] = label_tree(self.catalog, self.ids)
        return labels

    @property
    def names(self) -> dict[str, list[str]]:
        """For some columns, the names along their last axis."""
        return names_of(self.catalog, self.ids)

    @property
    def deleted_keys(self) -> list[str]:
        """The keys of the deleted and discarded episodes, which `restore_episodes` takes."""
        return [str(key) for part in self.catalog.parts for key in part.deleted]

    @property
    def env_spec(self) -> dict[str, Any] | None:
        """The env's id, arguments and wrappers, or None if they are unknown or differ by part."""
        spec: dict[str, Any] | None = self.catalog.common(self.ids, "env_spec")
        return copy_of_json(spec)

    @property
    def render_fps(self) -> float | None:
        """The env's frame rate, or None if it is unknown or differs by part."""
        fps: float | None = self.catalog.common(self.ids, "render_fps")
        return fps

    @property
    def snapshot(self) -> dict[str, Any]:
        """JSON for `open_dataset(snapshot=...)`. For a view, it is that of the whole dataset."""
        return copy_of_json(self.catalog.snapshot)

    @cached_property
    def episodes(self) -> dict[str, Array]:
        """The table, as read-only arrays of shape `(episodes,)`.

        Its keys are `id`, `part`, `env`, `start`, `length`, `return`, `terminated`, `truncated`,
        `interrupted`, `unfinished`, `trimmed`, `seed` and `seeded` (where `seed` is known).
        `global_step` and `end_time` say when each ended. They are floats, with NaN for unknown.
        """
        return self.catalog.table_of(self.ids)

    def to_pandas(self) -> pd.DataFrame:
        """Returns a row for each episode: the table, its `run`, its labels and its metadata.

        Examples:
            >>> import gym_recorders as gr
            >>> frame = gr.open_dataset("cartpole.zarr").to_pandas()
            >>> frame.groupby("env")["global_step"].max().tolist()
            [78.0, 78.0]
        """
        return data_frame.to_pandas(self.catalog, self.ids)

    def windows(
        self,
        spec: Mapping[Any, Any],
        *,
        flatten: bool = False,
        normalize: Mapping[Name, Any] | None = None,
        padding: str = "edge",
        dtype: DTypeLike | None = None,
    ) -> Windows:
        """Returns an item for each step, with the columns at given offsets from that step.

        Args:
            spec: Maps a column or subtree to offsets, or a name of your choice to
                `(column, offsets)`. A list of offsets adds an axis; a bare integer does not.
                For a goal, give `"last"` or a `Future` in their place.
            flatten: Flatten observations and actions as `gymnasium.spaces.flatten` does.
            normalize: Maps columns, or names of the spec, to `"mean_std"`, `"bounds"`,
                `"quantiles"` or a `Normalization`. Pass the `normalization` of the training windows
                to reuse it.
            padding: What stands outside the episode: `"edge"` repeats its first or last entry,
                and `"zeros"` gives zeros. `"skip"` has only the windows that need no padding.
            dtype: A float dtype, such as `np.float32`, to cast all float columns to.

        Examples:
            >>> import gym_recorders as gr
            >>> dataset = gr.open_dataset("cartpole.zarr")
            >>> item = dataset.windows({"observations": [-1, 0], "actions": range(4)})[0]
            >>> item["observations"].shape, item["observations_is_pad"]
            ((2, 4), array([ True, False]))
        """
        return Windows(
            self.catalog, self.ids, spec, WindowOptions(flatten, normalize, padding, dtype)
        )

    def transitions(
        self,
        *,
        flatten: bool = False,
        normalize: Mapping[Name, Any] | None = None,
        n_step: int | None = None,
        gamma: float | None = None,
        dtype: DTypeLike | None = None,
    ) -> Windows:
        """Returns windows of one step: observations, actions, rewards, next_observations, flags.

        With `n_step` or `gamma`, `rewards` is the discounted sum of up to n steps, and
        `next_observations` and the flags are those at its end. Items then also have `discounts`:
        gamma to the number of steps taken, or 0 after a termination.

        An episode that did not terminate, and whose final observation is missing, ends a step
        earlier here: at its last real observation, as truncated.

        Args:
            flatten: As for `windows`.
            normalize: As for `windows`. Rewards are normalized before they are summed.
            n_step: The steps to look ahead, 1 by default.
            gamma: The discount, 0.99 by default.
            dtype: As for `windows`.

        Examples:
            >>> import gym_recorders as gr
            >>> batch = gr.open_dataset("cartpole.zarr").transitions()[[0, 1, 2]]
            >>> batch["next_observations"].shape, batch["terminations"].shape
            ((3, 4), (3,))
        """
        lookahead = Lookahead.check(n_step, gamma)
        options = WindowOptions(flatten, normalize, "edge", dtype, lookahead, are_transitions=True)
        longest = int(self.catalog.table["length"][self.ids].max(initial=0))
        return Windows(self.catalog, self.ids, transition_spec(lookahead, longest), options)

    def statistics(
        self, column: Name, *, executor: Executor | None = None, per_channel: bool = False
    ) -> Any:
        """Returns exact statistics of a column, streamed, and the same on every run.

        Final observations count. Missing ones, and masked infos and extras, do not.

        Args:
            column: A column of numbers. A subtree gives a result for each of its leaves.
            executor: Does the work elsewhere, with the same result.
            per_channel: For frames: one value for each channel, over all pixels. That is `(C,)`
                for `(H, W, C)`, and `(C, 1, 1)` for `(C, H, W)`. `count` then counts pixels.

        Returns:
            A dict of `count`, and of `mean`, `std`, `min`, `max`, `q01` and `q99` as float64
            arrays in the shape of one entry.

        Examples:
            >>> import gym_recorders as gr
            >>> statistics = gr.open_dataset("cartpole.zarr").statistics("observations")
            >>> statistics["count"], statistics["std"].shape
            (80, (4,))
        """
        catalog = self.catalog

        def of_leaf(keys: Any) -> tuple[Any, None]:
            if per_channel:
                return channel_statistics(catalog, self.ids, keys, executor), None
            return statistics_of(catalog, self.ids, keys, executor=executor), None

        return catalog.nest(catalog.find(column), of_leaf)

    def recover_environment(
        self, *, approximate: bool = False, **overrides: Any
    ) -> gym.Env[Any, Any]:
        """Makes a single env like the one that was recorded. It does not record.

        The id must be registered already: a dataset never chooses code to import. Of wrappers,
        only Gymnasium's own are restored.

        Args:
            approximate: Accept an env that lacks a wrapper or an argument, or has other spaces.
                Otherwise that is a `DatasetError`, which names the differences.
            **overrides: Arguments for `gymnasium.make`, such as `render_mode`.

        Examples:
            >>> import gym_recorders as gr
            >>> gr.open_dataset("cartpole.zarr").recover_environment().spec.id
            'CartPole-v1'
        """
        return recover_environment(self.catalog, self.ids, overrides, approximate)

    def __repr__(self) -> str:
        return display.as_text(self.catalog, self.episodes)

    def _repr_html_(self) -> str:
        return display.as_html(self.catalog, self.episodes)
