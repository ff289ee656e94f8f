"""What a window is made of: its fields, their offsets, and its options."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gym_recorders.arguments import check_gamma, check_integer
from gym_recorders.hashing import below
from gym_recorders.public import public
from gym_recorders.reader.catalog import Catalog, Name
from gym_recorders.reader.columns import Column
from gym_recorders.spaces.leaves import Array, Keys, Shape, name_of

_DEFAULT_GAMMA = 0.99


@public()
@dataclasses.dataclass(frozen=True, eq=False)
class Future:
    """An offset for `Dataset.windows` that leads to a later step of the episode, as a goal.

    Each item draws its own, anew in each epoch of `Windows.batches` or of a PyTorch `DataLoader`,
    and `<name>_offset` says how far ahead it is. Names that are given the same `Future` object
    share their draws.

    Attributes:
        discount: None makes all later steps equally likely. Otherwise each is this many times as
            likely as the one before it, which is a geometric draw within the episode.

    Examples:
        >>> import gym_recorders as gr
        >>> spec = {"observations": 0, "goal": ("observations", gr.Future(discount=0.9))}
        >>> batch = gr.open_dataset("cartpole.zarr").windows(spec).batches(32)[0]
        >>> batch["goal"].shape, bool((batch["goal_offset"] >= 1).all())
        ((32, 4), True)
    """

    discount: float | None = None

    def __post_init__(self) -> None:
        discount = self.discount
        if discount is not None and not (isinstance(discount, numbers.Real) and 0 < discount <= 1):
            raise ValueError(f"discount must be None, or above 0 and at most 1, got {discount!r}")


def draw_future(future: Future, later: Array, draws: Array) -> Array:
    """Returns offsets from 1 to `later`, given uniform draws. With nothing later, they are 1."""
    later = np.maximum(later, 1)
    if future.discount is None or future.discount == 1:
        return below(later, draws) + 1
    rate = np.log(float(future.discount))
    skipped = np.log1p(draws * np.expm1(later * rate)) / rate
    return np.asarray(np.minimum(skipped.astype(np.int64) + 1, later))


class Lookahead(NamedTuple):
    """The steps that a transition spans, and their discount."""

    n_step: int
    gamma: float

    @classmethod
    def check(cls, n_step: Any, gamma: Any) -> Lookahead | None:
        if n_step is None and gamma is None:
            return None
        n_step = 1 if n_step is None else check_integer("n_step", n_step, 1)
        return cls(n_step, _DEFAULT_GAMMA if gamma is None else check_gamma(gamma))

    def fold(self, batch: dict[str, Any]) -> None:
        """Turns the rewards of n steps into their sum, and adds the discounts."""
        rewards, is_pad = batch["rewards"], batch["rewards_is_pad"]
        total = np.zeros(len(rewards), rewards.dtype)
        for step in range(rewards.shape[1]):  # in order, so that no sum depends on its batch
            total += np.where(is_pad[:, step], 0, rewards[:, step]) * self.gamma**step
        powers = np.array([self.gamma**taken for taken in range(rewards.shape[1] + 1)])
        batch["discounts"] = powers[(~is_pad).sum(axis=1)] * ~batch["terminations"]
        batch["rewards"], batch["rewards_is_pad"] = total, is_pad[:, 0].copy()


@dataclasses.dataclass(frozen=True)
class UpTo:
    """An offset that stops at the episode's last entry, where that is no padding."""

    most: int


@dataclasses.dataclass(frozen=True)
class Last:
    """The offset "last" of one name: that of the last entry that was recorded."""

    name: str


# The offsets of one field.
Offsets: TypeAlias = tuple[int, ...] | Future | Last | UpTo


def transition_spec(lookahead: Lookahead | None, longest: int) -> dict[str, Any]:
    """`longest` is the most steps of an episode, past which nothing is worth reading."""
    n = min(lookahead.n_step, max(longest, 1)) if lookahead else 1
    ending = UpTo(n - 1) if n > 1 else 0
    return {
        "observations": 0,
        "actions": 0,
        "rewards": range(n) if lookahead else 0,
        "next_observations": ("observations", UpTo(n) if n > 1 else 1),
        "terminations": ending,
        "truncations": ending,
    }


_MAX_OFFSET = 2**60


class Field(NamedTuple):
    """One name in a window."""

    name: str
    keys: Keys
    columns: list[Column]
    offsets: Offsets
    # The axis that the offsets add: none for a bare integer.
    axis: Shape

    @property
    def is_goal(self) -> bool:
        return isinstance(self.offsets, Future | Last)

    @property
    def as_given(self) -> tuple[Keys, Any]:
        is_bare = isinstance(self.offsets, tuple) and not self.axis
        return self.keys, self.offsets[0] if is_bare else self.offsets  # type: ignore[index]

    @property
    def is_masked_leaf(self) -> bool:
        return any(column.keys == self.keys and column.is_masked for column in self.columns)


@dataclasses.dataclass(frozen=True)
class WindowOptions:
    """The arguments of `Dataset.windows` and `Dataset.transitions` beside the spec."""

    flatten: bool = False
    normalize: Mapping[Name, Any] | None = None
    padding: str = "edge"
    dtype: Any = None
    lookahead: Lookahead | None = None
    are_transitions: bool = False

    def __post_init__(self) -> None:
        if self.padding not in ("edge", "zeros", "skip"):
            raise ValueError(f'padding must be "edge", "zeros" or "skip", got {self.padding!r}')
        with contextlib.suppress(TypeError):
            if self.dtype is None or np.dtype(self.dtype).kind == "f":
                return
        raise ValueError(
            f"dtype must be a float of NumPy's, such as np.float32, got {self.dtype!r}"
        )


def parse_spec(catalog: Catalog, spec: Mapping[Any, Any]) -> list[Field]:
    if not isinstance(spec, Mapping) or not spec:
        raise ValueError(f'A spec maps columns to offsets, as {{"actions": [0, 1]}}; got {spec!r}')
    fields = []
    taken = {"episode_id", "step"}
    for name, value in spec.items():
        renames = isinstance(value, tuple | list) and len(value) == 2
        source, offsets = value if renames and isinstance(value[0], str | tuple) else (name, value)
        keys = catalog.find(source)
        name = name if isinstance(name, str) else name_of(name)
        field = Field(name, keys, catalog.under(keys), *_parse_offsets(name, offsets))
        for column in field.columns:
            if not column.is_uniform:
                raise ValueError(f"{column.name} has different shapes in different parts")
        names = {name, f"{name}_is_pad", *([f"_{name}"] if field.is_masked_leaf else [])}
        names |= {f"{name}_offset"} if field.is_goal else set()
        if clash := names & taken:
            raise ValueError(f"A window cannot have the name {min(clash)!r} twice")
        taken |= names
        fields.append(field)
    return fields


def _parse_offsets(name: str, offsets: Any) -> tuple[Offsets, Shape]:
    if isinstance(offsets, Future | Last | UpTo):
        return offsets, ()
    if isinstance(offsets, str) and offsets == "last":
        return Last(name), ()
    array: Array = np.asarray(offsets)
    if array.ndim > 1 or not array.size or array.dtype.kind not in "iu":
        raise ValueError(
            f'The offsets of {name!r} must be one or more integers, "last" or a Future, '
            f"got {offsets!r}"
        )
    values = tuple(max(min(x, _MAX_OFFSET), -_MAX_OFFSET) for x in array.ravel().tolist())
    return values, array.shape
